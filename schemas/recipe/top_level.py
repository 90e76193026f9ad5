"""`Recipe`, which has a recipe's top-level keys, and the sections that are too small for a module of their own."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, PrivateAttr, model_validator

from goldline.schemas.cleaning import CleanStep
from goldline.schemas.recipe.checks import Checks
from goldline.schemas.recipe.sources import Source
from goldline.schemas.sections import AnyCase, AsText, OneOrMore, Section, Text
from goldline.schemas.train import EvaluateSettings, TrainSettings

DEFAULT_SHARE = 0.02
DEFAULT_VOCABULARY = 16_000
SMALLEST_VOCABULARY = 260
"""A byte-level BPE needs an entry for every byte, and for the four special tokens."""

Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class SplitSettings(Section):
    """How rows are divided among train, validation and test."""

    validation: Share | None = None
    """The share of groups that go to validation. The default depends on the kind, and is 0 if a source is pinned."""
    test: Share | None = None
    """The share of groups that go to test. The default depends on the kind, and is 0 if a source is pinned."""
    seed: int = 1337
    """Another seed gives another split."""
    group: Text | None = None
    """Rows with the same value in this column share a split. By default the kind decides."""
    leaks: Annotated[Literal["broad", "exact"], AnyCase] = "broad"
    """What is dropped as a leak: any row that would give a held-out row away (`broad`), or only a copy of one, apart
    from case, spacing and Unicode form (`exact`)."""


class TokenizerSettings(Section):
    """Which tokenizer to use. By default it is that of `train.model`, or else one trained on the train split."""

    name: Text | None = None
    """A Hub id, a folder or a `tokenizer.json`."""
    revision: Text | None = None
    """A Hub tokenizer's branch, tag or commit."""
    train: Annotated[int, Field(ge=SMALLEST_VOCABULARY)] | None = None
    """Train a byte-level BPE of at most this many entries on the train split."""
    chat_template: Text | None = None
    """A Jinja chat template to use instead of the tokenizer's own: the path of its file, or its text."""
    context: Annotated[int, Field(ge=1)] | None = None
    """The same as `train.context`, for a recipe that doesn't train."""

    @model_validator(mode="after")
    def _check_single_origin(self) -> Self:
        if self.name and self.train:
            raise ValueError("it has both `name` and `train`. Keep one of them.")
        if self.revision and not self.name:
            raise ValueError("`revision` goes with a Hub id. Give `name` too, or remove it.")
        return self


class Schedule(Section):
    """When to refresh the dataset."""

    cron: Text
    """Minute, hour, day, month and weekday, such as `0 3 * * *`."""
    timezone: Text = "UTC"
    """An IANA name, such as `Europe/Paris`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_cron(cls, value: object) -> object:
        return {"cron": value} if isinstance(value, str) else value


class Gates(Section):
    """Conditions for a new version. One that fails is stored, but does not become the latest."""

    rows_fall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fails if the kept rows, in all or of one split, fell by this share of the latest version's."""
    dropped_rise: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fails if the share of records that are dropped rose by this much."""
    crossed: Annotated[float, Field(ge=0, le=1)] | None = None
    """Fails if a larger share of the held-out rows crossed into or out of train since the latest version."""
    min_rows: Annotated[int, Field(ge=1)] | None = None
    """Fails with fewer train rows."""
    max_dropped: Annotated[float, Field(ge=0, le=1)] | None = None
    """Fails if a larger share of the records is dropped."""

    def with_scheduled_defaults(self) -> Self:
        """Add the gates that a scheduled run has by default. A gate that the recipe sets to null stays off."""
        defaults = {"rows_fall": 0.5, "dropped_rise": 0.1, "crossed": 0.05}
        return self.model_copy(update=defaults | self.model_dump(exclude_unset=True))


class Recipe(Section):
    """What to build, and what to train on it."""

    name: Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=100), AsText]
    """The dataset's folder in the store."""
    kind: Annotated[str, AnyCase]
    """The kind of data: sql, text, traces (or chat), decisions, or one from another package."""
    sources: Annotated[list[Source], Field(min_length=1), OneOrMore]
    clean: Annotated[list[CleanStep], OneOrMore] = []
    """Steps that drop or change rows, in this order, before the filters and before duplicates and leaks are sought."""
    where: Text | None = None
    """A DuckDB expression over a record's columns. Rows for which it isn't true are dropped."""
    checks: Checks = Checks()
    max_invalid: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The build stops if a larger share of a file's records, and more than ten, are invalid or malformed."""
    split: SplitSettings = SplitSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    train: TrainSettings | None = None
    evaluate: EvaluateSettings = EvaluateSettings()
    store: Text = ".goldline"
    """Where the dataset is published: a folder, or `s3://BUCKET/PATH`."""
    workers: Annotated[int, Field(ge=1)] | None = None
    """How many processes work on shards. By default there is one for each core."""
    ray: Text | None = None
    """The address of a running Ray cluster, which then works on the shards."""
    schedule: Schedule | None = None
    """When `goldline up` refreshes the dataset."""
    gates: Gates = Gates()
    notify: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")] | None = None
    """The Prefect notification block that is notified of failures, as `TYPE/NAME`."""

    _default_shares: Mapping[str, float] = PrivateAttr(default_factory=dict)

    def with_shares(self, default_shares: Mapping[str, float]) -> Self:
        """Return a copy that uses the kind's default shares for the held-out splits."""
        recipe = self.model_copy()
        recipe._default_shares = default_shares
        return recipe

    def share(self, split: str) -> float:
        """Return the share of unpinned groups that a held-out split takes."""
        configured: float | None = getattr(self.split, split)
        if configured is not None:
            return configured
        # Whether a column names this split is not looked at, so that new records can't change the share and move rows.
        if any(source.split == split or source.split_column for source in self.sources):
            return 0.0
        return self._default_shares.get(split, DEFAULT_SHARE)
