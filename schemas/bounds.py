"""Checks of a setting's value. A message starts with the key, by which the recipe's reader finds its line."""

import math
from collections.abc import Collection

from goldline.errors import InputError, suggest


def one_of(key: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise InputError(f'{key} can\'t be "{value}". {suggest(value, known)}')


def at_least(least: int, section: object, *keys: str) -> None:
    for key in keys:
        if (value := getattr(section, key)) is not None and not least <= value < math.inf:
            raise InputError(f"{key} is {value}. Give {least} or more.")


def above_zero(section: object, *keys: str) -> None:
    for key in keys:
        if (value := getattr(section, key)) is not None and not 0 < value < math.inf:
            raise InputError(f"{key} is {value}. Give a number above 0.")


def share(section: object, *keys: str) -> None:
    for key in keys:
        if not 0 <= (value := getattr(section, key)) <= 1:
            raise InputError(f"{key} is {value}. Give a number from 0 to 1.")
