"""Change a recipe's keys for one run, as `overrides={"train.steps": 50}` and `--set train.steps=50` do."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any, TypeAlias

from goldline.config.yaml import parse_value
from goldline.errors import InputError
from goldline.schemas.recipe_locations import KeyPath

Overrides: TypeAlias = Mapping[str, object]
"""New values by dotted key. A number in a key is a position in a list, from 0, as in `sources.0.path`."""

_KEYED_BY_NAME = (("checks", "columns"), ("traces", "error_kinds"), ("chat", "error_kinds"))
"""The sections whose keys are the user's own names. In these, a number such as 2024 is a name and not a position."""


def read_overrides(overrides: Overrides | str | None) -> Overrides:
    """Return overrides as a mapping. Text, as typed in the Prefect UI, is JSON or has one `KEY=VALUE` on each line."""
    parsed: object = overrides or {}
    if isinstance(overrides, str):
        text = overrides.strip()
        parsed = parse_value(text) if text.startswith("{") else parse_assignments(filter(str.strip, text.splitlines()))
    if not isinstance(parsed, Mapping):
        raise InputError('`overrides` must be a mapping from keys to values, such as {"train.steps": 50}.')
    return parsed


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """Turn the `KEY=VALUE` arguments of `--set` into overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key = key.strip()
        if not equals or not key:
            raise InputError(f'The override "{assignment}" must have the form KEY=VALUE, as in train.steps=50.')
        if key in overrides:
            raise InputError(f"The override {key} is given twice. Keep one of them.")
        try:
            overrides[key] = parse_value(value.strip())
        except InputError as error:
            raise InputError(f"In the override {key}, {error}") from None
    return overrides


def split_key(dotted_key: str) -> KeyPath:
    """Turn `sources.0.path` into `("sources", 0, "path")`."""
    if not isinstance(dotted_key, str) or not all(dotted_key.split(".")):
        raise InputError(f'The override "{dotted_key}" names no key. Give one such as train.steps or sources.0.path.')
    return tuple(int(part) if part.isdecimal() else part for part in dotted_key.split("."))


def apply_overrides(recipe: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Return a copy of a recipe's content with the overrides applied in order.

    A mapping is merged into the section that it overrides. Any other value replaces the old one, as do a list and
    an empty mapping.
    """
    updated = dict(recipe)
    for dotted_key, value in overrides.items():
        updated = _with_value(updated, split_key(dotted_key), 0, value)
    return updated


def _with_value(node: Any, key: KeyPath, depth: int, value: object) -> Any:
    """Return a copy of `node`, the recipe's value at `key[:depth]`, in which the rest of `key` is set to `value`."""
    if depth == len(key):
        if isinstance(value, Mapping) and value and isinstance(node := _expand_short_form(node, key), Mapping):
            for name, inner_value in value.items():
                node = _with_value(node, (*key, str(name)), depth, inner_value)
            return node
        return fspath(value) if isinstance(value, PathLike) else value

    part, parent = key[depth], ".".join(map(str, key[:depth]))
    if key[:depth] in _KEYED_BY_NAME and isinstance(node, Mapping):
        node = {str(name): inner_value for name, inner_value in node.items()}
    if isinstance(part, int) and depth > 0 and key[:depth] not in _KEYED_BY_NAME and not _has_key(node, str(part)):
        items = _as_list(node)
        if part > len(items):
            raise InputError(f"there is no item {part}: `{parent}` has {len(items)}, and they are numbered from 0.")
        old_item = items[part] if part < len(items) else None
        return [*items[:part], _with_value(old_item, key, depth + 1, value), *items[part + 1 :]]

    section = {} if node is None else _expand_short_form(node, key[:depth])
    if isinstance(section, list | tuple):
        raise InputError(f"`{parent}` is a list. Name an item by its position, as in `{parent}.0.{part}`.")
    if not isinstance(section, Mapping):
        raise InputError(f'`{parent}` is a single value, so it has no key "{part}". Override `{parent}` itself.')
    if part == "table":  # A table replaces the source's file.
        section = {name: inner_value for name, inner_value in section.items() if name not in ("path", "sha256")}
    return {**section, str(part): _with_value(section.get(str(part)), key, depth + 1, value)}


def _has_key(node: object, name: str) -> bool:
    return isinstance(node, Mapping) and name in node


def _as_list(node: object) -> list[object]:
    """Return a recipe's list. A single value may be written in place of a list of one."""
    if node is None:
        return []
    return list(node) if isinstance(node, list | tuple) else [node]


def _expand_short_form(node: object, key: KeyPath) -> object:
    """Turn a section that was written as one string, such as `schedule: "0 3 * * *"`, into its mapping."""
    if not isinstance(node, str | PathLike):
        return node
    if key == ("schedule",):
        return {"cron": node}
    if (key[:1] == ("sources",) and len(key) <= 2) or (key[1:2] == ("decontaminate",) and len(key) <= 3):
        return {"path": node}
    return node
