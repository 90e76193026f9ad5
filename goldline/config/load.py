"""Load a recipe: parse it, apply overrides, validate it, and set up its kind."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from goldline.config.overrides import Overrides, apply_overrides, read_overrides, split_key
from goldline.config.validation import validate_section
from goldline.config.yaml import parse_yaml
from goldline.errors import InputError, suggest
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import ALIASES, KINDS, get_kind, resolve_alias
from goldline.schemas.recipe import Recipe
from goldline.schemas.recipe_locations import RecipeLocations

RecipeInput: TypeAlias = str | Path | Mapping[str, object]
"""The path of a YAML file, or the same content as a mapping, whose relative paths start at the working folder."""


@dataclass(frozen=True)
class LoadedRecipe:
    """A valid recipe, its kind with that kind's settings, and where each key was written."""

    recipe: Recipe
    kind: Kind
    locations: RecipeLocations


def load_recipe(recipe: RecipeInput, overrides: Overrides | str | None = None) -> LoadedRecipe:
    """Load and validate a recipe. A mistake raises an `InputError` that starts with its file and line."""
    content, locations = _read(recipe, read_overrides(overrides))
    content = {key: value for key, value in content.items() if value is not None}

    # The section that is named after the kind has a schema of its own, so it is validated separately.
    kind_name = content.get("kind")
    kind_class = None
    if isinstance(kind_name, str):
        content["kind"] = kind_name = resolve_alias(kind_name.lower())
        with locations.error_context("kind"):
            kind_class = get_kind(kind_name)
    kind_sections = {name: content.pop(name) for name in (*KINDS, *ALIASES, str(kind_name)) if name in content}
    validated = validate_section(Recipe, content, locations)
    assert kind_class, "validation has checked that the kind is text"
    for name in kind_sections:
        if resolve_alias(name) != validated.kind:
            raise InputError(
                f"{locations.line_of(name)}: this section is not for the kind {validated.kind}. Remove it."
            )
    section, *others = list(kind_sections) or [validated.kind]
    if others:
        raise InputError(f"{locations.line_of(others[0])}: `{others[0]}` and `{section}` are the same. Keep one.")
    settings = validate_section(kind_class.Settings, kind_sections.get(section, {}), locations, section)

    kind = kind_class(settings, locations)
    kind.exact_leaks = validated.split.leaks == "exact"
    loaded = LoadedRecipe(validated.with_shares(kind_class.default_shares), kind, locations)
    _check_sources(loaded)
    if loaded.recipe.share("validation") + loaded.recipe.share("test") >= 1:
        raise InputError(f"{locations.line_of('split')}: validation and test leave nothing for train. Lower them.")
    _check_contexts_agree(loaded)
    return loaded


def _read(recipe: RecipeInput, overrides: Overrides) -> tuple[dict[str, Any], RecipeLocations]:
    """Return the recipe's content with the overrides applied, and where each of its keys came from."""
    if isinstance(recipe, Mapping):
        content, locations = dict(recipe), RecipeLocations("recipe", Path.cwd())
    elif isinstance(recipe, str | PathLike):
        content, locations = parse_yaml(Path(recipe))
    else:
        raise InputError(
            f"A recipe is the path of a YAML file, or a dict, and not a {type(recipe).__name__}. A table goes in the "
            'recipe as {"sources": [{"table": ...}]}, and a dataset to train on is passed as `dataset=`.'
        )
    locations = replace(locations, overridden=tuple(map(split_key, overrides)))
    for dotted_key, value in overrides.items():
        with locations.error_context(*split_key(dotted_key)):
            content = apply_overrides(content, {dotted_key: value})
    return content, locations


def _check_sources(loaded: LoadedRecipe) -> None:
    """Check the keys of each source whose meaning depends on the kind."""
    kind_name, locations = loaded.recipe.kind, loaded.locations
    fields = [field.name for field in loaded.kind.fields]
    for number, source in enumerate(loaded.recipe.sources):
        for name in source.columns:
            if name not in fields:
                where = locations.line_of("sources", number, "columns", name)
                raise InputError(f'{where}: {kind_name} has no field "{name}". {suggest(name, fields)}')


def _check_contexts_agree(loaded: LoadedRecipe) -> None:
    train, tokenizer = loaded.recipe.train, loaded.recipe.tokenizer
    if train and train.context and tokenizer.context and train.context != tokenizer.context:
        where = loaded.locations.line_of("tokenizer", "context")
        raise InputError(f"{where}: this differs from `train.context`. Keep one of them.")
