"""What differs between two versions, row by row. Rows are paired by source and id."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow.dataset as files

from goldline.engine.duckdb import MEMORY_LIMIT
from goldline.schemas.manifest import Json, Manifest
from goldline.store.dataset import Dataset

CHANGES = ("added", "removed", "changed", "moved", "newly_dropped", "restored")

SIDE = """
    CREATE TEMP VIEW {side} AS
    SELECT source, row_id, fate, reason, detail, record_hash
    FROM {side}_ledger JOIN (SELECT source, position, record_hash FROM {side}_rows) USING (source, position)
"""
DIFFERENCES = """
    CREATE TABLE differences AS
    SELECT source, row_id, a.fate AS before, b.fate AS after, b.reason, b.detail, unnest(list_filter([
        if(a.fate IS NULL, 'added', NULL),
        if(b.fate IS NULL, 'removed', NULL),
        if(a.record_hash != b.record_hash, 'changed', NULL),
        if(a.fate != b.fate AND a.fate != 'dropped' AND b.fate != 'dropped', 'moved', NULL),
        if(a.fate != 'dropped' AND b.fate = 'dropped', 'newly_dropped', NULL),
        if(a.fate = 'dropped' AND b.fate != 'dropped', 'restored', NULL)
    ], lambda one: one IS NOT NULL)) AS change
    FROM a FULL JOIN b USING (source, row_id)
"""
COUNTS = "SELECT change, reason, count(*) FROM differences GROUP BY ALL ORDER BY 3 DESC, 2"
ROWS = """
    SELECT change, source, row_id, before, after, reason, detail FROM differences
    QUALIFY $most IS NULL OR row_number() OVER (PARTITION BY change ORDER BY reason IS NULL, source, row_id) <= $most
    ORDER BY list_position($changes, change), source, row_id
"""


@dataclass(frozen=True)
class Difference:
    before: str
    after: str
    """The versions."""
    counts: dict[str, int]
    """For each of `CHANGES`. A changed row may have moved, been dropped or been restored as well."""
    reasons: dict[str, dict[str, int]]
    """Why rows are dropped, among the `added` and among the `newly_dropped`."""
    settings: dict[str, tuple[Json, Json]]
    """Those that differ, and the tokenizer and engines if they do."""
    rows: list[dict[str, str | None]]


def compare(before: Dataset, after: Dataset, most_rows: int | None) -> Difference:
    """`most_rows` limits the rows that are listed for each change."""
    counts, reasons = dict.fromkeys(CHANGES, 0), {"added": dict[str, int](), "newly_dropped": dict[str, int]()}
    with _differences(before, after) as connection:
        for change, reason, count in connection.sql(COUNTS).fetchall():
            counts[change] += count
            if reason and change in reasons:
                reasons[change][reason] = count
        rows = connection.sql(ROWS, params={"most": most_rows, "changes": CHANGES}).to_arrow_table().to_pylist()
    old, new = (dict(_flattened(_settings(one.manifest))) for one in (before, after))
    settings = {key: (old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)}
    return Difference(before.version, after.version, counts, reasons, settings, rows)


@contextmanager
def _differences(before: Dataset, after: Dataset) -> Iterator[duckdb.DuckDBPyConnection]:
    with (
        tempfile.TemporaryDirectory() as spill,
        duckdb.connect(config={"memory_limit": MEMORY_LIMIT, "threads": 2, "temp_directory": spill}) as connection,
    ):
        for side, dataset in (("a", before), ("b", after)):
            for role in ("ledger", "rows"):
                connection.register(f"{side}_{role}", files.dataset(list(map(str, dataset.paths(role)))))
            connection.execute(SIDE.format(side=side))
        connection.execute(DIFFERENCES)
        yield connection


def _settings(manifest: Manifest) -> dict[str, Json]:
    weights = {one.name: one.weight for one in manifest.sources}
    return manifest.settings | {
        "engines": manifest.engines,
        "weight": weights,
        "tokenizer.sha256": manifest.tokenizer.sha256,
    }


def _flattened(settings: dict[str, Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    for key, value in settings.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
