"""Two fast paths for JSON Lines, which parse a whole block of lines at once.

Each is used only where it is certain to give the same result as parsing line by line. Arrow parses flat records of
strings, integers and booleans, as most text corpora have. Other short records are cut into their members, so that a
value which many of them share, such as their questions, is parsed only once.
"""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from goldline.arrays import Indices, TextBuffer, strings
from goldline.sources.limits import MAX_NESTING, RECORD_BYTES, read_rest_of_line
from goldline.sources.readers.json import decode_whole, read_lines
from goldline.sources.readers.json_values import encode_json

BLOCK_BYTES = 2 << 20
_SCHEMA_SAMPLE_LINES = 4
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_MIN_LINES_TO_CUT = 1500
"""Cutting records into members saves time on each line and costs time on each byte, so it needs many short lines."""
_MIN_BYTES_PER_CELL = 4
"""A block with fewer bytes for each cell is mostly nulls, so it is read line by line, in smaller batches."""
_STRING_WITHOUT_ESCAPES = r'^"[^"\\\x00-\x1f]*"$'


def read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of about `BLOCK_BYTES`, each extended to the end of a line."""
    while block := stream.read(BLOCK_BYTES):
        partial_line_bytes = len(block) - block.rfind(b"\n") - 1
        yield block + read_rest_of_line(stream, partial_line_bytes)


def split_lines(block: bytes) -> list[str]:
    """Decode a block into lines. Bytes that aren't UTF-8 become surrogates, and invalidate only their own record."""
    return block.decode(errors="surrogateescape").split("\n")


def parse_block(block: bytes) -> pa.Table | None:
    """Parse a block into a table with one row for each line. Return None if it must be parsed line by line instead."""
    data = np.frombuffer(block, np.uint8)
    line_ends = np.flatnonzero(data == ord("\n"))
    if not block.endswith(b"\n"):
        line_ends = np.append(line_ends, len(data))
    # Arrow accepts blank lines and objects that span lines, so check that each line starts and ends with a brace.
    firsts = np.append(0, line_ends[:-1] + 1)
    lasts = line_ends - 1 - (data[line_ends - 1] == ord("\r"))
    if (data[firsts] != ord("{")).any() or (data[lasts] != ord("}")).any():
        return None
    table = _parse_flat_records(block, line_ends)
    if table is None and len(line_ends) >= _MIN_LINES_TO_CUT:
        return _parse_members(block, firsts, lasts)
    return table


def _parse_flat_records(block: bytes, line_ends: Indices) -> pa.Table | None:
    """Parse a block with Arrow, or return None unless all its records have the flat schema of the first ones."""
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
            if not _is_usual_key(key):
                return None
            if value is None:
                types.setdefault(key, pa.string())
            elif type(value) in _ARROW_TYPES:
                types[key] = _ARROW_TYPES[type(value)]
            else:
                return None
    return pa.schema(types.items()) if types else None


def _parse_members(block: bytes, firsts: Indices, lasts: Indices) -> pa.Table | None:
    """Parse each distinct key and value of a block once, or return None if a record has a problem or an unusual key.

    `firsts` and `lasts` are the positions of each line's outer braces. A line is a valid object if everything between
    those and its own commas is a valid key, a colon and a valid value, so cutting it needs no other check of syntax.
    """
    bounds = _find_member_bounds(block, firsts, lasts)
    if bounds is None or (lasts - firsts).max() > RECORD_BYTES.value:
        return None
    pieces = TextBuffer(np.frombuffer(block, np.uint8), bounds.ravel()).array()
    key_pieces = bounds.shape[1] * np.arange(len(bounds))
    member_lines = np.searchsorted(firsts, bounds[:, 0]) - 1
    try:
        pieces.validate(full=True)
        keys = pc.ascii_ltrim(pieces.take(key_pieces), " ").dictionary_encode()
        names = [str(decode_whole(key.removesuffix(":"))) for key in keys.dictionary.to_pylist()]
        has_usual_names = len(set(names)) == len(names) and all(map(_is_usual_key, names))
        if not has_usual_names or _MIN_BYTES_PER_CELL * len(names) * len(firsts) > len(block):
            return None
        value_pieces = np.full((len(names), len(firsts)), -1)
        value_pieces[keys.indices.to_numpy(), member_lines] = key_pieces + 1
        if np.count_nonzero(value_pieces >= 0) < len(bounds):  # A record has some key twice.
            return None
        values = (pieces.take(pa.array(indices, mask=indices < 0)) for indices in value_pieces)
        return pa.table(list(map(_parse_values, values)), names=names)
    except (ValueError, RecursionError):  # Errors of syntax and of encoding are all kinds of ValueError.
        return None


def _find_member_bounds(block: bytes, firsts: Indices, lasts: Indices) -> Indices | None:
    """Return a row for each member of each line: where its key starts, and where its value starts and stops.

    In `{"a": 1,"b":[2,3]}` the keys are `"a":` and `"b":`, and the values are ` 1` and `[2,3]`.
    Return None if the quotes and brackets don't make one object of each line.
    """
    if b"\\" in block:  # Hide the escaped quotes, and keep every byte at its position.
        block = block.replace(rb"\\", b"..").replace(rb"\"", b"..")
    data = np.frombuffer(block, np.uint8)
    as_braces = data | 0x20  # This turns each square bracket into a brace.
    positions = np.flatnonzero(
        (data == ord('"')) | (data == ord(",")) | (as_braces == ord("{")) | (as_braces == ord("}"))
    )
    is_quote = data[positions] == ord('"')
    # The indices in `positions` of the commas and brackets that are outside strings.
    structural = np.flatnonzero(~(is_quote | np.logical_xor.accumulate(is_quote)))
    characters = as_braces[positions[structural]]
    opens, closes = characters == ord("{"), characters == ord("}")
    depths = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int32)
    if not np.array_equal(positions[structural[depths == 0]], lasts) or depths.max() > MAX_NESTING:
        return None
    is_before_member = (depths == 1) & ~closes
    # Each member is between a `preceding` brace or comma and a `following` one.
    preceding, following = structural[is_before_member], structural[is_before_member | (depths == 0)]
    following = following[np.searchsorted(following, preceding) + 1]
    # A key's quotes are the next two positions, unless it holds a comma or a bracket.
    if (following - preceding <= 2).any() or not (is_quote[preceding + 1] & is_quote[preceding + 2]).all():
        return None
    colons = positions[preceding + 2] + 1
    if (data[colons] != ord(":")).any():
        return None
    return np.column_stack([positions[preceding] + 1, colons + 1, positions[following]])


def _parse_values(texts: pa.Array) -> pa.Array:
    """Make a string column if every JSON text is a string or null. Otherwise make a JSON column of compact texts."""
    encoded = pc.ascii_trim(texts.cast(pa.string()), " ").dictionary_encode()
    distinct = encoded.dictionary
    needs_parsing = pc.invert(pc.match_substring_regex(distinct, _STRING_WITHOUT_ESCAPES))
    values: list[Any] = list(map(decode_whole, distinct.filter(needs_parsing).to_pylist()))
    if all(value is None or isinstance(value, str) for value in values):
        unquoted = pc.ascii_trim(distinct, '"')
        return pc.replace_with_mask(unquoted, needs_parsing, strings(values)).take(encoded.indices)
    compact = strings([None if value is None else encode_json(value) for value in values])
    cells = pc.replace_with_mask(distinct, needs_parsing, compact).take(encoded.indices)
    return pa.ExtensionArray.from_storage(pa.json_(), cells)


def _is_usual_key(key: str) -> bool:
    return key == key.strip() and key.isprintable()
