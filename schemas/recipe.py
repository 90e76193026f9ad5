"""The keys of a recipe, as pydantic models. The section that is named after the kind is defined with that kind.

The docstrings of the keys become the descriptions in the recipe's JSON Schema.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from goldline.schemas.cleaning import CleanStep
from goldline.schemas.sections import AnyCase, AsText
from goldline.schemas.sections import OneOrMore as OneOrMore
from goldline.schemas.sections import Section as Section
from goldline.schemas.sections import Text as Text
from goldline.schemas.train import EvaluateSettings, TrainSettings

DEFAULT_SHARE = 0.02
DEFAULT_VOCABULARY = 16_000
SMALLEST_VOCABULARY = 260
"""A byte-level BPE needs an entry for every byte, and for the four special tokens."""
BY_HASH = "hash"
"""In `split_values`, this means that a row is not pinned, and is split by the hash of its group."""
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "heldout", "held-out", "held_out", "holdout"), "test"),
}
"""The values that a source's `split_column` may have, in any case, and the split that each of them means."""


def _as_split_value(value: object) -> object:
    """Spell a key of `split_values` as the cells are compared: as trimmed, lower-case text."""
    return str(value).strip().lower() if isinstance(value, str | int) else value


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'there is no encoding called "{name}". Use a name such as windows-1252.') from None
    return name


Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
Checksum: TypeAlias = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


class RecordsFile(Section):
    """A file of records, and how to read it."""

    path: Text
    """A file, folder, glob, archive or URL. A relative path starts at the recipe's folder."""
    encoding: Annotated[Text, AfterValidator(_check_encoding)] | None = None
    """The text encoding, such as `windows-1252`. By default it is UTF-8, or UTF-16 or UTF-32 if the file starts so."""
    sheet: Text | None = None
    """For a workbook: the name of the sheet to read. It is needed if several sheets have content."""
    quoted: bool | None = None
    """For TSV and CSV: whether double quotes enclose cells. If false, they are text, and each line is one record."""
    records_key: Text | None = None
    """For a JSON object: the key whose list holds the records."""
    extractor: Annotated[Literal["resiliparse", "trafilatura"] | None, AnyCase] = None
    """For HTML and WARC files: the library that finds a page's main text. By default it is resiliparse, which is the
    faster. trafilatura is the more accurate."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | int | Path) else value


class Address(RecordsFile):
    """Where records come from."""

    sha256: Checksum | None = None
    """The SHA-256 that the file or archive must have."""
    config: Text | None = None
    """For a Hub dataset: the subset to read."""
    revision: Text | None = None
    """For a Hub dataset: the branch, tag or commit."""
    from_split: Text | None = None
    """For a Hub dataset: which of its splits to read."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """For a Hub dataset: the largest number of rows to read."""

    _hub_only_keys: ClassVar[tuple[str, ...]] = ("config", "revision", "from_split", "limit")

    @property
    def on_hub(self) -> bool:
        return self.path.startswith("hf://")

    @model_validator(mode="after")
    def _check_keys_fit_address(self) -> Self:
        for key in ("sha256",) if self.on_hub else self._hub_only_keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} is {'not' if self.on_hub else 'only'} for hf:// addresses. Remove it.")
        return self


class Source(Address):
    """Records to build the dataset from."""

    split: Annotated[Literal["train", "validation", "test"] | None, AnyCase] = None
    """Pins the source to this split: all its rows go there, instead of being divided by hash."""
    split_column: Text | None = None
    """Pins each row to the split that this column names, such as train, dev or test."""
    split_values: dict[
        Annotated[str, BeforeValidator(_as_split_value)],
        Annotated[Literal["train", "validation", "test", "hash"], AnyCase],
    ] = {}
    """The split that a value of `split_column` means, if not the usual one. `hash` leaves its rows unpinned."""
    columns: dict[str, Text] = {}
    """The column that holds each field, where it has none of the field's usual names."""
    where: Text | None = None
    """A DuckDB expression, like the recipe's `where`, that only this source's records must satisfy."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """The largest number of rows to take. They are a sample of those that pass the filters, chosen by a hash of their
    content. From a Hub dataset they are the first rows instead, so that the rest is not downloaded."""
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """How often training draws from this source, relative to the other sources' weights and whatever their sizes."""
    license: Text | None = None
    """The licence of the data, such as `cc-by-4.0`. It is recorded with the dataset, and shown in its card."""
    citation: Text | None = None
    """How to cite the data, as text or BibTeX. It is recorded with the dataset, and shown in its card."""
    table: SkipJsonSchema[Any] = Field(default=None, repr=False)
    """In place of `path`, in a recipe that is given as a mapping: a pandas, Arrow or `datasets` table."""
    name: SkipJsonSchema[Text | None] = None
    """What the ledger calls a `table`."""

    _hub_only_keys = ("config", "revision", "from_split")

    @property
    def sample_size(self) -> int | None:
        """The `limit` that the filter stage applies. That of a Hub dataset has been applied by its download."""
        return None if self.on_hub else self.limit

    @model_validator(mode="after")
    def _check_split_keys(self) -> Self:
        if self.split and self.split_column:
            raise ValueError("it has both `split` and `split_column`. Keep one of them.")
        if self.split_values and not self.split_column:
            raise ValueError("`split_values` goes with a column. Give `split_column` too, or remove it.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _check_table(cls, value: object) -> object:
        if not isinstance(value, Mapping):
            if hasattr(value, "shape"):
                raise ValueError('table must be given as {"table": ...}.')
            return value
        if value.get("table") is None:
            if value.get("name") is not None:
                raise ValueError("name is only for a `table`, because a file is called by its own name. Remove it.")
            return value
        for key in ("path", "sha256"):
            if key in value:
                raise ValueError(f"{key} is for a file, and this source is a `table`. Keep one of them.")
        return {**value, "path": "<table>"}  # The plan writes the table to a file, and fills in its path.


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


class ColumnChecks(Section):
    """Rules for the values of one column. A missing or blank value passes them all, except `required`."""

    type: Annotated[Literal["int", "float", "bool", "str"] | None, AnyCase] = None
    """What each value must be readable as. The text "3" counts as an int and as a float."""
    min: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The lowest number that a value may be."""
    max: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The highest number that a value may be."""
    allowed: Annotated[list[Any], Field(min_length=1), OneOrMore] | None = None
    """The only values that the column may have."""
    pattern: Text | None = None
    """A regular expression, in RE2 syntax, that the whole value must match."""
    required: bool = False
    """Whether every record must have a value."""
    unique: bool = False
    """Whether a value may occur in only one row of all sources."""

    @model_validator(mode="after")
    def _check_rules_can_hold(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min:.15g}, which is above max, {self.max:.15g}. Fix one of them.")
        for key in ("min", "max"):
            if getattr(self, key) is not None and self.type in ("bool", "str"):
                raise ValueError(f"{key} is for numbers, but the type is {self.type}. Remove one of them.")
        if not all(isinstance(value, str | int | float) for value in self.allowed or ()):
            raise ValueError("allowed may list only text, numbers, true and false. Put other values in quotes.")
        if self.pattern is not None:
            _check_pattern(self.pattern)
        return self


def _check_pattern(pattern: str) -> None:
    """Compile a pattern with the engine that will run it, which accepts less than Python's `re` does."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        for form in (pattern, f"^(?:{pattern})$"):
            pc.match_substring_regex(pa.array([""]), form)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(f"pattern is not a regular expression in RE2 syntax ({cause}). Fix it.") from None


class Checks(Section):
    """Your own rules for a record's columns. A row that breaks one is dropped as `invalid`."""

    columns: dict[Text, ColumnChecks] = {}
    """The rules for each column, by its name."""
    # pydantic models have a method called `schema`, so the attribute needs another name.
    schema_reference: Text | None = Field(default=None, alias="schema")
    """A pandera `DataFrameSchema` or `DataFrameModel`, as `FILE.py:NAME` or `MODULE:NAME`."""

    @property
    def is_empty(self) -> bool:
        return not self.columns and self.schema_reference is None

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        module, _, name = (self.schema_reference or "").rpartition(":")
        if self.schema_reference and not (module and name.isidentifier()):
            raise ValueError("schema must be FILE.py:NAME or MODULE:NAME, such as checks.py:schema.")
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
