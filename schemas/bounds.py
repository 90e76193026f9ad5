"""Range checks for settings. Each raises `InputError`, and all but `check_fraction` accept None as "not set".

Every message starts with the setting's key, because the recipe loader uses that first word to find the line.
"""

import math
from collections.abc import Collection

from goldline.errors import InputError, suggest


def check_choice(key: str, value: str | None, choices: Collection[str]) -> None:
    """Check that the value is one of the choices."""
    if value is not None and value not in choices:
        raise InputError(f'{key} can\'t be "{value}". {suggest(value, choices)}')


def check_at_least(minimum: int, settings: object, *keys: str) -> None:
    """Check that each named attribute of `settings` is finite and at least `minimum`."""
    for key in keys:
        value = getattr(settings, key)
        if value is not None and not minimum <= value < math.inf:
            raise InputError(f"{key} is {value}. Give {minimum} or more.")


def check_positive(settings: object, *keys: str) -> None:
    """Check that each named attribute of `settings` is finite and above 0."""
    for key in keys:
        value = getattr(settings, key)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{key} is {value}. Give a number above 0.")


def check_fraction(settings: object, *keys: str) -> None:
    """Check that each named attribute of `settings` is between 0 and 1, inclusive."""
    for key in keys:
        value = getattr(settings, key)
        if not 0 <= value <= 1:
            raise InputError(f"{key} is {value}. Give a number from 0 to 1.")
