"""The turns of a conversation, and how they are read from a record's list of messages."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from goldline.schemas.messages import (
    MalformedTraceError,
    Message,
    find_text,
    find_unused_keys,
    get_role,
    get_role_name,
    is_masked,
    read_content,
)
from goldline.schemas.nested import is_encodable, parse_if_json

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
TURN_COLUMN_NAMES = ("turns", "messages", "traj", "conversations")
"""The names under which a record may hold its list of turns."""
DEFAULT_ERROR_PATTERN = "^Error"
DEFAULT_ERROR_KIND = "tool_error"
_ARGUMENT_KEYS = ("arguments", "input", "parameters", "args")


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
    """How many turns come before the completion, or before the continuation that a pair or a label judges."""
    rejected: tuple[Turn, ...] = ()
    """For a preference pair, the rejected continuation of the prompt. The prompt's own turns are then masked."""
    label: bool | None = None
    """Whether the continuation is desirable, if the record says so. Where it is false, every turn is masked."""

    @property
    def rejected_turns(self) -> list[Turn]:
        """The whole conversation as it goes with the rejected continuation."""
        return [*self.turns[: self.prompt_turns], *self.rejected]

    def as_text(self) -> str:
        """Return the reasoning, content and calls of every turn but the system turns, each on a new line."""
        lines = []
        for turn in (*self.turns, *self.rejected):
            if turn.role != SYSTEM:
                lines += [turn.reasoning, turn.content] if turn.reasoning else [turn.content]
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


@dataclass(frozen=True)
class _ReadTurn:
    """A turn, with the message that it came from and that message's number in the record."""

    turn: Turn
    message: Message
    number: int


def read_turns(raw: Sequence[object], rules: ErrorRules = ErrorRules()) -> list[Turn]:
    """Read a conversation from its parsed JSON, and attach each tool error to the assistant turn that follows it.

    Results are put in the order of their calls. Raises `MalformedTraceError`, which names a turn that is wrong.
    """
    turns: list[Turn] = []
    results: list[_ReadTurn] = []
    last_calls: tuple[Call, ...] = ()
    pending_calls: list[Call] = []
    for read in _read_messages(raw):
        turn = read.turn
        if turn.role == TOOL:
            results.append(read)
            continue
        if results:
            turns += _pair_results(results, pending_calls, bool(last_calls), rules)
            results = []
        if pending_calls:
            name = pending_calls[0].name
            raise MalformedTraceError(f'Turn {read.number} comes before the result of the call to "{name}".')
        if turn.role == ASSISTANT:
            if errors := _merge_errors(turn, turns):
                turn = replace(turn, errors=errors)
            last_calls, pending_calls = turn.calls, list(turn.calls)
        turns.append(turn)
    return turns + _pair_results(results, pending_calls, bool(last_calls), rules) if results else turns


def read_user_messages(raw: object) -> list[str]:
    """Return the text of each user turn, even in a malformed conversation.

    A turn with no known role is left out, and so is any part of a turn that isn't text, such as an image.
    """
    return [find_text(message) for message in (raw if isinstance(raw, list) else []) if get_role(message) == USER]


def count_trailing_errors(turns: Sequence[Turn]) -> int:
    """Count the tool errors that come after the last assistant turn."""
    return len(_list_trailing_errors(turns))


def _list_trailing_errors(turns: Sequence[Turn]) -> tuple[ToolError, ...]:
    errors: tuple[ToolError, ...] = ()
    for turn in reversed(turns):
        if turn.role == ASSISTANT:
            break
        errors = turn.errors + errors
    return errors


def _merge_errors(reply: Turn, earlier: Sequence[Turn]) -> tuple[ToolError, ...]:
    """Return the errors that an assistant turn responds to.

    If the turn has a `tool_error` of its own, that describes the most recent error, and overrides what was detected.
    """
    unanswered = _list_trailing_errors(earlier)
    if not reply.errors:
        return unanswered
    (declared,) = reply.errors
    previous_content = earlier[-1].content if earlier else ""
    detected_meta = unanswered[-1].meta if unanswered else {"message": previous_content}
    return (*unanswered[:-1], ToolError(declared.kind, {**detected_meta, **declared.meta}))


def _pair_results(results: Sequence[_ReadTurn], pending: list[Call], has_calls: bool, rules: ErrorRules) -> list[Turn]:
    """Return consecutive tool results in the order of their calls, and remove those calls from `pending`.

    A result answers the first call that has its id. Results without an id take the other calls in order.
    `has_calls` says whether the last assistant turn made any calls.
    """
    calls_have_ids = all(call.id for call in pending)
    unanswered = dict(enumerate(pending))
    answers: dict[int, _ReadTurn] = {}
    unmatched = []
    for result in results:
        call_id = result.turn.call_id
        index = next((index for index, call in unanswered.items() if call_id and call.id == call_id), None)
        if index is None:
            unmatched.append(result)
        else:
            answers[index] = result
            del unanswered[index]
    without_call = []
    for result in unmatched:
        call_id = result.turn.call_id
        if unanswered and call_id and calls_have_ids:
            raise MalformedTraceError(f'Turn {result.number} answers "{call_id}", which is the id of no open call.')
        if unanswered:
            answers[index := min(unanswered)] = result
            del unanswered[index]
        elif has_calls or call_id:
            raise MalformedTraceError(f"Turn {result.number} is a tool result with no call before it.")
        else:  # An agent that writes its calls as plain text has results with no call to pair with.
            without_call.append(_finish_result(result, None, rules))
    turns = [_finish_result(answers[index], pending[index], rules) for index in sorted(answers)]
    # In ShareGPT's form, one observation holds the results of all the calls before it.
    answers_all = len(results) == 1 and get_role_name(results[0].message) == "observation"
    pending[:] = [] if answers_all else unanswered.values()
    return turns + without_call


def _finish_result(result: _ReadTurn, call: Call | None, rules: ErrorRules) -> Turn:
    """Give a tool result the id and name of its call, and the error that it reports."""
    turn = replace(result.turn, call_id=call.id, tool_name=call.name) if call else result.turn
    error = rules.find_error(turn.content, call, result.message.get("is_error") is True)
    return replace(turn, errors=(error,)) if error and not turn.errors else turn


def _read_messages(raw: Sequence[object]) -> Iterator[_ReadTurn]:
    for number, message in enumerate(raw):
        if type(message) is dict and (turn := _read_plain_message(message)):
            yield _ReadTurn(turn, message, number)
            continue
        try:
            if not isinstance(message, dict | Mapping):
                raise MalformedTraceError("is not an object with a role and a content")
            yield from _read_message(message, number)
        except MalformedTraceError as error:
            raise MalformedTraceError(f"Turn {number} {error}.") from None


def _read_plain_message(message: Message) -> Turn | None:
    """Read a message that has only a role and a text, as most do, at a third of the cost. Return None for any other."""
    role, text = message.get("role"), message.get("content")
    if len(message) == 2 and role in (USER, ASSISTANT, SYSTEM) and isinstance(text, str) and text.strip():
        return Turn(role, text) if text.isascii() or is_encodable(text) else None
    return None


def _read_message(message: Message, number: int) -> Iterator[_ReadTurn]:
    """Yield a turn for each tool result among a message's parts, and one for the rest of it.

    An error's message continues the sentence "Turn N ...".
    """
    role = get_role(message)
    if get_role_name(message) is None:
        raise MalformedTraceError(
            f'has no "role" or "from": {json.dumps(message, ensure_ascii=False, default=str):.80}'
        )
    if role is None:
        quoted = json.dumps(get_role_name(message), ensure_ascii=False)
        raise MalformedTraceError(f"has the role {quoted}, not system, user, assistant or tool")
    content = read_content(message, role)
    for result in content.results:
        yield from _read_message(result, number)
    if content.results and not content.text.strip():
        return

    is_target = not is_masked(message)
    if role == ASSISTANT and is_target and not content.calls and not content.text.strip():
        unused = "".join(f'; its "{key:.40}" is not read' for key in islice(find_unused_keys(message), 3))
        raise MalformedTraceError(f"is an assistant turn with no text and no call{unused}")
    calls = tuple(map(_read_call, content.calls))
    errors = _read_declared_error(message, role, content.text)
    call_id = _read_id(message.get("tool_call_id")) if role == TOOL else None
    tool_name = _read_id(message.get("name")) if role == TOOL else None
    structured = [vars(item) for item in (*calls, *errors)]
    if not is_encodable(f"{content.text}{content.reasoning}{call_id}{tool_name}") or not is_encodable(structured):
        raise MalformedTraceError("holds half of a surrogate pair, which is not valid text")
    turn = Turn(role, content.text, calls, errors, is_target, content.reasoning, call_id, tool_name)
    yield _ReadTurn(turn, message, number)


def _read_declared_error(message: Message, role: str, text: str) -> tuple[ToolError, ...]:
    """Return the error that a message's own `tool_error` and `error_meta` describe, if any."""
    if "tool_error" not in message and "error_meta" not in message:
        return ()
    kind = message.get("tool_error")
    meta = parse_if_json(message.get("error_meta")) or {}
    if (kind and not isinstance(kind, str)) or not isinstance(meta, Mapping):
        raise MalformedTraceError("needs text as its `tool_error`, and an object as its `error_meta`")
    meta = {key: value for key, value in meta.items() if value is not None}
    return (ToolError(kind, meta if role == ASSISTANT else {"message": text} | meta),) if kind else ()


def _read_call(raw: object) -> Call:
    """Read a tool call, with or without OpenAI's `function` wrapper."""
    outer = raw if isinstance(raw, Mapping) else {}
    call = outer.get("function") or outer
    if not isinstance(call, Mapping) or not isinstance(call.get("name"), str) or not call["name"]:
        raise MalformedTraceError("has a call with no name")
    arguments: object = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) not in (None, "")), {})
    return Call(call["name"], parse_if_json(arguments), _read_id(outer.get("id")))


def _read_id(value: object) -> str | None:
    return None if value in (None, "") else str(value)
