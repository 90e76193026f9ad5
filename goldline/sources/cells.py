"""Convert a column of records to text or to SQL types, in the same way for JSON, CSV, Parquet and Arrow input.

The JSON readers don't infer types. A column that has values other than strings arrives with Arrow's JSON type, in
which each cell is the value's JSON text. Parquet and Arrow columns arrive with the types that their file gives them.
"""

import base64
import contextlib
import json
import math

import pyarrow as pa
import pyarrow.compute as pc

from goldline import arrays
from goldline.sources.readers.json_values import VerbatimNumber, encode_json

_NULL_STRING = pa.nulls(1, pa.string())[0]
_JSON_SCALAR_TYPES = (
    (r"^-?\d+$", pa.int64()),
    # An integer of more than 15 digits may not be exact as a float.
    (r"^-?(\d{1,15}|\d+[.eE].*|Infinity)$", pa.float64()),
    (r"^(true|false)$", pa.bool_()),
)
"""A JSON column can be cast to one of these types if all of its cells match that type's pattern."""


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """Convert a column to strings. Numbers and booleans stay as written, nested values become JSON, and NaN is null."""
    column = _to_plain_array(column)
    json_texts = _get_json_texts(column)
    if json_texts is not None:
        is_string = _matches(json_texts, '^"')
        unquoted = [json.loads(text) for text in json_texts.filter(is_string).to_pylist()]
        return pc.replace_with_mask(json_texts, is_string, arrays.strings(unquoted))
    data_type = column.type
    if pa.types.is_floating(data_type):
        return pc.if_else(pc.is_nan(column), _NULL_STRING, column.cast(pa.string()))
    if _is_list(data_type) and pa.types.is_integer(data_type.value_type) and not pc.list_flatten(column).null_count:
        # Lists of integers, such as token ids, are formatted without a Python loop.
        items = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", items, "]", "")
    if pa.types.is_nested(data_type) or _is_binary(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return arrays.strings([_value_to_text(value) for value in column.to_pylist(maps_as_pydicts="strict")])
    return column.cast(pa.string())


def as_id(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """Convert a column of ids to strings, as `as_text` does, except that the JSON number 7.0 becomes "7".

    pandas writes integers as floats when their column has a missing value.
    """
    json_texts = _get_json_texts(_to_plain_array(column))
    if json_texts is None:
        return as_text(column)
    is_whole_float = _matches(json_texts, r"^-?\d+\.0$")
    return pc.if_else(is_whole_float, pc.utf8_slice_codeunits(json_texts, 0, -2), as_text(column))


def is_nested(column: pa.Array | pa.ChunkedArray) -> pa.BooleanArray:
    """Return which cells hold a list or an object."""
    column = _to_plain_array(column)
    json_texts = _get_json_texts(column)
    if json_texts is not None:
        return _matches(json_texts, r"^[\[{]")
    if pa.types.is_nested(column.type):
        return column.is_valid()
    return pa.nulls(len(column)).is_valid()  # False for every cell.


def is_invalid_utf8(column: pa.Array) -> pa.BooleanArray | None:
    """Return which cells of a binary column aren't UTF-8, or None if the column is not binary."""
    column = _to_plain_array(column)
    if not _is_binary(column.type):
        return None
    # `as_text` changes only such cells, by encoding them in base64.
    return pc.not_equal(as_text(column).cast(pa.binary()), column.cast(pa.binary()))


def as_sql_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Convert a column to a type that SQL can compare.

    A JSON column becomes integers, floats or booleans if all of its values fit that type, and text otherwise. Nested
    values become JSON text, and a column of any other type keeps that type.
    """
    column = _to_plain_array(column)
    json_texts = _get_json_texts(column)
    if json_texts is not None:
        for pattern, scalar_type in _JSON_SCALAR_TYPES:
            if pc.all(pc.match_substring_regex(json_texts, pattern)).as_py():
                with contextlib.suppress(pa.ArrowInvalid):  # An integer may overflow.
                    return json_texts.cast(scalar_type)
    data_type = column.type
    if pa.types.is_nested(data_type) or _is_string(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return as_text(column)
    return column


def bytes_to_text(value: bytes) -> str:
    """Decode bytes as UTF-8, or encode them in base64 if they aren't UTF-8."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()


def _to_plain_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, without dictionary encoding."""
    if isinstance(column, pa.ChunkedArray):
        column = arrays.contiguous(column) if column.num_chunks else pa.nulls(0, column.type)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _get_json_texts(column: pa.Array) -> pa.StringArray | None:
    """Return the JSON text of each cell, or None if the column does not have Arrow's JSON type."""
    if not isinstance(column.type, pa.JsonType):
        return None
    # In Parquet files from other programs, a JSON cell can have spaces around its value, or be the word null.
    texts = pc.ascii_trim_whitespace(column.storage.cast(pa.string()))
    return pc.if_else(pc.starts_with(texts, "null"), _NULL_STRING, texts)


def _is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(data_type)


def _is_list(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )


def _matches(texts: pa.StringArray, pattern: str) -> pa.BooleanArray:
    """Return which texts match a regular expression, with False for a null."""
    return pc.and_kleene(texts.is_valid(), pc.match_substring_regex(texts, pattern))


def _value_to_text(value: object) -> str | None:
    value = _to_json_value(value)
    return value if value is None or isinstance(value, str) else encode_json(value)


def _to_json_value(value: object) -> object:
    """Convert the Python value of an Arrow cell to one that `encode_json` accepts."""
    match value:
        case dict():
            # An Arrow struct has the keys of all rows, so a null means that this row lacks the key.
            return {str(key): _to_json_value(member) for key, member in value.items() if member is not None}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else VerbatimNumber(json.dumps(value))
        case bytes():
            return bytes_to_text(value)
        case None | str() | int() | float():
            return value
    return str(value)
