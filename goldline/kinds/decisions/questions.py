"""Check the gold of many rows against their questions, which are read only once."""

from contextlib import suppress
from functools import lru_cache

from goldline.schemas.decisions import Question, RowError, add_gold, read_questions
from goldline.schemas.nested import is_encodable, parse_if_json

_MAX_CACHED_SETS = 256
_MAX_CACHED_ANSWERS = 1000
_MAX_CACHED_GOLD_CHARACTERS = 300
"""Longer gold has many probabilities, and seldom repeats."""


class QuestionSet:
    """One value of the `questions` column, which need not be valid."""

    def __init__(self, text: str | None) -> None:
        self._value = parse_if_json(text)
        self.is_object = isinstance(self._value, dict)
        self._by_name: dict[str, Question] = {}
        with suppress(RowError):  # `list_answered` reports this error, unless the row's gold has an earlier one.
            self._by_name = {question.name: question for question in read_questions(self._value)}
        self.is_encodable = is_encodable([vars(question) for question in self._by_name.values()])
        self._answered: dict[str | None, frozenset[str]] = {}
        self._gives_target: dict[tuple[str, str], bool] = {}

    def list_answered(self, gold: str | None) -> frozenset[str]:
        """Return the names of the questions that a row's gold gives a target. Raises `RowError` for a bad row."""
        if gold in self._answered:
            return self._answered[gold]
        answered = self._find_answered({} if gold is None else parse_if_json(gold))
        if len(self._answered) < _MAX_CACHED_ANSWERS and len(gold or "") <= _MAX_CACHED_GOLD_CHARACTERS:
            self._answered[gold] = answered
        return answered

    def _find_answered(self, gold: object) -> frozenset[str]:
        if not (self.is_object and isinstance(gold, dict)):
            raise RowError("invalid", "questions or gold is not an object in JSON, keyed by question name")
        if self._by_name and gold.keys() <= self._by_name.keys():
            # Of several errors, the ledger cites the one that `read_questions` finds first.
            with suppress(RowError):
                return frozenset([name for name, answer in gold.items() if self._check_answer(name, answer)])
        return frozenset(question.name for question in read_questions(self._value, gold) if question.target)

    def _check_answer(self, name: str, answer: object) -> bool:
        """Raise if one question's gold is invalid, and otherwise tell whether it gives a target."""
        key = name, repr(answer)  # Unlike the values themselves, their texts tell 1 from true.
        if key not in self._gives_target:
            if len(self._gives_target) >= _MAX_CACHED_ANSWERS:
                self._gives_target.clear()
            self._gives_target[key] = add_gold(self._by_name[name], answer).target is not None
        return self._gives_target[key]


@lru_cache(_MAX_CACHED_SETS)
def read_question_set(text: str | None) -> QuestionSet:
    """Return the `QuestionSet` of a text. A process reuses those that it has read lately."""
    return QuestionSet(text)
