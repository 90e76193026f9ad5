"""Telling a file's format from its content, and opening it with that format's reader."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Literal

from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.fetch import archives
from goldline.sources.fetch.selection import LINES, choose, format_names, suffix_of
from goldline.sources.readers import csv as csv_reader
from goldline.sources.readers import json as json_reader
from goldline.sources.readers import parquet as parquet_reader
from goldline.sources.readers.entries import Entry, Frame
from goldline.sources.streams import HEAD, decompressed, encoding_of, escapes_for, open_source

_SAMPLE_LINES = 12
_WHOLE_BYTES = 8 << 20
"""A JSON array in a larger file is read as a stream."""
_LINES = Frame()
_READ_FORMATS = "Goldline reads JSON, JSON Lines, Parquet, Arrow, CSV and TSV."
_MISTAKES = {
    r"SQLite format 3\0": "this is an SQLite database, not a file of records.",
    r"version https://git-lfs": "this is a Git LFS pointer, not the data. Run `git lfs pull`.",
    r"(?i)\s*<(!doctype|html|\?xml)": "this is a web page or XML. If it links to the data, use that link.",
}


@dataclass(frozen=True)
class TextFile:
    frame: Frame
    entries: Iterator[Entry]
    encoding: str
    mark: bytes
    utf8_lines: bool = False
    """JSON Lines that can be parted at the byte for LF."""


def _only_member(path: Path, name: str) -> str:
    data, _ = choose(member for member, _ in archives.members(path, name))
    if len(data) != 1:
        raise InputError(
            f"{name}: one file of records is needed here, and the archive holds {format_names(data) or 'none'}. "
            "Unpack it and name the file."
        )
    return data[0]


def _read_text(text: io.TextIOWrapper, name: str, suffix: str, opens_json: bool) -> tuple[Frame, Iterator[Entry]]:
    taken, sample = [], []
    # A first line that opens JSON may be a whole document.
    limit = limits.DOCUMENT if opens_json and suffix not in LINES else limits.RECORD
    room = limit.most
    while line := text.readline(room + 1):
        if len(line) > room:
            raise limits.long_document() if limit is limits.DOCUMENT else limits.long_record()
        taken.append(line)
        if line.strip():
            sample.append(line)
        if len(sample) == _SAMPLE_LINES:
            break
    if not sample:
        raise InputError(f"{name}: the file is empty. Check that it was written whole.")
    if json_reader.are_lines(sample, suffix in LINES):
        return _LINES, json_reader.read_lines(chain(taken, limits.lines_of(text)))
    start = "".join(line[:HEAD] for line in sample).lstrip()
    plainly_json = re.match(r'\{\s*["}]|\[\s*([{\]]|$)', start)
    if plainly_json or (start[0] in "[{" and suffix not in (".csv", ".tsv")):
        return json_reader.read_document(_whole(taken, text), name)
    if suffix in (".json", *LINES) and (len(sample) == 1 or not re.search(r"^[^{\[\n]*\w[,;\t]", start)):
        raise InputError(
            f"{name}: invalid JSON at line {taken.index(sample[0]) + 1}, column 1: expecting an array or "
            f"an object, not {sample[0].strip()[:40]!r}. Check that it is the right file."
        )
    return csv_reader.read_table(chain(taken, limits.lines_of(text)), name)


def _whole(taken: list[str], text: io.TextIOWrapper) -> str:
    room = limits.DOCUMENT.most - sum(map(len, taken))
    while room >= 0 and (more := text.read(_WHOLE_BYTES)):
        taken.append(more)
        room -= len(more)
    if room < 0:
        raise limits.long_document()
    return "".join(taken)


def _open_text(head: bytes, stream: IO[bytes], name: str, suffix: str, streaming: bool) -> TextFile:
    encoding, mark = encoding_of(head)
    start = head[len(mark) :].decode(encoding, errors="replace")
    for pattern, mistake in _MISTAKES.items():
        if re.match(pattern, start):
            raise InputError(f"{name}: {mistake} {_READ_FORMATS}")
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", start[:256])) > 3:
        raise InputError(f"{name}: the file is not text, and its format is unknown. {_READ_FORMATS}")
    stream.read(len(mark))
    # A lone CR ends a line only in files that have no LF: elsewhere it is part of its record.
    newline = "\n" if "\n" in start or "\r" not in start else ""
    text = io.TextIOWrapper(stream, encoding, escapes_for(encoding), newline)
    if streaming and re.match(r"\s*\[\s*\{", start):
        return TextFile(Frame(), json_reader.read_array(text, name), encoding, mark)
    frame, entries = _read_text(text, name, suffix, start.lstrip()[:1] in ("{", "["))
    return TextFile(frame, entries, encoding, mark, frame is _LINES and encoding == "utf-8" and newline == "\n")


@contextmanager
def content(path: Path, name: str) -> Iterator[tuple[bytes, IO[bytes], str]]:
    """What a file holds under any packing: its first bytes, all its bytes, and its extension."""
    with open_source(path, name) as source:
        if not archives.is_archive(path, name):
            yield *decompressed(source), suffix_of(name)
            return
        wanted, inside = _only_member(path, name), archives.members(path, name)
        yield *decompressed(next(stream for member, stream in inside if member == wanted)), suffix_of(wanted)


def _is_packed(path: Path, head: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(HEAD) != head


@contextmanager
def opened(path: Path, name: str, streaming: bool = False) -> Iterator[TextFile | parquet_reader.ColumnarFile]:
    """With `streaming`, a large JSON array comes without its frame."""
    with content(path, name) as (head, stream, suffix), ExitStack() as stack:
        if not parquet_reader.recognizes(head):
            large = path.stat().st_size > (_WHOLE_BYTES // 8 if _is_packed(path, head) else _WHOLE_BYTES)
            yield _open_text(head, stream, name, suffix, streaming and large)
            return
        file: IO[bytes]
        if _is_packed(path, head):  # These formats are read from their end.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
            file.seek(0)
        else:
            file = stack.enter_context(path.open("rb"))
        with parquet_reader.opened(head, file, name) as table:
            yield table


def seekable_form(path: Path, name: str) -> Literal["lines", "parquet"] | None:
    """Which of the forms that can be read from the middle a file has."""
    with content(path, name) as (head, _, _):
        if _is_packed(path, head):
            return None
    with opened(path, name, streaming=True) as file:
        if isinstance(file, TextFile):
            return "lines" if file.utf8_lines else None
        return "parquet" if head.startswith(parquet_reader.PARQUET) else None
