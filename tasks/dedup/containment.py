"""Suggest pairs in which a row may contain a held-out row, or be within it. `verify.py` then checks them.

Such rows share fingerprints (see `goldline.matching.passages`). Only a fingerprint that some held-out row has can
matter, so the others are filtered out before the shuffle. The steps are:

1. Build a Bloom filter from the held-out rows' fingerprints, and give it to every partition.
2. Send each fingerprint that passes the filter to where its hash is counted.
3. Tell each held-out row how many rows have each of its fingerprints.
4. Decide, for each held-out row, which of its fingerprints are boilerplate and which are its own.
5. Pair it with the less protected rows that have its own fingerprints.
6. Keep the pairs that share enough of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Hashes, contiguous
from goldline.engine import marks
from goldline.engine.duckdb import TemporaryDatabase, temporary_database
from goldline.engine.shards import read_table
from goldline.engine.shuffle import (
    Outbox,
    Partition,
    Shuffle,
    ShuffleStep,
    concat_having,
    concat_received,
    digest_table,
    read_received,
    with_topic,
)
from goldline.engine.work import CachedFile, Outputs, WorkUnit, read_summary, write_summary
from goldline.matching.exact import digests
from goldline.matching.passages import NEARLY_ALL
from goldline.tasks.dedup.keys import GROUP, TRAIN_PROTECTION, can_match, find_dropped, protection, read_match_columns

MANY_ROWS = 10
"""A passage that more rows than this have is boilerplate, unless they are copies of the held-out row."""
MANY_GROUPS_OF_ITS_SPLIT = 3
"""If this many documents of its own split have such a passage, it is a stock text, such as a licence, in any case."""
FEW_FINGERPRINTS = 5
"""A text of 20 words has about this many fingerprints, and changing one word of a text changes about as many."""

_FILTER_FILE = "filter.npy"
_FILTER_BITS_PER_HASH = 32
_MAX_FILTER_BITS = 1 << 30
"""A filter that is too full only lets more fingerprints through, which changes no result."""

COUNT_ROWS_WITH_EACH_FINGERPRINT = """
    WITH held_out AS (FROM fingerprints WHERE protection > $train)
    SELECT row_index, protection, hash, row_count, group_count
    FROM held_out
    JOIN (SELECT hash, count(*) AS row_count FROM fingerprints SEMI JOIN held_out USING (hash) GROUP BY ALL)
        USING (hash)
    JOIN (SELECT hash, protection, count(DISTINCT "group") AS group_count FROM held_out GROUP BY ALL)
        USING (hash, protection)
    ORDER BY row_index, hash
"""

MARK_BOILERPLATE = """
    CREATE TABLE marked AS
    -- A row has as many copies as there are rows with its rarest passage. Copies don't make a passage boilerplate.
    SELECT *, row_count > $many_rows AND (row_count > 2 * copies OR group_count >= $many_groups) AS is_boilerplate
    FROM counts JOIN (SELECT row_index, min(row_count) AS copies FROM counts GROUP BY ALL) USING (row_index)
"""

OWN_FINGERPRINTS = """
    SELECT row_index AS earlier, protection, hash, own_count, boilerplate_count
    FROM marked JOIN (
        SELECT
            row_index,
            count(*) FILTER (NOT is_boilerplate) AS own_count,
            count(*) FILTER (is_boilerplate) AS boilerplate_count
        FROM marked GROUP BY ALL
    ) USING (row_index)
    WHERE NOT is_boilerplate AND row_count > 1
    ORDER BY earlier, hash
"""

BOILERPLATE = """
    SELECT row_index, hash AS boilerplate, copies > $many_rows AS is_widely_copied
    FROM marked WHERE is_boilerplate OR copies > $many_rows ORDER BY ALL
"""

NEARLY_ALL_IN_MANY_ROWS = """
    -- A stock text is left out, since it is known to be one.
    SELECT row_index FROM (
        SELECT
            row_index,
            count(*) FILTER (row_count <= $many_rows) AS rare_count,
            count(*) FILTER (row_count > $many_rows AND group_count < $many_groups) AS common_count,
            count(*) AS total
        FROM counts GROUP BY ALL
    )
    WHERE rare_count <= $few AND common_count > $nearly_all * total
    ORDER BY row_index
"""

COUNT_SHARED_FINGERPRINTS = """
    SELECT
        row_index AS later,
        earlier,
        least(own_count, fingerprint_count - boilerplate_count) AS smaller_own_count,
        count(*) AS shared_count
    FROM fingerprints JOIN own USING (hash)
    WHERE fingerprints.protection < own.protection
    GROUP BY ALL ORDER BY later, earlier
"""

PLAUSIBLE_PAIRS = """
    SELECT later, earlier, true AS is_containment FROM shared GROUP BY later, earlier, smaller_own_count
    -- Half of the passages are needed. Fingerprints are only a sample of them, so a quarter is worth a look.
    HAVING sum(shared_count) >= smaller_own_count // 4
    ORDER BY ALL
"""


@dataclass(frozen=True)
class Candidates:
    """What the last steps send to the partitions that hold the rows."""

    pairs: list[Outputs]
    """Tables of a `later` row, an `earlier` one that is held out, and `is_containment`, by later row."""
    boilerplate: list[Outputs]
    """Tables of a held-out `row_index`, one of its `boilerplate` fingerprints, and whether it `is_widely_copied`."""
    widespread: Sequence[str] = ()
    """The names of the held-out rows whose text is nearly all in many other rows, and so counts as boilerplate."""


def find_candidate_pairs(shuffle: Shuffle, dropped: Sequence[Outputs]) -> Candidates:
    """Return the pairs that may be leaks by containment. The rows in `dropped` are left out."""
    held_out_hashes = [file for outputs in shuffle.run(_ListHeldOutHashes()) for file in outputs.values()]
    if not held_out_hashes:
        return Candidates([], [])
    (built,) = shuffle.executor.run([_BuildFilter(held_out_hashes)])
    fingerprints = shuffle.run(_SendFingerprints(), [*shuffle.broadcast(built[_FILTER_FILE]), *dropped])
    own = shuffle.run(_FindBoilerplate(), shuffle.run(_CountFingerprints(), fingerprints))
    shared = shuffle.run(_PairRows(), own + fingerprints)
    widespread = sorted(name for outputs in own for name in read_summary(outputs))
    return Candidates(shuffle.run(_KeepPlausiblePairs(), shared), with_topic("boilerplate", own), widespread)


def _read_fingerprints(partition: Partition) -> Iterator[pa.Table]:
    """Yield each shard's `fingerprints`, with the columns that say whether and how they count."""
    return partition.read_in_batches(
        lambda shard: shard.read(["fingerprints", "split", "reason", "group"]), batch_rows=1
    )


class _ListHeldOutHashes(ShuffleStep):
    name = "held-out-fingerprints"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with Outbox(folder) as outbox:
            for rows in _read_fingerprints(partition):
                hashes = pc.list_flatten(rows["fingerprints"].filter(pc.not_equal(rows["split"], "train")))
                outbox.send(pa.table({"hash": hashes}), np.zeros(len(hashes), np.int64))


@dataclass(frozen=True)
class _BuildFilter(WorkUnit):
    """Write a Bloom filter of one hash function: a bit for each value of a fingerprint's low bits."""

    hash_files: Sequence[CachedFile]
    name = "fingerprint-filter"
    label = "held-out fingerprints"

    def cache_key(self) -> object:
        return [file.digest for file in self.hash_files]

    def run(self, folder: Path) -> None:
        hash_count = sum(len(read_table(file.path)) for file in self.hash_files)
        bit_count = min(1 << (_FILTER_BITS_PER_HASH * hash_count).bit_length(), _MAX_FILTER_BITS)
        bits = np.zeros(bit_count // 8, np.uint8)
        for file in self.hash_files:
            for hashes in read_table(file.path)["hash"].chunks:
                np.bitwise_or.at(bits, *_locate_bits(hashes.to_numpy(), len(bits)))
        np.save(folder / _FILTER_FILE, bits)


def _locate_bits(hashes: Hashes, byte_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the byte of the filter that each hash belongs to, and a mask of its bit. The size is a power of two."""
    return (hashes.view(np.int64) >> 3) & (byte_count - 1), np.uint8(1) << (hashes.astype(np.uint8) & 7)


def _may_be_held_out(hashes: Hashes, bits: np.ndarray) -> Flags:
    byte_positions, masks = _locate_bits(hashes, len(bits))
    passes: Flags = bits.take(byte_positions) & masks != 0
    return passes


class _SendFingerprints(ShuffleStep):
    """Receives the filter, and then the rows that earlier steps dropped."""

    name = "shared-fingerprints"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        bits = np.load(received[0].path)
        dropped = find_dropped(read_received(received[1:]))
        with Outbox(folder) as outbox:
            for rows in _read_fingerprints(partition):
                lists = contiguous(rows["fingerprints"])
                hashes, offsets = lists.values.to_numpy(), lists.offsets.to_numpy()
                is_eligible = can_match(rows).to_numpy() & ~np.isin(rows["row_index"].to_numpy(), dropped)
                passing = np.flatnonzero(_may_be_held_out(hashes, bits))
                owners = np.repeat(np.arange(len(rows)), np.diff(np.searchsorted(passing, offsets)))
                is_sent = is_eligible[owners]
                hashes, owners = hashes[passing[is_sent]], owners[is_sent]
                group_hashes = digest_table(GROUP, digests(rows["group"].fill_null("")), rows["row_index"])["hash"]
                row_columns = {
                    "row_index": rows["row_index"],
                    "protection": protection(rows),
                    "group": group_hashes.cast(pa.uint32(), safe=False),
                    "fingerprint_count": np.diff(offsets).astype(np.int32),
                }
                entries = marks.with_columns(pa.table(row_columns).take(owners), hash=pa.array(hashes))
                outbox.send(entries, partition.partitions_for_hashes(hashes))


class _CountFingerprints(ShuffleStep):
    name = "count-fingerprints"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database, Outbox(folder) as outbox:
            database.insert("fingerprints", concat_received(received))
            for counts in database.stream(COUNT_ROWS_WITH_EACH_FINGERPRINT, train=TRAIN_PROTECTION):
                outbox.send(counts, partition.partitions_for_rows(counts["row_index"].to_numpy()))


class _FindBoilerplate(ShuffleStep):
    """Send each held-out row's own fingerprints by hash, and keep its boilerplate here for when it is compared.

    The summary names the rows that are nearly all boilerplate.
    """

    name = "boilerplate"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database, Outbox(folder) as by_hash, Outbox(folder, "boilerplate") as by_row:
            database.insert("counts", concat_received(received))
            database.execute(MARK_BOILERPLATE, many_rows=MANY_ROWS, many_groups=MANY_GROUPS_OF_ITS_SPLIT)
            for own in database.stream(OWN_FINGERPRINTS):
                by_hash.send(own, partition.partitions_for_hashes(own["hash"].to_numpy()))
            for boilerplate in database.stream(BOILERPLATE, many_rows=MANY_ROWS):
                by_row.send(boilerplate, partition.partitions_for_rows(boilerplate["row_index"].to_numpy()))
            widespread = database.query(
                NEARLY_ALL_IN_MANY_ROWS,
                many_rows=MANY_ROWS,
                many_groups=MANY_GROUPS_OF_ITS_SPLIT,
                few=FEW_FINGERPRINTS,
                nearly_all=NEARLY_ALL,
            )
        rows = partition.read_rows(widespread["row_index"].to_numpy(), read_match_columns)
        write_summary(folder, rows["name"].to_pylist())


class _PairRows(ShuffleStep):
    name = "pair-by-fingerprints"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        tables = read_received(received)
        if not any("own_count" in table.column_names for table in tables):
            return
        with temporary_database(folder) as database:
            database.insert("own", concat_having("own_count", tables))
            database.insert("fingerprints", concat_having("fingerprint_count", tables))
            _send_to_later_row(database, COUNT_SHARED_FINGERPRINTS, partition, folder)


class _KeepPlausiblePairs(ShuffleStep):
    name = "containment-pairs"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("shared", concat_received(received))
            _send_to_later_row(database, PLAUSIBLE_PAIRS, partition, folder)


def _send_to_later_row(database: TemporaryDatabase, query: str, partition: Partition, folder: Path) -> None:
    with Outbox(folder) as outbox:
        for pairs in database.stream(query):
            outbox.send(pairs, partition.partitions_for_rows(pairs["later"].to_numpy()))
