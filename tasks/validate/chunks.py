"""The work unit that reads chunks of a source, and writes their records as shards."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.engine.shards import numbered_file, write_part
from goldline.engine.work import CachedFile, WorkUnit, write_summary
from goldline.kinds.fields import select_fields
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import kind_code_digest
from goldline.sources.cells import as_text
from goldline.sources.chunks import boundaries, transfer
from goldline.sources.chunks.chunk import ByteRange
from goldline.sources.readers.entries import EmptyFileError
from goldline.sources.readers.records import Records, take_first_records
from goldline.tasks.plan import Plan
from goldline.tasks.results import InputFile, SplitColumn
from goldline.tasks.validate.rows import add_hashes, cut_into_shards, join_small_batches, make_rows
from goldline.tasks.validate.split_column import choose_pinned_splits, count_split_names, read_split_values
from goldline.tasks.validate.summaries import ChunkSummary, ValidationSummary, summarize_shard

_FILE_OVERHEAD_BYTES = 32 << 10
"""Opening a file and finding its columns takes about as long as reading this many bytes."""


@dataclass(frozen=True)
class FileChunk:
    """A whole file, or a part of a large one that can be read by itself."""

    file: InputFile
    """The file, with only this chunk as its `content`."""
    number: int = 0
    chunk_count: int = 1
    uploaded: CachedFile | None = None
    uploaded_ranges: Sequence[ByteRange] = ()
    """For a worker on another machine: which bytes of the file the upload holds."""

    def for_remote_worker(self, upload: Callable[[Path], CachedFile]) -> FileChunk:
        with tempfile.TemporaryDirectory() as folder:
            byte_ranges, packed = self.file.content.byte_ranges(), Path(folder, "chunk")
            transfer.pack_byte_ranges(byte_ranges, self.file.name, packed)
            return replace(self, uploaded=upload(packed), uploaded_ranges=byte_ranges)

    def read_fields(self, kind: Kind, summary: ChunkSummary) -> Iterator[pa.Table]:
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
            selected = select_fields(records, where, kind.fields, file.columns)
            others = user_columns.separate_case_collisions(selected.user_columns)
            types = {name: user_columns.type_name(column) for name, column in others.items()}
            summary.column_types = user_columns.merge_types([summary.column_types, types])
            texts = {name: as_text(column) for name, column in others.items()}
            added = {user_columns.PREFIX + name: column for name, column in texts.items()}
            added["source"] = pa.repeat(pa.scalar(file.name, pa.string()), record_count)
            if records.not_pages is not None:
                added["not_a_page"] = records.not_pages
            if file.split_column:
                added["pinned"] = self._read_pinned_splits(records, file.split_column, summary)
            else:
                for name, counts in count_split_names(texts).items():
                    earlier_counts = Counter(summary.split_name_counts.get(name))
                    summary.split_name_counts[name] = dict(earlier_counts + Counter(counts))
            yield marks.with_columns(selected.table.drop_columns("position"), **added)

    def _read_pinned_splits(self, records: Records, column: SplitColumn, summary: ChunkSummary) -> pa.Array:
        """Return the split that each record names, and count in `summary` the records that name none."""
        values = read_split_values(records, column.name)
        summary.unknown_split_count += values.null_count
        if "" not in column.values:
            summary.blank_split_count += pc.sum(pc.equal(values, ""), min_count=0).as_py()
        return choose_pinned_splits(values, column, self.file.name)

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


@dataclass(frozen=True)
class ValidateChunks(WorkUnit):
    """Read one chunk of a large file, or several small files of one source. Validate the records, and write shards."""

    chunks: Sequence[FileChunk]
    plan: Plan
    name = "validate"
    writes_shard_columns = True

    @property
    def source_number(self) -> int:
        return self.chunks[0].file.source_number

    @property
    def label(self) -> str:
        first, last = self.chunks[0], self.chunks[-1]
        if first is not last:
            return f"{first.file.name} to {last.file.name}"
        if first.chunk_count > 1:
            return f"{first.file.name} {first.number + 1} of {first.chunk_count}"
        return first.file.name

    @property
    def work_share(self) -> float:
        size = sum(chunk.file.content.size + _FILE_OVERHEAD_BYTES for chunk in self.chunks)
        return size / boundaries.MAX_SHARD_BYTES

    def cache_key(self) -> object:
        kind = self.plan.kind
        return [[chunk.file.reading_key() for chunk in self.chunks], kind_code_digest(type(kind)), repr(kind.fields)]

    def for_remote_worker(self, upload: Callable[[Path], CachedFile]) -> ValidateChunks:
        with self.plan.locations.error_context("sources", self.source_number):
            return replace(self, chunks=[chunk.for_remote_worker(upload) for chunk in self.chunks])

    def run(self, folder: Path) -> None:
        kind, summary = self.plan.kind, ValidationSummary([ChunkSummary() for _ in self.chunks])
        batches: Iterator[pa.Table] = (
            batch
            for chunk, chunk_summary in zip(self.chunks, summary.chunks, strict=True)
            for batch in chunk.read_fields(kind, chunk_summary)
        )
        if len(self.chunks) > 1:
            batches = join_small_batches(batches)
        with self.plan.locations.error_context("sources", self.source_number):
            for records, work_share in cut_into_shards((add_hashes(batch, kind) for batch in batches), kind.shard_rows):
                rows = make_rows(records, self.chunks[0].file.pinned, kind)
                write_part(rows, folder / numbered_file(len(summary.shards)))
                summary.shards.append(summarize_shard(rows, work_share, kind))
        write_summary(folder, asdict(summary))
