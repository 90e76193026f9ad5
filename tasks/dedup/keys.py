"""The keys by which rows are matched, and the columns that a row takes along when it is sent to be compared."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.shards import Shard
from goldline.engine.shuffle import read_received
from goldline.engine.work import CachedFile
from goldline.schemas.manifest import SPLITS

LEAK, GROUP, DUPLICATE, FIRST_BAND = range(4)
"""The numbers of the keys, in order of precedence. The MinHash bands take the numbers from `FIRST_BAND` on."""


def read_match_columns(shard: Shard, key_column: str) -> pa.Table:
    """Return one key of each row, with what is needed to decide which of two matching rows is kept.

    `name` is the row's `SOURCE:ID`, and `protection` is 1 for train, 2 for validation and 3 for test.
    """
    columns = ["content", "tiebreak", "reason", "group", "version", key_column]
    rows = shard.read([*columns, "row_id", "split", "pinned"])
    return marks.with_columns(
        rows.select(columns),
        name=pc.binary_join_element_wise(shard.source, rows["row_id"], ":"),
        protection=pc.add(pc.index_in(rows["split"], pa.array(SPLITS)), 1).cast(pa.int8()),
        pinned=pc.is_valid(rows["pinned"]),
    )


def read_candidates(received: Sequence[CachedFile], first_key: int, last_key: int) -> pa.Table:
    """Return the `key`, `hash` and `row_index` of the repeated hashes of a range of keys, sorted by row.

    `received` may also hold the drops of earlier steps. Those rows are left out.
    """
    tables = read_received(received)
    dropped = [table["row_index"].to_numpy() for table in tables if "reason" in table.column_names]
    repeated = pa.concat_tables(table for table in tables if "hash" in table.column_names)
    keys = repeated["key"].to_numpy()
    is_dropped = np.isin(repeated["row_index"].to_numpy(), np.concatenate([np.empty(0, np.int64), *dropped]))
    candidates = repeated.filter((keys >= first_key) & (keys <= last_key) & ~is_dropped)
    return candidates.sort_by([("row_index", "ascending"), ("key", "ascending")])
