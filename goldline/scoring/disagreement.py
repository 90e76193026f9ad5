"""The `models-disagree` check: find a gold that most systems contradict, and all in the same way.

A plain vote on the real database mostly finds questions that can be read in two ways, and common mistakes. So:

- Systems vote together only if they also agree on generated databases. That is also where they may differ from a gold
  whose mistake the real rows hide.
- A gold passes if a fair share of the systems give its answer, or if the audit's repair of their query gives it.
- An answer is no vote against the gold if it only has other columns, repeats, order or types, or finds nothing.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import TypeGuard

from goldline.gold.answers import Answer, Cell, have_same_rows, preview_difference
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.examine import examine
from goldline.gold.query_end import take_first_statement
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import format_script, to_one_line
from goldline.gold.suites.checking import Rejection
from goldline.gold.suites.guards import is_trivial
from goldline.schemas.findings import Finding, Verdict
from goldline.scoring.batches import AnsweredQuestion, ScoringDatabase
from goldline.scoring.marking import describe_difference

MIN_VOTES = 2
_VOTES_PER_SUPPORTER = 3
"""It takes this many systems to outweigh each one that gives the gold's answer."""
_MAX_COLUMN_CHOICES = 200


@dataclass
class _ResultGroup:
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
    groups = _group_by_result(question, database)
    majority = max(MIN_VOTES, sum(group.votes.total() for group in groups) // 2 + 1)
    largest = next((group for group in groups if group.votes.total() >= majority), None)
    if largest is None:
        return None
    if any(_differs_only_in_form(answer, largest.answer) for answer in question.list_other_answers().values()):
        return None
    rejections = {}
    if have_same_rows(largest.answer, gold):
        rejections = _find_rejections(question.gold_sql, gold, largest, database)
        opposing = Counter({sql: largest.votes[sql] for sql in rejections})
        supporters = largest.votes.total() - opposing.total()
    elif is_trivial(largest.answer.rows) or _differs_only_in_form(gold, largest.answer):
        return None
    else:
        opposing = largest.votes
        supporters = sum(group.votes.total() for group in groups if have_same_rows(group.answer, gold))
    needed = max(majority, _VOTES_PER_SUPPORTER * supporters)
    if opposing.total() < needed:
        return None

    sql = min(opposing, key=lambda sql: (-opposing[sql], len(sql), sql))
    votes = sum(count for other, count in opposing.items() if _are_equivalent(sql, other, largest, database))
    if votes < needed:
        return None
    summary = f"{votes} of {len(question.predictions)} systems agree on another query"
    if rejections:
        example = database.judge.checker.prove(rejections[sql])
        if example.predicted_answer is None or _differs_only_in_form(example.gold_answer, example.predicted_answer):
            return None
        summary += ", which differs from the gold only on a generated database"
        return _make_finding(summary, sql, example.script, example.gold_answer, example.predicted_answer)
    if _is_repaired_to(gold, sql, database):
        return None
    sandbox = database.judge.sandbox
    queries = ("The gold", sandbox.freeze_clock(question.gold_sql)), ("The systems' query", sandbox.freeze_clock(sql))
    proof = format_script(*queries, dialect=sandbox.dialect)
    return _make_finding(summary, sql, proof, gold, largest.answers[sql])


def _make_finding(summary: str, sql: str, proof: str, gold: Answer, answer: Answer) -> Finding:
    previews = preview_difference("The gold", gold, "The systems' query", answer)
    detail = f"{summary}. {describe_difference(gold, answer)}"
    return Finding("models-disagree", Verdict.SUSPECT, detail, proof, previews, suggestion=sql)


def _find_rejections(
    gold_sql: str, gold: Answer, group: _ResultGroup, database: ScoringDatabase
) -> dict[str, Rejection]:
    """Return the rejection of each query that gives the gold's real answer, and fails its test suite."""
    others = [sql for sql in group.votes if sql != to_one_line(gold_sql, database.judge.sandbox.dialect)]
    checked = {sql: database.judge.checker.check(database.get_suite(gold_sql, gold), sql) for sql in others}
    return {sql: rejection for sql, rejection in checked.items() if rejection}


def _group_by_result(question: AnsweredQuestion, database: ScoringDatabase) -> list[_ResultGroup]:
    """Group the predictions that run by their rows on the real database."""
    groups: list[_ResultGroup] = []
    dialect = database.judge.sandbox.dialect
    queries = Counter(
        take_first_statement(prediction.sql, dialect) for prediction in question.predictions if prediction
    )
    for sql, count in sorted(queries.items()):
        answer = database.official.run(sql)
        if not sql or isinstance(answer, QueryError):
            continue
        group = next((group for group in groups if have_same_rows(group.answer, answer)), None)
        if group is None:
            groups.append(group := _ResultGroup(replace(answer, ties=None)))
        group.answers[sql], group.votes[sql] = answer, count
    return groups


def _are_equivalent(sql: str, other: str, group: _ResultGroup, database: ScoringDatabase) -> bool:
    """Return whether each of two queries passes the other's test suite."""
    return sql == other or not any(
        database.judge.checker.check(database.get_suite(first, group.answers[first]), second)
        for first, second in ((sql, other), (other, sql))
    )


def _is_repaired_to(gold: Answer, sql: str, database: ScoringDatabase) -> bool:
    """Return whether the audit finds a fault in a query, and repairing that fault gives the gold's answer."""
    findings = examine(sql, OpenDatabase(database.judge.sandbox)).findings
    answers = (database.official.run(finding.suggestion) for finding in findings if finding.suggestion)
    return any(isinstance(answer, Answer) and have_same_rows(gold, answer) for answer in answers)


def _differs_only_in_form(gold: Answer, answer: Answer) -> bool:
    """Return whether the answers have the same distinct rows, in any order, apart from extra columns in one of them."""
    narrow, wide = sorted((gold, answer), key=lambda table: len(table.columns))
    expected = _select_distinct(narrow, range(len(narrow.columns)))
    choices = islice(combinations(range(len(wide.columns)), len(narrow.columns)), _MAX_COLUMN_CHOICES)
    return any(have_same_rows(expected, _select_distinct(wide, columns)) for columns in choices)


def _select_distinct(answer: Answer, columns: Sequence[int]) -> Answer:
    """Return the distinct rows of some columns. Digits become numbers, because a key's copies may differ in type."""
    cells = ([row[column] for column in columns] for row in answer.rows)
    rows = (tuple(int(cell) if _is_digits(cell) else cell for cell in row) for row in cells)
    return Answer((), tuple(dict.fromkeys(rows)))


def _is_digits(cell: Cell) -> TypeGuard[str]:
    return isinstance(cell, str) and bool(re.fullmatch("[0-9]{1,18}", cell))
