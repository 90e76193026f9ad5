"""validate: each piece of a source as shards, with its invalid records marked."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from goldline.arrays import TextBuffer, mix_hashes
from goldline.engine import marks, user_columns
from goldline.engine.cache import CachedFile, Outputs, WorkUnit
from goldline.engine.s3_cache import S3Cache
from goldline.engine.shards import Shard, summary_of, write_summary, write_table
from goldline.errors import InputError
from goldline.kinds.fields import check_columns, select_fields
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import kind_code_digest
from goldline.kinds.validation import find_problems
from goldline.sources.cells import as_text
from goldline.sources.chunks import boundaries, transfer
from goldline.sources.chunks.chunk import ByteRange, Chunk, ChunkRange, WholeFile, find_chunk_ranges, split_into_chunks
from goldline.sources.readers.records import Records
from goldline.tasks.download import Input
from goldline.tasks.plan import Plan


@dataclass(frozen=True)
class Validated:
    input: Input
    records: int
    """As the reader counted them."""
    shards: list[Shard]
    extras: user_columns.Types


@dataclass
class _Summary:
    """Of one piece."""

    records: int = 0
    lines: int = 0
    columns: list[str] = field(default_factory=list)
    extras: user_columns.Types = field(default_factory=dict)
    shards: list[tuple[int, int, float, list[str], bool]] = field(default_factory=list)
    """The count, size, weight, named attachments and ready ids of each."""


@dataclass(frozen=True)
class _Parcel:
    piece: Chunk
    spans: Sequence[ByteRange]
    file: CachedFile

    def read(self, name: str) -> Iterator[Records]:
        return transfer.read_packed_chunk(self.file.path, self.piece, self.spans, name)


def reading(one: Input, plan: Plan) -> list[WorkUnit]:
    pieces, works = split_into_chunks(one.content, _cuts(one, plan)), []
    for number, piece in enumerate(pieces):
        label = one.name if len(pieces) == 1 else f"{one.name} {number + 1} of {len(pieces)}"
        inputs = [
            piece.digest,
            one.name,
            one.pinned,
            one.columns,
            kind_code_digest(type(plan.kind)),
            repr(plan.kind.fields),
        ]
        own = replace(one, content=piece)
        make, away = partial(_read, own, piece.read, number, plan), partial(_sent_away, own, number, plan)
        works.append(
            WorkUnit("validate", label, inputs, make, piece.size / boundaries.MAX_SHARD_BYTES, parts=True, away=away)
        )
    return works


def _sent_away(one: Input, number: int, plan: Plan) -> Callable[[Path], None]:
    assert isinstance(plan.cache, S3Cache)
    with tempfile.TemporaryDirectory() as folder, plan.locations.error_context("sources", one.number):
        transfer.pack_byte_ranges(spans := one.content.spans(), one.name, path := Path(folder, "parcel"))
        return partial(_read, one, _Parcel(one.content, spans, plan.cache.put(path)).read, number, plan)


def _cuts(one: Input, plan: Plan) -> list[ChunkRange]:
    if not isinstance(whole := one.content, WholeFile) or whole.size <= boundaries.MAX_SHARD_BYTES // 4:
        return []
    work = WorkUnit(
        "cut", one.name, [whole.digest, one.name], lambda to: write_summary(to, find_chunk_ranges(whole, one.name))
    )
    with plan.locations.error_context("sources", one.number):
        return [ChunkRange(*found) for found in summary_of(plan.cache.once(work))]


def gather(one: Input, pieces: Sequence[Outputs], plan: Plan) -> Validated:
    """A source, from the results of its pieces in order."""
    summaries = [_Summary(**summary_of(files)) for files in pieces]
    shards, first, lines = [], 0, 0
    for files, summary in zip(pieces, summaries, strict=True):
        for number, (count, size, weight, named, tokenized) in enumerate(summary.shards):
            parts = (files[f"{number}.arrow"],)
            shards.append(Shard(one.name, first, count, size, weight, lines, tuple(named), tokenized, parts))
            first += count
        lines += summary.lines
    with plan.locations.error_context("sources", one.number):
        if not shards:
            raise InputError(f"{one.name}: the file has no records. Check that it is the right one.")
        seen = dict.fromkeys(name for summary in summaries for name in summary.columns)
        check_columns(list(seen), one.name, plan.kind.fields, one.columns)
    types = user_columns.unified(summary.extras for summary in summaries)
    return Validated(one, sum(summary.records for summary in summaries), shards, types)


def _read(one: Input, read: Callable[[str], Iterator[Records]], number: int, plan: Plan, folder: Path) -> None:
    kind, summary = plan.kind, _Summary()
    where = f"{one.name}, counting from its piece {number + 1}" if number else one.name
    with plan.locations.error_context("sources", one.number):
        tables = (_with_hashes(table, kind) for table in _tables(read(one.name), where, one, kind, summary))
        for table, weight in _resliced(tables, kind.shard_rows):
            rows = _as_rows(table, one, kind)
            write_table(rows, folder / f"{len(summary.shards)}.arrow")
            named = (
                sorted(pc.unique(rows[kind.attachment_field].drop_null()).to_pylist()) if kind.attachment_field else []
            )
            tokenized = kind.token_ids_field is not None and rows[kind.token_ids_field].null_count < len(rows)
            summary.shards.append((len(rows), pc.sum(rows["size"]).as_py(), weight, named, tokenized))
    write_summary(folder, asdict(summary))


def _tables(read: Iterable[Records], where: str, one: Input, kind: Kind, summary: _Summary) -> Iterator[pa.Table]:
    for records in read:
        summary.lines += records.lines
        summary.records += len(records.problems)
        summary.columns += [name for name in records.table.column_names if name not in summary.columns]
        if len(records.problems):
            picked = select_fields(records, where, kind.fields, one.columns)
            columns = user_columns.keyed(picked.extras)
            types = {name: user_columns.type_of(column) for name, column in columns.items()}
            summary.extras = user_columns.unified([summary.extras, types])
            own = {user_columns.PREFIX + name: as_text(column) for name, column in columns.items()}
            yield marks.with_columns(picked.table.drop_columns("position"), **own)


def _own_columns(table: pa.Table) -> list[str]:
    return sorted(
        n for n in table.column_names if n.startswith(user_columns.PREFIX) and table[n].null_count < len(table)
    )


def _with_hashes(table: pa.Table, kind: Kind) -> pa.Table:
    content, size = _hashes(table.select([one.name for one in kind.fields if one.name != "id"]))
    tiebreak, more = _hashes(table.select(["id", *_own_columns(table)]))
    return marks.with_columns(table, content=content, tiebreak=tiebreak, size=pa.array(size + more))


def _hashes(table: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """Of each row's names and values, and their size. A null counts as absent, so a new column changes no row."""
    pieces, sizes = [pa.repeat("", len(table))], np.zeros(len(table), np.int64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count < len(column):
            size = pc.binary_length(column)
            sizes += size.fill_null(0).to_numpy()
            pieces += [pc.binary_join_element_wise(json.dumps(name), size.cast(pa.string()), "", ":"), column]
    joined = pc.binary_join_element_wise(*pieces, "", null_handling="replace")
    cells = TextBuffer.of(joined).array().view(pa.large_binary()).to_pylist()
    digits = np.frombuffer("".join(map(xxh3_128_hexdigest, cells)).encode(), np.uint8)
    return TextBuffer(digits, 32 * np.arange(len(table) + 1)).array().cast(pa.string()), sizes


def _resliced(tables: Iterable[pa.Table], most_rows: int) -> Iterator[tuple[pa.Table, float]]:
    """Shards and their weights. The records decide where a shard ends, so an insertion leaves most as they were."""
    most, waiting = boundaries.MAX_SHARD_BYTES, list[pa.Table]()

    def weights(table: pa.Table) -> np.ndarray:
        return np.maximum(np.asarray(table["size"], np.int64), most // most_rows)

    held = 0
    for table in tables:
        waiting.append(table)
        if (held := held + weights(table).sum()) > most:
            joined, start = pa.concat_tables(waiting, promote_options="default"), 0
            hashes = mix_hashes(np.frombuffer(TextBuffer.of(joined["content"]).data, "<u8")[::4])
            for stop in boundaries.find_boundaries(weights(joined), hashes, most):
                yield joined[start:stop], weights(joined[start:stop]).sum() / most
                start = stop
            waiting, held = [joined[start:]], weights(joined[start:]).sum()
    if waiting:
        yield pa.concat_tables(waiting, promote_options="default"), held / most


def _as_rows(table: pa.Table, one: Input, kind: Kind) -> pa.Table:
    fields = [one.name for one in kind.fields]
    problems = find_problems(table, kind)

    def constant(value: str | None) -> pa.Array:
        return pa.repeat(pa.scalar(value, pa.string()), len(table))

    rows = marks.with_columns(
        table.select([*fields, *_own_columns(table), "content", "tiebreak", "size"]),
        row_id=pc.coalesce(table["id"], pc.utf8_slice_codeunits(table["content"], 0, 16)),
        source=constant(one.name),
        pinned=constant(one.pinned),
        **dict.fromkeys(marks.MARKS, constant(None)),
    )
    return marks.drop(rows, "validate", "invalid", problems)
