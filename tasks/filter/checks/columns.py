"""Turn the rules of one column under `checks.columns` into a pandera schema, and validate the column with it."""

import json
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Check, Column, DataFrameSchema, PyArrowData

from goldline.kinds.validation import find_failures
from goldline.schemas.recipe import ColumnChecks
from goldline.schemas.rows.checks import get_fact, row_check
from goldline.tasks.filter.checks.values import describe_type, parse_values

_ARROW_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), "str": pa.string()}
_MAX_LISTED_VALUES = 10
_INT64 = np.iinfo(np.int64)


def value_type(rules: ColumnChecks) -> pa.DataType | None:
    """Return the type that a column's values must have, if any. A `min` or `max` implies a number."""
    if rules.type:
        return _ARROW_TYPES[rules.type]
    return None if rules.min is None and rules.max is None else pa.float64()


def check_column(name: str, texts: pa.ChunkedArray, rules: ColumnChecks) -> pa.Array:
    """Return the ledger detail of each value's first failed check, or null if it passes. `unique` is not checked."""
    table = pa.table({name: texts, f"{name}:parsed": parse_values(texts, value_type(rules) or pa.string())})
    schema = DataFrameSchema({name: Column(pa.string(), _make_checks(rules), nullable=True)})
    return find_failures(table, schema).details


def _make_checks(rules: ColumnChecks) -> list[Check]:
    checks = []
    if rules.required:
        checks.append(row_check("required", _has_value, "$column is missing or blank"))
    if (target := value_type(rules)) is not None:
        checks.append(row_check("type", _is_parsed, f'$column is "$value", which is not {describe_type(target)}'))
    if rules.min is not None:
        message = f"$column is $value, which is below the minimum of {rules.min:.15g}"
        checks.append(row_check("min", partial(_is_at_least, rules.min), message))
    if rules.max is not None:
        message = f"$column is $value, which is above the maximum of {rules.max:.15g}"
        checks.append(row_check("max", partial(_is_at_most, rules.max), message))
    if rules.allowed is not None:
        message = f'$column is "$value", which is not one of {_escape(_list_values(rules.allowed))}'
        checks.append(row_check("allowed", partial(_is_allowed, rules.allowed), message))
    if rules.pattern is not None:
        message = f'$column is "$value", which doesn\'t match {_escape(rules.pattern)}'
        checks.append(row_check("pattern", partial(_matches, rules.pattern), message))
    return checks


def _has_value(data: PyArrowData) -> pa.ChunkedArray:
    return data.table[data.key].is_valid()


def _is_parsed(data: PyArrowData) -> pa.ChunkedArray:
    return pc.or_(data.table[data.key].is_null(), get_fact(data, "parsed").is_valid())


def _is_at_least(minimum: float, data: PyArrowData) -> pa.ChunkedArray:
    values = get_fact(data, "parsed")
    return pc.greater_equal(values, _clamp(math.ceil(minimum)) if values.type == pa.int64() else minimum)


def _is_at_most(maximum: float, data: PyArrowData) -> pa.ChunkedArray:
    values = get_fact(data, "parsed")
    return pc.less_equal(values, _clamp(math.floor(maximum)) if values.type == pa.int64() else maximum)


def _clamp(limit: int) -> int:
    """Fit a limit into an int64. Integers are compared with integers, because a large one is not exact as a float."""
    return max(_INT64.min, min(limit, _INT64.max))


def _is_allowed(allowed: Sequence[object], data: PyArrowData) -> pa.ChunkedArray:
    """Compare a value with each allowed value as that value's type, so that "1.0" matches 1 but not "1"."""
    texts = data.table[data.key]
    passes = texts.is_null()
    for type_name, target in _ARROW_TYPES.items():
        members = pa.chunked_array([[str(value) for value in allowed if type(value).__name__ == type_name]], "string")
        if len(members):
            value_set = parse_values(members, target).drop_null()
            passes = pc.or_(passes, pc.is_in(parse_values(texts, target), value_set))
    return passes


def _matches(pattern: str, data: PyArrowData) -> pa.ChunkedArray:
    return pc.match_substring_regex(data.table[data.key], f"^(?:{pattern})$")


def _list_values(values: Sequence[object]) -> str:
    if len(values) > _MAX_LISTED_VALUES:
        return f"the {len(values):,} allowed values"
    return json.dumps(values, ensure_ascii=False)


def _escape(text: str) -> str:
    """Keep a `$` in the user's text from being read as a variable of the message."""
    return text.replace("$", "$$")
