"""Write a file's records to a new file: some of them in the same format, or all of them as JSON Lines."""

import bz2
import codecs
import gzip
import lzma
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.files import atomic_write
from goldline.sources.readers.formats import TextFile, choose_error_handler, open_records_file
from goldline.sources.readers.json_values import BadRecordError, encode_json
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, ignore_warning
from goldline.sources.readers.parquet import ColumnarFile
from goldline.sources.readers.warc import WebArchive
from goldline.sources.readers.xlsx import Sheet, write_sheet
from goldline.sources.replacing import Changes, replace_in_batch, replace_in_sheet_row, replace_in_text

_ROW_GROUP_BYTES = 64 << 20
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
_BYTE_ORDER_MARK = "\ufeff"


def rewrite(
    path: Path, keep: Sequence[bool], out: Path, options: ReadOptions = DEFAULT_OPTIONS, changes: Changes | None = None
) -> None:
    """Copy to `out` the records of `path` for which `keep` is true. `out` is compressed if its extension says so."""
    changes = changes or {}
    if out.exists() and out.samefile(path):
        raise InputError(f"{out}: this is the file being read. Choose another name, so that no record is lost.")
    with open_records_file(path, str(path), options, ignore_warning) as file, _open_output(out) as output:
        if isinstance(file, ColumnarFile):
            record_count = _copy_columnar_records(file, keep, changes, output)
        elif isinstance(file, Sheet):
            record_count = _copy_sheet_records(file, keep, changes, output)
        elif isinstance(file, WebArchive):
            raise InputError(f"{path}: a web archive can't be written again. Give a file of records.")
        else:
            record_count = _copy_text_records(file, keep, changes, output)
        if record_count != len(keep):
            raise InputError(f"{path}: the file has {record_count:,} records now, not {len(keep):,}. Run again.")


def copy_as_json_lines(path: Path, name: str, options: ReadOptions, out: Path, warn: Warn) -> None:
    """Copy a file in a form that gives the same records without `options`. Parquet and Arrow need no conversion.

    A record that can't be read keeps its position as an empty one, and `warn` is told why.
    """
    with open_records_file(path, name, options, warn, streaming=True) as file:
        if isinstance(file, ColumnarFile):
            shutil.copyfile(path, out)
            return
        # An undecodable byte becomes a JSON escape, which makes the copy of its record invalid too.
        with out.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as output:
            for position, entry in enumerate(file.entries):
                try:
                    if entry.problem:
                        raise BadRecordError(entry.problem)
                    output.write(encode_json(entry.value) + "\n")
                except BadRecordError as error:
                    warn(f"{name}, position {position}: {error}.")
                    output.write("{}\n")


def _copy_text_records(file: TextFile, keep: Sequence[bool], changes: Changes, output: IO[bytes]) -> int:
    """Write the original text of each kept record, and return how many records the input has."""
    encoding, header = file.encoding, file.layout.header
    # Python's utf-16 and utf-32 codecs read both byte orders, but write only this machine's, which is little-endian.
    if encoding in ("utf-16", "utf-32") and file.head.startswith(_BYTE_ORDER_MARK.encode(f"{encoding}-be")):
        encoding, header = f"{encoding}-be", _BYTE_ORDER_MARK + header
    writer = codecs.getwriter(encoding)(output, choose_error_handler(encoding))
    writer.write(header)
    record_count, separator = 0, ""
    for entry in file.entries:
        if record_count < len(keep) and keep[record_count]:
            replacements = changes.get(record_count)
            text = replace_in_text(entry, file.layout, replacements) if replacements else entry.text
            writer.write(separator + text)
            separator = file.layout.separator
        record_count += 1
    writer.write(file.layout.footer)
    return record_count


def _copy_sheet_records(sheet: Sheet, keep: Sequence[bool], changes: Changes, output: IO[bytes]) -> int:
    """Write a workbook with a sheet's header and its kept rows, and return how many records the sheet has."""
    rows = [
        replace_in_sheet_row(row, sheet.columns.names, changes[position]) if position in changes else row
        for position, row in enumerate(sheet.rows)
    ]
    write_sheet(sheet.title, [sheet.header, *compress(rows, keep)], output)
    return len(rows)


def _copy_columnar_records(file: ColumnarFile, keep: Sequence[bool], changes: Changes, output: IO[bytes]) -> int:
    """Write the kept rows of a Parquet or Arrow file, and return how many rows the input has."""
    record_count = 0
    pending, pending_bytes = [], 0
    with file.open_writer(output, file.schema) as writer:
        for batch in file.batches:
            start = record_count
            record_count += batch.num_rows
            if record_count <= len(keep):
                kept = replace_in_batch(batch, start, changes).filter(arrays.booleans(keep[start:record_count]))
                pending.append(kept)
                pending_bytes += kept.nbytes
            if pending_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(pending))
                pending, pending_bytes = [], 0
        writer.write_table(pa.Table.from_batches(pending, file.schema))
    return record_count


@contextmanager
def _open_output(out: Path) -> Iterator[IO[bytes]]:
    """Open `out` for writing, with compression if its extension asks for it. It appears only if the block succeeds."""
    if any(suffix.lower() in _ARCHIVE_SUFFIXES for suffix in out.suffixes):
        raise InputError(f"{out}: the records are written as one file, not an archive. Choose another name.")
    try:
        with atomic_write(out) as temporary, temporary.open("wb") as file, _compress(file, out.suffix) as output:
            yield output
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{out}: can't be written ({error.strerror}). Choose another file.") from None


def _compress(file: IO[bytes], suffix: str) -> IO[bytes]:
    """Wrap a file in the compressor for an extension. For any other extension, return the file itself."""
    match suffix.lower():
        case ".gz":
            return cast(IO[bytes], gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        case ".zst" | ".zstd":
            return cast(IO[bytes], pa.CompressedOutputStream(file, "zstd"))
        case ".bz2":
            return bz2.BZ2File(file, "wb")
        case ".xz":
            return lzma.LZMAFile(file, "wb")
    return file
