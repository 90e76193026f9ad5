"""Compare two dataset versions row by row.

Rows are matched by their source and id. Only the rows that crossed between train and a held-out split are found by
their content instead.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow.dataset

from goldline.engine.duckdb import MEMORY_LIMIT
from goldline.errors import InputError
from goldline.lineage.crossing import find_crossed_rows
from goldline.schemas.manifest import Json, Manifest
from goldline.schemas.nested import flatten
from goldline.store.dataset import Dataset

CHANGES = ("added", "removed", "changed", "moved", "newly_dropped", "restored", "crossed")
"""The ways in which a row can differ. `changed` is about its content, and `moved` about its split.

A row has `crossed` if its content was in train and is now held out, or the reverse, under any id.
"""

# `record_hash` is of the record as it was read, so it misses a gold query that a corrections file replaced.
CREATE_CONTENT_VIEW = """
    CREATE VIEW {side}_content AS SELECT source, position, record_hash, {gold} AS gold FROM {side}_rows
"""

# A row's `fate` is its split, or 'dropped'. A row that changed in several ways gets one line for each.
CREATE_DIFFERENCES = """
    CREATE TABLE differences AS
    WITH old_version AS (
        SELECT source, row_id, fate, record_hash, gold
        FROM old_ledger
        JOIN old_content USING (source, position)
    ), new_version AS (
        SELECT source, row_id, fate, reason, detail, record_hash, gold
        FROM new_ledger
        JOIN new_content USING (source, position)
    )
    SELECT
        source, row_id, old.fate AS before, new.fate AS after, new.reason, new.detail,
        unnest(list_filter([
            if(old.fate IS NULL, 'added', NULL),
            if(new.fate IS NULL, 'removed', NULL),
            if(old.record_hash != new.record_hash OR old.gold != new.gold, 'changed', NULL),
            if(old.fate != new.fate AND old.fate != 'dropped' AND new.fate != 'dropped', 'moved', NULL),
            if(old.fate != 'dropped' AND new.fate = 'dropped', 'newly_dropped', NULL),
            if(old.fate = 'dropped' AND new.fate != 'dropped', 'restored', NULL)
        ], lambda label: label IS NOT NULL)) AS change
    FROM old_version AS old
    FULL JOIN new_version AS new USING (source, row_id)
"""

ADD_CROSSED_ROWS = """
    INSERT INTO differences BY NAME
    SELECT source, row_id, before, after, 'crossed' AS change FROM crossed_rows
"""

COUNT_CHANGES = """
    SELECT change, reason, count(*) AS row_count
    FROM differences
    GROUP BY change, reason
    ORDER BY row_count DESC, reason
"""

# When the list is cut short, dropped rows are preferred, since they come with a reason.
LIST_CHANGED_ROWS = """
    SELECT change, source, row_id, before, after, reason, detail
    FROM differences
    QUALIFY $max_rows IS NULL
        OR row_number() OVER (PARTITION BY change ORDER BY reason IS NULL, source, row_id) <= $max_rows
    ORDER BY list_position($changes, change), source, row_id
"""


@dataclass(frozen=True)
class VersionDiff:
    """How two versions differ. The field names are the keys of `goldline diff --json`."""

    before: str
    """The older version."""
    after: str
    """The newer version."""
    counts: dict[str, int]
    """The number of rows for each of `CHANGES`. One row can count for several of them."""
    reasons: dict[str, dict[str, int]]
    """For `added` and for `newly_dropped`, how many of those rows were dropped for each reason."""
    settings: dict[str, tuple[Json, Json]]
    """The old and new value of each setting that differs. The tokenizer and the engines count as settings."""
    rows: list[dict[str, str | None]]
    """The rows that differ, with the columns of `LIST_CHANGED_ROWS`."""


def open_previous_version(dataset: Dataset) -> Dataset:
    """Open the version that was the latest before this one: the last to be stored earlier that is not held."""
    versions, holds = dataset.home.versions(), dataset.home.holds()
    earlier = versions[: versions.index(dataset.version)]
    released = [version for version in earlier if version not in holds]
    if not released:
        problem = "has only held versions before it" if earlier else "is the oldest version"
        raise InputError(f"{dataset.address} {problem}. Name a second version to compare it with.")
    return Dataset.open(f"{dataset.home}@{released[-1]}")


def diff_versions(before: Dataset, after: Dataset, max_rows: int | None) -> VersionDiff:
    """Count how the rows of two versions differ, and list up to `max_rows` for each change, or all if it is None."""
    counts = dict.fromkeys(CHANGES, 0)
    reasons: dict[str, dict[str, int]] = {"added": {}, "newly_dropped": {}}
    with _connect_to_differences(before, after) as connection:
        for change, reason, count in connection.sql(COUNT_CHANGES).fetchall():
            counts[change] += count
            if reason and change in reasons:
                reasons[change][reason] = count
        parameters = {"max_rows": max_rows, "changes": CHANGES}
        rows = connection.sql(LIST_CHANGED_ROWS, params=parameters).to_arrow_table().to_pylist()
    old, new = _flat_settings(before.manifest), _flat_settings(after.manifest)
    settings = {key: (old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)}
    return VersionDiff(before.version, after.version, counts, reasons, settings, rows)


@contextmanager
def _connect_to_differences(before: Dataset, after: Dataset) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a DuckDB connection that has the `differences` table, and that spills to disk if it is large."""
    with (
        tempfile.TemporaryDirectory() as spill,
        duckdb.connect(config={"memory_limit": MEMORY_LIMIT, "threads": 2, "temp_directory": spill}) as connection,
    ):
        for prefix, dataset in (("old", before), ("new", after)):
            for role in ("ledger", "rows"):
                paths = [str(path) for path in dataset.paths(role)]
                connection.register(f"{prefix}_{role}", pyarrow.dataset.dataset(paths))
            gold = "hash(gold_sql)" if dataset.manifest.kind == "sql" else "NULL"
            connection.execute(CREATE_CONTENT_VIEW.format(side=prefix, gold=gold))
        connection.register("crossed_rows", find_crossed_rows(before, after))
        connection.execute(CREATE_DIFFERENCES)
        connection.execute(ADD_CROSSED_ROWS)
        yield connection


def _flat_settings(manifest: Manifest) -> dict[str, Json]:
    """Return the settings that a version was built with, under dotted keys such as `split.seed`."""
    settings = manifest.settings | {
        "engines": manifest.engines,
        "weight": {source.name: source.weight for source in manifest.sources},
        "tokenizer.sha256": manifest.tokenizer.sha256,
    }
    return flatten(settings)
