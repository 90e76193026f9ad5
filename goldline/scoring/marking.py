"""Give each system's prediction for a question a verdict, and say why."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from goldline.errors import format_count
from goldline.gold.answers import Answer, have_same_rows, preview_difference
from goldline.gold.query_end import take_first_statement
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import to_one_line
from goldline.gold.suites.suite import Suite
from goldline.schemas.findings import MEANINGS
from goldline.schemas.scores import Mark
from goldline.scoring.batches import AnsweredQuestion, ScoringDatabase
from goldline.scoring.judging import Gold, preview_proof
from goldline.scoring.predictions import Prediction

_BEST_FIRST = ("right", "lucky", "wrong")


class _LazyGold(Gold):
    """A gold whose suite is generated only if a prediction needs it."""

    def __init__(self, sql: str, answer: Answer, database: ScoringDatabase) -> None:
        super().__init__(answer)
        self._sql = sql
        self._database = database

    @cached_property
    def suite(self) -> Suite:
        return self._database.get_suite(self._sql, self.answer)


def mark_question(question: AnsweredQuestion, database: ScoringDatabase) -> list[Mark]:
    """Return each system's mark. A query that several systems share is judged once."""
    gold = Answer.from_json(question.answer) if question.answer and not question.problem else None
    problem = question.problem
    if gold and database.judge.sandbox.is_schema_only and not can_judge_by_suite(question, database):
        gold, problem = None, "The question fails the audit's check no-rows. " + MEANINGS["no-rows"]
    other_answers = question.list_other_answers()
    marks: dict[Prediction | None, Mark] = {}
    for prediction in dict.fromkeys(question.predictions):
        sql = prediction.sql if prediction else None
        if gold is None:
            mark = Mark(question.position, "unscorable", problem or "The gold has no answer.")
        else:
            answers = {question.gold_sql: gold} | other_answers
            statement = take_first_statement(sql or "", database.judge.sandbox.dialect)
            mark = _judge_by_any(question.position, answers, statement, database)
        is_line = bool(prediction and prediction.is_line)
        official = database.official.mark_by_any(sql, [question.gold_sql, *other_answers], is_line)
        marks[prediction] = replace(mark, spider=official.spider, bird=official.bird, sql=sql)
    return [marks[prediction] for prediction in question.predictions]


def can_judge_by_suite(question: AnsweredQuestion, database: ScoringDatabase) -> bool:
    """Return whether the gold's suite can tell right predictions from wrong ones without the real database's help."""
    if question.answer is None:
        return False
    return database.get_suite(question.gold_sql, Answer.from_json(question.answer)).can_judge


def _judge_by_any(position: int, answers: Mapping[str, Answer], sql: str, database: ScoringDatabase) -> Mark:
    """Return the best mark that any of a question's golds gives. `answers` has the answer of each gold query."""
    marks = []
    for gold_sql, gold in answers.items():
        marks.append(_judge(position, gold_sql, gold, sql, database))
        if marks[-1].verdict == "right":
            break
    return min(marks, key=lambda mark: _BEST_FIRST.index(mark.verdict))


def _judge(position: int, gold_sql: str, gold: Answer, sql: str, database: ScoringDatabase) -> Mark:
    if not sql:
        return Mark(position, "wrong", "There is no query.")
    answer = database.official.run(sql)
    if isinstance(answer, QueryError):
        return Mark(position, "wrong", f"It fails: {answer}")
    # The gold itself needs no suite, unless its answer is empty, which counts only where a suite can judge it.
    needs_suite = sql != to_one_line(gold_sql, database.judge.sandbox.dialect) or not gold.rows
    expected = _LazyGold(gold_sql, gold, database) if needs_suite else Gold(gold)
    judgement = database.judge.judge(sql, answer, expected)
    if judgement.mismatch == "other-rows":
        previews = preview_difference("The gold", gold, "The prediction", answer)
        return Mark(position, "wrong", describe_difference(gold, answer), shows=previews)
    if judgement.mismatch == "empty":
        return Mark(position, "wrong", "It returns no rows, which only a test suite could show to be right.")
    if judgement.mismatch == "constant":
        return Mark(position, "wrong", "Its answer is a constant, which does not come from the database.")
    suite = expected.suite
    if suite is None:
        return Mark(position, "right", "It is the gold query.")
    if judgement.rejection:
        proof = database.judge.checker.prove(judgement.rejection)
        reason = f"It matches on the real database only by luck. {proof.detail}"
        return Mark(position, "lucky", reason, proof.script, shows=preview_proof(proof))
    if judgement.unchecked:
        reason = f"It gives the gold's answer, but was not checked on the test suite. {judgement.unchecked}"
        return Mark(position, "right", reason)
    if gold.has_inner_tie and suite.can_judge:
        return Mark(position, "right", "It passes the test suite, which alone decides when a subquery has a tie.")
    if not suite.databases:
        return Mark(position, "right", f"It gives the gold's answer, but there is no test suite. {suite.problem}")
    return Mark(position, "right", "It gives the gold's answer on the real database and on the test suite.")


def describe_difference(gold: Answer, answer: Answer) -> str:
    """Say in one sentence how an answer differs from the gold's."""
    if len(answer.columns) != len(gold.columns):
        return f"It returns {format_count(len(answer.columns), 'column')}, and the gold returns {len(gold.columns):,}."
    if len(answer.rows) != len(gold.rows):
        counts = f"It returns {format_count(len(answer.rows), 'row')}, and the gold returns {len(gold.rows):,}"
        distinct_gold, distinct = (Answer((), tuple(dict.fromkeys(table.rows))) for table in (gold, answer))
        return f"{counts}. They differ only in repeats." if have_same_rows(distinct_gold, distinct) else f"{counts}."
    if have_same_rows(replace(gold, ties=None), answer):
        return "It returns the gold's rows in another order."
    return "It returns other values than the gold."
