"""Typed questions about a state, their gold, and the sequence of tokens in which a model reads them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

from goldline.errors import InputError, suggest
from goldline.schemas.nested import parse_if_json

NOUL, CHOICE, SCORE = TYPES = ("noul", "choice", "score")
"""In the order of their ids."""
QUESTION_MARKER, LABEL_MARKER = MARKERS = ("<<q>>", "<<l>>")
SLOTS = {"lead": slice(1, None), "pair": slice(1, None, 2), "none": slice(None)}
"""For each layout, which of a question's blocks are labels. The others are dummies."""
SUM_TOLERANCE = 0.02
"""Rounded probabilities may miss 1 by this much. They are scaled to meet it."""


class RowError(InputError):
    """Why a row can't be used: the ledger's reason, and its detail."""

    def __str__(self) -> str:
        return str(self.args[1])


@dataclass(frozen=True)
class Question:
    name: str
    type: str
    instructions: str
    labels: tuple[str, ...]
    descriptions: tuple[str, ...]
    target: tuple[float, ...] | None = None
    """The gold's probability of each label."""
    label: str | None = None
    """The one that the gold names, if it does."""


@dataclass(frozen=True)
class DecisionSequence:
    ids: list[int]
    questions: tuple[Question, ...]
    blocks: tuple[tuple[tuple[int, int], ...], ...]
    """For each question, each label's span of `ids`, which starts with its marker."""
    state_end: int
    cut: int = 0
    """How many of the state's last tokens are left out."""

    @classmethod
    def of(cls, ids: list[int], questions: Sequence[Question], markers: Sequence[int], slots: str) -> Self:
        """`markers` are their ids, which no user's text gives."""
        bounds, blocks = [at for at, token in enumerate(ids) if token in markers], list[list[tuple[int, int]]]()
        for start, stop in pairwise([*bounds, len(ids) - 1]):
            if ids[start] == markers[0]:
                blocks.append([])
            else:
                blocks[-1].append((start, stop))
        return cls(ids, tuple(questions), tuple(tuple(spans[SLOTS[slots]]) for spans in blocks), bounds[0])


def state_text(state: object) -> str:
    """Text as it is, and JSON with sorted keys, also where it came inside a string."""
    value = parse_if_json(state)
    if isinstance(state, str) and not isinstance(value, Mapping | list):
        return state
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def read_questions(questions: object, gold: object = None) -> list[Question]:
    """Sorted by name. A null stands for an absent question, label or gold, as in a Parquet struct."""
    asked, answers = _entries(questions, "questions"), _entries({} if gold is None else gold, "gold")
    if not asked:
        raise RowError("bad-question", "It has no question.")
    for name in sorted(answers.keys() - asked.keys()):
        raise RowError("bad-gold", f'Question "{name}" has gold, and is not asked. {suggest(name, asked)}')
    read = []
    for name in sorted(asked):
        try:
            question = _question(name, asked[name])
            read.append(_with_gold(question, answers[name]) if name in answers else question)
        except RowError as fault:
            raise RowError(fault.args[0], f'Question "{name}" {fault}') from None
    return read


def label_text(value: object) -> str:
    """As JSON spells it, for a label that isn't text."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return whole if isinstance(whole, str) else json.dumps(whole, sort_keys=True, ensure_ascii=False)


def _entries(value: object, field: str) -> dict[str, Any]:
    if not isinstance(value := parse_if_json(value), Mapping):
        raise RowError("invalid", f"{field} is not an object in JSON, by the questions' names")
    return {str(name): one for name, one in value.items() if one is not None}


def _question(name: str, fields: object) -> Question:
    if not isinstance(fields := parse_if_json(fields), Mapping):
        raise RowError("bad-question", "is not an object with a type and instructions.")
    if (kind := str(fields.get("type")).strip().lower()) not in TYPES:
        given = json.dumps(fields.get("type"), ensure_ascii=False)
        raise RowError("bad-question", f"has the unknown type {given}. {suggest(kind, TYPES)}")
    if not (instructions := _description(fields.get("instructions"))).strip():
        raise RowError("bad-question", "has no instructions.")
    criteria = _criteria(kind, parse_if_json(fields.get("criteria")))
    return Question(name, kind, instructions, tuple(criteria), tuple(map(_description, criteria.values())))


def _criteria(kind: str, given: object) -> dict[str, object]:
    if kind == NOUL:
        named = {label_text(key).lower(): one for key, one in given.items()} if isinstance(given, Mapping) else {}
        if (given and not named) or named.keys() - {"false", "true"}:
            raise RowError("bad-question", "is a noul, whose criteria can only describe false and true.")
        return {label: named.get(label) for label in ("false", "true")}
    if isinstance(given, Mapping):
        given = {label: about for label, about in given.items() if about is not None}
    if not given:
        raise RowError("bad-question", f"is a {kind} with no criteria.")
    if kind == SCORE and isinstance(given, list):
        criteria = {str(number): one for number, one in enumerate(given)}
    elif kind == CHOICE and isinstance(given, Mapping | list):
        pairs = given.items() if isinstance(given, Mapping) else ((label, None) for label in given)
        criteria = dict(sorted(((label_text(label), one) for label, one in pairs), key=lambda pair: pair[0]))
    else:
        form = "a list of descriptions, from the lowest" if kind == SCORE else "an object from label to description"
        raise RowError("bad-question", f"is a {kind}, whose criteria must be {form}.")
    if len(criteria) < 2:
        raise RowError("bad-question", "has only one label.")
    return criteria


def _description(value: object) -> str:
    return "" if value is None else label_text(value)


def _with_gold(question: Question, gold: object) -> Question:
    fields = gold if isinstance(gold, Mapping) else {"label": gold}
    named, given = fields.get("label"), parse_if_json(fields.get("probabilities"))
    label = None if named is None else _known(named, question)
    if isinstance(given, list) and question.type == SCORE:
        given = dict(enumerate(given))
    if given is not None and not isinstance(given, Mapping):
        raise RowError("bad-gold", "has probabilities that are not an object from label to number.")
    chances = {_known(key, question): parse_if_json(one) for key, one in (given or {}).items() if one is not None}
    if not chances and label is None:
        if any(one is not None for key, one in fields.items() if key != "probabilities"):
            raise RowError("bad-gold", "has gold with neither a `label` nor `probabilities`.")
        return question
    chances = chances or {str(label): 1}
    for key, one in chances.items():
        if isinstance(one, bool) or not isinstance(one, int | float) or not 0 <= one <= 1 + SUM_TOLERANCE:
            raise RowError("bad-gold", f'gives "{key}" the probability {json.dumps(one)}, which is not from 0 to 1.')
    if abs((total := math.fsum(chances.values())) - 1) > SUM_TOLERANCE + 1e-9:
        raise RowError("bad-gold", f"has probabilities that sum to {total:.4g}, not 1.")
    if label is not None and not chances.get(label):
        raise RowError("bad-gold", f'has the gold label "{label}", and gives it no probability.')
    return replace(question, target=tuple(chances.get(one, 0) / total for one in question.labels), label=label)


def _known(value: object, question: Question) -> str:
    label = label_text(value).lower() if question.type == NOUL else label_text(value)
    if label not in question.labels:
        hint = suggest(label, question.labels)[:200]
        raise RowError("bad-gold", f'has the gold label "{label}", which is outside its criteria. {hint}')
    return label
