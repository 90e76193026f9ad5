"""The `models-disagree` check: find a gold that most systems contradict, and all in the same way.

A plain vote on the real database mostly finds questions that can be read in two ways, and mistakes that happen to
give one answer. So systems vote together only if they also agree on generated databases, and a vote against the gold
doesn't count if it only selects other columns or leaves out repeated rows.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations, islice

from goldline.gold.answers import Answer, have_same_rows, preview_difference
from goldline.gold.query_end import take_first_statement
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import format_script
from goldline.gold.suites.guards import is_trivial
from goldline.schemas.findings import Finding, Verdict
from goldline.scoring.batches import AnsweredQuestion, ScoringDatabase
from goldline.scoring.marking import describe_difference

MIN_VOTES = 2
_MAX_COLUMN_CHOICES = 200


@dataclass
class _Camp:
    """Predictions that give one answer."""

    answer: Answer
    """That answer, with its rows in no particular order."""
    answers: dict[str, Answer] = field(default_factory=dict)
    """Each query's own answer."""
    votes: Counter[str] = field(default_factory=Counter)
    """The number of systems that wrote each query."""


def find_disagreement(question: AnsweredQuestion, database: ScoringDatabase) -> Finding | None:
    """Return a finding if most systems agree on an answer that is not the gold's."""
    if question.problem or not question.answer:
        return None
    gold = Answer.from_json(question.answer)
    camps = _form_camps(question, gold, database)
    needed = max(MIN_VOTES, sum(camp.votes.total() for camp in camps) // 2 + 1)
    majority = next((camp for camp in camps if camp.votes.total() >= needed), None)
    if majority is None or is_trivial(majority.answer.rows) or _differs_only_in_form(gold, majority.answer):
        return None

    sql = min(majority.votes, key=lambda sql: (-majority.votes[sql], len(sql), sql))
    answer = majority.answers[sql]
    votes = sum(count for other, count in majority.votes.items() if _are_equivalent(sql, other, majority, database))
    if votes < needed:
        return None
    detail = (
        f"{votes} of {len(question.predictions)} systems agree on another query. {describe_difference(gold, answer)}"
    )
    proof = format_script(("The gold", question.gold_sql), ("The systems' query", sql))
    previews = preview_difference("The gold", gold, "The systems' query", answer)
    return Finding("models-disagree", Verdict.SUSPECT, detail, proof, previews, suggestion=sql)


def _form_camps(question: AnsweredQuestion, gold: Answer, database: ScoringDatabase) -> list[_Camp]:
    """Group the predictions that run by their rows on the real database."""
    camps: list[_Camp] = []
    queries = Counter(take_first_statement(prediction.sql) for prediction in question.predictions if prediction)
    for sql, count in sorted(queries.items()):
        answer = database.official.run(sql)
        if not sql or isinstance(answer, QueryError):
            continue
        camp = next((camp for camp in camps if have_same_rows(camp.answer, answer)), None)
        if camp is None:
            camps.append(camp := _Camp(replace(answer, ties=None)))
        camp.answers[sql], camp.votes[sql] = answer, count
    return camps


def _are_equivalent(sql: str, other: str, camp: _Camp, database: ScoringDatabase) -> bool:
    """Return whether each of two queries passes the other's test suite."""
    return sql == other or not any(
        database.checker.check(database.get_suite(first, camp.answers[first]), second)
        for first, second in ((sql, other), (other, sql))
    )


def _differs_only_in_form(gold: Answer, answer: Answer) -> bool:
    """Return whether the answers have the same distinct rows, in any order, apart from extra columns in one of them."""
    narrow, wide = sorted((gold, answer), key=lambda table: len(table.columns))
    expected = Answer((), tuple(dict.fromkeys(narrow.rows)))
    for columns in islice(combinations(range(len(wide.columns)), len(narrow.columns)), _MAX_COLUMN_CHOICES):
        rows = dict.fromkeys(tuple(row[column] for column in columns) for row in wide.rows)
        if have_same_rows(expected, Answer((), tuple(rows))):
            return True
    return False
