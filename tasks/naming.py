"""Ids that are unique within each source: a repeat gets `#2`, `#3` and so on.

Where a record's own id has that form, all its source's repeats get as many more `#` as it takes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.engine.cache import CachedFile, Outputs
from goldline.engine.duckdb import scratch
from goldline.engine.shards import Shard, summary_of, write_summary
from goldline.engine.shuffle import Partition, Shuffle, keyed_digests, tables
from goldline.matching.exact import digests

REPEATS = """
    CREATE TABLE repeats AS
    SELECT doc, source, row_id, row_number() OVER (PARTITION BY source, row_id ORDER BY content, tiebreak, doc) AS nth
    FROM records QUALIFY nth > 1
"""
TAKEN = """
    WITH lengths AS (
        SELECT DISTINCT unnest(range(1, length(regexp_extract(row_id, '(#+)[0-9]+$', 1)) + 1)) AS length FROM records
    ), proposed AS (
        SELECT source, length, row_id || repeat('#', length) || nth AS row_id FROM repeats, lengths
    )
    SELECT DISTINCT source, length FROM proposed SEMI JOIN records USING (source, row_id) ORDER BY ALL
"""
"""The lengths of separator that would give a repeat another record's id."""


def name_rows(exchange: Shuffle) -> list[Outputs]:
    """Returns patches."""
    alike = exchange.step("alike-ids", _send_alike, exchange.repeated(exchange.step("hash-ids", _send_hashes)))
    numbered = exchange.step("number-ids", _number, alike)
    taken = {(source, length) for files in numbered for source, length in summary_of(files)}
    lengths = {source: next(n for n in count(1) if (source, n) not in taken) for source, _ in taken}
    return exchange.step("patch-ids", partial(_patch, lengths), numbered, lengths)


def _stems(shard: Shard) -> pa.Table:
    """An id and all that a suffix could make of it have one stem."""
    ids = shard.read(["row_id"])["row_id"]
    if pc.any(pc.match_substring(ids, "#")).as_py():
        ids = pc.replace_substring_regex(ids, "#[#0-9]*$", "")
    return pa.table({"stem": digests(pc.binary_join_element_wise(shard.source, ids, ":"))})


def _send_hashes(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    hashed = (keyed_digests(0, rows["stem"], rows["doc"]) for rows in partition.batches(_stems))
    partition.send_by_hash(pa.concat_tables(hashed), folder)


def _send_alike(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    alike = pa.concat_tables(tables(received)).sort_by("doc")
    rows = partition.rows(alike["doc"].to_numpy(), lambda one: one.read(["source", "row_id", "content", "tiebreak"]))
    partition.send_by_hash(marks.with_columns(rows, hash=alike["hash"]), folder)


def _number(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    with scratch(folder) as work:
        work.add("records", pa.concat_tables(tables(received)))
        work.run(REPEATS)
        write_summary(folder, work.run(TAKEN).fetchall())
        partition.send_home(work.table("FROM repeats"), folder)


def _patch(lengths: Mapping[str, int], partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    repeats = pa.concat_tables(tables(received)).sort_by("doc")
    separators = strings(["#" * lengths.get(source, 1) for source in repeats["source"].to_pylist()])
    ids = pc.binary_join_element_wise(repeats["row_id"], repeats["nth"].cast(pa.string()), separators)
    partition.write_patches(pa.table({"doc": repeats["doc"], "row_id": ids}), folder)
