"""The end of split: leaks and duplicates are dropped.

The held-out copy is the one that stays, so new train rows never change what a score is measured on.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.kinds import marks
from goldline.schemas.manifest import SPLITS
from goldline.tasks.near import drop_near_matches
from goldline.tasks.plan import Plan
from goldline.tasks.scratch import Scratch, scratch
from goldline.tasks.shards import Shard, write_summary
from goldline.tasks.workspace import Work

LARGE_GROUP_SHARE, LARGE_GROUP_ROWS = 0.1, 50
"""A group of the kind's own choosing that is larger than both gets a warning."""

DROPS = "CREATE TABLE drops (doc BIGINT, reason VARCHAR, detail VARCHAR)"

LEAKS = """
    INSERT INTO drops
    WITH shared AS (
        SELECT {key} AS key FROM rows WHERE {scope} GROUP BY ALL HAVING min(protection) < max(protection)
    ), guarded AS (
        -- A held-out row that a filter dropped still counts, since people score on the whole file.
        SELECT *, first({{'name': name, 'protection': protection, 'reason': reason}}) OVER (
            PARTITION BY {key} ORDER BY protection DESC NULLS LAST, reason IS NOT NULL, content, tiebreak, name
        ) AS guard
        FROM rows SEMI JOIN shared ON {key} = key
        WHERE {scope}
    )
    SELECT doc, 'leak', $words || $splits[guard.protection] || ', as ' || guard.name
        || coalesce(' (itself dropped: ' || guard.reason || ')', '')
    FROM guarded ANTI JOIN drops USING (doc)
    WHERE reason IS NULL AND protection < guard.protection
"""

VERSIONED = """version IS NOT NULL AND "group" IN (SELECT "group" FROM rows WHERE version != '')"""
"""Plain ids are unique only within a source, so by themselves they say nothing."""

DUPLICATES = """
    INSERT INTO drops
    WITH repeated AS (
        SELECT duplicate_key FROM rows GROUP BY ALL HAVING count(*) > 1
    ), ordered AS (
        SELECT doc, name, first(name) OVER (
            PARTITION BY protection, duplicate_key ORDER BY content, tiebreak, name
        ) AS survivor
        FROM rows SEMI JOIN repeated USING (duplicate_key) ANTI JOIN drops USING (doc)
        WHERE reason IS NULL
    )
    SELECT doc, 'duplicate', 'The same as ' || survivor FROM ordered WHERE name != survivor
"""

LARGEST_GROUP = """
    WITH loose AS (SELECT "group" FROM rows WHERE reason IS NULL AND NOT pinned)
    SELECT "group", count(*), (SELECT count(*) FROM loose) FROM loose GROUP BY "group" ORDER BY 2 DESC, 1 LIMIT 1
"""


def matching(shards: Sequence[Shard], plan: Plan) -> Work:
    """Its files are patches, and a summary that lists warnings."""
    inputs = [[shard.digest for shard in shards], plan.kind.similarity, plan.recipe.split.group]
    return Work("match", "leaks and duplicates", inputs, partial(_match, shards, plan))


def _match(shards: Sequence[Shard], plan: Plan, folder: Path) -> None:
    by_kind = plan.recipe.split.group is None
    with scratch(shards, folder) as work:
        work.load("rows", _keys)
        work.run(DROPS)
        work.run(LEAKS.format(key="leak_key", scope="true"), words="Also in ", splits=SPLITS)
        if by_kind:  # Only a pinned source can part the versions of one thing.
            versions = LEAKS.format(key='"group"', scope=VERSIONED)
            work.run(versions, words="Another version of it is in ", splits=SPLITS)
        work.run(DUPLICATES)
        if plan.kind.similarity:
            drop_near_matches(work, plan.kind.similarity)
        work.write_patches("(SELECT *, 'split' AS stage, NULL::VARCHAR AS notes FROM drops)", folder)
        write_summary(folder, _warnings(work, plan) if by_kind else [])


def _keys(shard: Shard) -> pa.Table:
    names = ["content", "tiebreak", "reason", "group", "version", "leak_key", "duplicate_key"]
    rows = shard.read([*names, "row_id", "split", "pinned", "sketch"])
    return marks.put(
        rows.select(names),
        name=pc.binary_join_element_wise(shard.source, rows["row_id"], ":"),
        protection=pc.add(pc.index_in(rows["split"], pa.array(SPLITS)), 1).cast(pa.int8()),
        pinned=pc.is_valid(rows["pinned"]),
        sketched=pc.is_valid(rows["sketch"]),
    )


def _warnings(work: Scratch, plan: Plan) -> list[str]:
    return [
        f'The group "{group[:100]}" holds {count:,} of {total:,} rows, which can stand in one split only. '
        f"If they are unrelated, {plan.kind.regrouping}."
        for group, count, total in work.run(LARGEST_GROUP).fetchall()
        if count > max(LARGE_GROUP_ROWS, LARGE_GROUP_SHARE * total)
    ]
