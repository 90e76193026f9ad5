"""Enforce `unique` across all shards and sources, with a shuffle.

When several kept rows share a value, one of them stays. A row that is pinned to test is preferred, and then one that
is pinned to validation. Any remaining tie goes to the row with the lowest content hash, so the result depends neither
on the order of the records nor on the sharding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.duckdb import temporary_database
from goldline.engine.executor import Executor
from goldline.engine.shards import Shard, add_patches
from goldline.engine.shuffle import (
    FindRepeatedHashes,
    Partition,
    Shuffle,
    ShuffleStep,
    concat_received,
    digest_table,
)
from goldline.engine.work import CachedFile
from goldline.kinds.validation import MAX_VALUE_CHARACTERS
from goldline.matching.exact import digests

REPEATS = """
    WITH matches AS (
        SELECT row_index, value, first({'row_index': row_index, 'name': source || ':' || row_id}) OVER (
            PARTITION BY digest
            ORDER BY CASE pinned WHEN 'test' THEN 0 WHEN 'validation' THEN 1 ELSE 2 END,
                content, tiebreak, source, row_id
        ) AS kept
        FROM candidates
    )
    SELECT
        row_index,
        format('{0} is "{1}", as it is in {2} [column: {0}, check: unique]', $columns, value, kept.name) AS detail
    FROM matches
    WHERE row_index != kept.row_index
"""


def make_key_columns(rule_number: int, columns: Sequence[pa.ChunkedArray]) -> dict[str, pa.Array]:
    """Return the shard columns for one rule: a digest of each row's values, and their start for the ledger.

    Both are null for a row that lacks one of the values, so such a row repeats no other.
    """
    # Each value is preceded by its length, so that ("a, b", "c") and ("a", "b, c") differ.
    pieces = [piece for column in columns for piece in (pc.binary_length(column).cast(pa.string()), column)]
    values = pc.binary_join_element_wise(*columns, ", ")
    starts = pc.replace_substring_regex(pc.utf8_slice_codeunits(values, 0, MAX_VALUE_CHARACTERS), r"\s+", " ")
    endings = pc.if_else(pc.greater(pc.utf8_length(values), MAX_VALUE_CHARACTERS), "...", "")
    return {
        _digest_column(rule_number): digests(pc.binary_join_element_wise(*pieces, ":")),
        _value_column(rule_number): pc.binary_join_element_wise(starts, endings, ""),
    }


def drop_repeats(shards: Sequence[Shard], rules: Sequence[str], executor: Executor) -> Sequence[Shard]:
    """Return the shards with the repeats marked as `invalid`. `rules` names the columns of each rule.

    The rules are applied one after another, so that a row which one rule drops displaces no row under the next.
    """
    for number, columns in enumerate(rules):
        shuffle = Shuffle(shards, executor)
        repeated = shuffle.run(FindRepeatedHashes(), shuffle.run(_HashValues(number)))
        candidates = shuffle.run(_SendCandidates(number), repeated)
        repeats = shuffle.run(_FindRepeats(columns), candidates)
        shards = add_patches(shards, shuffle.run(_WritePatches(), repeats))
    return shards


@dataclass(frozen=True)
class _HashValues(ShuffleStep):
    """Send a hash of each kept row's value."""

    rule_number: int
    name = "hash-values"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        column = _digest_column(self.rule_number)
        hashes = [
            digest_table(0, pc.if_else(marks.is_kept(rows), rows[column], None), rows["row_index"])
            for rows in partition.read_in_batches(lambda shard: shard.read([column, "reason"]))
        ]
        partition.send_by_hash(pa.concat_tables(hashes), folder)


@dataclass(frozen=True)
class _SendCandidates(ShuffleStep):
    """Send the rows whose hash is repeated, with what decides which of them is kept."""

    rule_number: int
    name = "candidate-values"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        repeated = concat_received(received).sort_by("row_index")
        renames = {_digest_column(self.rule_number): "digest", _value_column(self.rule_number): "value"}
        columns = [*renames, "pinned", "content", "tiebreak", "source", "row_id"]
        rows = partition.read_rows(repeated["row_index"].to_numpy(), lambda shard: shard.read(columns))
        partition.send_by_hash(marks.with_columns(rows.rename_columns(renames), hash=repeated["hash"]), folder)


@dataclass(frozen=True)
class _FindRepeats(ShuffleStep):
    """Send back a ledger detail for all but one of the rows that share a value."""

    columns: str
    name = "repeated-values"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("candidates", concat_received(received))
            partition.send_back(database.query(REPEATS, columns=self.columns), folder)


class _WritePatches(ShuffleStep):
    """Write the marks of the repeats as patches."""

    name = "patch-repeats"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        repeats = concat_received(received).sort_by("row_index")
        count = len(repeats)
        stage, reason, notes = pa.repeat("filter", count), pa.repeat("invalid", count), pa.nulls(count, pa.string())
        partition.write_patches(marks.with_columns(repeats, stage=stage, reason=reason, notes=notes), folder)


def _digest_column(rule_number: int) -> str:
    return f"unique_digest_{rule_number}"


def _value_column(rule_number: int) -> str:
    return f"unique_value_{rule_number}"
