"""The first half of publish: a few shards' rows, tokens and ledger lines as the files of a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.arrays import contiguous
from goldline.engine import marks, user_columns
from goldline.engine.cache import WorkUnit
from goldline.engine.shards import Shard, write_summary
from goldline.files import fsync, sha256_of
from goldline.loaders.tokens import token_dtype
from goldline.schemas.manifest import DROPPED, FATES
from goldline.schemas.tables import LEDGER, ROWS, SEQUENCES, TARGETS
from goldline.sources.chunks import boundaries
from goldline.tasks.invalid import details_of
from goldline.tasks.plan import Plan

ROW_GROUP_BYTES = 4 << 20
_FEW_VALUES = ["source", "split", "fate", "stage", "reason"]


@dataclass
class Packed:
    """What a pack holds."""

    files: list[tuple[str, str, str, str, int]] = field(default_factory=list)
    """The role, label, name in the work's folder, SHA-256 and size of each."""
    fates: dict[str, dict[str, int]] = field(default_factory=dict)
    tokens: dict[str, dict[str, int]] = field(default_factory=dict)
    """By source, then by fate."""
    reasons: dict[str, int] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)


def packing(shards: Sequence[Shard], types: user_columns.Types, vocab_size: int, plan: Plan) -> Iterator[WorkUnit]:
    """Small shards are packed together. A large one is packed alone, so that its files outlast a refresh."""
    packs, small = list[list[Shard]](), boundaries.MAX_SHARD_BYTES // 4
    for shard in shards:
        if not packs or shard.size >= small or sum(one.size for one in packs[-1]) >= small:
            packs.append([])
        packs[-1].append(shard)
    for pack in packs:
        first = pack is packs[0]
        inputs = [
            [(one.digest, one.first, one.lines_before) for one in pack],
            types,
            token_dtype(vocab_size).str,
            first,
        ]
        label = pack[0].label + f" and {len(pack) - 1} more" * (len(pack) > 1)
        make = partial(_pack, pack, types, vocab_size, first, plan)
        yield WorkUnit("pack", label, inputs, make, sum(one.size for one in pack) / boundaries.MAX_SHARD_BYTES)


def _pack(
    shards: Sequence[Shard], types: user_columns.Types, vocab_size: int, first: bool, plan: Plan, folder: Path
) -> None:
    """The first pack has files for every fate, so that the columns of an empty one are known."""
    packed, reasons, notes, ledger = Packed(), Counter[str](), Counter[str](), []
    tables, streams = ({fate: list[pa.Array]() for fate in FATES} for _ in range(2))
    for shard in shards:
        rows = _finished(shard)
        ledger.append(rows.select(LEDGER.names).cast(LEDGER))
        reasons.update(marks.count_values(rows["reason"]))
        notes.update(
            marks.count_values(pc.list_flatten(pc.split_pattern(rows["notes"].filter(marks.is_kept(rows)), " ")))
        )
        stored, counts = _as_stored(rows, types, plan), rows["token_count"].to_numpy()
        fates, tokens = (one.setdefault(shard.source, dict.fromkeys(FATES, 0)) for one in (packed.fates, packed.tokens))
        for fate in FATES:
            mine = pc.equal(rows["fate"], fate).to_numpy()
            tables[fate].append(stored.filter(mine))
            streams[fate].append(contiguous(rows["ids"]).filter(mine & (counts > 0)).flatten())
            fates[fate] += len(tables[fate][-1])
            tokens[fate] += len(streams[fate][-1])

    def add(role: str, label: str, path: Path) -> None:
        fsync(path)
        packed.files.append((role, label, path.name, sha256_of(path), path.stat().st_size))

    for fate in FATES:
        if len(table := pa.concat_tables(tables[fate])) or first:
            add("rows", fate, write_parquet(table, folder / f"rows-{fate}.parquet"))
            ids = pa.chunked_array(streams[fate]).to_numpy().astype(token_dtype(vocab_size), copy=False)
            with (folder / f"tokens-{fate}.npy").open("wb") as file:  # np.save would not say that the disk is full.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(ids))
                file.write(ids.data)
            add("tokens", fate, folder / f"tokens-{fate}.npy")
    add("ledger", "ledger", write_parquet(pa.concat_tables(ledger), folder / "ledger.parquet"))
    packed.reasons, packed.notes = dict(reasons), dict(notes)
    write_summary(folder, asdict(packed))


def write_parquet(table: pa.Table, path: Path) -> Path:
    """The bytes depend on the values alone, and not on how they lie in memory."""
    table = table.combine_chunks()
    size = sum(pc.sum(pc.binary_length(one)).as_py() or 0 for one in table.columns if one.type == pa.string())
    rows = max(len(table) * ROW_GROUP_BYTES // max(size, ROW_GROUP_BYTES), 1)
    pq.write_table(
        table,
        path,
        row_group_size=rows,
        compression="zstd",
        use_dictionary=_FEW_VALUES,
        write_statistics=[*_FEW_VALUES, "position"],
    )
    return path


def _finished(shard: Shard) -> pa.Table:
    """A held-out row that was dropped keeps its tokens, so that the whole file can be scored."""
    rows = shard.read()
    has_tokens = pc.or_kleene(marks.is_kept(rows), pc.not_equal(rows["split"], "train")).fill_null(False)
    return marks.with_columns(
        rows,
        position=shard.read(["position"])["position"],
        fate=pc.if_else(marks.is_kept(rows), rows["split"], DROPPED),
        detail=details_of(shard, rows),
        token_count=pc.if_else(has_tokens, pc.list_value_length(rows["ids"]), 0),
        targets=pc.if_else(has_tokens, rows["targets"], pa.scalar([], TARGETS)),
        record_hash=pc.binary_join_element_wise(
            *(pc.utf8_slice_codeunits(rows[n], 0, 16) for n in ("content", "tiebreak")), ""
        ),
    )


def _as_stored(rows: pa.Table, types: user_columns.Types, plan: Plan) -> pa.Table:
    names = [*(one.name for one in plan.kind.fields if one.stored), *plan.kind.derived_columns]
    table = marks.with_columns(rows.select(ROWS.names).cast(ROWS), **{name: rows[name] for name in names})
    own = user_columns.beside(
        [*table.column_names, "input_ids", "labels", "fate", SEQUENCES], user_columns.typed(rows, types)
    )
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | own)
