"""Converting a conversation's turns to the messages that one chat template takes.

A conversation is passed on as it is wherever the template allows. Each change that has to be made gets a ledger note.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from goldline.schemas.traces import ASSISTANT, SYSTEM, TOOL, USER, Call, Turn
from goldline.tokenizing.chat import Message, TemplateRefusal
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.traits import THINK_END, THINK_START, CallStyle, TemplateTraits, format_value

_STRICT_ID = re.compile("[A-Za-z0-9]{9}")
"""The form of call id that the strictest templates, Mistral's, accept."""
_THINK_TAGS = re.compile(f"({THINK_START}|{THINK_END})")


@dataclass(frozen=True)
class Conversation:
    """One form in which a conversation can be given to the template. Its text is shielded."""

    turns: Sequence[Turn]
    tools: Sequence[Any] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    """The ledger's notes on how this form differs from the record."""

    def with_note(self, name: str, detail: str) -> Self:
        return replace(self, notes={**self.notes, name: detail})


def generate_forms(turns: Sequence[Turn], tools: Sequence[Any], encoder: Encoder) -> Iterator[Conversation]:
    """Yield ever simpler forms of a conversation, starting with the one that is closest to the original.

    Whether tool calls are written as text depends on the template alone, so a dataset never has two syntaxes for them.
    """
    traits = encoder.traits
    shielded = [_shield_turn(turn, encoder) for turn in turns]
    conversation = Conversation(shielded, _shield_value(list(tools), encoder))
    if tools or any(turn.calls or turn.role == TOOL for turn in turns):
        conversation = _adapt_tools(conversation, traits)
    changed_texts = (turn.content for turn, safe in zip(turns, shielded, strict=True) if turn.content != safe.content)
    if token := next(filter(None, map(encoder.find_special_token, changed_texts)), None):
        detail = f"its text has {token}, which is tokenized as ordinary characters."
        conversation = conversation.with_note("special-tokens", detail)
    turns = conversation.turns
    has_system_turn = any(turn.role == SYSTEM for turn in turns)

    if traits.takes_system_turn or not has_system_turn:
        yield conversation
        if len(joined := _join_consecutive_turns(turns)) < len(turns):
            detail = "the chat template doesn't take two turns of one role in a row."
            yield replace(conversation, turns=joined).with_note("turns-joined", detail)
    if has_system_turn:
        joined = _join_consecutive_turns([replace(turn, role=USER) if turn.role == SYSTEM else turn for turn in turns])
        detail = "the chat template has no place for its system turn, which became the user's words."
        yield replace(conversation, turns=joined).with_note("turns-joined", detail)


def make_message(turn: Turn, traits: TemplateTraits) -> Message:
    """Convert one turn of a `Conversation` to a message."""
    if turn.reasoning and traits.reasoning_goes_in_content:
        frame = traits.frame(None)
        message = traits.make_message(turn.role, frame.unwritten + frame.open_answer(turn.reasoning) + turn.content)
    else:
        message = traits.make_message(turn.role, turn.content, turn.reasoning)
    if turn.calls:
        return traits.add_calls(message, turn.calls, traits.call_style or CallStyle())
    if turn.call_id:
        message["tool_call_id"] = turn.call_id
    if turn.tool_name:
        message["name"] = turn.tool_name
    return message


def _adapt_tools(conversation: Conversation, traits: TemplateTraits) -> Conversation:
    """Put the calls and definitions of tools into the template's form, or into the text if it has no syntax."""
    turns, tools = conversation.turns, conversation.tools
    if traits.call_style is None:
        if traits.lists_tools and not any(turn.calls or turn.role == TOOL for turn in turns):
            return conversation
        note = {"calls-as-text": "the chat template has no syntax for tool calls."}
        if traits.lists_tools:
            return Conversation(_write_tools_as_text(turns, ()), tools, note)
        return Conversation(_write_tools_as_text(turns, tools), notes=note)

    if not traits.takes_parallel_calls and any(len(turn.calls) > 1 for turn in turns):
        raise TemplateRefusal.because("it takes only one tool call in a turn")
    if not traits.lists_bare_functions:
        tools = [_wrap_function(tool) for tool in tools]
    notes = {"tools-dropped": "the chat template has no place for the definitions of tools."}
    return Conversation(_assign_ids(turns, traits.call_style), tools, notes if tools and not traits.lists_tools else {})


def _wrap_function(tool: Any) -> Any:
    is_bare = isinstance(tool, Mapping) and "name" in tool and "function" not in tool
    return {"type": "function", "function": tool} if is_bare else tool


def _assign_ids(turns: Sequence[Turn], style: CallStyle) -> list[Turn]:
    """Give new ids to a turn's calls and their results, if the template would refuse or confuse the ones they have."""
    assigned: list[Turn] = []
    pending: list[Call] = []
    for number, turn in enumerate(turns):
        if turn.role == ASSISTANT:
            ids = [call.id or "" for call in turn.calls]
            pending = []
            if len(set(ids)) < len(ids) or (style.needs_ids and not all(map(_STRICT_ID.fullmatch, ids))):
                pending = [replace(call, id=f"c{number:05}{index:03}") for index, call in enumerate(turn.calls)]
                turn = replace(turn, calls=tuple(pending))
        elif turn.role == TOOL and pending:
            turn = replace(turn, call_id=pending.pop(0).id)
        assigned.append(turn)
    return assigned


def _write_tools_as_text(turns: Sequence[Turn], tools: Sequence[Any]) -> list[Turn]:
    """Write tool definitions, calls and results into the turns' text, for a template that does not support tools."""
    plain_turns = []
    for turn in turns:
        if turn.role == TOOL:
            plain_turns.append(Turn(USER, _wrap_in_tag("tool_response", turn.content)))
        else:
            parts = [turn.content, *(_wrap_in_tag("tool_call", call.as_function()) for call in turn.calls)]
            plain_turns.append(replace(turn, content="\n".join(part for part in parts if part), calls=()))
    if tools:
        definitions = _wrap_in_tag("tools", list(tools))
        if plain_turns[0].role == SYSTEM:
            plain_turns[0] = Turn(SYSTEM, f"{plain_turns[0].content}\n{definitions}")
        else:
            plain_turns.insert(0, Turn(SYSTEM, definitions))
    return plain_turns


def _wrap_in_tag(tag: str, value: object) -> str:
    return f"<{tag}>\n{format_value(value)}\n</{tag}>"


def _join_consecutive_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Merge consecutive system turns, and consecutive user turns, for a template that needs roles to alternate."""
    joined: list[Turn] = []
    for turn in turns:
        if joined and turn.role == joined[-1].role and turn.role in (SYSTEM, USER):
            joined[-1] = Turn(turn.role, f"{joined[-1].content}\n{turn.content}")
        else:
            joined.append(turn)
    return joined


def _shield_turn(turn: Turn, encoder: Encoder) -> Turn:
    """Apply `Encoder.shield` to all of a turn's text, except for the tags around an assistant's thought."""
    content = encoder.shield(turn.content)
    if content != turn.content and turn.role == ASSISTANT:
        parts = _THINK_TAGS.split(turn.content)
        content = "".join(part if index % 2 else encoder.shield(part) for index, part in enumerate(parts))
    if content == turn.content and not (turn.calls or turn.reasoning or turn.role == TOOL):
        return turn
    calls = tuple(Call(*_shield_value([call.name, call.arguments, call.id], encoder)) for call in turn.calls)
    reasoning, call_id, tool_name = _shield_value([turn.reasoning, turn.call_id, turn.tool_name], encoder)
    return replace(turn, content=content, calls=calls, reasoning=reasoning, call_id=call_id, tool_name=tool_name)


def _shield_value(value: Any, encoder: Encoder) -> Any:
    """Apply `Encoder.shield` to every string in a JSON value, keys included."""
    if isinstance(value, str):
        return encoder.shield(value)
    if isinstance(value, dict):
        return {_shield_value(key, encoder): _shield_value(member, encoder) for key, member in value.items()}
    return [_shield_value(member, encoder) for member in value] if isinstance(value, list) else value
