"""A trace's turns, read from the native form, OpenAI's or ShareGPT's."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from goldline.errors import InputError
from goldline.schemas.nested import parse_if_json

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
ROLES = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "model"), ASSISTANT),
    **dict.fromkeys((TOOL, "function", "observation", "ipython"), TOOL),
}
TURNS = ("turns", "messages", "traj", "conversations")
"""The names of a record's list of turns."""
ERROR_PATTERN, ANY_ERROR = "^Error", "tool_error"


class MalformedTraceError(InputError):
    """Turns that make no conversation."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Any
    """Parsed, unless the agent wrote something that isn't JSON."""


@dataclass(frozen=True)
class ToolError:
    kind: str
    meta: Mapping[str, Any]


@dataclass(frozen=True)
class Turn:
    role: str
    content: str
    calls: tuple[Call, ...] = ()
    errors: tuple[ToolError, ...] = ()
    """Those since the last assistant turn, for an assistant's; for any other, the one that it reports."""
    taught: bool = True
    """False for an assistant turn with a `weight` of 0."""

    @property
    def is_recovery(self) -> bool:
        return self.role == ASSISTANT and self.taught and bool(self.errors)


@dataclass(frozen=True)
class ErrorRules:
    pattern: str = ERROR_PATTERN
    """Finds the tool results that are errors."""
    kinds: Mapping[str, str] = field(default_factory=dict)
    """A pattern for each kind. Its named groups join the error's meta."""

    def error_in(self, content: str, call: Call | None, flagged: bool) -> tuple[ToolError, ...]:
        if not flagged and not re.search(self.pattern, content):
            return ()
        meta = {"message": content, "tool": call.name if call else "", "arguments": call.arguments if call else {}}
        for kind, pattern in self.kinds.items():
            if found := re.search(pattern, content):
                return (ToolError(kind, meta | found.groupdict("")),)
        return (ToolError(ANY_ERROR, meta),)


def read_turns(raw: Sequence[object], rules: ErrorRules = ErrorRules()) -> list[Turn]:
    """Calls and results are paired by order, since ids can repeat."""
    turns, waiting, unanswered = list[Turn](), list[Call](), tuple[ToolError, ...]()
    calling = False
    for number, fields in enumerate(raw):
        try:
            if not isinstance(fields, Mapping):
                raise MalformedTraceError("is not an object with a role and a content")
            turn = _turn(fields)
            if turn.role == TOOL:
                # An agent that writes its calls as plain text has results with no call to pair with.
                if not waiting and (calling or fields.get("tool_call_id")):
                    raise MalformedTraceError("is a result with no call before it")
                call = waiting.pop(0) if waiting else None
                found = rules.error_in(turn.content, call, fields.get("is_error") is True)
                turn = replace(turn, errors=turn.errors or found)
            elif waiting:
                raise MalformedTraceError(f'comes before the result of the call to "{waiting[0].name}"')
        except MalformedTraceError as fault:
            raise MalformedTraceError(f"Turn {number} {fault}.") from None
        if turn.role == ASSISTANT:
            # The turn's own mark is about the last error, and has the last word.
            own = [ToolError(e.kind, _meta_before(turns, unanswered) | dict(e.meta)) for e in turn.errors]
            turn = replace(turn, errors=(*unanswered[:-1], *own) if own else unanswered)
            waiting, unanswered, calling = list(turn.calls), (), bool(turn.calls)
        else:
            unanswered += turn.errors
        turns.append(turn)
    return turns


def last_errors(turns: Sequence[Turn]) -> int:
    """How many errors no reply follows."""
    last = max((number for number, turn in enumerate(turns) if turn.role == ASSISTANT), default=-1)
    return sum(len(turn.errors) for turn in turns[last + 1 :])


def _meta_before(turns: Sequence[Turn], unanswered: Sequence[ToolError]) -> dict[str, Any]:
    return dict(unanswered[-1].meta) if unanswered else {"message": turns[-1].content if turns else ""}


def _turn(fields: Mapping[str, Any]) -> Turn:
    if (given := fields.get("role") or fields.get("from")) == "function_call":
        calls = parse_if_json(fields.get("value") or fields.get("content"))
        return _turn({"role": ASSISTANT, "tool_calls": calls if isinstance(calls, list) else [calls]})
    if (role := ROLES.get(str(given).strip().lower())) is None:
        raise MalformedTraceError(
            f"has the role {json.dumps(given, ensure_ascii=False)}, not system, user, assistant or tool"
        )
    content = _content(fields.get("value") if fields.get("content") is None else fields["content"], role)
    listed = parse_if_json(fields.get("tool_calls")) or list(filter(None, [fields.get("function_call")]))
    if not isinstance(listed, list) or (listed and role != ASSISTANT):
        raise MalformedTraceError("has `tool_calls` that are not an assistant's list of calls")
    if role == ASSISTANT and not listed and not content.strip() and fields.get("weight") != 0:
        raise MalformedTraceError("is an assistant's, with no text and no call")
    kind, meta = fields.get("tool_error"), parse_if_json(fields.get("error_meta")) or {}
    if (kind and not isinstance(kind, str)) or not isinstance(meta, Mapping):
        raise MalformedTraceError("needs text as its `tool_error`, and an object as its `error_meta`")
    meta = {key: value for key, value in meta.items() if value is not None}
    errors = (ToolError(kind, meta if role == ASSISTANT else {"message": content} | meta),) if kind else ()
    turn = Turn(role, content, tuple(map(_call, listed)), errors, fields.get("weight") != 0)
    try:
        json.dumps([content, kind, meta, list(map(vars, turn.calls))], ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise MalformedTraceError("holds half of a surrogate pair, which is no text") from None
    return turn


def _content(value: object, role: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and value and all(map(_is_text_part, value)):
        return "".join(part["text"] for part in value)
    if role == TOOL or isinstance(value, int | float):
        return json.dumps(value, ensure_ascii=False)
    raise MalformedTraceError("has a content that is not all text")


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _call(raw: object) -> Call:
    call = raw.get("function") or raw if isinstance(raw, Mapping) else None
    if not isinstance(call, Mapping) or not isinstance(call.get("name"), str) or not call["name"]:
        raise MalformedTraceError("has a call with no name")
    return Call(call["name"], {} if call.get("arguments") in (None, "") else parse_if_json(call["arguments"]))
