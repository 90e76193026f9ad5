"""Read a column's text as the type that a check asks for, one value at a time.

A shard holds every column as text. So "0.5" in a CSV file and 0.5 in a JSON file are the same value here, and one
stray word in a column of numbers fails only its own row.
"""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_INTEGER = r"^[+-]?\d{1,30}(\.0*)?$"
"""It accepts 7.0, because pandas writes integers as floats when their column has a missing value."""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TRUE_WORDS = ("true", "yes", "1")
_FALSE_WORDS = ("false", "no", "0")


def blank_to_null(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Make empty and whitespace-only values null, since that is how a CSV file leaves a value out."""
    return pc.if_else(pc.match_substring_regex(texts, r"^\s*$"), None, texts)


def parse_values(texts: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    """Convert text to the target type. A value that is not of that type becomes null."""
    if target == pa.string():
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    if pa.types.is_integer(target):
        return _parse_integers(texts, target)
    if pa.types.is_floating(target):
        numbers = _keep_matches(texts, _NUMBER).cast(target)
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    if pa.types.is_boolean(target):
        word_numbers = pc.index_in(pc.utf8_lower(texts), pa.array([*_TRUE_WORDS, *_FALSE_WORDS]))
        return pc.less(word_numbers, len(_TRUE_WORDS))
    times = pa.chunked_array([[_parse_time(text) for text in texts.to_pylist()]], pa.timestamp("us"))
    return times.cast(target)


def describe_type(target: pa.DataType) -> str:
    """Return the words for a type that complete "the value is not ..."."""
    if pa.types.is_integer(target):
        return "a whole number" if target == pa.int64() else f"a whole number that fits {target}"
    if pa.types.is_floating(target):
        return "a number"
    if pa.types.is_boolean(target):
        return "true or false"
    return "text" if target == pa.string() else "a date or time in ISO 8601 form"


def _parse_integers(texts: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    # The values go through a wider type, because a cast fails for the whole column if one value overflows.
    wide_type = pa.decimal128(38)
    wide = pc.replace_substring_regex(_keep_matches(texts, _INTEGER), r"\.0*$", "").cast(wide_type)
    limits = np.iinfo(str(target))
    lowest, highest = (pa.scalar(limit, wide_type) for limit in (limits.min, limits.max))
    fits = pc.and_(pc.greater_equal(wide, lowest), pc.less_equal(wide, highest))
    return pc.if_else(fits, wide, None).cast(target)


def _keep_matches(texts: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _parse_time(text: str | None) -> datetime | None:
    """Read an ISO 8601 date or time. A time with an offset is converted to UTC."""
    try:
        time = datetime.fromisoformat(text or "")
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
