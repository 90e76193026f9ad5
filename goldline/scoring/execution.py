"""Scoring answers by running them, and writing them as other scorers read them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from goldline.gold.answers import Answer, matches, matches_as_benchmarks_do
from goldline.gold.sandbox import QueryError
from goldline.gold.spelling import one_line
from goldline.schemas.evaluations import Score, Scores
from goldline.schemas.reasons import DIFFICULTIES
from goldline.scoring.reward import SandboxCache, database_path, dataset_limits
from goldline.store.dataset import Dataset

NO_QUERY = "SELECT"
"""Stands for a missing query in other scorers' files, where a blank line would shift all that follow."""


@dataclass(frozen=True)
class Question:
    source: str
    position: int
    row_id: str
    question: str | None
    evidence: str | None
    database: str | None
    gold_sql: str | None
    difficulty: str | None
    answer: str | None
    audited: bool
    """The build kept it."""
    prompt: list[int]


@dataclass(frozen=True)
class ScoredAnswer:
    sql: str
    error: str | None = None
    correct: bool | None = None
    """By the audit's comparison. None for a question that the build dropped."""
    plainly_correct: bool | None = None
    """None for a question with no gold answer."""


class ExecutionScorer:
    """Runs queries on a dataset's own databases, under the limits that its gold was held to."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._open = SandboxCache(dataset_limits(dataset))

    def gold_of(self, question: Question) -> Answer | None:
        if not question.prompt or not question.gold_sql:
            return None
        if question.answer:
            return Answer.from_json(question.answer)
        answer = self._run(question, question.gold_sql)  # `where` drops a row before it is audited.
        return answer if isinstance(answer, Answer) else None

    def mark(self, question: Question, gold: Answer, sql: str) -> ScoredAnswer:
        answer = self._run(question, sql)
        if isinstance(answer, QueryError):
            return ScoredAnswer(sql, answer.detail, False if question.audited else None, False)
        return ScoredAnswer(
            sql, None, matches(gold, answer) if question.audited else None, matches_as_benchmarks_do(gold, answer)
        )

    def _run(self, question: Question, sql: str) -> Answer | QueryError:
        try:
            return self._open.sandbox(database_path(self._dataset, question.database or "")).run(sql)
        except QueryError as refusal:
            return refusal


def scores_of(questions: Sequence[Question], marks: Sequence[ScoredAnswer], cut_off: int) -> Scores:
    def score(results: Sequence[bool | None]) -> Score:
        return Score.of(results.count(True), len(results) - results.count(None))

    by_difficulty = defaultdict(list)
    for question, mark in zip(questions, marks, strict=True):
        if mark.correct is not None:
            by_difficulty[(question.difficulty or "unknown").strip().lower()].append(mark.correct)
    labels = [*DIFFICULTIES, *sorted(by_difficulty.keys() - {*DIFFICULTIES})]
    return Scores(
        audited=score([mark.correct for mark in marks]),
        whole_file=score([mark.plainly_correct for mark in marks]),
        by_difficulty={label: score(results) for label in labels if (results := by_difficulty.get(label))},
        errors=sum(mark.error is not None for mark in marks),
        cut_off=cut_off,
    )


def write_for_scorers(folder: Path, questions: Sequence[Question], queries: Sequence[str]) -> None:
    """One entry for each record, in the file's order, so that they line up with the benchmark's own gold."""
    names = [" ".join((question.database or "").split()) for question in questions]
    lines = list(map(_line, queries))
    golds = [f"{_line(one.gold_sql or '')}\t{name}\n" for one, name in zip(questions, names, strict=True)]
    bird = {str(n): f"{sql}\t----- bird -----\t{name}" for n, (sql, name) in enumerate(zip(lines, names, strict=True))}
    (folder / "gold.sql").write_text("".join(golds), encoding="utf-8")
    (folder / "spider.sql").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    (folder / "bird.json").write_text(json.dumps(bird, indent=1) + "\n")


def _line(sql: str) -> str:
    """Those scorers split on tabs and line breaks, inside strings too."""
    return " ".join(one_line(sql).replace("\t", " ").splitlines()) or NO_QUERY
