"""Validate a section of a recipe with pydantic, and turn pydantic's first error into a message for the user."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from goldline.errors import InputError, suggest
from goldline.kinds.registry import KINDS
from goldline.schemas.recipe_locations import KeyPath, RecipeLocations

Model = TypeVar("Model", bound=BaseModel)

_UNKNOWN_KEY_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")
_MAX_SHOWN_CHARACTERS = 100


def validate_section(model: type[Model], content: object, locations: RecipeLocations, *section: str) -> Model:
    """Validate the content of the recipe at the key `section`, or the whole recipe if no key is given."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        # A mistyped key also makes the right key missing, and the typo is the more useful one to report.
        first = min(error.errors(), key=lambda details: details["type"] not in _UNKNOWN_KEY_ERRORS)
        raise InputError(_describe(model, first, locations, section)) from None


def _describe(model: type[BaseModel], error: ErrorDetails, locations: RecipeLocations, section: KeyPath) -> str:
    key = (*section, *error["loc"])
    where = locations.line_of(*key)
    name = ".".join(part for part in key if isinstance(part, str))
    if error["type"] in _UNKNOWN_KEY_ERRORS:
        known = [*_keys_of_section(model, error["loc"][:-1]), *(KINDS if len(key) == 1 else ())]
        if len(key) == 1 and (owners := _sections_with_key(model, str(key[0]))):
            return f'{where}: unknown key "{key[0]}". It belongs in a section: write {" or ".join(owners)}.'
        return f'{where}: unknown key "{key[-1]}". {suggest(str(key[-1]), known)}'
    if error["type"] == "missing":
        return f"{where}: `{name}` is missing. Add it."
    if error["type"] == "value_error":
        # Goldline's own validators start their message with the key that is wrong.
        cause = str(error["ctx"]["error"])
        return f"{locations.line_of(*key, cause.split()[0])}: in `{name}`, {cause}"
    if error["type"] in ("model_type", "dataclass_type"):
        example = _keys_of_section(model, error["loc"])[0]
        return f"{where}: `{name}` must hold keys and values, such as {{{example}: ...}}."
    if key == ("name",):
        return f"{where}: the name becomes a folder, so it may contain only letters, digits, spaces and . _ + -"
    value = repr(error["input"])
    if "://" in value or len(value) > _MAX_SHOWN_CHARACTERS:  # An address can hold a secret.
        value = "that"
    return f"{where}: `{name}` can't be {value}. {error['msg']}."


def _keys_of_section(model: type, key: KeyPath) -> list[str]:
    """Return the keys that the section at `key` may have."""
    parts = iter(key)
    for part in parts:
        if isinstance(part, str):
            annotation = typing.get_type_hints(model)[part]
            model = next(_section_types(annotation))
            if typing.get_origin(annotation) is dict:
                next(parts, None)  # The user chose this key, such as a column's name.
    if dataclasses.is_dataclass(model):
        return [field.name for field in dataclasses.fields(model)]
    if issubclass(model, BaseModel):
        return [field.alias or name for name, field in model.model_fields.items()]
    return []


def _sections_with_key(model: type[BaseModel], name: str) -> list[str]:
    """Return `SECTION.NAME` for each top-level section that has a key with this name."""
    sections = [section for section, field in model.model_fields.items() if any(_section_types(field.annotation))]
    return [f"{section}.{name}" for section in sections if name in _keys_of_section(model, (section,))]


def _section_types(annotation: Any) -> Iterator[type]:
    """Yield the pydantic models and dataclasses within a type annotation, such as `Source` in `list[Source]`."""
    arguments = typing.get_args(annotation)
    if (
        isinstance(annotation, type)
        and not arguments
        and (dataclasses.is_dataclass(annotation) or issubclass(annotation, BaseModel))
    ):
        yield annotation
    for argument in arguments:
        yield from _section_types(argument)
