"""The keys by which rows are matched, as they travel between partitions."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.cache import CachedFile
from goldline.engine.shards import Shard
from goldline.engine.shuffle import tables
from goldline.schemas.manifest import SPLITS

LEAK, GROUP, DUPLICATE, FIRST_BAND = range(4)
"""A row that is dropped for several keys is dropped for the first."""


def keys_of(shard: Shard, more: Collection[str] = ()) -> pa.Table:
    names = ["content", "tiebreak", "reason", "group", "version", *more]
    rows = shard.read([*names, "row_id", "split", "pinned"])
    return marks.with_columns(
        rows.select(names),
        name=pc.binary_join_element_wise(shard.source, rows["row_id"], ":"),
        protection=pc.add(pc.index_in(rows["split"], pa.array(SPLITS)), 1).cast(pa.int8()),
        pinned=pc.is_valid(rows["pinned"]),
    )


def suspects(received: Sequence[CachedFile], keys: range) -> pa.Table:
    """The `key`, `hash` and `doc` of those of these keys that are repeated, by doc. Rows dropped since are left out."""
    found = tables(received)
    dropped = [np.empty(0, np.int64), *(one["doc"].to_numpy() for one in found if "reason" in one.column_names)]
    repeated = pa.concat_tables(one for one in found if "hash" in one.column_names)
    key, doc = repeated["key"].to_numpy(), repeated["doc"].to_numpy()
    wanted = (key >= keys.start) & (key < keys.stop) & ~np.isin(doc, np.concatenate(dropped))
    return repeated.filter(wanted).sort_by([("doc", "ascending"), ("key", "ascending")])
