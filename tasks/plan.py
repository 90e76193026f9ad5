"""The plan stage: load a recipe, and resolve everything that the later stages need to know."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config import user_code
from goldline.config.chat_template import with_template_text
from goldline.config.load import LoadedRecipe, RecipeInput, load_recipe
from goldline.config.overrides import Overrides
from goldline.cores import available_cores
from goldline.engine.cache import LocalCache
from goldline.engine.s3_cache import S3Cache
from goldline.engine.shards import Shard
from goldline.errors import InputError, ModelError
from goldline.kinds.protocol import AttachedFiles
from goldline.kinds.registry import kind_code_digest
from goldline.locations.addresses import parse_location
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.schemas.manifest import SOURCE_FILTERS, Json
from goldline.schemas.recipe import DEFAULT_VOCABULARY, Recipe
from goldline.schemas.recipe_locations import RecipeLocations
from goldline.schemas.train import TrainSettings
from goldline.store import model_files
from goldline.store.layout import CACHE_FOLDER, DatasetFolder
from goldline.tokenizing.pretrained import load_pretrained
from goldline.tokenizing.vocabulary import Vocabulary

DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class Plan(LoadedRecipe):
    """A recipe with its store, tokenizer and defaults resolved."""

    folder: DatasetFolder
    """Where the dataset is published."""
    cache: LocalCache
    workers: int
    pretrained: Vocabulary | None
    """The tokenizer that the recipe names, or None if one is to be trained."""
    retrain_tokenizer: bool = False
    ray: str | None = None
    """The address of the Ray cluster that works on the shards."""
    scheduled: bool = False
    """Whether nobody is watching the run, in which case some gates are on by default."""
    checks_code: user_code.SourceCode | None = None
    """The code of the pandera schema that the recipe names as `checks.schema`."""
    sample: int | None = None
    """For a trial: about how many records to read."""
    clean_settings: Json = None
    """The name and settings of each cleaning step, with a hash of any code in place of its path."""

    @property
    def context_length(self) -> int:
        """The largest number of tokens in one sequence: the recipe's, or by default as many as the model takes."""
        configured = (self.recipe.train and self.recipe.train.context) or self.recipe.tokenizer.context
        model_limit = self.pretrained.max_length if self.pretrained else None
        return configured or min(DEFAULT_CONTEXT, model_limit or DEFAULT_CONTEXT)

    @property
    def vocabulary_size(self) -> int | None:
        """The size of the tokenizer to train, or None if the tokenizer is pretrained."""
        if self.pretrained:
            return None
        return self.recipe.tokenizer.train or DEFAULT_VOCABULARY

    @property
    def kind_cache_folder(self) -> Path:
        """The folder in which the kind's `inspect` keeps results between builds, such as the audit's verdicts."""
        return self.cache.root / "verdicts"

    def settings(self) -> dict[str, Json]:
        """Return the settings that change the data, for the manifest. Paths and worker counts are not among them."""
        recipe = self.recipe
        shares = {split: recipe.share(split) for split in ("validation", "test")}
        # The default rule is left out, so that a dataset keeps its version and its tokenizer if it has no new leak.
        split = recipe.split.model_dump(exclude=None if self.kind.exact_leaks else {"leaks"})
        if columns := [[source.split_column, source.split_values] for source in recipe.sources if source.split_column]:
            split["columns"] = columns
        settings: dict[str, Json] = {
            "where": recipe.where,
            "split": split | shares | {"by": self.kind.group_settings},
            "tokenizer": {"train": self.vocabulary_size, "chat_template": recipe.tokenizer.chat_template},
            "context": self.context_length,
            recipe.kind: self.kind.cache_settings(),
        }
        if self.sample:
            settings["sample"] = self.sample
        if self.clean_settings:
            settings["clean"] = self.clean_settings
        if not recipe.checks.is_empty:  # An empty entry would change the version of every dataset without checks.
            settings["checks"] = self.checks_settings()
        filters: dict[str, Json] = {
            str(number): {"where": source.where, "limit": source.sample_size}
            for number, source in enumerate(recipe.sources)
            if source.where or source.sample_size
        }
        if filters:
            settings[SOURCE_FILTERS] = filters
        return settings

    def checks_settings(self) -> dict[str, Json]:
        """Return the recipe's checks, with a hash of the schema's file in place of its path."""
        columns, code = self.recipe.checks.columns, self.checks_code
        return {
            "columns": {name: rules.model_dump(exclude_defaults=True) for name, rules in sorted(columns.items())},
            "schema": f"{code.sha256}:{code.name}" if code else None,
        }

    def kind_cache_key(self, attached: AttachedFiles, shard: Shard | None = None) -> list[object]:
        """Return what the kind's methods depend on besides the rows: its code, settings, engines and attachments.

        Given a shard, attachments that only other shards refer to are left out. Changing one database then redoes
        only the shards that use it.
        """
        names = set(shard.attachment_names) if shard else set()
        attachments = [
            (role, label, file.digest)
            for (role, label), file in attached.items()
            if not names or role != self.kind.attachment_field or label in names
        ]
        return [kind_code_digest(type(self.kind)), self.kind.cache_settings(), self.kind.engines(), sorted(attachments)]


def make_plan(
    recipe: RecipeInput,
    store: str | Path | None = None,
    workers: int | None = None,
    retrain_tokenizer: bool = False,
    ray: str | None = None,
    overrides: Overrides | str | None = None,
    scheduled: bool = False,
) -> Plan:
    """Plan a build. `store`, `workers` and `ray` replace the recipe's keys, and `ray="off"` means no cluster."""
    loaded = with_template_text(load_recipe(recipe, overrides))
    checks_code = _read_checks_code(loaded)
    clean_settings = _check_clean_steps(loaded)
    pretrained = load_tokenizer(loaded)
    store_location = resolve_store(loaded, store)
    _create_store(store_location)
    ray_address = _resolve_ray(loaded, ray)
    if ray_address and store_location.remote:
        cache: LocalCache = S3Cache(store_location / CACHE_FOLDER)
    else:
        cache = LocalCache(Disk(store_location.local / CACHE_FOLDER))
    return Plan(
        recipe=_with_tables_as_files(loaded, cache.root / "tables"),
        kind=loaded.kind,
        locations=loaded.locations,
        folder=DatasetFolder(store_location / loaded.recipe.name),
        cache=cache,
        workers=loaded.kind.limit_workers(workers or loaded.recipe.workers or available_cores()),
        pretrained=pretrained and pretrained.with_markers(loaded.kind.markers),
        retrain_tokenizer=retrain_tokenizer,
        ray=ray_address,
        scheduled=scheduled,
        checks_code=checks_code,
        clean_settings=clean_settings,
    )


def resolve_store(loaded: LoadedRecipe, store: str | Path | None) -> Location:
    """Return the store that the caller names, or else the recipe's."""
    if store:
        return parse_location(store)
    with loaded.locations.error_context("store"):
        return parse_location(loaded.recipe.store, loaded.locations.folder)


def resolve_train_settings(loaded: LoadedRecipe) -> TrainSettings | None:
    """Return the recipe's `train` section, with its objective filled in and its paths made absolute."""
    settings, locations = loaded.recipe.train, loaded.locations
    if settings is None:
        return None
    with locations.error_context("train", "objective"):
        settings = settings.resolve_for_dataset(loaded.recipe.kind, loaded.kind.layout)
    if isinstance(settings.model, str):
        with locations.error_context("train", "model"):
            settings = replace(settings, model=_resolve_model_name(settings.model, locations))
    if settings.base is not None:
        with locations.error_context("train", "base"):
            settings = replace(settings, base=_resolve_model_name(settings.base, locations))
    if settings.sdpo and settings.sdpo.hint_function:
        with locations.error_context("train", "sdpo", "hint_function"):
            reference = user_code.resolve_reference(settings.sdpo.hint_function, locations.folder)
            user_code.hash_reference(reference)  # This fails now if the file is missing.
        settings = replace(settings, sdpo=replace(settings.sdpo, hint_function=reference))
    return settings


def _read_checks_code(loaded: LoadedRecipe) -> user_code.SourceCode | None:
    """Read the file of `checks.schema`, and load it once so that a mistake in it is reported before any work."""
    reference = loaded.recipe.checks.schema_reference
    if reference is None:
        return None
    from goldline.tasks.filter.checks.user_schema import load_schema

    with loaded.locations.error_context("checks", "schema"):
        code = user_code.read_source_code(user_code.resolve_reference(reference, loaded.locations.folder))
        load_schema(code)
    return code


def _check_clean_steps(loaded: LoadedRecipe) -> Json:
    """Load the cleaning steps, so that a mistake in them is reported before any work, and return their settings."""
    if not loaded.recipe.clean:
        return None
    from goldline.tasks.clean.planning import describe_steps, plan_steps

    return describe_steps(plan_steps(loaded))


def _create_store(store: Location) -> None:
    """Create the store's folder, or for a bucket the folder in which its files are cached."""
    try:
        store.local.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to another folder." if store.remote else "Choose another folder."
        raise InputError(f"{store.local}: the store can't be made ({error.strerror}). {advice}") from None


def _resolve_ray(loaded: LoadedRecipe, ray: str | None) -> str | None:
    address = ray or loaded.recipe.ray
    if address is None or address == "off":
        return None
    if not re.fullmatch(r"auto|(ray://)?[\w.\[\]:-]+:\d{1,5}", address):
        where = loaded.locations.line_of("ray")
        raise InputError(f"{where}: name a Ray cluster as HOST:PORT, ray://HOST:PORT, auto or off.")
    return address


def _with_tables_as_files(loaded: LoadedRecipe, folder: Path) -> Recipe:
    """Write each in-memory table to a file, so that the stages and their workers read it like any other source."""
    sources = list(loaded.recipe.sources)
    for number, source in enumerate(sources):
        if source.table is not None:
            from goldline.sources.tables import write_table_source

            with loaded.locations.error_context("sources", number, "table"):
                path = write_table_source(source.table, folder)
            name = source.name or f"table-{number + 1}"
            sources[number] = source.model_copy(update={"table": None, "path": str(path.absolute()), "name": name})
    return loaded.recipe.model_copy(update={"sources": sources})


def _resolve_model_name(name: str, locations: RecipeLocations) -> str:
    """Return the absolute path of a model on disk, or else the name unchanged, as a Hub id."""
    path = locations.folder / Path(name).expanduser()
    if path.exists():
        return str(model_files.find_model(path))
    if name.startswith((".", "/", "~")) or name.endswith(model_files.WEIGHT_SUFFIXES):
        raise ModelError(f"{path}: there is no such folder or file. Check the path.")
    return name


def load_tokenizer(loaded: LoadedRecipe) -> Vocabulary | None:
    """Load the tokenizer that the recipe names, or that of its pretrained model. Return None if there is neither."""
    tokenizer, locations = loaded.recipe.tokenizer, loaded.locations
    train = resolve_train_settings(loaded)
    if tokenizer.name:
        with locations.error_context("tokenizer", "name"):
            name = _resolve_model_name(tokenizer.name, locations)
            model_revision = train.revision if train and train.model == name else None
            return load_pretrained(name, tokenizer.revision or model_revision, tokenizer.chat_template)
    if train is None or not isinstance(train.model, str):
        return None
    if tokenizer.train:
        raise InputError(
            f"{locations.line_of('tokenizer', 'train')}: a pretrained model can't read a new tokenizer's ids. "
            "Remove `tokenizer.train`, or train a model from scratch."
        )
    with locations.error_context("train", "model"):
        name = train.base or train.model
        if Path(name).is_absolute() and Path(name).is_file():
            name = str(Path(name).parent)  # The tokenizer of a single file of weights is beside it.
        return load_pretrained(name, train.revision, tokenizer.chat_template)
