"""Parse a record's fields into a trace, and collect the facts that its pandera schema checks."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from goldline.arrays import strings
from goldline.kinds.fields import Field
from goldline.kinds.traces.cells import normalize_tool, parse_nested
from goldline.kinds.traces.forms import ANSWER_FIELDS, FORM_FIELDS, PROMPT_FIELDS, AssembledRecord, assemble
from goldline.schemas.messages import MalformedTraceError, get_role
from goldline.schemas.nested import escape_surrogates, is_encodable, parse_if_json
from goldline.schemas.traces import ASSISTANT, TURN_COLUMN_NAMES, ErrorRules, Trace, read_turns

TURNS_FIELD = Field(TURN_COLUMN_NAMES[0], TURN_COLUMN_NAMES[1:], required=True, alternative=ANSWER_FIELDS, nested=True)
_ALIASES = {"chosen": ("preferred_output",), "rejected": ("non_preferred_output",), "label": ("kto_tag",)}
_MESSAGES_PATTERN = r'(?s)^(\{.*"messages"\s*:\s*\[|\[\s*\{.*("role"\s*:\s*"(user|assistant)"|"call_id"\s*:))'
_NESTED_PATTERNS = {"instruction": None, "input": _MESSAGES_PATTERN, "output": _MESSAGES_PATTERN}
"""Alpaca's fields are text. In OpenAI's formats, two of the same names hold messages."""
_ASSEMBLED_FIELDS = tuple(
    Field(
        name,
        _ALIASES.get(name, ()),
        stored=False,
        nested=name not in _NESTED_PATTERNS,
        nested_pattern=_NESTED_PATTERNS.get(name),
        part_of="turns",
    )
    for name in FORM_FIELDS
)
FIELDS = (
    Field("id", ("trace_id",), trimmed=True),
    Field("task_id", trimmed=True),
    Field("reward", ("final_reward",), trimmed=True),
    TURNS_FIELD,
    Field("tools", nested=True),
    *_ASSEMBLED_FIELDS,
)
PREDICTION_FIELDS = tuple(replace(item, alternative=PROMPT_FIELDS) if item is TURNS_FIELD else item for item in FIELDS)

TRACE_COLUMNS = pa.schema(
    {
        "turns": pa.string(),
        "tools": pa.string(),
        "prompt_length": pa.int32(),
        "rejected_turns": pa.string(),
        "is_desirable": pa.bool_(),
    }
)
"""The columns that hold a trace once its record is assembled. An older dataset has only the first two."""


@dataclass
class ParsedTrace:
    """The outcome of parsing one record. Parsing stops at the first problem, and leaves the later facts as None."""

    turns_json: str | None
    tools_json: str | None
    assembled: AssembledRecord = field(default_factory=AssembledRecord)
    trace: Trace | None = None
    """The trace, if there was no problem."""
    turns_is_list: bool | None = None
    turn_problem: str | None = None
    """What is wrong with the first malformed turn."""
    tools_is_list: bool | None = None
    tools_is_encodable: bool | None = None
    broken_calls: Sequence[str] = ()
    """The name of a call in each reply that was masked because the call's arguments are not valid JSON."""


def parse_records(rows: pa.Table, rules: ErrorRules, needs_answer: bool = True) -> list[ParsedTrace]:
    """Assemble and parse each record, whatever its form."""
    present = [name for name in FORM_FIELDS if rows[name].null_count < len(rows)]
    records = rows.select(["turns", "tools", *present]).to_pylist()
    return [_parse_record(record, rules, needs_answer) for record in records]


def tabulate_traces(parsed: Sequence[ParsedTrace]) -> dict[str, pa.Array]:
    """Return the `TRACE_COLUMNS` of parsed records."""
    columns = [
        [row.turns_json for row in parsed],
        [row.tools_json for row in parsed],
        [row.assembled.prompt_length for row in parsed],
        [_to_json(row.assembled.rejected) if row.assembled.rejected else None for row in parsed],
        [row.assembled.label for row in parsed],
    ]
    return {column.name: pa.array(values, column.type) for column, values in zip(TRACE_COLUMNS, columns, strict=True)}


def read_traces(rows: pa.Table, rules: ErrorRules) -> list[Trace | None]:
    """Return the trace of each row that has the `TRACE_COLUMNS`, or None for one that can't be parsed."""
    traces: list[Trace | None] = []
    for row in rows.select([name for name in TRACE_COLUMNS.names if name in rows.column_names]).to_pylist():
        messages, tools = parse_if_json(row["turns"]), parse_if_json(row["tools"]) if row["tools"] else []
        if not isinstance(messages, list) or not isinstance(tools, list) or not is_encodable(tools):
            traces.append(None)
            continue
        rejected = parse_if_json(row.get("rejected_turns"))
        assembled = AssembledRecord(messages, row.get("prompt_length"), rejected, row.get("is_desirable"))
        try:
            traces.append(_make_trace(assembled, tools, rules))
        except MalformedTraceError:
            traces.append(None)
    return traces


def tabulate_facts(rows: pa.Table, parsed: Sequence[ParsedTrace]) -> pa.Table:
    """Build the table that the schemas in `goldline.schemas.rows.traces` validate."""
    assistant_turns = [row.trace.count_assistant_turns() if row.trace else None for row in parsed]
    return pa.table(
        {
            "reward": rows["reward"],
            "reward:number": pa.array(map(_parse_reward, rows["reward"].to_pylist()), pa.float64()),
            "turns": strings([row.turns_json or "" for row in parsed]),
            "turns:is_list": pa.array([row.turns_is_list for row in parsed], pa.bool_()),
            "turns:form_problem": strings([row.assembled.problem for row in parsed]),
            "turns:problem": strings([escape_surrogates(row.turn_problem) for row in parsed]),
            "turns:assistant_turns": pa.array(assistant_turns, pa.int32()),
            "tools": strings([row.tools_json for row in parsed]),
            "tools:is_list": pa.array([row.tools_is_list for row in parsed], pa.bool_()),
            "tools:is_encodable": pa.array([row.tools_is_encodable for row in parsed], pa.bool_()),
        }
    )


def _parse_record(record: Mapping[str, str | None], rules: ErrorRules, needs_answer: bool) -> ParsedTrace:
    parsed = ParsedTrace(record["turns"], record["tools"])
    as_json = parse_if_json(parsed.turns_json)
    turns = parse_nested(as_json) if isinstance(as_json, str) else as_json
    if parsed.turns_json is not None and not isinstance(turns, list):
        parsed.turns_is_list = False
        return parsed
    fields = {name: value for name in FORM_FIELDS if (value := record.get(name)) is not None}
    parsed.assembled = assembled = assemble(turns if isinstance(turns, list) else None, fields, needs_answer)
    # Even after a problem, what could be read of a held-out prompt keeps its copies out of train.
    if assembled.messages and assembled.messages is not as_json:
        parsed.turns_json = _to_json(assembled.messages)
    if assembled.problem:
        return parsed
    if assembled.tools:
        if parsed.tools_json and parse_nested(parsed.tools_json) not in ([], assembled.tools):
            assembled.problem = "it has one list of tools in input, and another beside it"
            return parsed
        parsed.tools_json = _to_json(assembled.tools)
    try:
        trace = _make_trace(assembled, [], rules)
    except MalformedTraceError as error:
        parsed.turn_problem = str(error)
        return parsed
    if needs_answer and (broken := _find_broken_calls(trace)):
        assembled.messages = _mask_replies(assembled.messages, broken)
        parsed.turns_json, parsed.broken_calls = _to_json(assembled.messages), list(broken.values())
        trace = _make_trace(assembled, [], rules)

    tools = parse_nested(parsed.tools_json) if parsed.tools_json else []
    parsed.tools_is_list = isinstance(tools, list)
    if isinstance(tools, list):
        parsed.tools_is_encodable = is_encodable(tools)
        if parsed.tools_is_encodable:
            trace.tools.extend(map(normalize_tool, tools))
            parsed.trace = trace
            if trace.tools and trace.tools != parse_if_json(parsed.tools_json):
                parsed.tools_json = _to_json(trace.tools)
    return parsed


def _make_trace(assembled: AssembledRecord, tools: list[Any], rules: ErrorRules) -> Trace:
    """Read the messages as turns. One message can be several turns, so the prompt is read to count its turns."""
    turns = read_turns(assembled.messages, rules)
    if assembled.prompt_length is None:
        return Trace(turns, tools)
    prompt = assembled.messages[: assembled.prompt_length]
    prompt_turns = len(read_turns(prompt, rules))
    try:
        rejected = read_turns(prompt + assembled.rejected, rules)[prompt_turns:] if assembled.rejected else []
    except MalformedTraceError as error:
        raise MalformedTraceError(f"With the rejected answer: {error}") from None
    return Trace(turns, tools, prompt_turns, tuple(rejected), assembled.label)


def _find_broken_calls(trace: Trace) -> dict[int, str]:
    """Find the target replies with a call that no server could parse. Return the call's name by the reply's number.

    Arguments that don't start like an object are free text, which a tool such as a code interpreter can take.
    """
    replies = (turn for turn in trace.turns if turn.role == ASSISTANT)
    return {
        number: call.name
        for number, reply in enumerate(replies)
        for call in reply.calls
        if reply.is_target and isinstance(call.arguments, str) and call.arguments.lstrip().startswith("{")
    }


def _mask_replies(messages: Sequence[Any], numbers: Collection[int]) -> list[Any]:
    reply_indices = [index for index, message in enumerate(messages) if get_role(message) == ASSISTANT]
    masked = {reply_indices[number] for number in numbers}
    return [message | {"weight": 0} if index in masked else message for index, message in enumerate(messages)]


def _to_json(value: object) -> str | None:
    return escape_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _parse_reward(text: str | None) -> float | None:
    """Return a reward as a number, with true as 1 and false as 0. Text that is not a number gives NaN."""
    if text is None:
        return None
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return math.nan
