"""A fast path for CSV and TSV, which parses a whole block of lines with Arrow.

It is used only where it is certain to give the same result as parsing row by row, with nothing to warn of: while each
line is one well-formed record under a plain header.
"""

import codecs
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from goldline.arrays import from_utf8
from goldline.sources.limits import RECORD_BYTES
from goldline.sources.readers.entries import TextLayout
from goldline.sources.readers.json_blocks import read_blocks


def parse_blocks(stream: IO[bytes], layout: TextLayout, quoted: bool | None) -> Iterator[pa.Table | None]:
    """Yield the records of each block of a UTF-8 file. None means that the rest must be parsed row by row instead."""
    header = layout.header.encode(errors="surrogateescape")
    plain_header = layout.delimiter.join(layout.columns).encode(errors="replace")
    is_plain = all(layout.columns) and header.replace(b'"', b"") in (plain_header + b"\n", plain_header + b"\r\n")
    if not is_plain or stream.readline().removeprefix(codecs.BOM_UTF8) != header:
        yield None
        return
    # What a quote in a TSV file means depends on the whole file.
    allows_quotes = layout.delimiter != "\t" and quoted is not False
    for block in read_blocks(stream):
        if lines := block.rstrip(b"\r\n"):
            yield _parse_lines(lines, layout) if allows_quotes or b'"' not in lines else None


def _parse_lines(lines: bytes, layout: TextLayout) -> pa.Table | None:
    # Arrow would remove a byte-order mark at the start of a block, which the row-by-row parser keeps.
    if (
        len(lines) > RECORD_BYTES.value
        or lines.startswith(codecs.BOM_UTF8)
        or not _has_one_record_per_line(lines, layout.delimiter)
    ):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(lines + b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(lines) + 2, column_names=layout.columns),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.columns, pa.string())),
        )
    except pa.ArrowException:
        return None
    first, last = (pc.match_substring(table[name], name) for name in (layout.columns[0], layout.columns[-1]))
    may_repeat_header = pc.any(pc.and_(first, last)).as_py()
    return None if may_repeat_header else table.combine_chunks()


def _has_one_record_per_line(lines: bytes, delimiter: str) -> bool:
    """Return whether no line is blank, and every quote that opens a cell is closed at that cell's end, on its line."""
    escaped = rf"\x{ord(delimiter):02x}"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{escaped}\r\n][^{escaped}\r\n]*)?'
    line = rf"{cell}(?:{escaped}{cell})*"
    text = from_utf8([lines]).view(pa.binary())
    has_blank_line = pc.match_substring_regex(text, rf"(?m)^[{escaped} \t\r]*$").true_count
    return not has_blank_line and bool(pc.match_substring_regex(text, rf"^{line}(?:\r?\n{line})*$").true_count)
