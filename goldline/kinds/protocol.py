"""The `Kind` class: everything that the stages of a build need to know about one kind of data.

The stages are the same for every kind. They call the kind's members in this order:

| when         | member          | what it does                                                                |
|--------------|-----------------|-----------------------------------------------------------------------------|
| recipe load  | `Settings`      | Parses the recipe's section that is named after the kind.                   |
| before work  | `check_paths`   | Fails early if a local file that the settings name is missing.              |
| validate     | `fields`        | Says which columns of a source to read.                                     |
|              | `schema`        | Says what a valid record is.                                                |
| clean        | `prose_fields`  | Says which fields the built-in steps read.                                  |
| filter       | `check_own_columns` | Fails if the settings name a column that no record has.                 |
|              | `attachments`   | Finds the other files that the rows need, such as SQLite databases.         |
|              | `inspect`       | Checks one shard, and drops its bad rows. Shards run in parallel.           |
|              | `judge`         | Makes the decisions that need all rows at once.                             |
| split        | `keys`          | Says which rows belong together, and which are leaks or duplicates.         |
|              | `list_leak_keys` | Says what else gives a held-out row away, besides a copy of it.            |
|              | `match_texts`   | Gives the text to compare for near duplicates and with benchmarks.          |
| tokenize     | `texts`         | Yields text to train a tokenizer on, if the recipe trains one.              |
|              | `encode`        | Turns one shard's rows into token ids.                                      |
|              | `needs_targets` | Says which rows are dropped if they have no token to learn.                 |
|              | `target_texts`  | Gives the text that the tokenizer must be able to spell.                    |
| at the end   | `release`       | Lets go of what `attachments` holds, also if the build failed.              |

Outside a build, `goldline init` calls `guess`, and `goldline predict` calls `prepare_prediction`.

Rows are Arrow tables with a text column for each field. A row is never removed: dropping it sets its `reason` (see
`goldline.engine.marks`). So a method that takes `rows` gets dropped rows too, whose fields may be null, and returns
the same number of rows in the same order. Only `judge` sees the rows' positions in their source, so that the cached
results for a shard stay valid when records are inserted before it.
"""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous
from goldline.engine.work import CachedFile
from goldline.errors import InputError
from goldline.gold.engines.database import Place
from goldline.kinds.checked import Checked as Checked
from goldline.kinds.fields import Field
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.settings import MatchSettings
from goldline.progress import Progress
from goldline.schemas.leaks import LeakKey
from goldline.schemas.manifest import EXAMPLES, Json
from goldline.schemas.recipe import Section
from goldline.schemas.recipe_locations import RecipeLocations

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

    from goldline.store.dataset import Dataset
    from goldline.tokenizing.encoder import Encoder


@dataclass(frozen=True)
class Attachment:
    """A file other than the sources that a dataset depends on, such as a database. The dataset stores its own copy."""

    role: str
    """What the file is for, such as `database` or `benchmark`."""
    label: str
    """The name that tells it from other attachments with the same role."""
    suffix: str
    """The file extension of the copy."""
    files: Sequence[Path]
    """The original files. The copy is made again when any of them changes."""
    copy_to: Callable[[Path], object]
    """Writes the copy to a path."""
    settings: Json = None
    """Anything else that the copy depends on."""


AttachedFiles: TypeAlias = Mapping[tuple[str, str], CachedFile]
"""The dataset's copies of its attachments, by role and label."""


@dataclass(frozen=True)
class Keys:
    """The values by which rows are assigned to splits, and by which the deduplicate stage compares them.

    Each array has one value for each row, which is null if the row lacks the fields that the value is made from.
    """

    group: pa.Array
    """Text. Rows with the same group go to the same split."""
    leak: pa.Array
    """A digest. The same one in two splits is a leak."""
    duplicate: pa.Array
    """A digest. The same one twice in a split is a duplicate."""
    sketch: pa.Array | None = None
    """A signature from `goldline.matching.sketches`, with which near duplicates are found. By default the
    split stage computes it from `match_texts`."""
    version: pa.Array | None = None
    """Text. Rows of one group that differ here are versions of one item, and don't count as near duplicates.

    Such rows never occur in two splits, unless the version is empty for all of them.
    """
    contamination: pa.Array | None = None
    """Why the row must not be trained on, or null if it may be. Only kinds from other packages set this."""
    coarse: pa.Array | None = None
    """For a kind that `has_document_leaks`: the coarse digest from `goldline.matching.signatures`."""
    fingerprints: pa.Array | None = None
    """For such a kind: the fingerprints from the same module."""


@dataclass(frozen=True)
class Encoded:
    """The result of `encode`: the rows and their token ids."""

    rows: pa.Table
    """The rows with a `targets` column of spans to train on. Those that were shortened or dropped are marked."""
    ids: pa.Array
    """A list of token ids for each row. It is empty for a row that needs none."""
    engines: Mapping[str, int] = field(default_factory=dict)
    """How many rows each tokenizer library encoded, for the log. Empty if the kind always uses the same library."""
    warnings: Sequence[str] = ()
    """What the build should warn about. A warning that several shards give is shown once."""


class Kind(ABC):
    """A kind of data. A subclass must define `fields`, `keys` and `encode`; everything else has a default."""

    Settings: ClassVar[type[Section]] = Section
    """The pydantic model of the recipe's section that is named after the kind."""
    fields: Sequence[Field]
    """The fields of a record. One of them must be `id`."""
    derived_columns: Sequence[str] = ()
    """The columns that the kind adds to the rows and that the dataset stores."""
    judge_columns: Sequence[str] = ()
    """The columns that `judge` loads into memory for all rows. If empty, it isn't called and there are no findings."""
    prose_fields: Sequence[str] = ()
    """The fields that hold natural language. The cleaning steps `language` and `mask` work on these."""
    attachment_field: str | None = None
    """The field whose values are the labels of attachments. The role of those attachments is the field's name."""
    shard_rows: ClassVar[int] = 5000
    """The maximum number of rows in a shard, which is one task's worth of work."""
    layout: ClassVar[str] = EXAMPLES
    """How the tokens are laid out for training: `EXAMPLES`, `STREAM` or `LABELS`, from `goldline.schemas.manifest`."""
    reads_documents: ClassVar[bool] = False
    """Whether a `.txt` or `.md` file is read as one record, with an `id` and a `text`."""
    token_ids_field: ClassVar[str | None] = None
    """The field that may hold token ids. For a shard that has some, `inspect` gets the recipe's tokenizer."""
    large_group_advice: ClassVar[str] = "name another column as `split.group`"
    """What the user can do about a split group that is too large. It ends a sentence of the warning."""
    needs_exact_targets: ClassVar[bool] = False
    """Whether a train row that the tokenizer can't spell is dropped. Otherwise it is kept, with a note."""
    markers: ClassVar[Sequence[str]] = ()
    """Special tokens to add to the tokenizer."""
    default_shares: ClassVar[Mapping[str, float]] = {}
    """The default share of rows for each held-out split, where it differs from the usual default."""
    small_model: ClassVar[str] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The model that `goldline init` suggests."""
    has_leak_keys: ClassVar[bool] = False
    """Whether the kind defines `list_leak_keys`."""
    has_answer_templates: ClassVar[bool] = False
    """Whether the kind defines `answer_templates`."""
    group_settings: Json = None
    """The kind's settings that affect which group a row is in."""
    exact_leaks: bool = False
    """Whether the recipe says `split: {leaks: exact}`, so that only copies are leaks. Loading the recipe sets it."""

    def __init__(self, settings: Section, locations: RecipeLocations) -> None:
        """Take the kind's section of the recipe, and `locations`, with which a message can cite a recipe line."""
        self.settings: Any = settings
        self.locations = locations
        self.match_settings = settings if isinstance(settings, MatchSettings) else MatchSettings()
        self.similarity = self.match_settings.similarity if self.match_settings.near_duplicates else None
        """The similarity at or above which two rows are near duplicates, or None to skip that check."""

    @property
    def has_document_leaks(self) -> bool:
        """Whether a row also leaks if its text loosely equals a held-out row's, contains it, or is within it."""
        return False

    @property
    def uses_leak_keys(self) -> bool:
        return self.has_leak_keys and not self.exact_leaks

    def cache_settings(self) -> dict[str, Json]:
        """Return the settings that affect the data, for cache keys and the manifest. Leave out file paths."""
        if not isinstance(self.settings, MatchSettings):
            excluded = set()
        elif self.similarity or self.match_settings.decontaminate:
            excluded = {"decontaminate"}  # A benchmark counts as an attachment instead.
        else:
            excluded = set(MatchSettings.model_fields)  # The keys of unused checks would change versions for no reason.
        return dict(self.settings.model_dump(exclude=excluded))

    def engines(self) -> dict[str, str]:
        """Return the versions of the programs that affect the data. Text folding depends on the Unicode version."""
        return {"unicode": unicodedata.unidata_version}

    def schema(self) -> DataFrameSchema:
        """Return the pandera schema of a valid record. By default, each required field must have a value."""
        from goldline.schemas.rows.checks import default_record_schema

        required = [field.name for field in self.fields if field.required]
        return default_record_schema([field.name for field in self.fields], required)

    def limit_workers(self, workers: int) -> int:
        """Return how many worker processes a build may use, if this many are available."""
        return workers

    def check_paths(self, cache: Path) -> None:  # noqa: B027
        """Raise an error if a local file that the settings name is missing."""

    def check_own_columns(self, names: Sequence[str]) -> None:  # noqa: B027
        """Raise an error if the settings need a column that is not among the user's own, which `names` lists."""

    def attachments(self, wanted: Sequence[str], cache: Path, progress: Progress) -> list[Attachment]:
        """Find the files that the rows or the settings name. `wanted` lists the values of `attachment_field`."""
        return []

    def release(self) -> None:  # noqa: B027
        """Let go of anything that `attachments` holds for a build, such as a snapshot on a database server."""

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """Check one shard's rows, and mark the bad ones as dropped. Slow work belongs here, where it is cached.

        `cache` is a folder that is kept between builds. `encoder` is only given for a shard that has token ids.
        """
        return Checked(rows)

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        """Mark the rows to drop for reasons that need all rows at once. It gets the `judge_columns` of every shard."""
        return checked

    @abstractmethod
    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        """Return the values by which one shard's rows are grouped into splits and compared with other rows."""

    def groups_before_cleaning(
        self, originals: pa.Table, rows: pa.Table, attached: AttachedFiles, cache: Path
    ) -> pa.Array:
        """Return the groups that some rows had before a cleaning step changed them, so that they keep their splits.

        `originals` are the rows as they were read, and `rows` are the same rows as `keys` gets them.
        """
        return self.keys(self.inspect(originals, attached, cache, None).rows, attached).group

    def list_leak_keys(self, rows: pa.Table) -> list[list[LeakKey]]:
        """Return each row's keys under the kind's broad leak rules. With `exact_leaks`, it isn't called."""
        raise NotImplementedError

    def answer_templates(self, rows: pa.Table) -> pa.Array:
        """Return a text for each row that is equal for answers which differ only in their literals."""
        raise NotImplementedError

    def match_texts(self, rows: pa.Table) -> pa.Array:
        """Return each row's text for the near check and for `decontaminate`, or null if it has none.

        By default it is the required fields, one after the other.
        """
        columns = [rows[field.name].cast(pa.string()) for field in self.fields if field.required]
        if not columns:
            return pa.nulls(len(rows), pa.string())
        return contiguous(pc.binary_join_element_wise(*columns, "\n"))

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        """Yield the text to train a tokenizer on. Unlike the other methods, this one gets only kept train rows."""
        for record_field in self.fields:
            if record_field.required:
                yield from rows[record_field.name].drop_null().to_pylist()

    @abstractmethod
    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        """Turn one shard's rows into token ids, and say which tokens to train on."""

    def needs_targets(self, rows: pa.Table) -> pa.Array:
        """Return which rows are dropped if they have no token to learn. By default that is all of them."""
        return pa.repeat(True, len(rows))

    def target_texts(self, rows: pa.Table) -> pa.Array:
        """Return the text that the model learns from each row. By default it is that of `match_texts`."""
        return self.match_texts(rows)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        """Say how well a file fits this kind, or return None if it doesn't. By default it needs the required fields."""
        required = [field for field in getattr(cls, "fields", ()) if field.required]
        if required and all(map(sample.find_field, required)):
            return Guess(Fit.STRONG)
        return None

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Sequence[Place]) -> pa.Table:
        """Read a file of new records, and return the model's input for each, or else the record's `problem`."""
        raise InputError(
            f"The kind {dataset.manifest.kind} doesn't support `predict`. Load the run's model with transformers."
        )
