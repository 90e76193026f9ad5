"""The questions of a decision, their gold answers, and the token sequence in which a model reads them.

A decision is a *state* (any text or JSON) with questions about it. Each question has a fixed set of labels, and its
gold is a probability distribution over them. There are three types of question: a `noul` is a statement that is true
or false, a `choice` picks one of several named labels, and a `score` picks a level on an ordered scale.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

from goldline.errors import InputError, suggest
from goldline.schemas.nested import parse_if_json

NOUL, CHOICE, SCORE = QUESTION_TYPES = ("noul", "choice", "score")
"""The question types. A type's index here is its id in a batch."""
QUESTION_MARKER, LABEL_MARKER = MARKERS = ("<<q>>", "<<l>>")
"""The special tokens that start a question and a label."""
SLOTS = {"lead": slice(1, None), "pair": slice(1, None, 2), "none": slice(None)}
"""For each value of the `slots` setting, which of a question's blocks are real labels. The others are dummies."""
SUM_TOLERANCE = 0.02
"""How far from 1 rounded probabilities may sum. They are then rescaled to sum to 1."""

_SORTED_JSON = json.JSONEncoder(sort_keys=True, ensure_ascii=False)


class RowError(InputError):
    """A row can't be used. The error carries the reason and the detail for the row's ledger entry."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


@dataclass(frozen=True)
class Question:
    """One question about a state, with its gold answer if it has one."""

    name: str
    type: str
    instructions: str
    labels: tuple[str, ...]
    descriptions: tuple[str, ...]
    """The description of each label, which may be empty."""
    target: tuple[float, ...] | None = None
    """The gold probability of each label."""
    label: str | None = None
    """The label that the gold names, if it names one."""


@dataclass(frozen=True)
class DecisionSequence:
    """One model input: the state's tokens, followed by questions and their labels."""

    ids: list[int]
    questions: tuple[Question, ...]
    blocks: tuple[tuple[tuple[int, int], ...], ...]
    """For each question, the `(start, stop)` span of each label in `ids`. A span starts with the label's marker."""
    state_end: int
    """The index in `ids` of the first token after the state."""
    cut: int = 0
    """How many tokens were cut from the end of the state."""

    @classmethod
    def of(cls, ids: list[int], questions: Sequence[Question], markers: Sequence[int], slots: str) -> Self:
        """Find the label spans in a sequence. `markers` are the ids of `MARKERS`, which user text never produces."""
        question_marker = markers[0]
        marker_positions = [position for position, token in enumerate(ids) if token in markers]
        spans_by_question: list[list[tuple[int, int]]] = []
        # The last span stops before the end token.
        for start, stop in pairwise([*marker_positions, len(ids) - 1]):
            if ids[start] == question_marker:
                spans_by_question.append([])
            else:
                spans_by_question[-1].append((start, stop))
        blocks = tuple(tuple(spans[SLOTS[slots]]) for spans in spans_by_question)
        return cls(ids, tuple(questions), blocks, state_end=marker_positions[0])


def state_text(state: object) -> str:
    """Return a state as the model reads it: plain text unchanged, and JSON (also inside a string) with sorted keys."""
    value = parse_if_json(state)
    if isinstance(state, str) and not isinstance(value, dict | list):
        return state
    return _SORTED_JSON.encode(value)


def read_questions(questions: object, gold: object = None) -> list[Question]:
    """Read a row's questions with their gold, sorted by name. Raises `RowError` for the first one that is invalid.

    A null question, label or gold answer counts as absent, because a Parquet struct gives every row every key.
    """
    raw_questions = _read_entries(questions, "questions")
    answers = _read_entries({} if gold is None else gold, "gold")
    if not raw_questions:
        raise RowError("bad-question", "It has no question.")
    if unknown_names := answers.keys() - raw_questions.keys():
        name = min(unknown_names)
        raise RowError("bad-gold", f'Question "{name}" has gold, but is not asked. {suggest(name, raw_questions)}')
    parsed = []
    for name in sorted(raw_questions):
        try:
            question = _read_question(name, raw_questions[name])
            parsed.append(add_gold(question, answers[name]) if name in answers else question)
        except RowError as error:
            raise RowError(error.reason, f'Question "{name}" {error.detail}') from None
    return parsed


def label_text(value: object) -> str:
    """Return a label as text. A label that isn't a string is written as JSON, with 1.0 as 1."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else _SORTED_JSON.encode(value)


def _read_entries(value: object, column: str) -> dict[str, Any]:
    """Return the non-null entries of a row's `questions` or `gold`, by question name."""
    entries = parse_if_json(value)
    if not isinstance(entries, Mapping):
        raise RowError("invalid", f"{column} is not an object in JSON, keyed by question name")
    return {str(name): entry for name, entry in entries.items() if entry is not None}


# In the functions below, an error's detail continues the sentence 'Question "NAME" ...'.


def _read_question(name: str, raw: object) -> Question:
    fields = parse_if_json(raw)
    if not isinstance(fields, Mapping):
        raise RowError("bad-question", "is not an object with a type and instructions.")
    question_type = str(fields.get("type")).strip().lower()
    if question_type not in QUESTION_TYPES:
        quoted = json.dumps(fields.get("type"), ensure_ascii=False)
        raise RowError("bad-question", f"has the unknown type {quoted}. {suggest(question_type, QUESTION_TYPES)}")
    instructions = _text_or_empty(fields.get("instructions"))
    if not instructions.strip():
        raise RowError("bad-question", "has no instructions.")
    criteria = _read_criteria(question_type, parse_if_json(fields.get("criteria")))
    return Question(name, question_type, instructions, tuple(criteria), tuple(map(_text_or_empty, criteria.values())))


def _read_criteria(question_type: str, raw: object) -> dict[str, object]:
    """Return a question's labels, in the order in which the model reads them, with the description of each."""
    if question_type == NOUL:
        return _read_noul_criteria(raw)
    if isinstance(raw, Mapping):
        raw = {label: description for label, description in raw.items() if description is not None}
    if not raw:
        raise RowError("bad-question", f"is a {question_type} with no criteria.")
    if question_type == SCORE:
        if not isinstance(raw, list):
            raise RowError("bad-question", "is a score, whose criteria must be a list of descriptions, lowest first.")
        criteria = {str(level): description for level, description in enumerate(raw)}
    else:
        if not isinstance(raw, Mapping | list):
            raise RowError("bad-question", "is a choice, whose criteria must be an object from label to description.")
        pairs = raw.items() if isinstance(raw, Mapping) else ((label, None) for label in raw)
        descriptions = {label_text(label): description for label, description in pairs}
        criteria = {label: descriptions[label] for label in sorted(descriptions)}
    if len(criteria) < 2:
        raise RowError("bad-question", "has only one label.")
    return criteria


def _read_noul_criteria(raw: object) -> dict[str, object]:
    descriptions = {}
    if isinstance(raw, Mapping):
        descriptions = {label_text(label).lower(): description for label, description in raw.items()}
    if (raw and not descriptions) or descriptions.keys() - {"false", "true"}:
        raise RowError("bad-question", "is a noul, whose criteria can only describe false and true.")
    return {label: descriptions.get(label) for label in ("false", "true")}


def _text_or_empty(value: object) -> str:
    return "" if value is None else label_text(value)


def add_gold(question: Question, gold: object) -> Question:
    """Return the question with its gold, which is a bare label or an object with `label`, `probabilities` or both."""
    fields = gold if isinstance(gold, Mapping) else {"label": gold}
    label = None if fields.get("label") is None else _read_gold_label(fields["label"], question)
    probabilities = _read_probabilities(parse_if_json(fields.get("probabilities")), question)
    if not probabilities:
        if label is None:
            if any(value is not None for key, value in fields.items() if key != "probabilities"):
                raise RowError("bad-gold", "has gold with neither a `label` nor `probabilities`.")
            return question
        probabilities = {label: 1}
    total = math.fsum(probabilities.values())
    if abs(total - 1) > SUM_TOLERANCE + 1e-9:
        raise RowError("bad-gold", f"has probabilities that sum to {total:.4g}, not 1.")
    if label is not None and not probabilities.get(label):
        raise RowError("bad-gold", f'has the gold label "{label}", but gives it no probability.')
    target = tuple(probabilities.get(name, 0) / total for name in question.labels)
    return replace(question, target=target, label=label)


def _read_probabilities(raw: object, question: Question) -> dict[str, float]:
    """Return the gold probabilities by label. A score may give them as a list, from its lowest level."""
    if raw is None:
        return {}
    if isinstance(raw, list) and question.type == SCORE:
        raw = dict(enumerate(raw))
    if not isinstance(raw, Mapping):
        raise RowError("bad-gold", "has probabilities that are not an object from label to number.")
    probabilities = {
        _read_gold_label(label, question): parse_if_json(value) for label, value in raw.items() if value is not None
    }
    for label, value in probabilities.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1 + SUM_TOLERANCE:
            quoted = json.dumps(value, ensure_ascii=False)
            raise RowError("bad-gold", f'gives "{label}" the probability {quoted}, which is not from 0 to 1.')
    return probabilities


def _read_gold_label(value: object, question: Question) -> str:
    """Return a label of the gold as the question spells it."""
    label = label_text(value).lower() if question.type == NOUL else label_text(value)
    if label not in question.labels:
        hint = suggest(label, question.labels)[:200]
        raise RowError("bad-gold", f'has the gold label "{label}", which is not one of its labels. {hint}')
    return label
