"""The recipe: what to build and train. A kind's own section is defined with the kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PrivateAttr,
    model_validator,
)
from pydantic_core import core_schema

from goldline.errors import InputError
from goldline.schemas.train import EvaluateSettings, TrainSettings

DEFAULT_SHARE = 0.02
DEFAULT_VOCABULARY = 16_000
SMALLEST_VOCABULARY = 260
"""Every byte, and the four special tokens."""


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class _OneOrMore:
    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_before_validator_function(_listed, handler(source))

    def __get_pydantic_json_schema__(self, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler) -> object:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


OneOrMore = _OneOrMore()
"""Lets a single value stand for a list of one."""

_Digits = BeforeValidator(lambda value: str(value) if type(value) is int else value)
"""A folder or a column may be called 2024."""
_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
Text: TypeAlias = Annotated[str, Field(min_length=1), _Digits]
Checksum: TypeAlias = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Address(Section):
    """Where records come from."""

    path: Text
    """A file, folder, glob, archive or URL. A relative path starts at the recipe's folder."""
    sha256: Checksum | None = None
    """What the file or archive must hash to."""
    config: Text | None = None
    revision: Text | None = None
    from_split: Text | None = None
    limit: Annotated[int, Field(ge=1)] | None = None
    """For a Hub dataset: its subset, its branch, tag or commit, its split, and how many rows to take."""

    @property
    def on_hub(self) -> bool:
        return self.path.startswith("hf://")

    @model_validator(mode="after")
    def _fitting_keys(self) -> Self:
        for key in ("sha256",) if self.on_hub else ("config", "revision", "from_split", "limit"):
            if getattr(self, key) is not None:
                raise ValueError(f"{key} is {'not' if self.on_hub else 'only'} for hf:// addresses. Remove it.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | int) else value


class Source(Address):
    split: Annotated[Literal["train", "validation", "test"] | None, _AnyCase] = None
    """Pins every row of the source."""
    columns: dict[str, Text] = {}
    """A field's column, where its aliases don't find it."""
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Its share of a stream's train blocks, against the other sources' weights."""


class SplitSettings(Section):
    validation: Share | None = None
    test: Share | None = None
    """The share of the groups that each takes. By default the kind's, or none where a source is pinned to it."""
    seed: int = 1337
    group: Text | None = None
    """Rows with the same value in this column share a split. By default the kind decides."""


class TokenizerSettings(Section):
    name: Text | None = None
    """A Hub id, a folder or a `tokenizer.json`."""
    revision: Text | None = None
    """A Hub tokenizer's branch, tag or commit."""
    train: Annotated[int, Field(ge=SMALLEST_VOCABULARY)] | None = None
    """Train a byte-level BPE of at most this many entries on the train split."""
    chat_template: Text | None = None
    """Jinja that takes the place of the tokenizer's own."""
    context: Annotated[int, Field(ge=1)] | None = None
    """The same as `train.context`, for a recipe that doesn't train."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.name and self.train:
            raise ValueError("it has both `name` and `train`. Keep one of them.")
        if self.revision and not self.name:
            raise ValueError("`revision` goes with a Hub id. Give `name` too, or remove it.")
        return self


class Schedule(Section):
    cron: Text
    """Minute, hour, day, month and weekday, such as `0 3 * * *`."""
    timezone: Text = "UTC"
    """An IANA name, such as `Europe/Paris`."""

    @model_validator(mode="before")
    @classmethod
    def _bare_cron(cls, value: object) -> object:
        return {"cron": value} if isinstance(value, str) else value


class Gates(Section):
    """A version that fails one is stored, and does not become the latest. `null` turns a default off."""

    rows_fall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fails if the kept rows, in all or of one split, fell by this share of the latest version's."""
    dropped_rise: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fails if the share of records that are dropped rose by this much."""
    min_rows: Annotated[int, Field(ge=1)] | None = None
    """Fails with fewer train rows."""
    max_dropped: Annotated[float, Field(ge=0, le=1)] | None = None
    """Fails if a larger share of the records is dropped."""

    def unattended(self) -> Self:
        """With the defaults of a scheduled run."""
        return self.model_copy(update={"rows_fall": 0.5, "dropped_rise": 0.1} | self.model_dump(exclude_unset=True))


class Recipe(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=100), _Digits]
    """The dataset's folder in the store."""
    kind: Annotated[str, _AnyCase]
    sources: Annotated[list[Source], Field(min_length=1), OneOrMore]
    where: Text | None = None
    """A DuckDB expression over a record's columns. Rows for which it isn't true are dropped."""
    max_invalid: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of a source that may be invalid."""
    split: SplitSettings = SplitSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    train: TrainSettings | None = None
    evaluate: EvaluateSettings = EvaluateSettings()
    store: Text = ".goldline"
    """A folder, or `s3://BUCKET/PATH`."""
    workers: Annotated[int, Field(ge=1)] | None = None
    """Processes that work on shards. By default one for each core."""
    ray: Text | None = None
    """The address of a running Ray cluster, which then works on the shards."""
    schedule: Schedule | None = None
    """When `goldline up` refreshes the dataset."""
    gates: Gates = Gates()
    notify: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")] | None = None
    """The Prefect notification block that is told of failures, as `TYPE/NAME`."""

    _shares: Mapping[str, float] = PrivateAttr(default_factory=dict)

    def with_shares(self, usual: Mapping[str, float]) -> Self:
        """Those that its kind takes by default."""
        changed = self.model_copy()
        changed._shares = usual
        return changed

    def share(self, split: str) -> float:
        """The share of unpinned groups that a held-out split takes."""
        given: float | None = getattr(self.split, split)
        if given is not None:
            return given
        return 0.0 if any(source.split == split for source in self.sources) else self._shares.get(split, DEFAULT_SHARE)


KeyPath: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class RecipeLocations:
    """Where a recipe lies, and the line of each of its keys, for messages."""

    file: str
    folder: Path
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def line_of(self, *key: str | int) -> str:
        """`FILE:LINE` of the key, or else of the nearest section around it."""
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.file}:{self.lines[key]}" if key else self.file

    @contextmanager
    def error_context(self, *key: str | int) -> Iterator[None]:
        """Put the key's line before the message of any mistake that the block finds."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.line_of(*key)}: {error}") from error
