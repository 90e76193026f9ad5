"""What each stage of a build passes to the next. These hold references to cached files, never the rows themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from goldline.engine.shards import Shard
from goldline.engine.user_columns import ColumnTypes
from goldline.engine.work import CachedFile, Outputs
from goldline.kinds.protocol import AttachedFiles
from goldline.schemas.cleaning_summary import StepSummary
from goldline.sources.chunks.chunk import Chunk
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions
from goldline.tokenizing.vocabulary import Vocabulary


@dataclass(frozen=True)
class SplitColumn:
    """The column that says which split each record of a file belongs to."""

    name: str
    values: Mapping[str, str]
    """The source's `split_values`, in lower case: what a value means, beyond the usual spellings."""


@dataclass(frozen=True)
class InputFile:
    """One file of records on this machine, or all the documents of one of the recipe's sources."""

    name: str
    """What the ledger's `source` column calls it."""
    content: Chunk
    source_number: int
    """The position of its source in the recipe."""
    pinned: str | None
    """The split that its source is pinned to."""
    columns: Mapping[str, str]
    """The source's `columns` key: the column that holds each field."""
    revision: str | None
    """The commit of a Hub dataset."""
    options: ReadOptions = DEFAULT_OPTIONS
    split_column: SplitColumn | None = None
    libraries: Sequence[str] = ()
    """The versions of the libraries that only such a file needs, such as the one that extracts a page's text."""
    max_records: int | None = None
    """In a trial on a sample: how many of its records to read."""

    @property
    def paths(self) -> list[Path]:
        return [path for path, _, _ in self.content.byte_ranges()]

    def identity(self) -> list[object]:
        """Return everything about the file that can change the dataset, as a JSON value."""
        return [*self.reading_key(), self.source_number, self.revision]

    def reading_key(self) -> list[object]:
        """Return the part of `identity` that decides which rows are read from the file."""
        split_column = asdict(self.split_column) if self.split_column else None
        options = [asdict(self.options), self.libraries, self.max_records]
        return [self.name, self.content.digest, self.pinned, self.columns, options, split_column]


@dataclass(frozen=True)
class DownloadedSources:
    """The data files of all the recipe's sources."""

    files: Sequence[InputFile]


@dataclass(frozen=True)
class ValidatedRows:
    """Every record as a row in a shard, with the invalid ones marked."""

    files: Sequence[InputFile]
    record_counts: Mapping[str, int]
    """How many records the reader found in each file. The ledger must account for exactly these.

    An empty file has no entry, and looking it up gives 0."""
    column_types: ColumnTypes
    """The types of the user's own columns."""
    shards: Sequence[Shard]
    cleaning: Sequence[StepSummary] = field(default=(), kw_only=True)
    """What each cleaning step did. The clean stage fills this in."""


@dataclass(frozen=True)
class Attachments:
    """The dataset's copies of the other files that it depends on, such as databases."""

    files: AttachedFiles
    names: Sequence[str]
    """The names by which the rows refer to attachments."""
    original_paths: Sequence[Path]
    originals_digest: str
    """A hash of what the user's files held when they were copied."""


@dataclass(frozen=True)
class FilteredRows(ValidatedRows):
    """The rows after the filters. The split stage returns these too, with more columns in their shards."""

    attachments: Attachments
    findings: CachedFile
    """The table of what the kind's checks found, such as the gold audit's proofs."""


@dataclass(frozen=True)
class DeduplicatedRows(FilteredRows):
    """The rows, and which of them are leaks or duplicates."""

    drop_patches: Sequence[Outputs]
    """The patches that mark those rows. They are added to the shards only after tokenizing, so that a new copy of an
    old row doesn't make the old row's shard be tokenized again."""


@dataclass(frozen=True)
class TokenizedRows(FilteredRows):
    """The finished rows, with their token ids and all their marks."""

    vocabulary: Vocabulary
