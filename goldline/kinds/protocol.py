"""What a kind of data supplies to the stages, which are the same for every kind.

Each method that takes `rows` gets dropped rows too, and gives back as many rows in the same order. Only `judge`
is told their positions, so that work on a shard stays good when records are put before it.
"""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import pyarrow as pa

from goldline.engine.cache import CachedFile
from goldline.errors import InputError
from goldline.kinds.fields import Field
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.progress import Progress
from goldline.schemas.manifest import EXAMPLES, Json
from goldline.schemas.recipe import RecipeLocations, Section
from goldline.schemas.tables import ROW_FINDINGS
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema


@dataclass(frozen=True)
class Attachment:
    """A file besides the sources that a dataset depends on. The dataset gets its own copy."""

    role: str
    label: str
    suffix: str
    files: Sequence[Path]
    """A change to any of these is a change to the attachment."""
    copy_to: Callable[[Path], object]
    settings: Json = None
    """What else the copy depends on."""


AttachedFiles: TypeAlias = Mapping[tuple[str, str], CachedFile]
"""The dataset's copies, by role and label."""


@dataclass(frozen=True)
class Checked:
    rows: pa.Table
    findings: pa.Table = field(default_factory=ROW_FINDINGS.empty_table)
    """As `schemas.tables.ROW_FINDINGS`."""


@dataclass(frozen=True)
class Keys:
    """For each row; null where the row lacks what one is made of."""

    group: pa.Array
    """Rows with the same text here share a split."""
    leak: pa.Array
    """The same digest in two splits is a leak."""
    duplicate: pa.Array
    """The same digest twice in a split is a duplicate."""
    sketch: pa.Array | None = None
    """For the near check, as `matching.sketches` makes them."""
    version: pa.Array | None = None
    """Rows of one group that differ here are versions of one thing, and no near duplicates.

    If it isn't empty for all of them, they never stand in two splits.
    """
    contamination: pa.Array | None = None
    """Why the row must not be trained on."""


@dataclass(frozen=True)
class Encoded:
    rows: pa.Table
    """With `targets`, and with marks on rows that were shortened or could not be encoded."""
    ids: pa.Array
    """A list of token ids for each row; empty for a row that needs none."""
    engines: Mapping[str, int] = field(default_factory=dict)
    """For the log: how many rows each tokenizer library did, where there is a choice."""


class Kind(ABC):
    """A kind has its fields, `keys` and `encode`. All else has a default."""

    Settings: ClassVar[type[Section]] = Section
    """The recipe's section that is named after the kind."""
    fields: Sequence[Field]
    """One of them is `id`."""
    derived_columns: ClassVar[Sequence[str]] = ()
    """Columns that the kind adds and the dataset stores."""
    judge_columns: Sequence[str] = ()
    """Columns that `judge` reads, of all rows at once and in memory. With none, the kind has no findings."""
    attachment_field: ClassVar[str | None] = None
    """The field whose values name attachments. Their role is the field's name."""
    shard_rows: ClassVar[int] = 5000
    """The most rows that are worth one task."""
    layout: ClassVar[str] = EXAMPLES
    """`EXAMPLES`, `STREAM` or `LABELS`, of `schemas.manifest`."""
    reads_documents: ClassVar[bool] = False
    """A `.txt` or `.md` file is one record, with an `id` and a `text`."""
    token_ids_field: ClassVar[str | None] = None
    """The field that may hold ready token ids. A shard that has some is inspected with the recipe's tokenizer."""
    large_group_advice: ClassVar[str] = "name another column as `split.group`"
    """What to do about a group that is too large, as the end of a sentence."""
    markers: ClassVar[Sequence[str]] = ()
    """Special tokens to add to the tokenizer."""
    default_shares: ClassVar[Mapping[str, float]] = {}
    """A held-out split's default share, where it isn't the usual one."""
    small_model: ClassVar[str] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The one that `goldline init` suggests."""
    group_settings: Json = None
    """The kind's settings that decide a row's group."""
    similarity: float | None = None
    """From which on two sketches are near duplicates. None where there is no near check."""

    def __init__(self, settings: Section, locations: RecipeLocations) -> None:
        self.settings: Any = settings
        self.locations = locations

    def cache_settings(self) -> dict[str, Json]:
        """The settings that change the data. No paths."""
        return dict(self.settings.model_dump())

    def engines(self) -> dict[str, str]:
        """Versions of the programs that change the data. Folding follows Unicode's."""
        return {"unicode": unicodedata.unidata_version}

    def schema(self) -> DataFrameSchema:
        """What a valid record's fields look like."""
        from pandera.pyarrow import Column, DataFrameSchema

        return DataFrameSchema({one.name: Column(pa.string(), nullable=not one.required) for one in self.fields})

    def check_paths(self, cache: Path) -> None:  # noqa: B027
        """Fail if a local file that the settings name is missing."""

    def attachments(self, wanted: Sequence[str], cache: Path, progress: Progress) -> list[Attachment]:
        """Find the files that the rows name, and any that the settings name."""
        return []

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """The slow part of the filter, on one shard."""
        return Checked(rows)

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        """The part of the filter that sees all rows at once. Marks the rows to drop."""
        return checked

    @abstractmethod
    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys: ...

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        """What a tokenizer should be trained on. These rows are all kept train rows."""
        for one in (one for one in self.fields if one.required):
            yield from rows[one.name].drop_null().to_pylist()

    @abstractmethod
    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded: ...

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        """For `goldline init`: whether a file is of this kind."""
        required = [one for one in getattr(cls, "fields", ()) if one.required]
        return Guess(Fit.TELLING) if required and all(map(sample.holding, required)) else None

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Path | None) -> pa.Table:
        """For `goldline predict`: a file's records, each with what the model needs of it or else its `problem`."""
        raise InputError(f"The kind {dataset.manifest.kind} has no `predict`. Load the run's model with transformers.")
