"""The end of split: leaks and duplicates are dropped.

The held-out copy is the one that stays, so new train rows never change what a score is measured on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.cache import CachedFile, Outputs
from goldline.engine.duckdb import scratch
from goldline.engine.shards import Shard, summary_of, write_summary
from goldline.engine.shuffle import Partition, Shuffle, keyed_digests, tables
from goldline.matching.exact import digests
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup import near
from goldline.tasks.dedup.keys import DUPLICATE, GROUP, LEAK, keys_of, suspects
from goldline.tasks.plan import Plan

LARGE_GROUP_SHARE, LARGE_GROUP_ROWS = 0.1, 50
"""A group of the kind's own choosing that is larger than both gets a warning."""

LEAKS = """
    WITH shared AS (
        SELECT {key} AS shared_key FROM {rows} WHERE {scope} GROUP BY ALL HAVING min(protection) < max(protection)
    ), guarded AS (
        -- A held-out row that a filter dropped still counts, since people score on the whole file.
        SELECT *, first({{'name': name, 'protection': protection, 'reason': reason}}) OVER (
            PARTITION BY {key} ORDER BY protection DESC NULLS LAST, reason IS NOT NULL, content, tiebreak, name
        ) AS guard
        FROM {rows} SEMI JOIN shared ON {key} = shared_key
        WHERE {scope}
    )
    SELECT doc, key, 'leak' AS reason, $words || $splits[guard.protection] || ', as ' || guard.name
        || coalesce(' (itself dropped: ' || guard.reason || ')', '') AS detail
    FROM guarded WHERE guarded.reason IS NULL AND protection < guard.protection
"""

VERSIONED = """version IS NOT NULL AND "group" IN (SELECT "group" FROM grouped WHERE version != '')"""
"""Plain ids are unique only within a source, so by themselves they say nothing."""

DUPLICATES = """
    WITH ordered AS (
        SELECT doc, key, name, first(name) OVER (
            PARTITION BY protection, duplicate_key ORDER BY content, tiebreak, name
        ) AS survivor
        FROM rows WHERE reason IS NULL
    )
    SELECT doc, key, 'duplicate' AS reason, 'The same as ' || survivor AS detail FROM ordered WHERE name != survivor
"""

LARGEST_GROUP = """
    SELECT "group", count(*) FROM grouped WHERE reason IS NULL AND NOT pinned GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 1
"""


@dataclass(frozen=True)
class Matches:
    patches: list[Outputs]
    warnings: list[str]


def match_rows(plan: Plan, exchange: Shuffle) -> Matches:
    # Only a pinned source can part the versions of one thing, and only the kind's own groups are such things.
    by_kind, threshold = plan.recipe.split.group is None, plan.kind.similarity
    hashed = exchange.step("hash-keys", partial(_send_hashes, by_kind, threshold), None, [by_kind, threshold])
    repeated = exchange.repeated(hashed)
    alike = exchange.step("alike-keys", partial(_send_alike, range(LEAK, GROUP + 1), "leak_key"), repeated)
    leaks = exchange.step("leaks", _find_leaks, alike)
    send = partial(_send_alike, range(DUPLICATE, DUPLICATE + 1), "duplicate_key")
    drops = leaks + exchange.step("duplicates", _find_duplicates, exchange.step("alike-rows", send, repeated + leaks))
    if threshold:
        drops += near.near_matches(exchange, repeated + drops, threshold)
    return Matches(exchange.step("patch-drops", _patch, drops), _warnings(hashed, leaks, plan))


def _send_hashes(
    by_kind: bool, threshold: float | None, partition: Partition, received: Sequence[CachedFile], folder: Path
) -> None:
    def read(shard: Shard) -> pa.Table:
        return shard.read(["leak_key", "duplicate_key", "group", "reason", "pinned", "split", "sketch"])

    hashed, loose = [], 0
    for rows in partition.batches(read):
        keys = {LEAK: rows["leak_key"], DUPLICATE: rows["duplicate_key"]}
        keys |= {GROUP: digests(rows["group"])} if by_kind else {}
        hashed += [keyed_digests(key, values, rows["doc"]) for key, values in keys.items()]
        hashed += near.keyed_bands(rows, threshold) if threshold else []
        loose += pc.sum(pc.and_(marks.is_kept(rows), pc.is_null(rows["pinned"]))).as_py()
    partition.send_by_hash(pa.concat_tables(hashed), folder)
    write_summary(folder, loose)


def _send_alike(keys: range, column: str, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    alike = suspects(received, keys)
    rows = partition.rows(alike["doc"].to_numpy(), partial(keys_of, more=[column]))
    partition.send_by_hash(marks.with_columns(rows, key=alike["key"], hash=alike["hash"]), folder)


def _find_leaks(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    with scratch(folder) as work:
        for rows in tables(received):
            work.add("copies", rows.filter(pc.equal(rows["key"], LEAK)))
            work.add("grouped", rows.filter(pc.equal(rows["key"], GROUP)))
        copies = work.table(LEAKS.format(rows="copies", key="leak_key", scope="true"), words="Also in ", splits=SPLITS)
        query = LEAKS.format(rows="grouped", key='"group"', scope=VERSIONED)
        versions = work.table(query, words="Another version of it is in ", splits=SPLITS)
        partition.send_home(pa.concat_tables([copies, versions]), folder)
        write_summary(folder, work.run(LARGEST_GROUP).fetchall())


def _find_duplicates(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    with scratch(folder) as work:
        work.add("rows", pa.concat_tables(tables(received)))
        partition.send_home(work.table(DUPLICATES), folder)


def _patch(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    drops = pa.concat_tables(tables(received)).sort_by([("doc", "ascending"), ("key", "ascending")])
    first = drops.take(np.unique(drops["doc"].to_numpy(), return_index=True)[1]).drop_columns("key")
    stage, notes = pa.repeat("split", len(first)), pa.nulls(len(first), pa.string())
    partition.write_patches(marks.with_columns(first, stage=stage, notes=notes), folder)


def _warnings(hashed: Sequence[Outputs], leaks: Sequence[Outputs], plan: Plan) -> list[str]:
    total = sum(map(summary_of, hashed))
    largest = sorted((-count, group) for files in leaks for group, count in summary_of(files))[:1]
    return [
        f'The group "{group[:100]}" holds {-count:,} of {total:,} rows, which can stand in one split only. '
        f"If they are unrelated, {plan.kind.large_group_advice}."
        for count, group in largest
        if -count > max(LARGE_GROUP_ROWS, LARGE_GROUP_SHARE * total)
    ]
