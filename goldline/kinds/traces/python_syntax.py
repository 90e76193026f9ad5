"""Parse a list or an object in Python's or NumPy's syntax, which is how pandas and `datasets` write one to CSV."""

import ast
import re
import warnings

_STRING = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_TOKEN = re.compile(
    rf"""(?P<item_end>{_STRING}|[\]}}]|(?:,\s*dtype=[\w'<|]+)?\))(?P<gap>\s+(?=['"\[{{]|array\())?|array(?=\()"""
)
"""Matches a string or the end of an item, with any gap in place of a comma after it, or the word of `array(`."""


def parse_python(text: str) -> object:
    """Return the JSON value that the text spells, or else the text unchanged."""
    literal = _TOKEN.sub(_rewrite_token, text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            return _to_json_value(ast.literal_eval(literal), drop_nulls=literal != text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _rewrite_token(token: re.Match[str]) -> str:
    """Turn `array([...], dtype=object)` into `([...])`, and add the commas that NumPy leaves out between items."""
    item_end = token["item_end"] or ""
    return (")" if item_end.startswith(",") else item_end) + ("," if token["gap"] else "")


def _to_json_value(value: object, drop_nulls: bool) -> object:
    """Raise `TypeError` for what JSON can't hold.

    NumPy's arrays come from Arrow, which gives an object the keys of all other rows, with nulls. `drop_nulls` removes
    them, as reading the Arrow file would.
    """
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        members = {key: member for key, member in value.items() if member is not None or not drop_nulls}
        return {key: _to_json_value(member, drop_nulls) for key, member in members.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item, drop_nulls) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}")
