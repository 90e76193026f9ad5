"""A fast path for JSON Lines, which parses a whole block of lines with Arrow.

It is used only where it is certain to give the same result as parsing line by line: for flat records of strings,
integers and booleans. Most text corpora consist of such records.
"""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.json

from goldline.sources.limits import read_rest_of_line
from goldline.sources.readers.json import read_lines

BLOCK_BYTES = 2 << 20
_SCHEMA_SAMPLE_LINES = 4
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}


def read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of about `BLOCK_BYTES`, each extended to the end of a line."""
    while block := stream.read(BLOCK_BYTES):
        partial_line_bytes = len(block) - block.rfind(b"\n") - 1
        yield block + read_rest_of_line(stream, partial_line_bytes)


def split_lines(block: bytes) -> list[str]:
    """Decode a block into lines. Bytes that aren't UTF-8 become surrogates, and invalidate only their own record."""
    return block.decode(errors="surrogateescape").split("\n")


def parse_flat_block(block: bytes) -> pa.Table | None:
    """Parse a block into a table with one row for each line. Return None if it must be parsed line by line instead."""
    data = np.frombuffer(block, np.uint8)
    line_ends = np.flatnonzero(data == ord("\n"))
    if not block.endswith(b"\n"):
        line_ends = np.append(line_ends, len(data))
    # Arrow accepts blank lines and objects that span lines, so check that each line starts and ends with a brace.
    ends_with_cr = data[line_ends - 1] == ord("\r")
    last_bytes = data[line_ends - 1 - ends_with_cr]
    if data[0] != ord("{") or (data[line_ends[:-1] + 1] != ord("{")).any() or (last_bytes != ord("}")).any():
        return None
    sample_end = line_ends[:_SCHEMA_SAMPLE_LINES][-1]
    schema = _infer_flat_schema(block[:sample_end])
    if schema is None:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(block) + 1, 1 << 30)),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != len(line_ends):
        return None
    return pa.table([_to_record_column(column.combine_chunks()) for column in table.columns], names=schema.names)


def _to_record_column(column: pa.Array) -> pa.Array:
    """Give a column the type that the line-by-line parser would: strings stay, and other values become JSON text."""
    if column.type == pa.string():
        return column
    return pa.ExtensionArray.from_storage(pa.json_(), column.cast(pa.string()))


def _infer_flat_schema(sample: bytes) -> pa.Schema | None:
    """Return the schema of a block's first lines, or None if they have a key or value that needs the slow path."""
    types: dict[str, pa.DataType] = {}
    for entry in read_lines(split_lines(sample)):
        if not isinstance(entry.value, dict):
            return None
        for key, value in entry.value.items():
            if key != key.strip() or not key.isprintable():
                return None
            if value is None:
                types.setdefault(key, pa.string())
            elif type(value) in _ARROW_TYPES:
                types[key] = _ARROW_TYPES[type(value)]
            else:
                return None
    return pa.schema(types.items()) if types else None
