"""The one rule for whether a predicted query is right. Rewards, evaluation and `goldline score` all use it."""

import json
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from goldline.gold.alternatives import read_other_golds
from goldline.gold.answers import Answer, have_same_rows, matches, preview_difference
from goldline.gold.constants import is_constant_trick
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.checking import Counterexample, Rejection, SuiteChecker, Unchecked
from goldline.gold.suites.suite import Suite
from goldline.loaders.prompts import OTHER_GOLDS_COLUMN, SUITE_COLUMN
from goldline.schemas.findings import RowPreview
from goldline.scoring.current import CurrentAnswers

Mismatch: TypeAlias = Literal["other-rows", "empty", "constant"]


class Gold:
    """What a prediction is compared with: the gold's answer on the real database, and its test suite if it has one."""

    def __init__(self, answer: Answer, suite_json: str | None = None, others: Sequence["Gold"] = ()) -> None:
        self.answer = answer
        self.others = others
        """The question's other accepted golds. A prediction is right if it is right by any one."""
        self._suite_json = suite_json

    @classmethod
    def from_json(cls, text: str, with_suites: bool = True) -> Self:
        """Read a value of the `gold` column of `prompt_dataset`."""
        return cls.from_row(Answer.from_json(text), json.loads(text), with_suites)

    @classmethod
    def from_row(cls, answer: Answer, row: Mapping[str, Any], with_suites: bool = True) -> Self:
        """Make the gold of a dataset's row, whose primary query has this answer."""
        others = [
            Gold(Answer.from_json(other.answer), other.test_suite if with_suites else None)
            for other in read_other_golds(row.get(OTHER_GOLDS_COLUMN))
            if other.answer
        ]
        return cls(answer, row.get(SUITE_COLUMN) if with_suites else None, others)

    @property
    def answers(self) -> list[Answer]:
        """The answer of each accepted gold."""
        return [self.answer, *(other.answer for other in self.others)]

    @cached_property
    def suite(self) -> Suite | None:
        """The suite, which is read only when needed, because most wrong predictions fail on the real database."""
        return Suite.from_json(self._suite_json) if self._suite_json else None

    @property
    def suite_can_judge(self) -> bool:
        return self.suite is not None and self.suite.can_judge


@dataclass(frozen=True)
class Judgement:
    """How a prediction that runs compares with the gold."""

    mismatch: Mismatch | None = None
    """Why it is wrong on the real database, if it is."""
    rejection: Rejection | None = None
    """The generated database on which it is wrong, if there is one."""
    unchecked: str | None = None
    """Why the suite could not check it, if so. It is then judged on the real database alone."""

    @property
    def is_right(self) -> bool:
        return self.mismatch is None and self.rejection is None


class Judge:
    """Judges predictions on one real database, and on the suites of its questions. Use it from one thread at a time."""

    def __init__(self, sandbox: Sandbox) -> None:
        """Take over the real database's sandbox, which `close` closes."""
        self.sandbox = sandbox
        self._current_answers = CurrentAnswers(sandbox)

    @cached_property
    def checker(self) -> SuiteChecker:
        return SuiteChecker(self.sandbox)

    def close(self) -> None:
        if "checker" in vars(self):
            self.checker.close()
        self.sandbox.close()

    def reward(self, sql: str, gold: Gold | None) -> float:
        """Run a query, and return 1 if it is right. Raises `QueryError` if it fails on the real database.

        One row more than a right answer can have is enough to show a mismatch, so a huge result is never read in full.
        """
        return self.sandbox.on_same_data(
            lambda version: self._reward(sql, gold and self.bring_up_to_date(gold, version))
        )

    def bring_up_to_date(self, gold: Gold, data_version: str | None) -> Gold:
        """Return the gold with its answers on the data of `Sandbox.on_same_data`, which a server may have changed."""
        if data_version is None:
            return gold
        current = copy(gold)
        current.answer = self._current_answers.get(gold.answer, data_version)
        current.others = [self.bring_up_to_date(other, data_version) for other in gold.others]
        return current

    def _reward(self, sql: str, gold: Gold | None) -> float:
        max_rows = max(len((right.with_ties or right).rows) for right in gold.answers) + 1 if gold else 1
        answer = self.sandbox.run(sql, max_rows=max_rows)
        return float(gold is not None and self.judge(sql, answer, gold).is_right)

    def judge(self, sql: str, answer: Answer, gold: Gold) -> Judgement:
        """Judge a query that gave `answer` on the real database.

        If no gold accepts it, the judgement is that of the first gold whose real answer it matches, or the primary one.
        """
        judgements = []
        for candidate in (gold, *gold.others):
            judgement = self._judge_by_one(sql, answer, candidate)
            if judgement.is_right:
                return judgement
            judgements.append(judgement)
        return min(judgements, key=lambda judgement: judgement.mismatch is not None)

    def _judge_by_one(self, sql: str, answer: Answer, gold: Gold) -> Judgement:
        mismatch = self._compare_on_real(sql, answer, gold)
        if mismatch is None:
            if gold.suite is None or sql == gold.suite.gold_sql:
                return Judgement()
            outcome = self.checker.examine(gold.suite, sql)
            if isinstance(outcome, Unchecked):
                return Judgement(unchecked=outcome.reason)
            return Judgement(rejection=outcome)
        # If a subquery has a tie, the gold's other answers are not known, so the suite alone decides.
        # `has_trivial_answer` makes it reject a query that it can't check.
        if gold.answer.has_inner_tie and gold.suite and gold.suite.can_judge:
            rejection = self.checker.check(replace(gold.suite, has_trivial_answer=True), sql)
            return Judgement(mismatch, rejection) if rejection else Judgement()
        return Judgement(mismatch)

    def _compare_on_real(self, sql: str, answer: Answer, gold: Gold) -> Mismatch | None:
        expected = gold.answer
        # Listing all the tied rows is right too. Without a suite, a query that merely forgets the LIMIT could do that.
        if expected.with_ties and len(answer.rows) > len(expected.rows) and gold.suite_can_judge:
            expected = replace(expected, rows=expected.with_ties.rows, ties=expected.with_ties.ties, with_ties=None)
        if not matches(expected, answer):
            if not have_same_rows(expected, answer):
                return "other-rows"
            if answer.rows:
                return "constant"
            if not gold.suite_can_judge:
                return "empty"
        return "constant" if is_constant_trick(sql, expected, self.sandbox) else None


def preview_proof(proof: Counterexample) -> tuple[RowPreview, ...]:
    """Return the first rows of both answers of a proof, or of the gold's alone if the prediction fails."""
    if proof.predicted_answer is None:
        return (proof.gold_answer.preview("The gold"),)
    return preview_difference("The gold", proof.gold_answer, "The prediction", proof.predicted_answer)
