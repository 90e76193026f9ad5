"""Execution accuracy: running predicted queries, comparing their results with the gold's, and counting the matches.

The strict rule of `judging` applies to the questions that the build kept. The looser comparison, and Spider's and
BIRD's own, apply to dropped questions too.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from goldline.gold.alternatives import read_other_golds
from goldline.gold.answers import Answer, matches_by_benchmark_rules
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import to_one_line
from goldline.gold.suites.checking import Counterexample
from goldline.loaders.prompts import has_suites
from goldline.schemas.evaluations import Score, SqlScores
from goldline.schemas.reasons import DIFFICULTIES
from goldline.scoring.judging import Gold, Judge, preview_proof
from goldline.scoring.official import OfficialMarks, OfficialScorer
from goldline.scoring.predictions import BIRD_SEPARATOR
from goldline.scoring.sandboxes import SandboxCache, get_database, get_query_limits, has_database
from goldline.store.dataset import Dataset

MISSING_QUERY = "SELECT"
"""Written in place of a missing query in the benchmarks' files, where a blank line would shift all the later ones."""


@dataclass(frozen=True)
class HeldOutQuestion:
    """A record of a held-out split. If the build dropped it, some of its fields may be missing."""

    source: str
    position: int
    row_id: str
    question: str | None
    evidence: str | None
    database: str | None
    gold_sql: str | None
    difficulty: str | None
    answer: str | None
    """The gold's answer as JSON, if the build ran the gold."""
    kept: bool
    """Whether the build kept the record."""
    prompt: list[int]
    """The prompt's token ids. The list is empty if no prompt could be made."""
    has_train_template: bool = False
    """Whether its gold differs from one in train only in its literals."""
    test_suite: str | None = None
    """The gold's test suite as JSON, if the build made one."""
    other_golds: str | None = None
    """The question's other gold queries as JSON, if it has several."""


@dataclass(frozen=True)
class ScoredAnswer:
    """The result for one predicted query. The field names are keys in `answers.jsonl`."""

    sql: str
    error: str | None = None
    """Why the query could not be run."""
    correct: bool | None = None
    """Whether it is right on the real database, or None if the build dropped the question."""
    plainly_correct: bool | None = None
    """The result of the looser comparison, or None if the question has no gold answer."""
    test_suite: bool | None = None
    """Whether it is `correct` and passes the test suite, or None if the question was dropped or suites are off."""
    proof: dict[str, object] | None = None
    """If the suite rejects it: a `detail`, a `script` as proof, and the first rows of both answers as `shows`."""
    spider: bool | None = None
    """Whether Spider's own scorer accepts it, or None if that can't score the question."""
    bird: bool | None = None


class ExecutionScorer:
    """Runs queries on a dataset's own databases, under the limits that its gold was audited with."""

    def __init__(self, dataset: Dataset) -> None:
        self.with_suites = has_suites(dataset)
        self._dataset = dataset
        self._sandboxes = SandboxCache(get_query_limits(dataset))

    def get_gold_answer(self, question: HeldOutQuestion) -> Answer | None:
        """Return the gold's answer, or None if the question has no prompt or no gold that runs."""
        if not question.prompt or not question.gold_sql:
            return None
        # A server that can't be used is reported here, before the model has generated anything.
        judge = self._get_judge(question)
        if question.answer:
            return Answer.from_json(question.answer)
        # The recipe's `where` drops rows before the audit, so such a row has no stored answer.
        return judge.sandbox.try_run(question.gold_sql)

    def score(self, question: HeldOutQuestion, gold: Answer | None, sql: str) -> ScoredAnswer:
        """Run a predicted query, and compare its result with the gold's in every way that applies."""
        if not question.gold_sql or not has_database(self._dataset, question.database or ""):
            return ScoredAnswer(sql)
        return self._get_judge(question).sandbox.on_same_data(partial(self._score, question, gold, sql))

    def _score(
        self, question: HeldOutQuestion, gold: Answer | None, sql: str, data_version: str | None
    ) -> ScoredAnswer:
        scored = self._compare(question, gold, sql, data_version) if gold else ScoredAnswer(sql)
        official = self._mark_officially(question, sql)
        return replace(scored, spider=official.spider, bird=official.bird)

    def _compare(self, question: HeldOutQuestion, gold: Answer, sql: str, data_version: str | None) -> ScoredAnswer:
        judge = self._get_judge(question)
        try:
            answer = judge.sandbox.run(sql)
        except QueryError as error:
            correct = False if question.kept else None
            test_suite = correct if self.with_suites else None
            return ScoredAnswer(sql, error.detail, correct, plainly_correct=False, test_suite=test_suite)
        expected = judge.bring_up_to_date(Gold.from_row(gold, vars(question)), data_version)
        is_plainly_correct = any(matches_by_benchmark_rules(right, answer) for right in expected.answers)
        scored = ScoredAnswer(sql, plainly_correct=is_plainly_correct)
        if not question.kept:
            return scored
        judgement = judge.judge(sql, answer, expected)
        return replace(
            scored,
            correct=judgement.mismatch is None,
            test_suite=judgement.is_right if self.with_suites else None,
            proof=_describe_proof(judge.checker.prove(judgement.rejection)) if judgement.rejection else None,
        )

    def _mark_officially(self, question: HeldOutQuestion, sql: str) -> OfficialMarks:
        """Mark the query as the benchmarks' scorers would if they read the files of `write_benchmark_files`."""
        scorer = OfficialScorer(self._get_judge(question).sandbox)
        golds = [
            question.gold_sql or "",
            *(other.sql for other in read_other_golds(question.other_golds) if other.answer),
        ]
        return scorer.mark_by_any(_flatten_query(sql), list(map(_flatten_query, golds)))

    def _get_judge(self, question: HeldOutQuestion) -> Judge:
        return self._sandboxes.get_judge(get_database(self._dataset, question.database or ""))


def _describe_proof(proof: Counterexample) -> dict[str, object]:
    return {"detail": proof.detail, "script": proof.script, "shows": list(map(asdict, preview_proof(proof)))}


def aggregate_scores(
    questions: Sequence[HeldOutQuestion], answers: Sequence[ScoredAnswer], cut_off: int, with_suites: bool
) -> SqlScores:
    """Compute a model's accuracy, overall and by difficulty. `cut_off` is the number of its unfinished replies."""
    results_by_difficulty = defaultdict(list)
    for question, answer in zip(questions, answers, strict=True):
        if answer.correct is not None:
            difficulty = (question.difficulty or "unknown").strip().lower()
            results_by_difficulty[difficulty].append(answer.correct)
    standard_labels = [label for label in DIFFICULTIES if label in results_by_difficulty]
    other_labels = sorted(results_by_difficulty.keys() - set(DIFFICULTIES))
    on_new_templates = [
        answer.correct for question, answer in zip(questions, answers, strict=True) if not question.has_train_template
    ]
    return SqlScores(
        audited=_compute_accuracy([answer.correct for answer in answers]),
        whole_file=_compute_accuracy([answer.plainly_correct for answer in answers]),
        by_difficulty={
            label: _compute_accuracy(results_by_difficulty[label]) for label in [*standard_labels, *other_labels]
        },
        errors=sum(answer.error is not None for answer in answers),
        cut_off=cut_off,
        test_suite=_compute_accuracy([answer.test_suite for answer in answers]) if with_suites else None,
        spider=_compute_accuracy([answer.spider for answer in answers]),
        bird=_compute_accuracy([answer.bird for answer in answers]),
        new_templates=_compute_accuracy(on_new_templates) if len(on_new_templates) < len(answers) else None,
    )


def _compute_accuracy(results: Sequence[bool | None]) -> Score:
    """Score the results. None marks a question that doesn't count."""
    return Score.from_counts(results.count(True), len(results) - results.count(None))


def write_benchmark_files(folder: Path, questions: Sequence[HeldOutQuestion], queries: Sequence[str]) -> None:
    """Write `gold.sql`, `spider.sql` and `bird.json`, which Spider's and BIRD's own scorers can read.

    Each file has one entry for each question, in order, so that it lines up with the benchmark's own gold file.
    """
    gold_lines, spider_lines, bird_entries = [], [], {}
    for index, (question, query) in enumerate(zip(questions, queries, strict=True)):
        database = " ".join((question.database or "").split())
        prediction = _flatten_query(query)
        gold_lines.append(f"{_flatten_query(question.gold_sql or '')}\t{database}\n")
        spider_lines.append(f"{prediction}\n")
        bird_entries[str(index)] = f"{prediction}{BIRD_SEPARATOR}\t{database}"
    (folder / "gold.sql").write_text("".join(gold_lines), encoding="utf-8")
    (folder / "spider.sql").write_text("".join(spider_lines), encoding="utf-8")
    (folder / "bird.json").write_text(json.dumps(bird_entries, indent=1) + "\n")


def _flatten_query(sql: str) -> str:
    """Replace tabs and line breaks with spaces, even in string literals, because the benchmarks split on them."""
    return " ".join(to_one_line(sql).replace("\t", " ").splitlines()) or MISSING_QUERY
