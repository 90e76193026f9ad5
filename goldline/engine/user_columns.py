"""The user's own columns. Shards hold them as text; each gets one type once all records are read."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from goldline.sources.cells import decode_dictionary

PREFIX = "extra."

Types: TypeAlias = Mapping[str, str]
"""By column: `null`, `bool`, `int64`, `float64` or `string`."""


def type_of(column: pa.Array) -> str:
    kind = decode_dictionary(column).type
    if column.null_count == len(column):
        return "null"
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return "int64"
    return "float64" if pa.types.is_floating(kind) else "bool" if pa.types.is_boolean(kind) else "string"


def unified(many: Iterable[Types]) -> Types:
    """Names that differ only in case are one column, which is spelled as the last of them in order."""
    seen, spelled = dict[str, set[str]](), dict[str, str]()
    for types in many:
        for name, kind in types.items():
            seen.setdefault(name.lower(), set()).update({kind} - {"null"})
            spelled[name.lower()] = max(name, spelled.get(name.lower(), name))
    return {spelled[key]: _widest(seen[key]) for key in sorted(seen, key=spelled.__getitem__)}


def keyed(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Where one record has two names that differ only in case, the second gets `_` added."""
    named: dict[str, pa.Array] = {}
    for name, column in sorted(columns.items(), key=lambda entry: entry[0], reverse=True):
        while (
            any(
                other.lower() == name.lower() and pc.any(pc.and_(column.is_valid(), cells.is_valid())).as_py()
                for other, cells in named.items()
            )
            or name in named
        ):
            name += "_"
        named[name] = column
    return named


def _widest(kinds: set[str]) -> str:
    if len(kinds) < 2:
        return next(iter(kinds), "null")
    return "float64" if kinds == {"int64", "float64"} else "string"


def typed(rows: pa.Table, types: Types) -> dict[str, pa.ChunkedArray]:
    """Every such column of the dataset, with nulls where these rows lack it."""
    blank = pa.chunked_array([pa.nulls(len(rows), pa.string())])
    spellings = {name: [rows[n] for n in rows.column_names if n.lower() == PREFIX + name.lower()] for name in types}
    texts = {name: pc.coalesce(*columns, blank) for name, columns in spellings.items()}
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
