"""Blocks of JSON Lines read by Arrow, where that is sure to give what reading line by line gives.

That is so for flat records of strings, whole numbers and booleans, which most corpora are.
"""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.json

from goldline.sources.limits import rest_of_line
from goldline.sources.readers.json import read_lines

BLOCK_BYTES = 2 << 20
_SAMPLE_LINES = 4
_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(BLOCK_BYTES):
        yield block + rest_of_line(stream, len(block) - block.rfind(b"\n") - 1)


def lines_of(block: bytes) -> list[str]:
    return block.decode(errors="surrogateescape").split("\n")


def parse_flat(block: bytes) -> pa.Table | None:
    """One row for each line, or None if any line needs a closer look."""
    data = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    ends = ends if block.endswith(b"\n") else np.append(ends, len(data))
    lasts = ends - 1 - (data[ends - 1] == ord("\r"))
    if data[0] != ord("{") or (data[ends[:-1] + 1] != ord("{")).any() or (data[lasts] != ord("}")).any():
        return None
    if (schema := _schema(block[: ends[:_SAMPLE_LINES][-1]])) is None:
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
    if len(table) != len(ends):
        return None
    columns = [column.combine_chunks() for column in table.columns]
    return pa.table([one if one.type == pa.string() else _as_json(one) for one in columns], names=schema.names)


def _as_json(column: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(pa.json_(), column.cast(pa.string()))


def _schema(sample: bytes) -> pa.Schema | None:
    types: dict[str, pa.DataType] = {}
    for entry in read_lines(lines_of(sample)):
        if not isinstance(entry.value, dict):
            return None
        for key, value in entry.value.items():
            if key != key.strip() or not key.isprintable() or (value is not None and type(value) not in _TYPES):
                return None
            types[key] = _TYPES.get(type(value)) or types.get(key, pa.string())
    return pa.schema(types.items()) if types else None
