"""Detect a file's format, and open it with that format's reader.

The content decides the format. The extension matters only where the content is ambiguous.
"""

import codecs
import io
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Literal

from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.fetch import archives
from goldline.sources.fetch.selection import JSON_LINES_SUFFIXES, format_names, get_format_suffix, select_data_files
from goldline.sources.readers import json as json_reader
from goldline.sources.readers.csv import read_csv
from goldline.sources.readers.entries import EmptyFileError, Entry, TextLayout
from goldline.sources.readers.options import ReadOptions, Warn, ignore_warning
from goldline.sources.readers.parquet import PARQUET_MAGIC, ColumnarFile, is_columnar, open_columnar
from goldline.sources.readers.warc import WARC_MAGIC, WebArchive, open_web_archive
from goldline.sources.readers.xlsx import Sheet, open_sheet
from goldline.sources.streams import HEAD_BYTES, decompress, open_source

_SAMPLE_LINES = 12
_MAX_IN_MEMORY_ARRAY_BYTES = 8 << 20
"""A JSON array in a larger file is streamed."""
_ASSUMED_COMPRESSION_RATIO = 8
_READ_CHARS = 8 << 20

_ARRAY_OF_OBJECTS_START = re.compile(r"\s*\[\s*\{")
_UNMISTAKABLE_JSON_START = re.compile(r'\{\s*["}]|\[\s*([{\]]|$)')
_DELIMITED_FIRST_LINE = re.compile(r"[^{\[\n]*\w[,;\t]")
_QUOTED_TEXT = re.compile(r'"[^"]*("|$)')
_LONE_CR = re.compile(r"\r(?!\r*\n)")
_C1_CONTROL_BYTE = re.compile(rb"[\x80-\x9f]")
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1a]")
_SUPPORTED_FORMATS = (
    "Goldline reads JSON, JSON Lines, Parquet, Arrow, CSV, TSV and .xlsx, and for text also HTML, WARC and WET."
)
_OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_WRONG_FILE_MESSAGES = {
    r"SQLite format 3\0": "this is an SQLite database, not a file of records.",
    r"version https://git-lfs": "this is a Git LFS pointer, not the data. Run `git lfs pull`.",
    r"(?i)\s*<(!doctype|html|\?xml)": "this is a web page or XML. If it links to the data, use that link.",
}
"""Patterns for the start of files that users often give by mistake, and what to say about each."""


@dataclass(frozen=True)
class Content:
    """What a file contains, after it is decompressed or taken out of its archive."""

    head: bytes
    """The first `HEAD_BYTES` bytes."""
    stream: IO[bytes]
    """All the bytes, including the head."""
    suffix: str
    """The extension that indicates the format, such as ".csv" for `data.csv.gz`."""


@dataclass(frozen=True)
class TextFile:
    """An open JSON, JSON Lines, CSV or TSV file."""

    layout: TextLayout
    entries: Iterator[Entry]
    encoding: str
    head: bytes
    """The first bytes of the content, before decoding."""
    is_utf8_json_lines: bool = False
    """Whether it is JSON Lines that can be split into lines at each LF byte, without decoding it first."""


@contextmanager
def open_records_file(
    path: Path, name: str, options: ReadOptions, warn: Warn, streaming: bool = False
) -> Iterator[TextFile | ColumnarFile | Sheet | WebArchive]:
    """Open a file of records in any supported format. `name` is the file's name in error messages.

    With `streaming`, a large JSON array is not read into memory. Its `layout` is then empty, so it can't be rewritten.
    """
    with open_content(path, name) as content, ExitStack() as stack:
        if content.head.startswith(WARC_MAGIC):
            yield open_web_archive(content.stream, options)
            return
        is_packed = _is_packed(path, content)
        if not is_columnar(content.head) and not archives.is_zip(content.head):
            estimated_bytes = path.stat().st_size * (_ASSUMED_COMPRESSION_RATIO if is_packed else 1)
            stream_arrays = streaming and estimated_bytes > _MAX_IN_MEMORY_ARRAY_BYTES
            options = replace(options, suffix=options.suffix or content.suffix)
            yield _open_text(path, content, name, options, warn, stream_arrays)
            return
        seekable_file: IO[bytes]
        if is_packed:  # These formats are read from their end, and a decompressed stream can't seek.
            seekable_file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(content.stream, seekable_file)
            seekable_file.seek(0)
        else:
            seekable_file = stack.enter_context(path.open("rb"))
        if is_columnar(content.head):
            yield stack.enter_context(open_columnar(content.head, seekable_file, name))
        elif archives.is_workbook(seekable_file):
            yield stack.enter_context(open_sheet(seekable_file, name, options.sheet, warn))
        else:
            raise InputError(f"{name}: the archive holds another archive. Unpack it and give the file's path.")


@contextmanager
def open_content(path: Path, name: str) -> Iterator[Content]:
    """Open a file, or the only data file in an archive, and decompress it."""
    with open_source(path, name) as file:
        if not archives.is_archive(path, name):
            head, stream = decompress(file)
            yield Content(head, stream, get_format_suffix(name))
            return
        data_name = _find_only_data_file(path, name)
        # This variable keeps the generator, and so the archive, open while the member is read.
        members = archives.iter_members(path, name)
        head, stream = decompress(next(member.stream for member in members if member.name == data_name))
        yield Content(head, stream, get_format_suffix(data_name))


def detect_seekable_format(path: Path, name: str, options: ReadOptions) -> Literal["json-lines", "parquet"] | None:
    """Return a file's format if reading can start in the middle of the file, or else None."""
    with open_content(path, name) as content:
        if _is_packed(path, content) or archives.is_zip(content.head) or options.codec:
            return None
    with open_records_file(path, name, options, ignore_warning, streaming=True) as file:
        if isinstance(file, TextFile):
            return "json-lines" if file.is_utf8_json_lines else None
        return "parquet" if content.head.startswith(PARQUET_MAGIC) else None


def choose_error_handler(encoding: str) -> str:
    """Return the codec error handler that keeps invalid bytes as surrogates, so that only their record is lost."""
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def warn_if_misdecoded(stream: IO[bytes], name: str, options: ReadOptions, warn: Warn) -> None:
    """Warn if a file seems not to have the encoding that was named for it, since its text would then be garbled."""
    # The ISO 8859 encodings decode any byte, also those with which Windows writes curly quotes and the euro sign.
    is_iso = (options.codec or "").startswith(("iso8859", "latin"))
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_ascii, is_utf8, has_c1_controls = True, True, False
    while block := stream.read(_READ_CHARS):
        is_ascii &= block.isascii()
        is_utf8 = is_utf8 and _can_decode(decoder, block)
        has_c1_controls = has_c1_controls or (is_iso and bool(_C1_CONTROL_BYTE.search(block)))
        if not is_utf8 and (has_c1_controls or not is_iso):
            break
    if is_utf8 and not is_ascii and _can_decode(decoder, b""):
        warn(
            f"{name} was read as {options.encoding}, but it is valid UTF-8, so its text is probably garbled. "
            "If it is UTF-8, give no `encoding` for it."
        )
    elif has_c1_controls:
        warn(
            f"{name} was read as {options.encoding}, which makes control characters of some of its bytes. They are "
            "probably quotes, dashes or € in a Windows encoding. For Western European text, name windows-1252."
        )


def _can_decode(decoder: codecs.IncrementalDecoder, block: bytes) -> bool:
    """Give a decoder the next block of a stream, or an empty one at its end, and return whether that was valid."""
    try:
        decoder.decode(block, final=not block)
    except UnicodeDecodeError:
        return False
    return True


def _is_packed(path: Path, content: Content) -> bool:
    """Return whether a file is compressed or an archive, so that its bytes on disk differ from its content."""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES) != content.head


def _find_only_data_file(archive: Path, name: str) -> str:
    data_names = select_data_files(member.name for member in archives.iter_members(archive, name)).data
    if len(data_names) != 1:
        raise InputError(
            f"{name}: one file of records is needed here, and the archive holds {format_names(data_names) or 'none'}. "
            "Unpack it and give the file's path."
        )
    return data_names[0]


def _open_text(
    path: Path, content: Content, name: str, options: ReadOptions, warn: Warn, stream_arrays: bool
) -> TextFile:
    """Decode a text file, and choose between the JSON Lines, JSON and CSV readers."""
    if content.head.startswith(_OLD_OFFICE_MAGIC):
        raise InputError(f"{name}: this is an .xls file, or it has a password. Save it as .xlsx, without a password.")
    encoding = options.codec or json.detect_encoding(content.head)
    head_text = content.head.decode(encoding, errors="replace")
    _reject_unsupported_file(head_text, name)
    if options.codec:
        with open_content(path, name) as same_content:
            warn_if_misdecoded(same_content.stream, name, options, warn)
    has_cr_line_endings = _has_cr_line_endings(head_text)
    newline = "" if has_cr_line_endings else "\n"
    text = _decode(content, encoding, newline)
    if stream_arrays and _ARRAY_OF_OBJECTS_START.match(head_text):
        return TextFile(TextLayout(), json_reader.stream_array(text, name), encoding, content.head)

    may_be_json_document = head_text.lstrip().startswith(("{", "[")) and options.suffix not in JSON_LINES_SUFFIXES
    first_lines = _read_first_lines(text, may_be_json_document)
    sample = [line for line in first_lines if line.strip()]
    if not sample:
        raise EmptyFileError(f"{name}: the file is empty. Check that it was written completely.")
    is_one_line_document = len(sample) == 1 and options.records_key is not None
    if not is_one_line_document and json_reader.is_json_lines(sample, options.suffix):
        entries = json_reader.read_lines(chain(first_lines, limits.iter_lines(text)))
        is_utf8_json_lines = encoding.startswith("utf-8") and not has_cr_line_endings
        return TextFile(TextLayout(), entries, encoding, content.head, is_utf8_json_lines)
    if _is_json_document(first_lines, sample, name, options.suffix):
        parsed = json_reader.read_document(_read_whole_document(first_lines, text), name, options.records_key, warn)
    else:
        read_again = partial(_read_lines, path, name, encoding, newline)
        parsed = read_csv(chain(first_lines, limits.iter_lines(text)), read_again, name, options, warn)
    return TextFile(parsed.layout, parsed.entries, encoding, content.head)


def _has_cr_line_endings(head_text: str) -> bool:
    """Return whether a lone CR ends a line. In a file whose lines end in LF or CRLF, it is part of its record.

    Line breaks between quotes don't count, because Excel for Mac ends rows with CR and writes LF within a cell.
    """
    text = _QUOTED_TEXT.sub("", head_text) if "\n" in head_text else head_text
    first_break = re.search(r"[\r\n]", text)
    return bool(first_break and _LONE_CR.match(text, first_break.start())) and text.count("\r") > text.count("\n")


def _decode(content: Content, encoding: str, newline: str) -> IO[str]:
    return io.TextIOWrapper(content.stream, encoding, choose_error_handler(encoding), newline)


def _read_lines(path: Path, name: str, encoding: str, newline: str) -> Iterator[str]:
    with open_content(path, name) as content:
        yield from limits.iter_lines(_decode(content, encoding, newline))


def _reject_unsupported_file(head_text: str, name: str) -> None:
    """Raise if the start of a file shows that it is binary, or of a type that holds no records."""
    for pattern, message in _WRONG_FILE_MESSAGES.items():
        if re.match(pattern, head_text):
            raise InputError(f"{name}: {message} {_SUPPORTED_FORMATS}")
    if len(_CONTROL_CHARACTER.findall(head_text[:256])) > 3:
        raise InputError(f"{name}: the file is not text, and its format is unknown. {_SUPPORTED_FORMATS}")


def _read_first_lines(text: IO[str], may_be_json_document: bool) -> list[str]:
    """Read through the first `_SAMPLE_LINES` non-blank lines. A whole JSON document can be one very long line."""
    max_length = (limits.JSON_DOCUMENT_BYTES if may_be_json_document else limits.RECORD_BYTES).value
    lines, non_blank_count = [], 0
    while non_blank_count < _SAMPLE_LINES and (line := text.readline(max_length + 1)):
        if len(line) > max_length:
            raise limits.json_document_too_long() if may_be_json_document else limits.record_too_long()
        lines.append(line)
        if line.strip():
            non_blank_count += 1
    return lines


def _is_json_document(first_lines: list[str], sample: list[str], name: str, suffix: str | None) -> bool:
    """Return whether a file that is not JSON Lines is JSON, and not CSV. `sample` is its first non-blank lines."""
    start = "".join(line[:HEAD_BYTES] for line in sample).lstrip()
    if _UNMISTAKABLE_JSON_START.match(start) or (start[0] in "[{" and suffix not in (".csv", ".tsv")):
        return True
    looks_like_csv = len(sample) > 1 and _DELIMITED_FIRST_LINE.match(start)
    if suffix in (".json", *JSON_LINES_SUFFIXES) and not looks_like_csv:
        raise InputError(
            f"{name}: invalid JSON at line {first_lines.index(sample[0]) + 1}, column 1: expecting an array or "
            f"an object, not {sample[0].strip()[:40]!r}. Check that it is the right file."
        )
    return False


def _read_whole_document(first_lines: list[str], rest: IO[str]) -> str:
    """Return a file's whole text. Raise as soon as it is over the limit for a JSON document."""
    parts = list(first_lines)
    remaining = limits.JSON_DOCUMENT_BYTES.value - sum(map(len, parts))
    while remaining >= 0 and (part := rest.read(_READ_CHARS)):
        parts.append(part)
        remaining -= len(part)
    if remaining < 0:
        raise limits.json_document_too_long()
    return "".join(parts)
