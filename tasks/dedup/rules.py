"""Find the leaks under a kind's broad rules, such as the same gold query. `goldline.schemas.leaks` has the rules.

The split stage stores a hash of each key of each row. Held-out rows send the keys that guard them, and the rows of the
less protected splits send all of theirs. A row that shares a key with a more protected row is a leak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from goldline.arrays import booleans, contiguous
from goldline.engine import marks
from goldline.engine.duckdb import temporary_database
from goldline.engine.shuffle import Partition, Shuffle, ShuffleStep, concat_received, read_received
from goldline.engine.work import CachedFile, Outputs, read_summary, write_summary
from goldline.progress import Progress
from goldline.schemas.leaks import LeakKey, Rule
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup.keys import LOOSE, TRAIN_PROTECTION, read_match_columns

MANY_LEAKS_SHARE = 0.1
MANY_LEAKS_ROWS = 50
"""A held-out row gets a warning if the rows that give it away exceed both this and `MANY_LEAKS_SHARE` of all rows."""

_RULES = list(Rule)

FIND_MATCHES = """
    CREATE TABLE matches AS
    WITH best_guards AS (
        -- A held-out row that a filter dropped still counts, since people score on the whole file.
        FROM guards QUALIFY row_number() OVER (
            PARTITION BY hash ORDER BY protection DESC, reason IS NOT NULL, content, tiebreak, name
        ) = 1
    )
    SELECT exposed.row_index, hash, guard.protection, guard.rule, guard.name, guard.reason
    FROM exposed JOIN best_guards guard USING (hash)
    WHERE exposed.protection < guard.protection
"""

MOST_LEAKED_ROW = """
    -- Each key is counted by itself, because two keys of a row may be in different partitions.
    SELECT count(DISTINCT row_index) AS leaks, name FROM matches GROUP BY name, hash ORDER BY ALL DESC LIMIT 1
"""

DESCRIBE_LEAKS = """
    SELECT
        row_index,
        $key::UTINYINT AS key,
        'leak' AS reason,
        $rules[rule + 1] || ' ' || $splits[protection] || ', as ' || name
            || coalesce(' (itself dropped: ' || matches.reason || ')', '') AS detail
    FROM matches
    QUALIFY row_number() OVER (
        PARTITION BY row_index ORDER BY protection DESC, matches.reason IS NOT NULL, rule, name
    ) = 1
"""


def hash_rule_keys(keys_of_rows: Sequence[Sequence[LeakKey]]) -> pa.Array:
    """Return the `rule_keys` column of a shard."""
    keys = list(chain.from_iterable(keys_of_rows))
    numbers = [_RULES.index(key.rule) for key in keys]
    hashes = list(map(xxh3_64_intdigest, [key.text.encode() for key in keys], numbers))  # The rule is the seed.
    columns = np.array(hashes, np.uint64), np.array(numbers, np.uint8), booleans([key.guards for key in keys])
    offsets = np.cumsum([0, *map(len, keys_of_rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, ["hash", "rule", "guards"]))


def find_rule_leaks(shuffle: Shuffle, progress: Progress) -> list[Outputs]:
    """Return the rows to drop because they give a held-out row away."""
    matches = shuffle.run(_MatchKeys(), shuffle.run(_SendKeys(guards=True)) + shuffle.run(_SendKeys(guards=False)))
    row_count = sum(shard.row_count for partition in shuffle.partitions for shard in partition.shards)
    leak_count, name = max((tuple(row) for outputs in matches for row in read_summary(outputs)), default=(0, ""))
    if leak_count > max(MANY_LEAKS_ROWS, MANY_LEAKS_SHARE * row_count):
        progress.warn(
            f"{leak_count:,} of {row_count:,} rows are dropped as leaks of one held-out row, {name}. If it is too "
            "generic to test anything, remove it from its file. To drop only copies, set `split: {leaks: exact}`."
        )
    return shuffle.run(_DescribeLeaks(), matches)


@dataclass(frozen=True)
class _SendKeys(ShuffleStep):
    """Send either the keys that guard held-out rows, with those rows' names, or the keys that kept rows expose."""

    guards: bool
    name = "rule-keys"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        batches = partition.read_in_batches(lambda shard: read_match_columns(shard, "rule_keys"))
        partition.send_by_hash(pa.concat_tables(map(self._list_keys, batches)), folder)

    def _list_keys(self, rows: pa.Table) -> pa.Table:
        if self.guards:
            rows = rows.filter(pc.field("protection") > TRAIN_PROTECTION)
            columns = ["protection", "reason", "content", "tiebreak", "name"]
        else:
            rows = rows.filter((pc.field("protection") < len(SPLITS)) & pc.field("reason").is_null())
            columns = ["protection", "row_index"]
        key_lists = contiguous(rows["rule_keys"])
        keys = key_lists.flatten()
        entries = rows.select(columns).take(pc.list_parent_indices(key_lists))
        entries = marks.with_columns(entries, hash=keys.field("hash"), rule=keys.field("rule"))
        return entries.filter(keys.field("guards")) if self.guards else entries


class _MatchKeys(ShuffleStep):
    """Send back each match. The summary names the held-out row with the most of them."""

    name = "rule-matches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        tables = [("guards" if "name" in rows.column_names else "exposed", rows) for rows in read_received(received)]
        if {table_name for table_name, _ in tables} != {"guards", "exposed"}:
            write_summary(folder, [])
            return
        with temporary_database(folder) as database:
            for table_name, rows in tables:
                database.insert(table_name, rows)
            database.execute(FIND_MATCHES)
            partition.send_back(database.query("FROM matches ORDER BY ALL"), folder)
            write_summary(folder, database.execute(MOST_LEAKED_ROW).fetchall())


class _DescribeLeaks(ShuffleStep):
    """Choose which held-out row the ledger cites, for a row that gives several away."""

    name = "rule-leaks"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("matches", concat_received(received))
            rules = [rule.value for rule in _RULES]
            partition.send_back(database.query(DESCRIBE_LEAKS, key=LOOSE, rules=rules, splits=SPLITS), folder)
