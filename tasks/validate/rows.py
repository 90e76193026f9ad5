"""Turn batches of records into the rows of shards: hash them, cut them into shards, and mark the invalid ones."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from goldline.arrays import Indices, TextBuffer, mix_hashes
from goldline.engine import marks, user_columns
from goldline.kinds.fields import Field
from goldline.kinds.validation import find_problems
from goldline.sources.chunks import boundaries

if TYPE_CHECKING:
    from goldline.kinds.protocol import Kind

_HASH_CHARACTERS = 32
_JOINED_BATCH_BYTES = 4 << 20


def join_small_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same records in fewer batches, since every batch has a fixed cost in the steps that follow."""
    pending: list[pa.Table] = []
    pending_bytes = 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += batch.get_total_buffer_size()
        if pending_bytes >= _JOINED_BATCH_BYTES:
            yield pa.concat_tables(pending, promote_options="default").combine_chunks()
            pending, pending_bytes = [], 0
    if pending:
        yield pa.concat_tables(pending, promote_options="default").combine_chunks()


def add_hashes(records: pa.Table, kind: Kind) -> pa.Table:
    """Add each record's `size`, a `content` hash of its fields, and a `tiebreak` hash of its id and other columns.

    Where several rows are duplicates, these hashes decide which one is kept, whatever order they were read in.
    """
    content, content_size = _hash_content(records, kind.fields)
    other_fields = [field.name for field in kind.fields if not field.identifying]
    tiebreak, other_size = _hash_rows(records.select(["id", *other_fields, *_user_column_names(records)]))
    return marks.with_columns(records, content=content, tiebreak=tiebreak, size=pa.array(content_size + other_size))


def list_row_ids(records: pa.Table, fields: Sequence[Field]) -> list[str]:
    """Return the ids that a build gives to the records of one file, for a command that has them all in memory.

    Repeats are numbered as in `ids.py`. Only among records whose fields are all equal may the numbers differ.
    """
    content, _ = _hash_content(records, fields)
    ids: list[str] = _choose_ids(records["id"], content).to_pylist()
    occurrences, repeats = Counter[str](), {}
    for index in pc.sort_indices(content).to_pylist():
        occurrences[ids[index]] += 1
        if occurrences[ids[index]] > 1:
            repeats[index] = occurrences[ids[index]]
    separator = "#"
    while any(f"{ids[index]}{separator}{number}" in occurrences for index, number in repeats.items()):
        separator += "#"
    return [f"{row_id}{separator}{repeats[index]}" if index in repeats else row_id for index, row_id in enumerate(ids)]


def _hash_content(records: pa.Table, fields: Sequence[Field]) -> tuple[pa.Array, Indices]:
    columns = {field.name: records[field.name] for field in fields if field.identifying and field.name != "id"}
    for field in fields:
        if field.part_of:
            columns[field.name] = pc.if_else(records[field.part_of].is_valid(), None, records[field.name])
    return _hash_rows(pa.table(columns))


def _choose_ids(own_ids: pa.ChunkedArray, content: pa.Array) -> pa.ChunkedArray:
    """Return each record's own id, or else the start of its content hash."""
    return pc.coalesce(own_ids, pc.utf8_slice_codeunits(content, 0, 16))


def cut_into_shards(batches: Iterable[pa.Table], max_rows: int) -> Iterator[tuple[pa.Table, float]]:
    """Yield the records of each shard, with its share of a full shard's work.

    The records' content decides where a shard ends, so inserting a record leaves most shards as they were.
    """
    max_bytes = boundaries.MAX_SHARD_BYTES
    # Every record counts as at least this large, which bounds the number of rows in a shard.
    min_record_bytes = max_bytes // max_rows
    pending: list[pa.Table] = []
    pending_bytes = 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += _sizes(batch, min_record_bytes).sum()
        if pending_bytes <= max_bytes:
            continue
        records = pa.concat_tables(pending, promote_options="default")
        sizes = _sizes(records, min_record_bytes)
        hashes = mix_hashes(np.frombuffer(TextBuffer.of(records["content"]).data, "<u8")[:: _HASH_CHARACTERS // 8])
        start = 0
        for stop in boundaries.find_boundaries(sizes, hashes, max_bytes):
            yield records[start:stop], sizes[start:stop].sum() / max_bytes
            start = stop
        pending, pending_bytes = [records[start:]], sizes[start:].sum()
    if pending:
        yield pa.concat_tables(pending, promote_options="default"), pending_bytes / max_bytes


def make_rows(records: pa.Table, pinned: str | None, kind: Kind) -> pa.Table:
    """Give records the columns that every row has, and drop as `invalid` those that fail the kind's schema.

    `pinned` is the split of their source. Records that were read with a `split_column` have their own.
    """

    def repeat(value: str | None) -> pa.Array:
        return pa.repeat(pa.scalar(value, pa.string()), len(records))

    field_names = [field.name for field in kind.fields]
    rows = marks.with_columns(
        records.select([*field_names, *_user_column_names(records), "content", "tiebreak", "size"]),
        row_id=_choose_ids(records["id"], records["content"]),
        source=records["source"],
        pinned=records["pinned"] if "pinned" in records.column_names else repeat(pinned),
        **dict.fromkeys(marks.MARKS, repeat(None)),
    )
    if "not_a_page" in records.column_names:
        rows = marks.drop(rows, "validate", "not-a-page", records["not_a_page"])
    return marks.drop(rows, "validate", "invalid", find_problems(records, kind))


def _sizes(records: pa.Table, minimum: int) -> Indices:
    return np.maximum(np.asarray(records["size"], np.int64), minimum)


def _user_column_names(records: pa.Table) -> list[str]:
    """Return the user's own columns that have a value in at least one of these records."""
    names = (name for name in records.column_names if name.startswith(user_columns.PREFIX))
    return sorted(name for name in names if records[name].null_count < len(records))


def _hash_rows(table: pa.Table) -> tuple[pa.Array, Indices]:
    """Return a hash of each row's column names and values, and the size of those values in bytes.

    A null counts as an absent column, so adding a column to some records changes no other record's hash.
    """
    pieces = [pa.repeat("", len(table))]
    sizes = np.zeros(len(table), np.int64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count < len(column):
            lengths = pc.binary_length(column)
            sizes += lengths.fill_null(0).to_numpy()
            pieces += [pc.binary_join_element_wise(json.dumps(name), lengths.cast(pa.string()), "", ":"), column]
    serialized = pc.binary_join_element_wise(*pieces, "", null_handling="replace")
    row_bytes = TextBuffer.of(serialized).array().view(pa.large_binary()).to_pylist()
    hex_digits = np.frombuffer("".join(map(xxh3_128_hexdigest, row_bytes)).encode(), np.uint8)
    hashes = TextBuffer(hex_digits, _HASH_CHARACTERS * np.arange(len(table) + 1))
    return hashes.array().cast(pa.string()), sizes
