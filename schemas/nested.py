"""Read the lists and objects that a record may hold as JSON inside a string."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_START_OF_JSON = re.compile(r'[ \t\r\n]*(?:[\[{"0-9-]|true|false|null|NaN|Infinity)')


def parse_if_json(value: object) -> Any:
    """Parse a string that holds JSON, and return any other value unchanged."""
    # Looking at the start of a text is several times quicker than failing to parse it.
    if not isinstance(value, str) or not _START_OF_JSON.match(value):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def find_leaves(value: object) -> Iterator[str | float]:
    """Yield every string, number and boolean inside a JSON value, apart from the keys of objects."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from find_leaves(member)
    elif isinstance(value, str | int | float):
        yield value


def is_encodable(value: object) -> bool:
    """Return whether all the text in a JSON value has a UTF-8 form. Half of a surrogate pair has none."""
    if not value:
        return True
    try:
        (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)).encode()
    except UnicodeEncodeError:
        return False
    return True


def escape_surrogates(text: str | None) -> str | None:
    """Replace each half of a surrogate pair with its backslash escape, so that Arrow can store the text."""
    return text and text.encode(errors="backslashreplace").decode()


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested mappings under dotted keys, such as `split.seed`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
