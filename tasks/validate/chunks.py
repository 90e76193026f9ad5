"""The work units that read a source. A large file is divided into chunks, which are read in parallel."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.engine.executor import run_here
from goldline.engine.shards import numbered_file, write_table
from goldline.engine.work import CachedFile, Outputs, WorkUnit, read_summary, write_summary
from goldline.kinds.fields import select_fields
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import kind_code_digest
from goldline.sources.cells import as_text
from goldline.sources.chunks import boundaries, transfer
from goldline.sources.chunks.chunk import ByteRange, ChunkRange, WholeFile, find_chunk_ranges, split_into_chunks
from goldline.sources.readers.entries import EmptyFileError
from goldline.sources.readers.options import ReadOptions
from goldline.sources.readers.records import Records, take_first_records
from goldline.tasks.plan import Plan
from goldline.tasks.results import InputFile
from goldline.tasks.validate.rows import add_hashes, cut_into_shards, make_rows
from goldline.tasks.validate.split_column import choose_pinned_splits, count_split_names, read_split_values


@dataclass(frozen=True)
class ShardSummary:
    """What is known about a shard before its position is. The fields are those of `Shard`."""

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
    shards: list[ShardSummary] = field(default_factory=list)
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

    @classmethod
    def read(cls, outputs: Outputs) -> ChunkSummary:
        stored = read_summary(outputs)
        return cls(**stored | {"shards": [ShardSummary(**shard) for shard in stored["shards"]]})


@dataclass(frozen=True)
class FindChunkRanges(WorkUnit):
    """Scan a large file for the places where it can be divided."""

    content: WholeFile
    file_name: str
    options: ReadOptions
    name = "cut"

    @property
    def label(self) -> str:
        return self.file_name

    def cache_key(self) -> object:
        return [self.content.digest, self.file_name, asdict(self.options)]

    def run(self, folder: Path) -> None:
        try:
            ranges = find_chunk_ranges(self.content, self.file_name, self.options)
        except EmptyFileError:  # It is then read as one chunk, which reports this.
            ranges = []
        write_summary(folder, ranges)


@dataclass(frozen=True)
class ValidateChunk(WorkUnit):
    """Read one chunk of a file, validate its records, and write them as one or more shards."""

    file: InputFile
    """The file, with only this chunk as its `content`."""
    number: int
    chunk_count: int
    plan: Plan
    uploaded: CachedFile | None = None
    uploaded_ranges: Sequence[ByteRange] = ()
    """For a worker on another machine: which bytes of the file the upload holds."""

    name = "validate"
    writes_shard_columns = True

    @property
    def label(self) -> str:
        return self.file.name if self.chunk_count == 1 else f"{self.file.name} {self.number + 1} of {self.chunk_count}"

    @property
    def work_share(self) -> float:
        return self.file.content.size / boundaries.MAX_SHARD_BYTES

    def cache_key(self) -> object:
        kind = self.plan.kind
        return [self.file.reading_key(), kind_code_digest(type(kind)), repr(kind.fields)]

    def for_remote_worker(self, upload: Callable[[Path], CachedFile]) -> ValidateChunk:
        with (
            tempfile.TemporaryDirectory() as folder,
            self.plan.locations.error_context("sources", self.file.source_number),
        ):
            byte_ranges, packed = self.file.content.byte_ranges(), Path(folder, "chunk")
            transfer.pack_byte_ranges(byte_ranges, self.file.name, packed)
            return replace(self, uploaded=upload(packed), uploaded_ranges=byte_ranges)

    def run(self, folder: Path) -> None:
        kind, summary = self.plan.kind, ChunkSummary()
        with self.plan.locations.error_context("sources", self.file.source_number):
            batches = (add_hashes(records, kind) for records in self._read_fields(summary))
            for records, work_share in cut_into_shards(batches, kind.shard_rows):
                rows = make_rows(records, self.file, kind)
                write_table(rows, folder / numbered_file(len(summary.shards)))
                summary.shards.append(summarize_shard(rows, work_share, kind))
        write_summary(folder, asdict(summary))

    def _read_records(self, summary: ChunkSummary) -> Iterator[Records]:
        file, warn = self.file, summary.warnings.append
        try:
            if file.max_records:
                yield from take_first_records(file.content.read(file.name, file.options, warn), file.max_records)
            elif self.uploaded is None:
                yield from file.content.read(file.name, file.options, warn)
            else:
                packed, ranges = self.uploaded.path, self.uploaded_ranges
                yield from transfer.read_packed_chunk(packed, file.content, ranges, file.name, file.options, warn)
        except EmptyFileError as error:
            summary.empty_file_error = str(error)

    def _read_fields(self, summary: ChunkSummary) -> Iterator[pa.Table]:
        """Yield batches of the kind's fields and the user's own columns, all as text, and count them in `summary`."""
        file = self.file
        where = f"{file.name}, counting from its chunk {self.number + 1}" if self.number else file.name
        for records in self._read_records(summary):
            record_count = len(records.problems)
            summary.line_count += records.line_count
            summary.record_count += record_count
            summary.column_names += [name for name in records.table.column_names if name not in summary.column_names]
            if record_count == 0:
                continue
            selected = select_fields(records, where, self.plan.kind.fields, file.columns)
            others = user_columns.separate_case_collisions(selected.user_columns)
            types = {name: user_columns.type_name(column) for name, column in others.items()}
            summary.column_types = user_columns.merge_types([summary.column_types, types])
            texts = {name: as_text(column) for name, column in others.items()}
            added = {user_columns.PREFIX + name: column for name, column in texts.items()}
            if records.not_pages is not None:
                added["not_a_page"] = records.not_pages
            if file.split_column:
                values = read_split_values(records, file.split_column.name)
                added["pinned"] = choose_pinned_splits(values, file.split_column, file.name)
                summary.unknown_split_count += values.null_count
                if "" not in file.split_column.values:
                    summary.blank_split_count += pc.sum(pc.equal(values, ""), min_count=0).as_py()
            else:
                for name, counts in count_split_names(texts).items():
                    summary.split_name_counts[name] = dict(
                        Counter(summary.split_name_counts.get(name)) + Counter(counts)
                    )
            yield marks.with_columns(selected.table.drop_columns("position"), **added)


def plan_chunks(file: InputFile, plan: Plan) -> list[ValidateChunk]:
    """Divide a file into chunks, and return a work unit for each."""
    ranges = []
    is_large = file.content.size > boundaries.MAX_SHARD_BYTES // 4 and not file.max_records
    if isinstance(file.content, WholeFile) and is_large:
        with plan.locations.error_context("sources", file.source_number):
            outputs = run_here(FindChunkRanges(file.content, file.name, file.options), plan.cache)
        ranges = [ChunkRange(*stored) for stored in read_summary(outputs)]
    chunks = split_into_chunks(file.content, ranges)
    return [ValidateChunk(replace(file, content=chunk), n, len(chunks), plan) for n, chunk in enumerate(chunks)]


def summarize_shard(rows: pa.Table, work_share: float, kind: Kind) -> ShardSummary:
    """Return the size of some rows, and what they refer to."""
    attachment_names = []
    if kind.attachment_field:
        attachment_names = sorted(pc.unique(rows[kind.attachment_field].drop_null()).to_pylist())
    has_token_ids = kind.token_ids_field is not None and rows[kind.token_ids_field].null_count < len(rows)
    return ShardSummary(len(rows), pc.sum(rows["size"]).as_py(), work_share, attachment_names, has_token_ids)
