"""Decide which rows of the verified matches are dropped.

Rows are ranked by their split's protection and then by their content hash, and the later row of a match is dropped.
Within a split, a row is dropped only in favour of a row that is kept, so a chain of small changes never drops a row
that resembles none of the kept ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from goldline.arrays import Flags
from goldline.engine.duckdb import temporary_database
from goldline.engine.shards import read_table
from goldline.engine.shuffle import Partition, Shuffle
from goldline.engine.work import Outputs, WorkUnit
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup.keys import FIRST_BAND, RANK_ROWS
from goldline.tasks.dedup.pair_block import MatchType
from goldline.tasks.dedup.verify import MATCHES_FILE, ROWS_FILE

MATCHES_IN_RANK_ORDER = """
    SELECT later, earlier, match_type, measure, later_row.protection < earlier_row.protection AS is_leak
    FROM matches
    JOIN rows later_row ON later_row.row_index = later
    JOIN ranks later_rank ON later_rank.row_index = later
    JOIN rows earlier_row ON earlier_row.row_index = earlier
    JOIN ranks earlier_rank ON earlier_rank.row_index = earlier
    ORDER BY later_rank.rank, earlier_rank.rank, match_type
"""

DESCRIBE_DROPS = """
    SELECT
        later AS row_index,
        $key::UTINYINT AS key,
        if(dropped.protection < matched.protection, 'leak', 'near-duplicate') AS reason,
        CASE match_type
            WHEN $contains THEN format('It contains {}% of ', floor(100 * measure)::INTEGER)
            WHEN $within THEN format('{}% of it is within ', floor(100 * measure)::INTEGER)
            ELSE format('Nearly the same (about {:.2f}) as ', measure)
        END
            || matched.name
            || if(dropped.protection < matched.protection, ', in ' || $splits[matched.protection], '')
            || coalesce(' (itself dropped: ' || matched.reason || ')', '') AS detail
    FROM deciding_matches
    JOIN rows dropped ON dropped.row_index = later
    JOIN rows matched ON matched.row_index = earlier
"""


def choose_drops(shuffle: Shuffle, matches: Sequence[Outputs]) -> list[Outputs]:
    """Return the rows to drop as near duplicates, or as leaks if the matching row is in a more protected split."""
    return shuffle.executor.run([_ChooseDrops(shuffle.partitions[0], matches)]) if matches else []


@dataclass(frozen=True)
class _ChooseDrops(WorkUnit):
    """Choose the drops of all partitions in one process, which needs only the pairs that match."""

    any_partition: Partition
    """Every partition knows where to send a row back to."""
    matches: Sequence[Outputs]
    name = "near-matches"
    label = "near matches"

    def cache_key(self) -> object:
        digests = [file.digest for outputs in self.matches for file in outputs.values()]
        return [self.any_partition.all_first_row_indices, digests]

    def run(self, folder: Path) -> None:
        with temporary_database(folder) as database:
            for outputs in self.matches:
                database.insert("matches", read_table(outputs[MATCHES_FILE].path))
                database.insert("received_rows", read_table(outputs[ROWS_FILE].path))
            database.execute("CREATE TABLE rows AS SELECT DISTINCT * FROM received_rows")
            database.execute(RANK_ROWS)
            is_dropped = np.zeros(database.execute("SELECT max(row_index) + 1 FROM rows").fetchall()[0][0], bool)
            for matches in database.stream(MATCHES_IN_RANK_ORDER):
                database.insert("deciding_matches", _drop_in_order(matches, is_dropped))
            match_types = {"contains": MatchType.CONTAINS.value, "within": MatchType.WITHIN.value}
            drops = database.query(DESCRIBE_DROPS, splits=SPLITS, key=FIRST_BAND, **match_types)
            self.any_partition.send_back(drops, folder)


def _drop_in_order(matches: pa.Table, is_dropped: Flags) -> pa.Table:
    """Go through matches in rank order and update `is_dropped`. Return the matches that caused a drop."""
    columns = (matches[name].to_pylist() for name in ("later", "earlier", "is_leak"))
    deciding = []
    for number, (later, earlier, is_leak) in enumerate(zip(*columns, strict=True)):
        if not is_dropped[later] and (is_leak or not is_dropped[earlier]):
            is_dropped[later] = True
            deciding.append(number)
    return matches.drop_columns("is_leak").take(pa.array(deciding, pa.int64()))
