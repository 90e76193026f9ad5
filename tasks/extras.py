"""The user's own columns. Shards hold them as text; each gets one type once all records are read."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import pyarrow as pa

from goldline.sources.cells import plain

PREFIX = "extra."

Types: TypeAlias = Mapping[str, str]
"""By column: `null`, `bool`, `int64`, `float64` or `string`."""


def type_of(column: pa.Array) -> str:
    kind = plain(column).type
    if column.null_count == len(column):
        return "null"
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return "int64"
    return "float64" if pa.types.is_floating(kind) else "bool" if pa.types.is_boolean(kind) else "string"


def unified(many: Iterable[Types]) -> Types:
    seen: dict[str, set[str]] = {}
    for types in many:
        for name, kind in types.items():
            seen.setdefault(name, set()).update({kind} - {"null"})
    return {name: _widest(kinds) for name, kinds in sorted(seen.items())}


def _widest(kinds: set[str]) -> str:
    if len(kinds) < 2:
        return next(iter(kinds), "null")
    return "float64" if kinds == {"int64", "float64"} else "string"


def typed(rows: pa.Table, types: Types) -> dict[str, pa.ChunkedArray]:
    """Every such column of the dataset, with nulls where these rows lack it."""
    blank = pa.chunked_array([pa.nulls(len(rows), pa.string())])
    texts = {name: rows[PREFIX + name] if PREFIX + name in rows.column_names else blank for name in types}
    return {name: text if types[name] == "null" else text.cast(types[name]) for name, text in texts.items()}


def beside(taken: Iterable[str], columns: Mapping[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """The columns under names that are free, in any case: one that is taken gets `_` added."""
    used, renamed = {name.lower() for name in taken}, {}
    for name, column in columns.items():
        while not name or name.lower() in used:
            name += "_"
        used.add(name.lower())
        renamed[name] = column
    return renamed
