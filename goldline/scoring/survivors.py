"""Count the mutants that a dataset's test suites don't reject."""

from dataclasses import dataclass

import duckdb
import pyarrow.dataset as arrow_dataset

from goldline.loaders.prompts import SUITE_COLUMN, has_suites
from goldline.schemas.manifest import SPLITS
from goldline.store.dataset import Dataset
from goldline.store.views import scan_files

# This reads the JSON of `Suite.to_json`, and gives the fields of `SuiteTotals` in order. DuckDB refuses the lone
# surrogates that stand for bytes which aren't UTF-8. No text is needed here, so they become other characters.
_COUNT_SUITES = rf"""
    WITH documents AS (
        SELECT replace(nullif({SUITE_COLUMN}, ''), '\ud', '\u0') AS suite FROM kept_rows
    ), counts AS (
        SELECT
            coalesce(json_array_length(suite, 'databases'), 0) AS databases,
            coalesce(json_extract(suite, 'mutant_count')::INTEGER, 0) AS mutants,
            coalesce(json_array_length(suite, 'survivors'), 0) AS survivors
        FROM documents
    )
    SELECT count_if(databases > 0), count_if(databases = 0), sum(mutants), sum(survivors), count_if(survivors > 0)
    FROM counts
"""


@dataclass
class SuiteTotals:
    """The test suites of a dataset's kept questions. The field names are keys in `goldline show --json`."""

    with_suite: int = 0
    without_suite: int = 0
    """The number of questions for which no database could be generated."""
    mutants: int = 0
    survivors: int = 0
    """The number of mutants that pass on both the real database and the suite."""
    with_survivors: int = 0
    """The number of questions that have such a mutant."""

    def describe(self) -> str:
        return (
            f"Kept questions with a test suite: {self.with_suite:,}. Without one: {self.without_suite:,}. "
            f"Of {self.mutants:,} mutants of the gold queries, {self.survivors:,} survive, in {self.with_survivors:,} "
            "of the questions. A survivor may mean the same as its gold. `goldline why` lists those of one question."
        )


def count_survivors(dataset: Dataset) -> SuiteTotals | None:
    """Add up the suites of the kept rows, or return None if the dataset was built without suites."""
    if not has_suites(dataset):
        return None
    kept_rows = arrow_dataset.dataset([scan_files(dataset, "rows", split) for split in SPLITS])
    with duckdb.connect() as connection:
        connection.register("kept_rows", kept_rows)
        [totals] = connection.sql(_COUNT_SUITES).fetchall()
    return SuiteTotals(*(total or 0 for total in totals))  # SQL's sum of no rows is NULL.
