"""The keys by which rows are matched, and the columns that a row takes along when it is sent to be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices
from goldline.engine import marks
from goldline.engine.shards import Shard
from goldline.engine.shuffle import ShuffleStep, concat_having, hash_table, read_received
from goldline.engine.work import CachedFile
from goldline.schemas.manifest import SPLITS
from goldline.tasks.plan import Plan

LEAK, GROUP, LOOSE, DUPLICATE, FIRST_BAND = range(5)
"""The numbers of the keys, in order of precedence. The MinHash bands take the numbers from `FIRST_BAND` on."""

TRAIN_PROTECTION = 1

RANK_ROWS = """
    CREATE TABLE ranks AS
    SELECT row_index, row_number() OVER (ORDER BY protection DESC, reason IS NOT NULL, content, tiebreak, name) AS rank
    FROM rows
"""
"""Of two rows that match, the *earlier* in this order is kept, and the *later* may be dropped."""


def protection(rows: pa.Table) -> pa.ChunkedArray:
    """Return 1 for each train row, 2 for validation and 3 for test. Of a leak's two rows, the higher one is kept."""
    return pc.add(pc.index_in(rows["split"], pa.array(SPLITS)), TRAIN_PROTECTION).cast(pa.int8())


def can_match(rows: pa.Table) -> pa.ChunkedArray:
    """Return which rows take part in inexact matching: the kept ones, and held-out rows that a filter dropped."""
    return pc.and_kleene(pc.is_valid(rows["split"]), pc.or_(marks.is_kept(rows), pc.not_equal(rows["split"], "train")))


def read_match_columns(shard: Shard, *key_columns: str) -> pa.Table:
    """Return some keys of each row, with what is needed to decide which of two matching rows is kept.

    `name` is the row's `SOURCE:ID`.
    """
    columns = ["content", "tiebreak", "reason", "group", "version", *key_columns]
    rows = shard.read([*columns, "source", "row_id", "split", "pinned"])
    return marks.with_columns(
        rows.select(columns),
        name=pc.binary_join_element_wise(rows["source"], rows["row_id"], ":"),
        protection=protection(rows),
        pinned=pc.is_valid(rows["pinned"]),
    )


def find_dropped(received: Sequence[pa.Table]) -> Indices:
    """Return the indices of the rows that earlier steps dropped, which are in the tables that have a `reason`."""
    dropped = [table["row_index"].to_numpy() for table in received if "reason" in table.column_names]
    return np.concatenate([np.empty(0, np.int64), *dropped])


@dataclass(frozen=True)
class TextStep(ShuffleStep):
    """A step that reads the rows' text. Few rows reach such a step, since it needs whole shards."""

    plan: Plan

    def cache_settings(self) -> object:
        return self.plan.kind_cache_key({})

    def read_texts(self, shard: Shard) -> pa.Table:
        """Return the match columns of a shard, and its `text` as the kind gives it."""
        texts = self.plan.kind.match_texts(shard.read()).cast(pa.large_string())
        return marks.with_columns(read_match_columns(shard, "leak_key"), text=texts)


def read_candidates(received: Sequence[CachedFile], first_key: int, last_key: int) -> pa.Table:
    """Return the `key`, `hash` and `row_index` of the repeated hashes of a range of keys, sorted by row.

    `received` may also hold the drops of earlier steps. Those rows are left out.
    """
    tables = read_received(received)
    # A partition may get drops and no repeated hashes, since the broad leak rules have keys of their own.
    repeated = concat_having("hash", [hash_table(first_key, np.empty(0, np.uint64), np.empty(0, np.int64)), *tables])
    keys = repeated["key"].to_numpy()
    is_dropped = np.isin(repeated["row_index"].to_numpy(), find_dropped(tables))
    candidates = repeated.filter((keys >= first_key) & (keys <= last_key) & ~is_dropped)
    return candidates.sort_by([("row_index", "ascending"), ("key", "ascending")])
