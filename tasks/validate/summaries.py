"""What the units that read a source report about it, besides its rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import user_columns
from goldline.engine.work import Outputs, read_summary
from goldline.kinds.protocol import Kind


@dataclass(frozen=True)
class ShardSummary:
    """The fields of a `Shard` that don't depend on where its rows are in their file."""

    row_count: int
    size: int
    work_share: float
    attachment_names: list[str]
    has_token_ids: bool


@dataclass
class ChunkSummary:
    """What was found in one chunk."""

    record_count: int = 0
    line_count: int = 0
    column_names: list[str] = field(default_factory=list)
    """All columns, as the file names them."""
    column_types: user_columns.ColumnTypes = field(default_factory=dict)
    """The types of the user's own columns."""
    warnings: list[str] = field(default_factory=list)
    """The reader's warnings."""
    empty_file_error: str | None = None
    """What the reader said, if it found the whole file empty."""
    blank_split_count: int = 0
    """How many records have no value in the source's `split_column`, unless `split_values` provides for that."""
    unknown_split_count: int = 0
    """With a `split_column`: how many records can't be read, so that their split is not known."""
    split_name_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Without a `split_column`: how often each name of a split occurs, in each column that looks like one."""


@dataclass
class ValidationSummary:
    """The chunks that one unit read, and the shards that it made of their records, both in order."""

    chunks: list[ChunkSummary] = field(default_factory=list)
    shards: list[ShardSummary] = field(default_factory=list)

    @classmethod
    def read(cls, outputs: Outputs) -> ValidationSummary:
        stored = read_summary(outputs)
        chunks = [ChunkSummary(**chunk) for chunk in stored["chunks"]]
        return cls(chunks, [ShardSummary(**shard) for shard in stored["shards"]])


def summarize_shard(rows: pa.Table, work_share: float, kind: Kind) -> ShardSummary:
    """Return the size of a shard's rows, the attachments that they name, and whether any has token ids."""
    attachment_names = []
    if kind.attachment_field:
        attachment_names = sorted(pc.unique(rows[kind.attachment_field].drop_null()).to_pylist())
    has_token_ids = kind.token_ids_field is not None and rows[kind.token_ids_field].null_count < len(rows)
    return ShardSummary(len(rows), pc.sum(rows["size"]).as_py(), work_share, attachment_names, has_token_ids)
