"""Shards: the runs of consecutive rows that stages hand to each other.

A shard is a list of Arrow files that are never changed. Each stage adds one file with only the columns that it added
or changed, so the rows' text is written once. Besides the kind's fields and the user's own columns, a shard has:

| added by | columns |
|---|---|
| validate | `row_id`, `source`, `size` in bytes, and `pinned`, the split that the source is pinned to |
| validate | `content`, a hash of the fields, and `tiebreak`, a hash of the id and the user's columns |
| validate | the marks `stage`, `reason`, `detail` and `notes`, which later stages fill in |
| split | `split`, and the keys for matching rows: `group`, `version`, `leak_key`, `duplicate_key` and `sketch` |
| split | for the broad leak rules of documents, `coarse_key` and `fingerprints` |
| split | for those of the other kinds, `rule_keys`, and for `sql` the `template_key` of the gold |
| tokenize | the token `ids`, and the spans of `targets` on which the loss is computed |
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import booleans, contiguous
from goldline.engine.work import CachedFile, Outputs, WorkUnit
from goldline.schemas.manifest import fingerprint

PART_FILE = "part.arrow"
"""The output in which a unit stores the columns that it added to its shard."""
_MIN_BYTES_TO_COMPRESS = 1 << 20
_LARGE_KEYS = {"fingerprints", "sketch"}
"""These can be as large as the compressed text, and only the deduplicate stage needs them."""


class Segment(NamedTuple):
    """The consecutive rows of a shard that come from one file."""

    source: str
    """The name of the file, as the ledger's `source` column gives it."""
    first_position: int
    row_count: int


@dataclass(frozen=True)
class Shard:
    """Consecutive rows of one of the recipe's sources: from one file, or from several small ones.

    Its columns are stored in *parts*, one from each stage. A *patch* replaces some values of a few rows.

    Its files don't record where in the source the rows are, so they stay valid when records are inserted earlier.
    """

    source_number: int
    """The position of its source in the recipe."""
    segments: tuple[Segment, ...]
    row_count: int
    size: int
    """The size of its records, in bytes."""
    work_share: float
    """How much work it is, as a share of a full shard."""
    line_offset: int
    """If it was read from a chunk of a large file: how many of the file's lines come before that chunk."""
    attachment_names: tuple[str, ...]
    """The attachments, such as databases, that its rows refer to."""
    has_token_ids: bool
    """Whether some of its records came already tokenized."""
    parts: tuple[CachedFile, ...]
    """One file of columns from each stage so far. A later file's column replaces an earlier one's."""
    patches: tuple[CachedFile, ...] = ()
    """Files with the few rows that a shuffle changed, numbered in their `row` column. They override all parts."""

    @property
    def file_names(self) -> str:
        """The name of its file, or those of its first and last files, for messages."""
        first, last = self.segments[0].source, self.segments[-1].source
        return first if first == last else f"{first} to {last}"

    @property
    def label(self) -> str:
        if len(self.segments) > 1:
            return self.file_names
        start = self.segments[0].first_position
        return f"{self.file_names} {start}-{start + self.row_count - 1}"

    @property
    def digest(self) -> str:
        """A hash of the shard's content."""
        return fingerprint([file.digest for file in (*self.parts, *self.patches)])

    def read(self, names: Iterable[str] | None = None) -> pa.Table:
        """Return the named columns, or by default all but the rows' `position` and the `_LARGE_KEYS`.

        Only those columns are decompressed, so it is far quicker to name the ones that are needed.
        """
        if names is None:
            names = sorted({name for part in self.parts for name in part.columns} - _LARGE_KEYS)
        wanted = list(dict.fromkeys(names))
        columns: dict[str, pa.Array | pa.ChunkedArray] = {}
        for part in reversed(self.parts):
            if in_part := set(part.columns).intersection(wanted).difference(columns):
                table = read_columns(part.for_columns(in_part).path, in_part)
                columns |= dict(zip(table.column_names, table.columns, strict=True))
        if "position" in wanted:
            columns["position"] = self._list_positions()
        for patch_file in self.patches:
            patch = read_table(patch_file.path)
            is_patched = np.zeros(self.row_count, bool)
            is_patched[patch["row"].to_numpy()] = True
            for name in set(patch.column_names) & set(wanted):
                original, replacements = contiguous(columns[name]), contiguous(patch[name])
                columns[name] = pc.replace_with_mask(original, booleans(is_patched), replacements)
        return pa.table({name: columns[name] for name in wanted})

    def with_part(self, part: CachedFile) -> Shard:
        return replace(self, parts=(*self.parts, part))

    def _list_positions(self) -> pa.Array:
        return pa.concat_arrays([pa.arange(start, start + count) for _, start, count in self.segments])


@dataclass(frozen=True)
class ShardUnit(WorkUnit):
    """A work unit that reads one shard."""

    shard: Shard
    writes_shard_columns: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.shard.label

    @property
    def work_share(self) -> float:
        return self.shard.work_share


def add_parts(shards: Sequence[Shard], results: Sequence[Outputs]) -> list[Shard]:
    """Return the shards with the columns that their work units wrote to `PART_FILE`."""
    return [shard.with_part(outputs[PART_FILE]) for shard, outputs in zip(shards, results, strict=True)]


def add_patches(shards: Sequence[Shard], results: Iterable[Outputs]) -> list[Shard]:
    """Return the shards with the patches that a shuffle wrote for some of them."""
    patch_files = {name: file for outputs in results for name, file in outputs.items()}
    patched = []
    for number, shard in enumerate(shards):
        patch = patch_files.get(numbered_file(number))
        patched.append(replace(shard, patches=(*shard.patches, patch)) if patch else shard)
    return patched


def numbered_file(number: int) -> str:
    """Return the name of the output that is meant for the shard or partition with this number."""
    return f"{number}.arrow"


def row_ranges(shards: Sequence[Shard]) -> Iterator[tuple[int, int]]:
    """Yield where each shard starts and stops when all rows are numbered consecutively."""
    start = 0
    for shard in shards:
        yield start, start + shard.row_count
        start += shard.row_count


def list_columns(path: Path) -> list[str]:
    """Return the names of an Arrow file's columns."""
    with pa.memory_map(str(path)) as file:
        return list(pa.ipc.open_file(file).schema.names)


def read_table(path: Path) -> pa.Table:
    """Memory-map an Arrow file that `write_table` or a shuffle wrote."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def read_columns(path: Path, names: Collection[str]) -> pa.Table:
    """Read those of the named columns that an Arrow file has."""
    positions = [position for position, name in enumerate(list_columns(path)) if name in names]
    if not positions:  # Arrow would take an empty list to mean every column.
        return pa.table({})
    options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file, options=options).read_all()


def write_table(table: pa.Table, path: Path, compression: pa.Codec | None = None) -> None:
    """Write an Arrow file whose bytes depend only on the table's values."""
    # Each column is copied, because a slice would be written with some of its neighbours' bytes as padding.
    columns = [pa.concat_arrays(column.chunks) if column.chunks else column for column in table.columns]
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(pa.table(columns, schema=table.schema))


def write_part(columns: pa.Table, path: Path) -> None:
    """Write one of a shard's files. Text and token ids are most of the cache, so a large file is compressed."""
    is_large = columns.nbytes >= _MIN_BYTES_TO_COMPRESS
    write_table(columns, path, pa.Codec("zstd", compression_level=1) if is_large else None)


def write_changed_columns(before: pa.Table, after: pa.Table, path: Path) -> None:
    """Write the columns of `after` that are new or differ from `before`. The number of rows must be the same."""
    if len(before) != len(after):
        raise RuntimeError(f"A stage turned {len(before)} rows into {len(after)}. It may only mark them.")
    changed = [name for name in after.column_names if name not in before.column_names or after[name] != before[name]]
    write_part(after.select(changed), path)
