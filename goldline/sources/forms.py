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
from typing import IO

from goldline.errors import InputError
from goldline.sources import archives, columnar, delimited, json_text
from goldline.sources.entries import Entry, Frame
from goldline.sources.selection import LINES, choose, listed, suffix_of
from goldline.sources.streams import HEAD, decompressed, encoding_of, escapes_for, reading

_SAMPLE_LINES = 12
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


def _only_member(path: Path, name: str) -> str:
    data, _ = choose(member for member, _ in archives.members(path, name))
    if len(data) != 1:
        raise InputError(
            f"{name}: one file of records is needed here, and the archive holds {listed(data) or 'none'}. "
            "Unpack it and name the file."
        )
    return data[0]


def _read_text(text: io.TextIOWrapper, name: str, suffix: str) -> tuple[Frame, Iterator[Entry]]:
    taken, sample = [], []
    for line in text:
        taken.append(line)
        if line.strip():
            sample.append(line)
        if len(sample) == _SAMPLE_LINES:
            break
    if not sample:
        raise InputError(f"{name}: the file is empty. Check that it was written whole.")
    if json_text.are_lines(sample, suffix in LINES):
        return Frame(), json_text.read_lines(chain(taken, text))
    start = "".join(line[:HEAD] for line in sample).lstrip()
    opens_json = re.match(r'\{\s*["}]|\[\s*([{\]]|$)', start)
    if opens_json or (start[0] in "[{" and suffix not in (".csv", ".tsv")):
        return json_text.read_document("".join(taken) + text.read(), name)
    if suffix in (".json", *LINES) and (len(sample) == 1 or not re.search(r"^[^{\[\n]*\w[,;\t]", start)):
        raise InputError(
            f"{name}: invalid JSON at line {taken.index(sample[0]) + 1}, column 1: expecting an array or "
            f"an object, not {sample[0].strip()[:40]!r}. Check that it is the right file."
        )
    return delimited.read_table(chain(taken, text), name)


def _open_text(head: bytes, stream: IO[bytes], name: str, suffix: str) -> TextFile:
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
    return TextFile(*_read_text(text, name, suffix), encoding, mark)


@contextmanager
def opened(path: Path, name: str) -> Iterator[TextFile | columnar.ColumnarFile]:
    with ExitStack() as stack:
        source = file = stack.enter_context(reading(path, name))
        suffix = suffix_of(name)
        if archives.is_archive(path, name):
            wanted, inside = _only_member(path, name), archives.members(path, name)
            source = next(content for member, content in inside if member == wanted)
            suffix = suffix_of(wanted)
        head, stream = decompressed(source)
        if not columnar.recognizes(head):
            yield _open_text(head, stream, name, suffix)
            return
        with path.open("rb") as probe:
            packed = probe.read(HEAD) != head
        if packed:  # These formats are read from their end.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        file.seek(0)
        with columnar.opened(head, file, name) as table:
            yield table
