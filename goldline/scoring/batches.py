"""Work through questions and their predictions in worker processes, with each gold's test suite at hand."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from goldline.engine.pool import ProcessPool
from goldline.gold.alternatives import read_other_golds
from goldline.gold.answers import Answer
from goldline.gold.engines.database import Database, limit_workers
from goldline.gold.sandbox import Limits
from goldline.gold.suites.source import SuiteSource
from goldline.gold.suites.suite import Suite
from goldline.progress import Progress
from goldline.scoring.judging import Judge
from goldline.scoring.official import OfficialScorer
from goldline.scoring.predictions import Prediction

Result = TypeVar("Result")

# Each batch profiles its database again, so batches are as large as still keeps every worker busy.
_MAX_QUESTIONS_PER_BATCH = 50
_BATCHES_PER_WORKER = 4


@dataclass(frozen=True)
class AnsweredQuestion:
    """An audited question whose database was found, with each system's prediction for it."""

    position: int
    database: str
    gold_sql: str
    answer: str | None
    """The gold's answer as JSON, or None if it failed."""
    problem: str | None
    """Why the audit finds the gold unfit to score against, if it does."""
    predictions: Sequence[Prediction | None]
    other_golds: str | None = None
    """The question's other gold queries as JSON, if it has several."""

    def list_other_answers(self) -> dict[str, Answer]:
        """Return the answer of each of the other golds that the audit accepts, by its query."""
        golds = read_other_golds(self.other_golds)
        return {other.sql: Answer.from_json(other.answer) for other in golds if other.answer}


class ScoringDatabase:
    """One real database, with the scorers and the test suites that belong to it."""

    def __init__(self, database: Database, limits: Limits, cache_folder: Path | None) -> None:
        self.judge = Judge(database.open(limits))
        self.official = OfficialScorer(self.judge.sandbox)
        self._source = SuiteSource(self.judge.sandbox, cache_folder, database.cache_key)
        self._suites: dict[str, Suite] = {}

    def get_suite(self, sql: str, answer: Answer) -> Suite:
        """Return the test suite of a query with this real answer. It is generated unless it is in the cache."""
        if sql not in self._suites:
            self._suites[sql] = Suite.from_json(self._source.get_json(sql, answer))
        return self._suites[sql]

    def close(self) -> None:
        self.judge.close()


@dataclass(frozen=True)
class _Batch(Generic[Result]):
    """Some questions about one database, for one worker."""

    function: Callable[[AnsweredQuestion, ScoringDatabase], Result]
    questions: Sequence[AnsweredQuestion]
    database: Database
    limits: Limits
    cache_folder: Path | None

    def run(self) -> dict[int, Result]:
        with closing(ScoringDatabase(self.database, self.limits, self.cache_folder)) as database:
            if any(question.predictions for question in self.questions):
                database.judge.sandbox.check_may_run_predictions()
            return {question.position: self.function(question, database) for question in self.questions}


def map_questions(
    function: Callable[[AnsweredQuestion, ScoringDatabase], Result],
    questions: Sequence[AnsweredQuestion],
    databases: Mapping[str, Database],
    limits: Limits,
    cache_folder: Path | None,
    workers: int,
    progress: Progress,
) -> dict[int, Result]:
    """Apply a module-level function to each question, and return the results by position."""
    workers = limit_workers(workers, databases.values())
    questions_by_database = defaultdict(list)
    for question in questions:
        questions_by_database[question.database].append(question)
    size = min(_MAX_QUESTIONS_PER_BATCH, max(10, len(questions) // (workers * _BATCHES_PER_WORKER)))
    batches = []
    for name, group in questions_by_database.items():
        for start in range(0, len(group), size):
            batches.append(_Batch(function, group[start : start + size], databases[name], limits, cache_folder))

    results: dict[int, Result] = {}
    with progress.bar("predictions", len(questions)) as advance, ProcessPool(workers, preload=[__name__]) as pool:
        for batch_results in pool.map(_Batch.run, batches):
            results |= batch_results
            advance(len(batch_results))
    return results
