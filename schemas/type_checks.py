"""Check values loaded from JSON against a dataclass's annotations, on machines that may not have pydantic."""

import types
import typing
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any


def check_types(value: Any, hint: Any, name: str) -> None:
    """Raise `TypeError` if the value doesn't match the type hint. `name` says which value it is in the message.

    The check descends into dataclasses, lists and dict values, but not into the members of a union.
    A field annotated as `Any` or `Json` accepts everything.
    """
    expected = typing.get_origin(hint) or hint
    arguments = typing.get_args(hint)
    if expected in (types.UnionType, typing.Union):
        members = [typing.get_origin(member) or member for member in arguments]
        if not any(_is_instance(value, member) for member in members if isinstance(member, type)):
            raise _wrong_type(name, value)
        return
    if expected is Any or not isinstance(expected, type):
        return
    if not _is_instance(value, expected):
        raise _wrong_type(name, value)
    if is_dataclass(expected):
        for field_name, field_hint in _field_hints(expected):
            check_types(getattr(value, field_name), field_hint, field_name)
    elif isinstance(value, list | dict):
        items = value if isinstance(value, list) else value.values()
        for item in items:
            check_types(item, arguments[-1], name)


def _is_instance(value: object, expected: type) -> bool:
    """Test like `isinstance`, but accept an int as a float, since JSON doesn't tell them apart."""
    return isinstance(value, int | float if expected is float else expected)


def _wrong_type(name: str, value: object) -> TypeError:
    return TypeError(f"{name} can't be {str(value)[:40]}")


@cache
def _field_hints(dataclass_type: type) -> list[tuple[str, Any]]:
    hints = typing.get_type_hints(dataclass_type, localns={"Json": Any})
    return [(field.name, hints[field.name]) for field in fields(dataclass_type)]
