"""Count the mutants that a dataset's test suites don't reject."""

from dataclasses import dataclass

import pyarrow.parquet as pq

from goldline.gold.suites.suite import Suite
from goldline.loaders.prompts import SUITE_COLUMN, has_suites
from goldline.schemas.manifest import SPLITS
from goldline.store.dataset import Dataset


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
    totals = SuiteTotals()
    for path in (path for split in SPLITS for path in dataset.paths("rows", split)):
        for text in pq.ParquetFile(path).read([SUITE_COLUMN]).column(0).to_pylist():
            suite = Suite.from_json(text) if text else Suite("")
            totals.with_suite += bool(suite.databases)
            totals.without_suite += not suite.databases
            totals.mutants += suite.mutant_count
            totals.survivors += len(suite.survivors)
            totals.with_survivors += bool(suite.survivors)
    return totals
