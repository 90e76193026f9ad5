"""split: each row's split, from its group alone, and the keys by which rows are matched."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import TextBuffer, contiguous
from goldline.engine import marks, user_columns
from goldline.engine.cache import WorkUnit
from goldline.engine.shards import PART, Shard, write_changes
from goldline.errors import EmptySplit, InputError, suggest
from goldline.kinds.protocol import AttachedFiles
from goldline.matching import sketches
from goldline.progress import Progress
from goldline.schemas.manifest import SPLITS, STREAM
from goldline.schemas.recipe import Recipe
from goldline.tasks.filter import kind_inputs
from goldline.tasks.plan import Plan
from goldline.tasks.where import record_columns


def splits_of(groups: pa.Array, recipe: Recipe) -> pa.Array:
    """Test takes the bottom of the hash's range and validation the top, so neither moves the other."""
    seeded = (
        TextBuffer.of(pc.binary_join_element_wise(str(recipe.split.seed), groups, ":")).array().view(pa.large_binary())
    )
    hashes = np.frombuffer(b"".join([hashlib.sha256(key).digest() for key in seeded.to_pylist()]), ">u8")[::4]
    places = (hashes >> np.uint64(16)) / 2**48
    chosen = np.where(places < recipe.share("test"), 2, places >= 1 - recipe.share("validation"))
    return pc.if_else(groups.is_valid(), pa.array(SPLITS).take(chosen), None)


def assigning(shard: Shard, attached: AttachedFiles, types: user_columns.Types, plan: Plan) -> WorkUnit:
    inputs = [plan.settings()["split"], plan.recipe.split.group and types, kind_inputs(plan, attached, shard)]
    return shard.work("assign", inputs, partial(_assign, shard, attached, types, plan))


def _assign(shard: Shard, attached: AttachedFiles, types: user_columns.Types, plan: Plan, folder: Path) -> None:
    before, chosen = shard.read(), plan.recipe.split.group
    keys = plan.kind.keys(before, attached)
    splits = pc.coalesce(
        before["pinned"], splits_of(_column(before, types, plan) if chosen else keys.group, plan.recipe)
    )
    if (row := pc.index(pc.and_(marks.is_kept(before), pc.is_null(splits)), True).as_py()) >= 0:
        raise InputError(
            f"{plan.locations.line_of('split', 'group')}: {shard.source} position {shard.first + row} has no "
            f"{chosen}, so it has no group. Give it one, or drop such records with `where`."
        )
    rows = marks.with_columns(
        before,
        split=splits,
        group=keys.group,
        leak_key=keys.leak,
        duplicate_key=keys.duplicate,
        sketch=pa.nulls(len(before), sketches.TYPE) if keys.sketch is None else keys.sketch,
        version=pa.nulls(len(before), pa.string()) if keys.version is None else keys.version,
    )
    if keys.contamination is not None:
        rows = marks.drop(
            rows, "split", "contaminated", pc.if_else(pc.equal(splits, "train"), keys.contamination, None)
        )
    write_changes(before, rows, folder / PART)


def check_splits(shards: Sequence[Shard], plan: Plan, progress: Progress | None = None) -> None:
    """A split that was asked for must have rows. One that only has its default share may be empty."""
    recipe, reasons = plan.recipe, defaultdict[str, Counter[str]](Counter)
    for shard in shards:
        counted = shard.read(["split", "reason"]).group_by(["split", "reason"]).aggregate([([], "count_all")])
        for line in counted.to_pylist():
            reasons[line["split"]][line["reason"] or ""] += line["count_all"]
    pins = {source.split for source in recipe.sources}
    for split in (split for split in SPLITS if "" not in reasons[split]):
        asked = split in pins or (None in pins if split == "train" else bool(getattr(recipe.split, split)))
        if reasons[split]:
            cause = f"All its rows were dropped: {marks.format_counts(reasons[split])}. {_advice(reasons[split], plan)}"
            cause += _example(shards, split)
        else:
            change = "Lower the held-out shares" if split == "train" else f"Raise `split.{split}` or set it to 0"
            cause = f"No group falls into it. {change}, or change `split.seed` or `split.group`."
        if asked:
            raise EmptySplit(f"{plan.locations.line_of('split', split)}: the {split} split is empty. {cause}")
        if progress and split != "train" and None in pins and recipe.share(split):
            progress.log(f"The {split} split is empty. {cause}")


def _example(shards: Sequence[Shard], split: str) -> str:
    tables = (shard.read(["split", "detail"]) for shard in shards)
    details = (one for rows in tables for one in rows["detail"].filter(pc.equal(rows["split"], split)).drop_null())
    return next((f"\nFor one: {detail}" for detail in details), "")


def _advice(reasons: Counter[str], plan: Plan) -> str:
    if plan.kind.layout != STREAM and reasons.keys() & {"too-long", "lost-table"}:
        return "Raise `train.context`."
    return "Check the filters and the sources, or give the split more rows."


def _column(rows: pa.Table, types: user_columns.Types, plan: Plan) -> pa.Array:
    # As text, so that a column which becomes float once more records come moves no row.
    records = record_columns(rows, plan.kind.fields, dict.fromkeys(types, "string"))
    columns = {name.lower(): records[name] for name in records.column_names}
    name = (plan.recipe.split.group or "").strip().lower()
    if name not in columns:
        raise InputError(
            f'{plan.locations.line_of("split", "group")}: there is no column "{name}". {suggest(name, columns)}'
        )
    return contiguous(columns[name])
