"""The turns of an agent trace, and how to read them from Goldline's own format, OpenAI's or ShareGPT's."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from goldline.errors import InputError
from goldline.schemas.nested import is_encodable, parse_if_json

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
ROLES = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "model"), ASSISTANT),
    **dict.fromkeys((TOOL, "function", "observation", "ipython"), TOOL),
}
"""The role that each accepted spelling means."""
TURN_COLUMN_NAMES = ("turns", "messages", "traj", "conversations")
"""The names under which a record may hold its list of turns."""
DEFAULT_ERROR_PATTERN = "^Error"
DEFAULT_ERROR_KIND = "tool_error"


class MalformedTraceError(InputError):
    """The turns don't form a valid conversation."""


@dataclass(frozen=True)
class Call:
    """An assistant's call to a tool."""

    name: str
    arguments: Any
    """The parsed arguments, or the original text if the agent wrote something that isn't JSON."""
    id: str | None = None
    """The id by which the trace refers to the call, if it has one. Ids can repeat."""

    def as_function(self) -> dict[str, Any]:
        """Return the name and the arguments, as the `function` of a message's tool call."""
        return {"name": self.name, "arguments": self.arguments}


@dataclass(frozen=True)
class ToolError:
    """An error that a tool reported."""

    kind: str
    meta: Mapping[str, Any]
    """What is known about the error, such as its `message`, and the `tool` and `arguments` of the call."""


@dataclass(frozen=True)
class Turn:
    """One message of a conversation."""

    role: str
    content: str
    calls: tuple[Call, ...] = ()
    errors: tuple[ToolError, ...] = ()
    """For an assistant turn, the errors since the previous one. For any other turn, the error that it reports."""
    is_target: bool = True
    """Whether an assistant turn is trained on. It is false if the turn is masked, as by a `weight` of 0."""
    reasoning: str = ""
    """What the assistant thought before this reply, if the record holds that apart from the content."""
    call_id: str | None = None
    """For a tool result, the id of the call that it answers. Results are in the order of their calls."""
    tool_name: str | None = None
    """For a tool result, the name of the tool."""

    @property
    def is_recovery(self) -> bool:
        """Whether this is an assistant turn that responds to a tool error and is trained on."""
        return self.role == ASSISTANT and self.is_target and bool(self.errors)


@dataclass(frozen=True)
class Trace:
    """A conversation, with the definitions of its tools and any judgement of how it ends."""

    turns: list[Turn]
    """The whole conversation. For a preference pair, it is the prompt and then the chosen continuation."""
    tools: list[Any]
    prompt_turns: int = 0
    """For a preference pair or a labelled conversation, how many turns come before the continuation that is judged."""
    rejected: tuple[Turn, ...] = ()
    """For a preference pair, the rejected continuation of the prompt. The prompt's own turns are then masked."""
    label: bool | None = None
    """Whether the continuation is desirable, if the record says so. Where it is false, every turn is masked."""

    @property
    def rejected_turns(self) -> list[Turn]:
        """The whole conversation as it goes with the rejected continuation."""
        return [*self.turns[: self.prompt_turns], *self.rejected]

    def as_text(self) -> str:
        """Return the content and the calls of every turn but the system turns, each on a new line."""
        lines = []
        for turn in (*self.turns, *self.rejected):
            if turn.role != SYSTEM:
                lines.append(turn.content)
                lines += [f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in turn.calls]
        return "\n".join(lines)

    def count_assistant_turns(self) -> int:
        return sum(turn.role == ASSISTANT for turn in self.turns)

    def count_tool_errors(self) -> int:
        answered = sum(len(turn.errors) for turn in self.turns if turn.role == ASSISTANT)
        return answered + count_trailing_errors(self.turns)

    def count_recoveries(self) -> int:
        return sum(turn.is_recovery for turn in self.turns)


@dataclass(frozen=True)
class ErrorRules:
    """The regular expressions that recognize and classify errors in tool results."""

    pattern: str = DEFAULT_ERROR_PATTERN
    """A tool result that matches this is an error."""
    kinds: Mapping[str, str] = field(default_factory=dict)
    """A pattern for each kind of error. The first match wins, and its named groups are added to the error's `meta`."""

    def find_error(self, content: str, call: Call | None, is_flagged: bool) -> ToolError | None:
        """Return the error that a tool result reports, if any. `is_flagged` means that the trace marks it as one."""
        if not is_flagged and not re.search(self.pattern, content):
            return None
        meta = {"message": content, "tool": call.name if call else "", "arguments": call.arguments if call else {}}
        for kind, pattern in self.kinds.items():
            if match := re.search(pattern, content):
                return ToolError(kind, meta | match.groupdict(""))
        return ToolError(DEFAULT_ERROR_KIND, meta)


def read_turns(raw: Sequence[object], rules: ErrorRules = ErrorRules()) -> list[Turn]:
    """Read a conversation from its parsed JSON, and attach each tool error to the assistant turn that follows it.

    Calls and results are paired by order, because call ids can repeat. Raises `MalformedTraceError`, which names the
    first turn that is wrong.
    """
    turns: list[Turn] = []
    pending_calls: list[Call] = []
    unanswered_errors: tuple[ToolError, ...] = ()
    last_reply_had_calls = False
    for number, fields in enumerate(raw):
        try:
            if not isinstance(fields, Mapping):
                raise MalformedTraceError("is not an object with a role and a content")
            turn = _read_turn(fields)
            if turn.role == TOOL:
                # An agent that writes its calls as plain text has results with no call to pair with.
                if not pending_calls and (last_reply_had_calls or fields.get("tool_call_id")):
                    raise MalformedTraceError("is a tool result with no call before it")
                call = pending_calls.pop(0) if pending_calls else None
                tool_error = rules.find_error(turn.content, call, fields.get("is_error") is True)
                if tool_error and not turn.errors:
                    turn = replace(turn, errors=(tool_error,))
            elif pending_calls:
                raise MalformedTraceError(f'comes before the result of the call to "{pending_calls[0].name}"')
        except MalformedTraceError as error:
            raise MalformedTraceError(f"Turn {number} {error}.") from None
        if turn.role == ASSISTANT:
            turn = replace(turn, errors=_merge_errors(turn, turns, unanswered_errors))
            pending_calls = list(turn.calls)
            last_reply_had_calls = bool(turn.calls)
            unanswered_errors = ()
        else:
            unanswered_errors += turn.errors
        turns.append(turn)
    return turns


def read_user_messages(raw: object) -> list[str]:
    """Return the text of each user turn, even in a malformed conversation.

    A turn with no known role is left out, and so is any part of a turn that isn't text, such as an image.
    """
    turns = raw if isinstance(raw, list) else []
    user_turns = [fields for fields in turns if isinstance(fields, Mapping) and _get_role(fields) == USER]
    return [_find_text(_get_content(fields)) for fields in user_turns]


def count_trailing_errors(turns: Sequence[Turn]) -> int:
    """Count the tool errors that come after the last assistant turn."""
    last_reply = max((number for number, turn in enumerate(turns) if turn.role == ASSISTANT), default=-1)
    return sum(len(turn.errors) for turn in turns[last_reply + 1 :])


def _merge_errors(reply: Turn, earlier: Sequence[Turn], unanswered: tuple[ToolError, ...]) -> tuple[ToolError, ...]:
    """Return the errors that an assistant turn responds to.

    If the turn has a `tool_error` of its own, that describes the most recent error, and overrides what was detected.
    """
    if not reply.errors:
        return unanswered
    (declared,) = reply.errors
    previous_content = earlier[-1].content if earlier else ""
    detected_meta = unanswered[-1].meta if unanswered else {"message": previous_content}
    return (*unanswered[:-1], ToolError(declared.kind, {**detected_meta, **declared.meta}))


def _get_role(fields: Mapping[str, Any]) -> str | None:
    role_name = fields.get("role") or fields.get("from")
    return ASSISTANT if role_name == "function_call" else ROLES.get(str(role_name).strip().lower())


def _get_content(fields: Mapping[str, Any]) -> object:
    return fields.get("value") if fields.get("content") is None else fields["content"]


def _find_text(content: object) -> str:
    """Return what `_read_content` does for a valid user turn, and whatever text there is in any other."""
    if isinstance(content, int | float):
        return json.dumps(content)
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def _read_turn(fields: Mapping[str, Any]) -> Turn:
    """Read one turn. An error's message continues the sentence "Turn N ..."."""
    role_name = fields.get("role") or fields.get("from")
    if role_name == "function_call":  # ShareGPT gives tool calls a role of their own.
        calls = parse_if_json(fields.get("value") or fields.get("content"))
        return _read_turn({"role": ASSISTANT, "tool_calls": calls if isinstance(calls, list) else [calls]})
    role = _get_role(fields)
    if role is None:
        quoted = json.dumps(role_name, ensure_ascii=False)
        raise MalformedTraceError(f"has the role {quoted}, not system, user, assistant or tool")

    content = _read_content(_get_content(fields), role)
    raw_calls = parse_if_json(fields.get("tool_calls"))
    if not raw_calls:
        raw_calls = [fields["function_call"]] if fields.get("function_call") else []
    if not isinstance(raw_calls, list) or (raw_calls and role != ASSISTANT):
        raise MalformedTraceError("has `tool_calls`, which must be a list on an assistant turn")
    is_trained_on = fields.get("weight") != 0
    if role == ASSISTANT and is_trained_on and not raw_calls and not content.strip():
        raise MalformedTraceError("is an assistant turn with no text and no call")

    error_kind = fields.get("tool_error")
    meta = parse_if_json(fields.get("error_meta")) or {}
    if (error_kind and not isinstance(error_kind, str)) or not isinstance(meta, Mapping):
        raise MalformedTraceError("needs text as its `tool_error`, and an object as its `error_meta`")
    meta = {key: value for key, value in meta.items() if value is not None}
    errors: tuple[ToolError, ...] = ()
    if error_kind:
        errors = (ToolError(error_kind, meta if role == ASSISTANT else {"message": content} | meta),)

    turn = Turn(role, content, tuple(map(_read_call, raw_calls)), errors, is_trained_on)
    if not is_encodable([content, error_kind, meta, [vars(call) for call in turn.calls]]):
        raise MalformedTraceError("holds half of a surrogate pair, which is not valid text")
    return turn


def _read_content(value: object, role: str) -> str:
    """Return a turn's content as text. A list of text parts is joined, and a number or tool result becomes JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and value and all(map(_is_text_part, value)):
        return "".join(part["text"] for part in value)
    if role == TOOL or isinstance(value, int | float):
        return json.dumps(value, ensure_ascii=False)
    raise MalformedTraceError("has content that is not all text")


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _read_call(raw: object) -> Call:
    """Read a tool call, with or without OpenAI's `function` wrapper."""
    call = (raw.get("function") or raw) if isinstance(raw, Mapping) else None
    if not isinstance(call, Mapping) or not isinstance(call.get("name"), str) or not call["name"]:
        raise MalformedTraceError("has a call with no name")
    arguments = call.get("arguments")
    return Call(call["name"], {} if arguments in (None, "") else parse_if_json(arguments))
