"""One way to look at a column of records, whether it came from JSON, CSV, Parquet or Arrow."""

import base64
import contextlib
import json
import math

import pyarrow as pa
import pyarrow.compute as pc

from goldline import arrays
from goldline.sources.readers.json_values import Written, encode

_NO_TEXT = pa.nulls(1, pa.string())[0]
_EXACT_IN_FLOAT = r"^-?(\d{1,15}|\d+[.eE].*|Infinity)$"


def _flat(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = arrays.contiguous(column) if column.num_chunks else pa.nulls(0, column.type)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _json_texts(column: pa.Array) -> pa.StringArray | None:
    if not isinstance(column.type, pa.JsonType):
        return None
    # JSON columns of other writers' Parquet files can have spaces around a value, and the word null.
    texts = pc.ascii_trim_whitespace(column.storage.cast(pa.string()))
    return pc.if_else(pc.starts_with(texts, "null"), _NO_TEXT, texts)


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _matching(texts: pa.StringArray, pattern: str) -> pa.BooleanArray:
    return pc.and_kleene(texts.is_valid(), pc.match_substring_regex(texts, pattern))


def _jsonable(value: object) -> object:
    match value:
        case dict():
            # A struct has every row's keys, so its nulls stand for those that this row lacks.
            return {str(key): _jsonable(member) for key, member in value.items() if member is not None}
        case list() | tuple():
            return [_jsonable(item) for item in value]
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else Written(json.dumps(value))
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(value).decode()
        case None | str() | int() | float():
            return value
    return str(value)


def _text_of(value: object) -> str | None:
    value = _jsonable(value)
    return value if value is None or isinstance(value, str) else encode(value)


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """Strings as they are, numbers and booleans as written, nested values as JSON text. NaN is null."""
    column = _flat(column)
    if (texts := _json_texts(column)) is not None:
        quoted = _matching(texts, '^"')
        return pc.replace_with_mask(
            texts, quoted, arrays.strings([json.loads(text) for text in texts.filter(quoted).to_pylist()])
        )
    kind = column.type
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), _NO_TEXT, column.cast(pa.string()))
    if _is_list(kind) and pa.types.is_integer(kind.value_type) and not pc.list_flatten(column).null_count:
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    if pa.types.is_nested(kind) or _is_binary(kind) or isinstance(kind, pa.BaseExtensionType):
        return arrays.strings([_text_of(value) for value in column.to_pylist(maps_as_pydicts="strict")])
    return column.cast(pa.string())


def as_id(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """As `as_text`, but the number 7.0 is 7: pandas writes whole numbers so where one is missing."""
    if (texts := _json_texts(_flat(column))) is None:
        return as_text(column)
    return pc.if_else(_matching(texts, r"^-?\d+\.0$"), pc.utf8_slice_codeunits(texts, 0, -2), as_text(column))


def is_nested(column: pa.Array | pa.ChunkedArray) -> pa.BooleanArray:
    """Which cells hold a list or an object."""
    column = _flat(column)
    if (texts := _json_texts(column)) is not None:
        return _matching(texts, r"^[\[{]")
    return column.is_valid() if pa.types.is_nested(column.type) else pa.nulls(len(column)).is_valid()


def is_not_text(column: pa.Array) -> pa.BooleanArray | None:
    """In a column of bytes, the cells that aren't UTF-8. `as_text` spells them in base64."""
    if not _is_binary((column := _flat(column)).type):
        return None
    return pc.not_equal(as_text(column).cast(pa.binary()), column.cast(pa.binary()))


def decode_dictionary(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column that SQL can compare: numbers or booleans if every value is one and fits, or else text."""
    column = _flat(column)
    if (texts := _json_texts(column)) is not None:
        forms = ((r"^-?\d+$", pa.int64()), (_EXACT_IN_FLOAT, pa.float64()), ("^(true|false)$", pa.bool_()))
        for pattern, kind in forms:
            if pc.all(pc.match_substring_regex(texts, pattern)).as_py():
                with contextlib.suppress(pa.ArrowInvalid):
                    return texts.cast(kind)
    kind = column.type
    if pa.types.is_nested(kind) or _is_string(kind) or isinstance(kind, pa.BaseExtensionType):
        return as_text(column)
    return column
