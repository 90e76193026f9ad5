"""Lists and objects that a record may hold as JSON inside a string."""

import json
from typing import Any


def parse_if_json(value: object) -> Any:
    """What isn't JSON in a string stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
