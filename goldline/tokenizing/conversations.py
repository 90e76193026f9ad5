"""Tokenizing a conversation of many turns, under any chat template.

The loss mask needs to know which tokens are the assistant's, and few templates mark them. So the conversation is
rendered with a placeholder for each reply, and cut at the placeholders into *leads*: the text that comes before each
reply. Each reply is then rendered separately.

If the template refuses a conversation, or leaves out a part of it, simpler forms of the conversation are tried.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from goldline.schemas.traces import ASSISTANT, SYSTEM, TOOL, USER, Call, Turn
from goldline.tokenizing.chat import ANSWER_PLACEHOLDER, Message, TemplateRefusal
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange

# These are rendered to find out how a template behaves.
_PROBE_QUESTION = {"role": USER, "content": "?"}
_PROBE_ANSWER = {"role": ASSISTANT, "content": ANSWER_PLACEHOLDER}
_PROBE_TOOL_CALL = Turn(ASSISTANT, "", (Call("some_tool", {"some_key": "some_value"}),))


@dataclass(frozen=True)
class RenderedConversation:
    """A conversation as the template's text, cut into one lead and one reply for each assistant turn."""

    leads: list[str]
    """The text between each reply and the reply before it."""
    replies: list[str]
    hint_placeholder: str
    """The text that marks, in a lead, the end of the last turn before the reply. A hint can be inserted there."""
    changes: tuple[str, ...] = ()
    """The ledger's notes for the simplifications that the template needed, such as `turns-joined`."""


@dataclass(frozen=True)
class _Variant:
    """One form in which a conversation can be given to the template."""

    turns: Sequence[Turn]
    tools: Sequence[Any] = ()
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _ReplyFrame:
    """The text that a template puts around the reply in a conversation of one question."""

    before: str
    last_reply_prefix: str
    """Extra text after `before` that only a conversation's last reply gets, such as an empty `<think>` block."""
    after: str


class ConversationTokenizer:
    """Turns a conversation into one `Exchange` of token ids for each assistant turn."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def encode(
        self, turns: Sequence[Turn], tools: Sequence[Any] = (), hints: Mapping[int, str] | None = None
    ) -> list[Exchange]:
        """Render and tokenize a conversation.

        `hints` maps the index of an assistant turn to a text, which is appended to the turn before it.
        """
        return self.tokenize(turns, self.render(turns, tools), hints)

    def render(self, turns: Sequence[Turn], tools: Sequence[Any]) -> RenderedConversation:
        """Render a conversation in the first form that the template accepts, or else raise `TemplateRefusal`."""
        for variant in self._generate_variants(turns, tools):
            try:
                return self._render_variant(variant)
            except TemplateRefusal as refusal:
                last_refusal = refusal
        raise last_refusal

    def tokenize(
        self, turns: Sequence[Turn], rendered: RenderedConversation, hints: Mapping[int, str] | None = None
    ) -> list[Exchange]:
        """Tokenize what `render` returned for these turns. `hints` is as for `encode`."""
        encoder = self._encoder
        hints = hints or {}
        reply_indices = [index for index, turn in enumerate(turns) if turn.role == ASSISTANT]
        exchanges: list[Exchange] = []
        for index, lead, reply in zip(reply_indices, rendered.leads, rendered.replies, strict=True):
            # Spaces at the end of a lead belong to the reply's first token.
            stripped_lead = lead.rstrip(" ")
            spaces = lead[len(stripped_lead) :]
            earlier_turns, _, reply_header = stripped_lead.partition(rendered.hint_placeholder)
            preceding = encoder.stop_text if exchanges else ""

            hint_span = None
            if hint := hints.get(index):
                turn_ids = encoder.ids(earlier_turns + "\n", preceding)
                hint_ids = encoder.ids(encoder.shield(hint), preceding=earlier_turns + "\n")
                lead_ids = turn_ids + hint_ids + encoder.ids(reply_header, preceding=".")
                hint_span = (len(turn_ids), len(turn_ids) + len(hint_ids))
            else:
                lead_ids = encoder.ids(earlier_turns + reply_header, preceding)

            if not exchanges and lead_ids[: len(encoder.bos_ids)] != encoder.bos_ids:
                lead_ids = encoder.bos_ids + lead_ids
                if hint_span:
                    hint_span = (hint_span[0] + 1, hint_span[1] + 1)

            reply_ids = encoder.ids(spaces + reply, preceding=earlier_turns + reply_header)
            exchanges.append(Exchange(lead_ids, [*reply_ids, encoder.stop_ids[0]], turns[index].is_target, hint_span))
        return exchanges

    def _generate_variants(self, turns: Sequence[Turn], tools: Sequence[Any]) -> Iterator[_Variant]:
        """Yield ever simpler forms of a conversation, starting with the one that is closest to the original."""
        changes: tuple[str, ...] = ()
        if tools or any(turn.calls or turn.role == TOOL for turn in turns):
            if self._supports_tool_calls:
                yield _Variant(turns, tools)
            turns = _write_tools_as_text(turns, tools)
            changes = ("calls-as-text",)
        yield _Variant(turns, changes=changes)

        changes = (*changes, "turns-joined")
        yield _Variant(_join_consecutive_turns(turns), changes=changes)
        without_system_role = [replace(turn, role=USER) if turn.role == SYSTEM else turn for turn in turns]
        yield _Variant(_join_consecutive_turns(without_system_role), changes=changes)

    @cached_property
    def _supports_tool_calls(self) -> bool:
        try:
            self._render_variant(_Variant([Turn(USER, "?"), _PROBE_TOOL_CALL]))
        except TemplateRefusal:
            return False
        return True

    @cached_property
    def _frame(self) -> _ReplyFrame:
        """The template's text around a reply, found by rendering a reply both as the last one and as an earlier one."""
        probe = [_PROBE_QUESTION, _PROBE_ANSWER]
        before_last, _, after = self._encoder.chat.render(probe).partition(ANSWER_PLACEHOLDER)
        before_earlier, _, _ = self._encoder.chat.render(probe + probe).partition(ANSWER_PLACEHOLDER)
        if before_last.startswith(before_earlier):
            return _ReplyFrame(before_earlier, before_last.removeprefix(before_earlier), after)
        return _ReplyFrame(before_last, "", after)

    def _render_variant(self, variant: _Variant) -> RenderedConversation:
        """Render one form of a conversation. Raises `TemplateRefusal` if the template fails or loses any of it."""
        messages = [self._to_message(turn) for turn in variant.turns]
        tools = self._shield_strings(list(variant.tools))
        reply_placeholder, hint_placeholder = _choose_placeholders(messages, tools)
        text = self._render_outline(_make_outline(messages, reply_placeholder, hint_placeholder), tools)

        reply_messages = [message for message in messages if message["role"] == ASSISTANT]
        first_lead, *after_replies = text.split(reply_placeholder)
        if len(after_replies) != len(reply_messages):
            raise TemplateRefusal.because("it leaves out or repeats an assistant's turn")
        # The text after the last reply leads up to nothing, so it is left out.
        outline_leads = [first_lead, *map(self._remove_stop_token, after_replies)][:-1]

        leads, replies = [], []
        for lead, message in zip(outline_leads, reply_messages, strict=True):
            # Each reply was the last one when it was generated, so each is rendered as a last reply.
            prefix, reply = self._render_reply(message)
            leads.append(lead.removesuffix(self._frame.last_reply_prefix) + prefix)
            replies.append(reply)
        return RenderedConversation(leads, replies, hint_placeholder, variant.changes)

    def _render_outline(self, outline: Sequence[Message], tools: Sequence[Any]) -> str:
        """Render a conversation that has placeholders, and check that the template kept every turn and the tools."""
        text = self._encoder.chat.render(outline, tools)
        for message in outline:
            _check_rendered(text, message["content"], f"a {message['role']} turn")
        if tools and text == self._encoder.chat.render(outline):
            raise TemplateRefusal.because("it has no place for tools")
        return text

    def _remove_stop_token(self, text_after_reply: str) -> str:
        """Remove the token that closes a reply from the text after it, because it is tokenized with the reply."""
        stripped = text_after_reply.lstrip()
        if stripped.startswith(self._encoder.stop_text):
            return stripped.removeprefix(self._encoder.stop_text)
        return text_after_reply

    def _render_reply(self, message: Message) -> tuple[str, str]:
        """Render an assistant's message as a last reply. Return the prefix that ends its lead, and the reply's text."""
        frame = self._frame
        calls = message.get("tool_calls", ())
        if not calls and not message["content"].strip():
            return frame.last_reply_prefix, ""

        text = self._encoder.chat.render([_PROBE_QUESTION, message])
        for prefix in (frame.last_reply_prefix, ""):
            if text.startswith(frame.before + prefix) and text.endswith(frame.after):
                reply = text[len(frame.before + prefix) : len(text) - len(frame.after)]
                # A template may change the whitespace around a `<think>` block, so each word is checked separately.
                tool_names = [call["function"]["name"] for call in calls]
                for word in message["content"].split() + tool_names:
                    without_think_tags = word.replace("<think>", "").rpartition("</think>")[2]
                    _check_rendered(reply, without_think_tags, "an assistant's turn")
                return prefix, reply
        if calls:
            raise TemplateRefusal.because("a tool call can't be told from the text around it")
        return frame.last_reply_prefix, message["content"]

    def _to_message(self, turn: Turn) -> Message:
        """Convert a turn to the message format that chat templates expect, with its text shielded."""
        message: dict[str, object] = {"role": turn.role, "content": turn.content}
        if turn.calls:
            message["tool_calls"] = [{"type": "function", "function": call.as_function()} for call in turn.calls]
        return dict(self._shield_strings(message))

    def _shield_strings(self, value: Any) -> Any:
        """Apply `Encoder.shield` to every string in a JSON value, keys included."""
        if isinstance(value, Mapping):
            return {self._shield_strings(key): self._shield_strings(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self._shield_strings(member) for member in value]
        return self._encoder.shield(value) if isinstance(value, str) else value


def _choose_placeholders(messages: Sequence[Message], tools: Sequence[Any]) -> tuple[str, str]:
    """Return a placeholder for replies and another for hints, neither of which occurs in the conversation."""
    conversation = json.dumps([messages, tools], ensure_ascii=False)
    number = 0
    while f"\ue000{number}" in conversation:
        number += 1
    return f"\ue000{number}a\ue001", f"\ue000{number}h\ue001"


def _make_outline(messages: Sequence[Message], reply_placeholder: str, hint_placeholder: str) -> Sequence[Message]:
    """Replace each reply with its placeholder, and put the hint placeholder at the end of the turn before it."""
    outline = [
        {"role": ASSISTANT, "content": reply_placeholder} if message["role"] == ASSISTANT else dict(message)
        for message in messages
    ]
    for message, next_message in pairwise(outline):
        if message["role"] != ASSISTANT and next_message["role"] == ASSISTANT:
            # It goes before any trailing whitespace, so that a template which trims its turns still does so.
            stripped = message["content"].rstrip()
            message["content"] = stripped + hint_placeholder + message["content"][len(stripped) :]
    return outline


def _write_tools_as_text(turns: Sequence[Turn], tools: Sequence[Any]) -> list[Turn]:
    """Write tool definitions, calls and results into the turns' text, for a template that does not support tools."""
    plain_turns = []
    for turn in turns:
        if turn.role == TOOL:
            plain_turns.append(Turn(USER, _wrap_in_tag("tool_response", turn.content)))
        else:
            parts = [turn.content, *(_wrap_in_tag("tool_call", call.as_function()) for call in turn.calls)]
            plain_turns.append(Turn(turn.role, "\n".join(part for part in parts if part)))
    if tools:
        definitions = _wrap_in_tag("tools", list(tools))
        if plain_turns[0].role == SYSTEM:
            plain_turns[0] = Turn(SYSTEM, f"{plain_turns[0].content}\n{definitions}")
        else:
            plain_turns.insert(0, Turn(SYSTEM, definitions))
    return plain_turns


def _wrap_in_tag(tag: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"<{tag}>\n{text}\n</{tag}>"


def _join_consecutive_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Merge consecutive turns of one role, except the assistant's, for a template that needs roles to alternate."""
    joined: list[Turn] = []
    for turn in turns:
        if joined and turn.role == joined[-1].role and turn.role != ASSISTANT:
            joined[-1] = Turn(turn.role, f"{joined[-1].content}\n{turn.content}")
        else:
            joined.append(turn)
    return joined


def _check_rendered(text: str, content: str, description: str) -> None:
    """Raise `TemplateRefusal` unless `content` occurs in the rendered text, either as it is or escaped for JSON."""
    content = content.strip()
    if content not in text and json.dumps(content, ensure_ascii=False)[1:-1] not in text:
        raise TemplateRefusal.because(f"it leaves out or alters {description}")
