"""Parse a record's JSON fields into a trace, and collect the facts that its pandera schema checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from goldline.arrays import strings
from goldline.kinds.fields import Field
from goldline.schemas.nested import escape_surrogates, is_encodable, parse_if_json
from goldline.schemas.traces import (
    TURN_COLUMN_NAMES,
    ErrorRules,
    MalformedTraceError,
    Trace,
    read_turns,
)

TURNS_FIELD = Field(TURN_COLUMN_NAMES[0], TURN_COLUMN_NAMES[1:], required=True, nested=True)
FIELDS = (
    Field("id", ("trace_id",), trimmed=True),
    Field("task_id", trimmed=True),
    Field("reward", ("final_reward",), trimmed=True),
    TURNS_FIELD,
    Field("tools", nested=True),
)


@dataclass(frozen=True)
class ParsedTrace:
    """The outcome of parsing one record. Parsing stops at the first problem, and leaves the later facts as None."""

    trace: Trace | None = None
    """The trace, if there was no problem."""
    turns_is_list: bool | None = None
    turn_problem: str | None = None
    """What is wrong with the first malformed turn."""
    tools_is_list: bool | None = None
    tools_is_encodable: bool | None = None


def parse_traces(rows: pa.Table, rules: ErrorRules) -> list[ParsedTrace]:
    """Parse the `turns` and `tools` of each row."""
    texts = zip(rows["turns"].to_pylist(), rows["tools"].to_pylist(), strict=True)
    return [_parse_trace(turns, tools, rules) for turns, tools in texts]


def tabulate_facts(rows: pa.Table, parsed: Sequence[ParsedTrace]) -> pa.Table:
    """Build the table that the schemas in `goldline.schemas.rows.traces` validate."""
    assistant_turns = [row.trace.count_assistant_turns() if row.trace else None for row in parsed]
    return pa.table(
        {
            "reward": rows["reward"],
            "reward:number": pa.array(map(_parse_reward, rows["reward"].to_pylist()), pa.float64()),
            "turns": rows["turns"],
            "turns:is_list": pa.array([row.turns_is_list for row in parsed], pa.bool_()),
            "turns:problem": strings([escape_surrogates(row.turn_problem) for row in parsed]),
            "turns:assistant_turns": pa.array(assistant_turns, pa.int32()),
            "tools": rows["tools"],
            "tools:is_list": pa.array([row.tools_is_list for row in parsed], pa.bool_()),
            "tools:is_encodable": pa.array([row.tools_is_encodable for row in parsed], pa.bool_()),
        }
    )


def _parse_trace(turns_json: str | None, tools_json: str | None, rules: ErrorRules) -> ParsedTrace:
    if turns_json is None:
        return ParsedTrace()
    raw_turns = parse_if_json(turns_json)
    if not isinstance(raw_turns, list):
        return ParsedTrace(turns_is_list=False)
    try:
        turns = read_turns(raw_turns, rules)
    except MalformedTraceError as error:
        return ParsedTrace(turns_is_list=True, turn_problem=str(error))
    tools = parse_if_json(tools_json) if tools_json else []
    if not isinstance(tools, list):
        return ParsedTrace(turns_is_list=True, tools_is_list=False)
    if not is_encodable(tools):
        return ParsedTrace(turns_is_list=True, tools_is_list=True, tools_is_encodable=False)
    return ParsedTrace(Trace(turns, tools), turns_is_list=True, tools_is_list=True, tools_is_encodable=True)


def _parse_reward(text: str | None) -> float | None:
    """Return a reward as a number, with true as 1 and false as 0. Text that is not a number gives NaN."""
    if text is None:
        return None
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return math.nan
