"""Find the rows whose keys are exactly equal: leaks between splits, and duplicates within a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.engine.duckdb import temporary_database
from goldline.engine.shuffle import Partition, Shuffle, ShuffleStep, concat_received, digest_table, read_received
from goldline.engine.work import CachedFile, Outputs, write_summary
from goldline.matching.exact import digests
from goldline.schemas.folding import fold_loosely
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup.keys import DUPLICATE, GROUP, LEAK, LOOSE, TextStep, read_candidates, read_match_columns
from goldline.tasks.plan import Plan

_LEAKS = """
    WITH keys_in_several_splits AS (
        SELECT {key} AS shared_key FROM {table} WHERE {condition}
        GROUP BY ALL HAVING min(protection) < max(protection)
    ), matches AS (
        -- A held-out row that a filter dropped still counts, since people score on the whole file.
        SELECT *, first({{'name': name, 'protection': protection, 'reason': reason}}) OVER (
            PARTITION BY {key} ORDER BY protection DESC NULLS LAST, reason IS NOT NULL, content, tiebreak, name
        ) AS held_out
        FROM {table} SEMI JOIN keys_in_several_splits ON {key} = shared_key
        WHERE {condition}
    )
    SELECT
        row_index,
        key,
        'leak' AS reason,
        $prefix || $splits[held_out.protection] || ', as ' || held_out.name
            || coalesce(' (itself dropped: ' || held_out.reason || ')', '') AS detail
    FROM matches
    WHERE matches.reason IS NULL AND protection < held_out.protection
"""

LEAKED_COPIES = _LEAKS.format(table="same_content", key="leak_key", condition="true")

LEAKED_VERSIONS = _LEAKS.format(
    table="same_group",
    key='"group"',
    condition="""version IS NOT NULL AND "group" IN (SELECT "group" FROM same_group WHERE version != '')""",
)
"""Only groups with versioned ids count. A plain id is unique only within its source, so two sources may share one."""

DUPLICATES = """
    WITH matches AS (
        SELECT row_index, key, name, first(name) OVER (
            PARTITION BY protection, duplicate_key ORDER BY content, tiebreak, name
        ) AS kept_name
        FROM rows WHERE reason IS NULL
    )
    SELECT row_index, key, 'duplicate' AS reason, 'The same as ' || kept_name AS detail
    FROM matches WHERE name != kept_name
"""

ROWS_WITH_A_HASH_IN_SEVERAL_SPLITS = """
    SELECT row_index FROM rows
    WHERE hash IN (SELECT hash FROM rows GROUP BY ALL HAVING min(protection) < max(protection))
"""

LARGEST_GROUP = """
    SELECT "group", count(*) AS size FROM same_group WHERE reason IS NULL AND NOT pinned
    GROUP BY ALL ORDER BY size DESC, "group" LIMIT 1
"""


def find_leaks(shuffle: Shuffle, repeated: Sequence[Outputs]) -> list[Outputs]:
    """Return the rows to drop as leaks. Each partition's summary names its largest group."""
    candidates = shuffle.run(_SendCandidates(LEAK, GROUP, "leak_key"), repeated)
    return shuffle.run(_FindLeaks(), candidates)


def find_loose_leaks(shuffle: Shuffle, repeated_and_dropped: Sequence[Outputs], plan: Plan) -> list[Outputs]:
    """Return the rows to drop because `fold_loosely` makes their text equal to that of a held-out row.

    That function is slow, so it is applied only to rows whose coarse digest occurs in several splits.
    """
    candidates = shuffle.run(_SendCandidates(LOOSE, LOOSE, "coarse_key"), repeated_and_dropped)
    in_several_splits = shuffle.run(_KeepHashesInSeveralSplits(), candidates)
    return shuffle.run(_FindLooseLeaks(), shuffle.run(_SendLooseKeys(plan), in_several_splits))


def find_duplicates(shuffle: Shuffle, repeated_and_dropped: Sequence[Outputs]) -> list[Outputs]:
    """Return the rows to drop as duplicates."""
    candidates = shuffle.run(_SendCandidates(DUPLICATE, DUPLICATE, "duplicate_key"), repeated_and_dropped)
    return shuffle.run(_FindDuplicates(), candidates)


@dataclass(frozen=True)
class _SendCandidates(ShuffleStep):
    """Send the rows that have a repeated hash, with their whole key, to where that hash is compared."""

    first_key: int
    last_key: int
    key_column: str
    name = "candidate-rows"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        candidates = read_candidates(received, self.first_key, self.last_key)
        row_indices = candidates["row_index"].to_numpy()
        rows = partition.read_rows(row_indices, lambda shard: read_match_columns(shard, self.key_column))
        partition.send_by_hash(marks.with_columns(rows, key=candidates["key"], hash=candidates["hash"]), folder)


class _FindLeaks(ShuffleStep):
    name = "leaks"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            for rows in read_received(received):
                database.insert("same_content", rows.filter(pc.equal(rows["key"], LEAK)))
                database.insert("same_group", rows.filter(pc.equal(rows["key"], GROUP)))
            copies = database.query(LEAKED_COPIES, prefix="Also in ", splits=SPLITS)
            versions = database.query(LEAKED_VERSIONS, prefix="Another version of it is in ", splits=SPLITS)
            partition.send_back(pa.concat_tables([copies, versions]), folder)
            write_summary(folder, database.execute(LARGEST_GROUP).fetchall())


class _KeepHashesInSeveralSplits(ShuffleStep):
    name = "coarse-matches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("rows", concat_received(received))
            partition.send_back(database.query(ROWS_WITH_A_HASH_IN_SEVERAL_SPLITS), folder)


class _SendLooseKeys(TextStep):
    name = "loose-keys"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        row_indices = np.sort(concat_received(received)["row_index"].to_numpy())
        tables = []
        for rows in partition.read_rows_by_shard(row_indices, self.read_texts):
            keys = digests(strings([fold_loosely(text) for text in rows["text"].to_pylist()]))
            hashes = digest_table(LOOSE, keys, rows["row_index"])
            rows = rows.drop_columns("text")
            tables.append(marks.with_columns(rows, leak_key=keys, key=hashes["key"], hash=hashes["hash"]))
        partition.send_by_hash(pa.concat_tables(tables), folder)


class _FindLooseLeaks(ShuffleStep):
    name = "loose-leaks"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("same_content", concat_received(received))
            prefix = "Apart from punctuation, also in "
            partition.send_back(database.query(LEAKED_COPIES, prefix=prefix, splits=SPLITS), folder)


class _FindDuplicates(ShuffleStep):
    name = "duplicates"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("rows", concat_received(received))
            partition.send_back(database.query(DUPLICATES), folder)
