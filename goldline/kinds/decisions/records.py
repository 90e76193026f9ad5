"""Parse records into decisions, and collect the facts that `goldline.schemas.rows.decisions.DECISION` checks."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.kinds.decisions import tables
from goldline.kinds.decisions.distinct import Column, find_distinct
from goldline.kinds.decisions.questions import read_question_set
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.fields import Field
from goldline.schemas.decisions import RowError, state_text
from goldline.schemas.nested import escape_surrogates, is_encodable, parse_if_json

ID_FIELD = Field("id", trimmed=True)
WORKFLOW_FIELD = Field("workflow", trimmed=True)
STATE_FIELD = Field("state", required=True, nested=True)
QUESTIONS_FIELD = Field("questions", required=True, nested=True)
GOLD_FIELD = Field("gold", required=True, nested=True)


@dataclass
class _Facts:
    """What parsing finds out about a record. It stops at the first problem, and leaves the later facts as None."""

    questions: str | None = None
    gold: str | None = None
    questions_is_object: bool | None = None
    gold_is_object: bool | None = None
    question_problem: str | None = None
    gold_problem: str | None = None
    state_is_encodable: bool | None = None
    questions_is_encodable: bool | None = None
    gold_is_encodable: bool | None = None


def parse_decisions(states: Column, questions: Column, golds: Column | None = None) -> pa.Table:
    """Return each row's `state`, `questions` and `gold`, with the facts about them."""
    golds = pa.nulls(len(states), pa.string()) if golds is None else golds
    combinations, indices = find_distinct(_find_encodable(states), questions, golds)
    facts = [_parse_decision(*combination) for combination in combinations]
    return _tabulate(facts).take(indices).add_column(0, "state", states)


def parse_table(rows: pa.Table, questions: str | None, settings: DecisionSettings) -> pa.Table:
    """Do the same as `parse_decisions` for a plain table. `questions` is None until the labels are known."""
    states = tables.read_states(rows, settings.state)
    gold_columns = [rows[field.name] for field in tables.make_gold_fields(settings)]
    combinations, indices = find_distinct(_find_encodable(states), *gold_columns)
    facts = []
    for state_is_encodable, *gold_cells in combinations:
        try:
            facts.append(_parse_decision(state_is_encodable, questions, tables.read_gold(gold_cells, settings)))
        except RowError as error:
            facts.append(_Facts(gold_problem=error.detail))
    return _tabulate(facts).take(indices).add_column(0, "state", states)


def _find_encodable(states: Column) -> pa.Array:
    """Return whether each state has a UTF-8 form once its JSON is parsed, or null for a null state."""
    # Arrow's text is valid UTF-8, so half of a surrogate pair can only come from an escape such as \ud83d.
    has_escape = pc.match_substring_regex(contiguous(states), r"\\u[dD]")
    is_valid = [is_encodable(state_text(state)) for state in states.filter(has_escape).to_pylist()]
    return pc.replace_with_mask(pc.invert(has_escape), has_escape, pa.array(is_valid, pa.bool_()))


def _parse_decision(state_is_encodable: bool | None, questions: str | None, gold: str | None) -> _Facts:
    """Check a row's questions and gold, and note the first problem. `state_is_encodable` is None without a state."""
    facts = _Facts(questions, gold)
    if state_is_encodable is None:
        return facts
    question_set = read_question_set(questions)
    if questions:
        facts.questions_is_object = question_set.is_object
        try:
            question_set.list_answered(gold)
        except RowError as error:
            facts.gold_is_object = gold is None or isinstance(parse_if_json(gold), dict)
            if not (facts.questions_is_object and facts.gold_is_object):
                return facts
            if error.reason == "bad-question":
                facts.question_problem = error.detail
            else:
                facts.gold_problem = error.detail
            return facts
        facts.gold_is_object = True
    facts.state_is_encodable = state_is_encodable
    facts.questions_is_encodable = question_set.is_encodable
    facts.gold_is_encodable = is_encodable(gold)
    return facts


def _tabulate(rows: Sequence[_Facts]) -> pa.Table:
    return pa.table(
        {
            "state:is_encodable": pa.array([row.state_is_encodable for row in rows], pa.bool_()),
            "questions": _to_column([row.questions for row in rows]),
            "questions:is_object": pa.array([row.questions_is_object for row in rows], pa.bool_()),
            "questions:problem": _to_column([row.question_problem for row in rows]),
            "questions:is_encodable": pa.array([row.questions_is_encodable for row in rows], pa.bool_()),
            "gold": _to_column([row.gold for row in rows]),
            "gold:is_object": pa.array([row.gold_is_object for row in rows], pa.bool_()),
            "gold:problem": _to_column([row.gold_problem for row in rows]),
            "gold:is_encodable": pa.array([row.gold_is_encodable for row in rows], pa.bool_()),
        }
    )


def _to_column(texts: Sequence[str | None]) -> pa.Array:
    """Make a column of texts that may hold surrogates. Each distinct one is encoded only once."""
    numbers = {text: number for number, text in enumerate(set(texts))}
    distinct = strings(list(map(escape_surrogates, numbers)))
    return distinct.take(pa.array([numbers[text] for text in texts], pa.int64()))
