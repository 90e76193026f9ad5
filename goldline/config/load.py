"""Reading a recipe. Each mistake is reported with its line."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from goldline.config.yaml import parse_yaml
from goldline.errors import InputError, suggest
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import KINDS, get_kind
from goldline.schemas.manifest import STREAM
from goldline.schemas.recipe import KeyPath, Recipe, RecipeLocations

Shape = TypeVar("Shape", bound=BaseModel)


@dataclass(frozen=True)
class LoadedRecipe:
    recipe: Recipe
    kind: Kind
    locations: RecipeLocations


def load_recipe(recipe: str | Path | Mapping[str, object]) -> LoadedRecipe:
    """A file, or the same content as a mapping, whose relative paths start at the working folder."""
    if isinstance(recipe, Mapping):
        data, locations = dict(recipe), RecipeLocations("recipe", Path.cwd())
    else:
        data, locations = parse_yaml(Path(recipe))
    data = {key: value for key, value in data.items() if value is not None}
    named = data.get("kind")
    with locations.error_context("kind"):
        shape = get_kind(named := named.lower()) if isinstance(named, str) else None
    sections = {name: data.pop(name) for name in (*KINDS, str(named)) if name in data}
    checked = _validated(Recipe, data, locations, ())
    assert shape, "a recipe's kind is text"
    for other in sections.keys() - {checked.kind}:
        raise InputError(f"{locations.line_of(other)}: this section is not for the kind {checked.kind}. Remove it.")
    checked = checked.with_shares(shape.default_shares)
    kind = shape(_validated(shape.Settings, sections.get(checked.kind, {}), locations, (checked.kind,)), locations)
    fields = [field.name for field in kind.fields]
    for number, source in enumerate(checked.sources):
        for name in (name for name in source.columns if name not in fields):
            where = locations.line_of("sources", number, "columns", name)
            raise InputError(f'{where}: {checked.kind} has no field "{name}". {suggest(name, fields)}')
    for number, source in enumerate(checked.sources):
        if source.weight and kind.layout != STREAM:
            where = locations.line_of("sources", number, "weight")
            raise InputError(f"{where}: weights mix streams of text, and {checked.kind} has none. Remove it.")
    if checked.share("validation") + checked.share("test") >= 1:
        raise InputError(f"{locations.line_of('split')}: validation and test leave nothing for train. Lower them.")
    return LoadedRecipe(checked, kind, locations)


def _validated(shape: type[Shape], data: object, locations: RecipeLocations, at: KeyPath) -> Shape:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        # A mistyped key also makes the right one missing, and the typo is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] not in _UNKNOWN)
        raise InputError(_message(shape, first, locations, at)) from None


_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


def _message(shape: type[BaseModel], error: ErrorDetails, locations: RecipeLocations, at: KeyPath) -> str:
    key = (*at, *error["loc"])
    where, name = locations.line_of(*key), ".".join(part for part in key if isinstance(part, str))
    if error["type"] in _UNKNOWN:
        known = [*_keys(shape, error["loc"][:-1]), *(KINDS if len(key) == 1 else ())]
        return f'{where}: unknown key "{key[-1]}". {suggest(str(key[-1]), known)}'
    if error["type"] == "missing":
        return f"{where}: `{name}` is missing. Add it."
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return f"{locations.line_of(*key, cause.split()[0])}: in `{name}`, {cause}"
    if error["type"] in ("model_type", "dataclass_type"):
        return f"{where}: `{name}` holds keys and values, such as {{{_keys(shape, error['loc'])[0]}: ...}}. Mend it."
    if key == ("name",):
        return f"{where}: the name becomes a folder. Give text of letters, digits, spaces and . _ + -"
    given = "that" if "://" in repr(error["input"]) else repr(error["input"])  # An address can hold a secret.
    return f"{where}: `{name}` can't be {given}. {error['msg']}."


def _keys(shape: type, key: KeyPath) -> list[str]:
    """The keys of the section at `key`."""
    for part in key:
        if isinstance(part, str):
            shape = next(_sections(typing.get_type_hints(shape)[part]))
    if dataclasses.is_dataclass(shape):
        return [field.name for field in dataclasses.fields(shape)]
    return list(shape.model_fields) if issubclass(shape, BaseModel) else []


def _sections(hint: Any) -> Iterator[type]:
    if not typing.get_args(hint) and (dataclasses.is_dataclass(hint) or issubclass(hint, BaseModel)):
        yield hint
    for inner in typing.get_args(hint):
        yield from _sections(inner)
