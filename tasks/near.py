"""Near duplicates: rows whose sketches agree in a whole band are compared, and the later of a similar pair goes.

Rows are taken in order of protection and then of content hash. Within a split a row is dropped only for one that
stays, so a chain of small changes never takes a row that is like none of the survivors.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from goldline.arrays import flat
from goldline.matching import sketches
from goldline.schemas.manifest import SPLITS
from goldline.tasks.scratch import Scratch
from goldline.tasks.shards import Shard, spans

MOST_RIVALS = 32
"""Of the rows that share a band, as pages of one template do, each is compared with this many of the first."""
_BATCH = 1 << 15

RANKED = """
    CREATE TABLE ranked AS
    SELECT doc, row_number() OVER (ORDER BY protection DESC, reason IS NOT NULL, content, tiebreak, name) AS place
    FROM rows ANTI JOIN drops USING (doc)
    WHERE sketched AND (protection > 1 OR (protection = 1 AND reason IS NULL));
    CREATE TABLE candidates (later BIGINT, earlier BIGINT);
    CREATE TABLE similar_pairs (later BIGINT, earlier BIGINT, similarity DOUBLE);
    CREATE TABLE losers (later BIGINT, earlier BIGINT, similarity DOUBLE)
"""

CANDIDATES = """
    INSERT INTO candidates
    WITH members AS (
        SELECT doc, {band} AS bucket, row_number() OVER (PARTITION BY {band} ORDER BY place) AS nth
        FROM bands JOIN ranked USING (doc)
        WHERE {band} IN (SELECT {band} FROM bands GROUP BY ALL HAVING count(*) > 1)
    )
    SELECT later.doc, earlier.doc
    FROM members later JOIN (FROM members WHERE nth <= $most) earlier USING (bucket)
    WHERE earlier.nth < later.nth
"""

IN_ORDER = """
    SELECT later, earlier, similarity, a.protection < b.protection AS leaks
    FROM similar_pairs
    JOIN rows a ON a.doc = later JOIN ranked a_rank ON a_rank.doc = later
    JOIN rows b ON b.doc = earlier JOIN ranked b_rank ON b_rank.doc = earlier
    WHERE a.reason IS NULL AND (leaks OR NOT coalesce(a."group" = b."group" AND a.version != b.version, false))
    ORDER BY a_rank.place, b_rank.place
"""

DROPS = """
    INSERT INTO drops
    SELECT
        later,
        if(a.protection < b.protection, 'leak', 'near-duplicate'),
        format('Nearly the same (about {:.2f}) as {}', similarity, b.name)
            || if(a.protection < b.protection, ', in ' || $splits[b.protection], '')
            || coalesce(' (itself dropped: ' || b.reason || ')', '')
    FROM losers JOIN rows a ON a.doc = later JOIN rows b ON b.doc = earlier
"""


def drop_near_matches(work: Scratch, threshold: float) -> None:
    """Add to the table `drops`, from the table `rows`."""
    width, path = sketches.band_width(threshold), work.folder / "sketches"
    with path.open("wb") as file:

        def bands_of(shard: Shard) -> pa.Table:
            column = flat(shard.read(["sketch"])["sketch"])
            matrix, absent = sketches.as_matrix(column), column.is_null().to_numpy(zero_copy_only=False)
            file.write(matrix.data)
            return pa.table(
                {f"band_{n}": pa.array(b, mask=absent) for n, b in enumerate(sketches.bands(matrix, width))}
            )

        work.load("bands", bands_of)
    work.run(RANKED)
    for number in range(sketches.BINS // width):
        work.run(CANDIDATES.format(band=f"band_{number}"), most=MOST_RIVALS)
    for pairs in _stream(work, "SELECT DISTINCT * FROM candidates"):
        similarity = _similarity(pairs, path)
        work.add(
            "similar_pairs", pairs.append_column("similarity", pa.array(similarity)).filter(similarity >= threshold)
        )
    gone = np.zeros(max(stop for _, stop in spans(work.shards)), bool)
    for pairs in _stream(work, IN_ORDER):
        decisive = []
        for row, (later, earlier, leaks) in enumerate(
            zip(*(pairs[name].to_pylist() for name in ("later", "earlier", "leaks")), strict=True)
        ):
            if not gone[later] and (leaks or not gone[earlier]):
                gone[later] = True
                decisive.append(row)
        work.add("losers", pairs.drop_columns("leaks").take(pa.array(decisive, pa.int64())))
    work.run(DROPS, splits=SPLITS)


def _stream(work: Scratch, sql: str) -> Iterator[pa.Table]:
    with work.connection.cursor() as cursor:
        yield from (pa.table(batch) for batch in cursor.sql(sql).to_arrow_reader(_BATCH))


def _similarity(pairs: pa.Table, path: Path) -> np.ndarray:
    """The file is mapped anew for each batch, so that the pages that were read don't add up."""
    matrix = np.memmap(path, "<u2", "r").reshape(-1, sketches.BINS)
    return sketches.similarity(matrix[pairs["later"].to_numpy()], matrix[pairs["earlier"].to_numpy()])
