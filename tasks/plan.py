"""A recipe with its paths, defaults and tokenizer resolved: all that a stage needs to know."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config import user_code
from goldline.config.load import LoadedRecipe, load_recipe
from goldline.cores import available_cores
from goldline.engine.cache import LocalCache
from goldline.engine.s3_cache import S3Cache
from goldline.errors import InputError, ModelError
from goldline.kinds.protocol import Kind
from goldline.locations.addresses import parse_location
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.schemas.manifest import Json
from goldline.schemas.recipe import DEFAULT_VOCABULARY, Recipe, RecipeLocations
from goldline.schemas.train import TrainSettings
from goldline.store import model_files
from goldline.store.layout import CACHE, DatasetFolder
from goldline.tokenizing.pretrained import load_pretrained
from goldline.tokenizing.vocabulary import Vocabulary

DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    kind: Kind
    locations: RecipeLocations
    folder: DatasetFolder
    cache: LocalCache
    workers: int
    pretrained: Vocabulary | None
    """None where a tokenizer is to be trained."""
    context: int
    retrain_tokenizer: bool = False
    ray: str | None = None
    """The cluster that works on the shards."""
    scheduled: bool = False
    """No one is watching, so the gates have defaults."""

    @property
    def vocabulary_size(self) -> int | None:
        return None if self.pretrained else self.recipe.tokenizer.train or DEFAULT_VOCABULARY

    def settings(self) -> dict[str, Json]:
        """Those that change the data. Where and how fast are not among them."""
        recipe = self.recipe
        shares = {split: recipe.share(split) for split in ("validation", "test")}
        return {
            "where": recipe.where,
            "split": recipe.split.model_dump() | shares | {"by": self.kind.group_settings},
            "tokenizer": {"train": self.vocabulary_size, "chat_template": recipe.tokenizer.chat_template},
            "context": self.context,
            recipe.kind: self.kind.cache_settings(),
        }


def make_plan(
    recipe: str | Path | Mapping[str, object],
    store: str | Path | None = None,
    workers: int | None = None,
    retrain_tokenizer: bool = False,
    ray: str | None = None,
) -> Plan:
    """`ray` is by default the recipe's, and `off` is none."""
    read = load_recipe(recipe)
    pretrained = _pretrained(read)
    pretrained = pretrained and pretrained.with_markers(read.kind.markers)
    at = store_of(read, store)
    try:
        at.local.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to another" if at.remote else "Choose another"
        raise InputError(f"{at.local}: the store can't be made ({error.strerror}). {advice} folder.") from None
    ray = None if (ray := ray or read.recipe.ray) == "off" else ray
    if ray and not re.fullmatch(r"auto|(ray://)?[\w.\[\]:-]+:\d{1,5}", ray):
        raise InputError(
            f"{read.locations.line_of('ray')}: name a Ray cluster as HOST:PORT, ray://HOST:PORT, auto or off."
        )
    workspace = S3Cache(at / CACHE) if ray and at.remote else LocalCache(Disk(at.local / CACHE))
    workers = workers or read.recipe.workers or available_cores()
    context = _context(read, pretrained)
    return Plan(
        read.recipe,
        read.kind,
        read.locations,
        DatasetFolder(at / read.recipe.name),
        workspace,
        workers,
        pretrained,
        context,
        retrain_tokenizer,
        ray,
    )


def store_of(read: LoadedRecipe, store: str | Path | None) -> Location:
    if store:
        return parse_location(store)
    with read.locations.error_context("store"):
        return parse_location(read.recipe.store, read.locations.folder)


def training_of(read: LoadedRecipe | Plan) -> TrainSettings | None:
    """The `train` section, with its objective named and its paths made absolute."""
    train = read.recipe.train
    if train is None:
        return None
    with read.locations.error_context("train", "objective"):
        train = train.for_data(read.recipe.kind, read.kind.layout)
    for key, name in (("model", train.model), ("base", train.base)):
        if isinstance(name, str):
            with read.locations.error_context("train", key):
                train = replace(train, **{key: _path_or_hub_id(name, read.locations)})  # type: ignore[arg-type]
    if train.sdpo and (function := train.sdpo.hint_function):
        with read.locations.error_context("train", "sdpo", "hint_function"):
            user_code.hash_reference(function := user_code.resolve_reference(function, read.locations.folder))
        train = replace(train, sdpo=replace(train.sdpo, hint_function=function))
    return train


def _path_or_hub_id(name: str, locations: RecipeLocations) -> str:
    path = locations.folder / Path(name).expanduser()
    if path.exists():
        return str(model_files.find_model(path))
    if name.startswith((".", "/", "~")) or name.endswith(model_files.WEIGHT_SUFFIXES):
        raise ModelError(f"{path}: there is no such folder or file. Check the path.")
    return name


def _pretrained(read: LoadedRecipe) -> Vocabulary | None:
    settings, train = read.recipe.tokenizer, training_of(read)
    if settings.name:
        with read.locations.error_context("tokenizer", "name"):
            name = _path_or_hub_id(settings.name, read.locations)
            same = train.revision if train and train.model == name else None
            return load_pretrained(name, settings.revision or same, settings.chat_template)
    if train is None or not isinstance(train.model, str):
        return None
    if settings.train:
        raise InputError(
            f"{read.locations.line_of('tokenizer', 'train')}: a pretrained model can't read a new tokenizer's ids. "
            "Remove `tokenizer.train`, or train a model from scratch."
        )
    with read.locations.error_context("train", "model"):
        name = train.base or train.model
        folder = str(Path(name).parent) if Path(name).is_absolute() and Path(name).is_file() else name
        return load_pretrained(folder, train.revision, settings.chat_template)


def _context(read: LoadedRecipe, pretrained: Vocabulary | None) -> int:
    train = read.recipe.train
    given = {context for context in (train and train.context, read.recipe.tokenizer.context) if context}
    if len(given) > 1:
        raise InputError(
            f"{read.locations.line_of('tokenizer', 'context')}: this differs from `train.context`. Keep one."
        )
    longest = pretrained.longest if pretrained else None
    return given.pop() if given else min(DEFAULT_CONTEXT, longest or DEFAULT_CONTEXT)
