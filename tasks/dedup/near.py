"""Near duplicates: rows whose sketches agree in a whole band are compared, and the later of a similar pair goes.

Rows are taken in order of protection and then of content hash. Within a split a row is dropped only for one that
stays, so a chain of small changes never takes a row that is like none of the survivors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.cache import CachedFile, Outputs, WorkUnit
from goldline.engine.duckdb import scratch
from goldline.engine.shards import read_table, write_table
from goldline.engine.shuffle import Partition, Shuffle, keyed, tables
from goldline.matching import sketches
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup.keys import FIRST_BAND, keys_of, suspects

MOST_RIVALS = 32
"""Of the rows that share a band, as pages of one template do, each is compared with this many of the first."""
_ROUNDS = 16
"""A partition's buckets are taken in this many rounds, to stay within DuckDB's memory."""
_PAIRS, _ROWS = "pairs.arrow", "rows.arrow"

RANKED = """
    CREATE TABLE ranked AS
    SELECT doc, row_number() OVER (ORDER BY protection DESC, reason IS NOT NULL, content, tiebreak, name) AS place
    FROM rows
"""

CANDIDATES = """
    INSERT INTO candidates
    WITH members AS (
        SELECT line, bucket, row_number() OVER (PARTITION BY bucket ORDER BY place) AS nth
        FROM buckets JOIN ranked USING (doc)
        WHERE (bucket >> 32) % $rounds = $round
    )
    SELECT later.line, earlier.line
    FROM members later JOIN (FROM members WHERE nth <= $most) earlier USING (bucket)
    WHERE earlier.nth < later.nth
"""

IN_ORDER = """
    SELECT later, earlier, similarity, a.protection < b.protection AS leaks
    FROM (SELECT DISTINCT * FROM similar_pairs)
    JOIN rows a ON a.doc = later JOIN ranked a_rank ON a_rank.doc = later
    JOIN rows b ON b.doc = earlier JOIN ranked b_rank ON b_rank.doc = earlier
    WHERE a.reason IS NULL AND (leaks OR NOT coalesce(a."group" = b."group" AND a.version != b.version, false))
    ORDER BY a_rank.place, b_rank.place
"""

DROPS = """
    SELECT
        later AS doc,
        $key::UTINYINT AS key,
        if(a.protection < b.protection, 'leak', 'near-duplicate') AS reason,
        format('Nearly the same (about {:.2f}) as {}', similarity, b.name)
            || if(a.protection < b.protection, ', in ' || $splits[b.protection], '')
            || coalesce(' (itself dropped: ' || b.reason || ')', '') AS detail
    FROM losers JOIN rows a ON a.doc = later JOIN rows b ON b.doc = earlier
"""


def keyed_bands(rows: pa.Table, threshold: float) -> Iterator[pa.Table]:
    """Of the rows that can be dropped, or that guard their split."""
    counting = pc.or_kleene(marks.is_kept(rows), pc.not_equal(rows["split"], "train"))
    wanted = pc.and_(pc.and_(pc.is_valid(rows["sketch"]), pc.is_valid(rows["split"])), counting)
    if len(rows := rows.select(["sketch", "doc"]).filter(wanted)):
        bands = sketches.bands(sketches.as_matrix(contiguous(rows["sketch"])), sketches.band_width(threshold))
        yield from (keyed(key, hashes, rows["doc"].to_numpy()) for key, hashes in enumerate(bands, FIRST_BAND))


def near_matches(exchange: Shuffle, repeated_and_dropped: Sequence[Outputs], threshold: float) -> list[Outputs]:
    """Returns the drops. The last step is one process's, and sees only the pairs that are similar."""
    members = exchange.step("alike-sketches", _send_members, repeated_and_dropped)
    compared = exchange.step("compare-sketches", partial(_compare, threshold), members, threshold)
    if not (found := [files for files in compared if files]):
        return []
    home = exchange.partitions[0]
    inputs = [home.starts, [file.digest for files in found for file in files.values()]]
    return exchange.each([WorkUnit("near-matches", "near matches", inputs, partial(_decide, home, found))])


def _send_members(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    """A row goes once to each partition that owns any of its buckets."""
    members = suspects(received, range(FIRST_BAND, FIRST_BAND + sketches.BINS))
    docs, buckets = members["doc"].to_numpy(), members["hash"].to_numpy()
    distinct, owners = np.unique(docs), partition.owners(buckets)
    rows = partition.rows(distinct, partial(keys_of, more=["sketch"])).combine_chunks()
    for owner in np.unique(owners):
        theirs, counts = np.unique(docs[mine := owners == owner], return_counts=True)
        lists = pa.LargeListArray.from_arrays(offsets_from_lengths(counts), buckets[mine])
        write_table(
            marks.with_columns(rows.take(np.searchsorted(distinct, theirs)), buckets=lists), folder / f"{owner}.arrow"
        )


def _compare(threshold: float, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    members = pa.concat_tables(tables(received))
    rows, docs = members.drop_columns(["sketch", "buckets"]), members["doc"].to_numpy()
    with scratch(folder) as work:
        with (path := work.folder / "sketches").open("wb") as file:
            file.writelines(sketches.as_matrix(chunk).data for chunk in members["sketch"].chunks)
        work.add("rows", rows)
        lines = pc.list_parent_indices(contiguous(members["buckets"]))
        buckets = pc.list_flatten(members["buckets"])
        work.add("buckets", pa.table({"line": lines, "doc": docs[lines.to_numpy()], "bucket": buckets}))
        work.run(RANKED)
        work.run("CREATE TABLE candidates (later BIGINT, earlier BIGINT)")
        rounds = _ROUNDS if len(members) > 10_000 else 1
        for number in range(rounds):
            work.run(CANDIDATES, most=MOST_RIVALS, rounds=rounds, round=number)
        similar = []
        for pairs in work.stream("SELECT DISTINCT * FROM candidates"):
            similarity = _similarity(pairs, path)
            named = {name: docs[pairs[name].to_numpy()] for name in pairs.column_names}
            similar.append(pa.table(named | {"similarity": similarity}).filter(similarity >= threshold))
    if sum(map(len, similar)):
        pairs = pa.concat_tables(similar).sort_by([("later", "ascending"), ("earlier", "ascending")])
        write_table(pairs, folder / _PAIRS)
        paired = np.isin(docs, pairs["later"].to_numpy()) | np.isin(docs, pairs["earlier"].to_numpy())
        write_table(rows.filter(paired), folder / _ROWS)


def _decide(home: Partition, found: Sequence[Outputs], folder: Path) -> None:
    with scratch(folder) as work:
        for files in found:
            work.add("similar_pairs", read_table(files[_PAIRS].path))
            work.add("sent", read_table(files[_ROWS].path))
        work.run("CREATE TABLE rows AS SELECT DISTINCT * FROM sent")
        work.run("CREATE TABLE losers AS FROM similar_pairs LIMIT 0")
        work.run(RANKED)
        gone = np.zeros(work.run("SELECT max(doc) + 1 FROM rows").fetchall()[0][0], bool)
        for pairs in work.stream(IN_ORDER):
            decisive = []
            for row, (later, earlier, leaks) in enumerate(
                zip(*(pairs[name].to_pylist() for name in ("later", "earlier", "leaks")), strict=True)
            ):
                if not gone[later] and (leaks or not gone[earlier]):
                    gone[later] = True
                    decisive.append(row)
            work.add("losers", pairs.drop_columns("leaks").take(pa.array(decisive, pa.int64())))
        home.send_home(work.table(DROPS, splits=SPLITS, key=FIRST_BAND), folder)


def _similarity(pairs: pa.Table, path: Path) -> np.ndarray:
    """The file is mapped anew for each batch, so that the pages that were read don't add up."""
    matrix = np.memmap(path, "<u2", "r").reshape(-1, sketches.BINS)
    return sketches.similarity(matrix[pairs["later"].to_numpy()], matrix[pairs["earlier"].to_numpy()])
