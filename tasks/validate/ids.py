"""Make row ids unique within each source file, by adding `#2`, `#3` and so on to an id that repeats.

If that would give a row an id that another record already has, the file's repeats use `##`, or as many `#` as it
takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.engine.duckdb import temporary_database
from goldline.engine.shards import Shard
from goldline.engine.shuffle import (
    FindRepeatedHashes,
    Partition,
    Shuffle,
    ShuffleStep,
    concat_received,
    digest_table,
)
from goldline.engine.work import CachedFile, Outputs, read_summary, write_summary
from goldline.matching.exact import digests

NUMBER_REPEATS = """
    CREATE TABLE repeats AS
    SELECT
        row_index, source, row_id,
        row_number() OVER (PARTITION BY source, row_id ORDER BY content, tiebreak, row_index) AS occurrence
    FROM records
    QUALIFY occurrence > 1
"""

COLLIDING_SEPARATOR_LENGTHS = """
    WITH lengths AS (
        SELECT DISTINCT unnest(range(1, length(regexp_extract(row_id, '(#+)[0-9]+$', 1)) + 1)) AS length FROM records
    ), proposed AS (
        SELECT source, length, row_id || repeat('#', length) || occurrence AS row_id FROM repeats, lengths
    )
    SELECT DISTINCT source, length FROM proposed SEMI JOIN records USING (source, row_id) ORDER BY ALL
"""
"""Finds the numbers of `#` that would give a repeat the id of another record."""


def make_ids_unique(shuffle: Shuffle) -> list[Outputs]:
    """Return patches with a new `row_id` for every repeat."""
    hashes = shuffle.run(_HashIds())
    repeated = shuffle.run(FindRepeatedHashes(), hashes)
    candidates = shuffle.run(_SendCandidates(), repeated)
    numbered = shuffle.run(_NumberRepeats(), candidates)
    colliding = {(source, length) for outputs in numbered for source, length in read_summary(outputs)}
    separator_lengths = {
        source: next(length for length in count(1) if (source, length) not in colliding) for source, _ in colliding
    }
    return shuffle.run(_WriteIdPatches(separator_lengths), numbered)


class _HashIds(ShuffleStep):
    """Send a hash of each row's source and id."""

    name = "hash-ids"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        batches = partition.read_in_batches(_read_id_stems)
        hashes = pa.concat_tables(digest_table(0, rows["stem"], rows["row_index"]) for rows in batches)
        partition.send_by_hash(hashes, folder)


class _SendCandidates(ShuffleStep):
    """Send the actual ids of the rows whose hash is repeated."""

    name = "candidate-ids"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        repeated = concat_received(received).sort_by("row_index")
        columns = ["source", "row_id", "content", "tiebreak"]
        rows = partition.read_rows(repeated["row_index"].to_numpy(), lambda shard: shard.read(columns))
        partition.send_by_hash(marks.with_columns(rows, hash=repeated["hash"]), folder)


class _NumberRepeats(ShuffleStep):
    """Number the rows that share an id, and send back all but the first."""

    name = "number-ids"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("records", concat_received(received))
            database.execute(NUMBER_REPEATS)
            write_summary(folder, database.execute(COLLIDING_SEPARATOR_LENGTHS).fetchall())
            partition.send_back(database.query("FROM repeats"), folder)


@dataclass(frozen=True)
class _WriteIdPatches(ShuffleStep):
    """Write the new ids as patches."""

    separator_lengths: Mapping[str, int]
    """How many `#` each source uses, where one is not enough."""
    name = "patch-ids"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        repeats = concat_received(received).sort_by("row_index")
        separators = strings(["#" * self.separator_lengths.get(name, 1) for name in repeats["source"].to_pylist()])
        ids = pc.binary_join_element_wise(repeats["row_id"], repeats["occurrence"].cast(pa.string()), separators)
        partition.write_patches(pa.table({"row_index": repeats["row_index"], "row_id": ids}), folder)


def _read_id_stems(shard: Shard) -> pa.Table:
    """Hash each id without any `#2` suffix, so that ids which could collide meet in one partition."""
    rows = shard.read(["source", "row_id"])
    ids = rows["row_id"]
    if pc.any(pc.match_substring(ids, "#")).as_py():
        ids = pc.replace_substring_regex(ids, "#[#0-9]*$", "")
    return pa.table({"stem": digests(pc.binary_join_element_wise(rows["source"], ids, ":"))})
