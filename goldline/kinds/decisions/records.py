"""Parse a record into a decision, and collect the facts that its pandera schema checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from goldline.arrays import strings
from goldline.kinds.decisions import tables
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.fields import Field
from goldline.schemas.decisions import RowError, read_questions, state_text
from goldline.schemas.nested import escape_surrogates, is_encodable, parse_if_json

ID_FIELD = Field("id", trimmed=True)
WORKFLOW_FIELD = Field("workflow", trimmed=True)
STATE_FIELD = Field("state", required=True, nested=True)
QUESTIONS_FIELD = Field("questions", required=True, nested=True)
GOLD_FIELD = Field("gold", required=True, nested=True)


@dataclass
class ParsedDecision:
    """The outcome of parsing one record. Parsing stops at the first problem, and leaves the later facts as None."""

    state: str | None
    questions: str | None = None
    gold: str | None = None
    questions_is_object: bool | None = None
    gold_is_object: bool | None = None
    question_problem: str | None = None
    gold_problem: str | None = None
    state_is_encodable: bool | None = None
    questions_is_encodable: bool | None = None
    gold_is_encodable: bool | None = None


def parse_decision(state: str | None, questions: str | None, gold: str | None = None) -> ParsedDecision:
    """Parse the JSON of a row's questions and gold, and note the first problem."""
    row = ParsedDecision(state, questions, gold)
    if state is None:
        return row
    parsed_questions = []
    if questions:
        raw_questions = parse_if_json(questions)
        raw_gold = {} if gold is None else parse_if_json(gold)
        row.questions_is_object = isinstance(raw_questions, Mapping)
        row.gold_is_object = isinstance(raw_gold, Mapping)
        if not (row.questions_is_object and row.gold_is_object):
            return row
        try:
            parsed_questions = read_questions(raw_questions, raw_gold)
        except RowError as error:
            if error.reason == "bad-question":
                row.question_problem = error.detail
            else:
                row.gold_problem = error.detail
            return row
    row.state_is_encodable = is_encodable(state_text(state))
    row.questions_is_encodable = is_encodable([vars(question) for question in parsed_questions])
    row.gold_is_encodable = is_encodable(gold)
    return row


def parse_table_row(
    record: Mapping[str, str | None], questions: str | None, settings: DecisionSettings
) -> ParsedDecision:
    """Convert a row of a plain table to a decision, and parse it. `questions` is None until the labels are known."""
    state = tables.read_state(record, settings.state)
    try:
        gold = tables.read_gold(record, settings)
    except RowError as error:
        return ParsedDecision(state, gold_problem=error.detail)
    return parse_decision(state, questions, gold)


def tabulate_facts(parsed: Sequence[ParsedDecision]) -> pa.Table:
    """Build the table that `goldline.schemas.rows.decisions.DECISION` validates."""
    return pa.table(
        {
            "state": strings([escape_surrogates(row.state) for row in parsed]),
            "state:is_encodable": pa.array([row.state_is_encodable for row in parsed], pa.bool_()),
            "questions": strings([escape_surrogates(row.questions) for row in parsed]),
            "questions:is_object": pa.array([row.questions_is_object for row in parsed], pa.bool_()),
            "questions:problem": strings([escape_surrogates(row.question_problem) for row in parsed]),
            "questions:is_encodable": pa.array([row.questions_is_encodable for row in parsed], pa.bool_()),
            "gold": strings([escape_surrogates(row.gold) for row in parsed]),
            "gold:is_object": pa.array([row.gold_is_object for row in parsed], pa.bool_()),
            "gold:problem": strings([escape_surrogates(row.gold_problem) for row in parsed]),
            "gold:is_encodable": pa.array([row.gold_is_encodable for row in parsed], pa.bool_()),
        }
    )
