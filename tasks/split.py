"""split: each row's split, from its group alone; then leaks and duplicates are dropped."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from goldline.errors import InputError, nearest
from goldline.kinds import marks
from goldline.progress import Progress
from goldline.schemas.manifest import SPLITS
from goldline.schemas.recipe import Recipe
from goldline.tasks import extras
from goldline.tasks.plan import Plan
from goldline.tasks.where import record_columns
from goldline.tasks.workspace import Shard, plus_each, read_all, write_by_shard

MATCHES = """
    WITH ranked AS (
        SELECT *, list_position($splits, split) AS protection, source || ':' || row_id AS name FROM rows
    ), leaks AS (
        -- A held-out row that a filter dropped still counts, since people score on the whole file.
        SELECT *, first({'name': name, 'split': split, 'protection': protection, 'reason': reason}) OVER (
            PARTITION BY leak_key
            ORDER BY protection DESC NULLS LAST, reason IS NOT NULL, content, tiebreak, name
        ) AS guarded
        FROM ranked
    ), repeats AS (
        SELECT *, leak_key IS NOT NULL AND guarded.protection > protection AS leaks, first(name) OVER (
            PARTITION BY split, duplicate_key, reason IS NULL ORDER BY content, tiebreak, name
        ) AS survivor
        FROM leaks
    )
    SELECT
        CASE WHEN leaks THEN 'leak' ELSE 'duplicate' END AS reason,
        CASE
            WHEN leaks THEN 'Also in ' || guarded.split || ', as ' || guarded.name
                || coalesce(' (itself dropped: ' || guarded.reason || ')', '')
            WHEN duplicate_key IS NOT NULL AND survivor != name THEN 'The same as ' || survivor
        END AS detail
    FROM repeats
    ORDER BY "row"
"""


def split_of(group: str, recipe: Recipe) -> str:
    """Test takes the bottom of the hash's range and validation the top, so neither moves the other."""
    place = int.from_bytes(hashlib.sha256(f"{recipe.split.seed}:{group}".encode()).digest()[:6]) / 2**48
    if place < recipe.share("test"):
        return "test"
    return "validation" if place >= 1 - recipe.share("validation") else "train"


def assign(shard: Shard, types: extras.Types, plan: Plan) -> Shard:
    def work(rows: pa.Table) -> pa.Table:
        keys = plan.kind.keys(rows)
        groups = _chosen_groups(rows, types, plan) if plan.recipe.split.group else keys.group
        by_group = [None if group is None else split_of(group, plan.recipe) for group in groups.to_pylist()]
        splits = pc.coalesce(rows["pinned"], pa.array(by_group, pa.string()))
        if (row := pc.index(pc.and_(marks.kept(rows), pc.is_null(splits)), True).as_py()) >= 0:
            raise InputError(
                f"{plan.places.of('split', 'group')}: {shard.source} position {rows['position'][row]} has no "
                f"{plan.recipe.split.group}, so it has no group. Give it one, or drop such records with `where`."
            )
        return marks.put(rows, split=splits, leak_key=_digests(keys.leak), duplicate_key=_digests(keys.duplicate))

    return plan.workspace.change("assign", shard, [plan.settings()["split"], plan.recipe.split.group and types], work)


def drop_matches(shards: Sequence[Shard], plan: Plan) -> list[Shard]:
    """Drop each row that also occurs in a more protected split, and each repeat within a split.

    The held-out copy is the one that stays, so a refresh never changes what a score was measured on.
    """

    def make(folder: Path) -> None:
        names = ["source", "row_id", "split", "content", "tiebreak", "leak_key", "duplicate_key", *marks.MARKS]
        rows = read_all(shards, names)
        with duckdb.connect(config={"temp_directory": str(folder / "spill")}) as connection:
            connection.register("rows", marks.put(rows, row=pa.array(range(len(rows)), pa.int64())))
            found = connection.sql(MATCHES, params={"splits": list(SPLITS)}).to_arrow_table()
        write_by_shard(rows, marks.drop(rows, "split", found["reason"], found["detail"]), shards, folder)

    matched = plus_each(shards, plan.workspace.once("match", [shard.digest for shard in shards], make))
    check_splits(matched, plan)
    return matched


def check_splits(shards: Sequence[Shard], plan: Plan, progress: Progress | None = None) -> None:
    """A split that was asked for must have rows. One that only has its default share may be empty."""
    rows, recipe = read_all(shards, ["split", "reason"]), plan.recipe
    kept = marks.tally(rows["split"].filter(marks.kept(rows)))
    pins = {source.split for source in recipe.sources}
    for split in (split for split in SPLITS if split not in kept):
        asked = split in pins or (None in pins if split == "train" else bool(getattr(recipe.split, split)))
        if reasons := marks.tally_text(rows["reason"].filter(pc.equal(rows["split"], split))):
            cause = f"All its rows were dropped: {reasons}. {_advice(reasons)}"
        else:
            change = "Lower the held-out shares" if split == "train" else f"Raise `split.{split}` or set it to 0"
            cause = f"No group falls into it. {change}, or change `split.seed` or `split.group`."
        if asked:
            raise InputError(f"{plan.places.of('split', split)}: the {split} split is empty. {cause}")
        if progress and split != "train" and None in pins and recipe.share(split):
            progress.say(f"The {split} split is empty. {cause}")


def _advice(reasons: str) -> str:
    if "too-long" in reasons or "lost-table" in reasons:
        return "Raise `train.context`."
    return "Check the filters and the sources, or give the split more rows."


def _chosen_groups(rows: pa.Table, types: extras.Types, plan: Plan) -> pa.ChunkedArray:
    # As text, so that a column which becomes float once more records come moves no row.
    records = record_columns(rows, plan.kind.fields, dict.fromkeys(types, "string"))
    columns = {name.lower(): records[name] for name in records.column_names}
    name = (plan.recipe.split.group or "").strip().lower()
    if name not in columns:
        raise InputError(f'{plan.places.of("split", "group")}: there is no column "{name}". {nearest(name, columns)}')
    return columns[name]


def _digests(keys: pa.Array) -> pa.Array:
    hashed = [None if key is None else hashlib.sha256(key.encode()).digest()[:16] for key in keys.to_pylist()]
    return pa.array(hashed, pa.binary())
