"""Finding out how a chat template behaves, by rendering small made-up conversations.

Templates declare nothing about themselves: not where a turn ends, nor whether they take a system turn, reasoning or
tool calls. Goldline has no list of known models either, so all of that is found out from such *probes*.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from goldline.arrays import count_shared_prefix
from goldline.schemas.traces import ASSISTANT, SYSTEM, TOOL, USER, Call
from goldline.tokenizing.chat import ChatTemplate, Message, TemplateRefusal

ANSWER = "\ue000answer\ue001"
"""This is rendered in place of an answer to find where the answer goes, so no template needs `{% generation %}`."""
THINK_START, THINK_END = "<think>", "</think>"

_REASONING = "\ue000reasoning\ue001"
_OTHER_TEXT = "\ue000other\ue001"
_CALLS = (Call("first_tool", {"key": "first_value"}, "call00001"), Call("other_tool", {"key": "value"}, "call00002"))
_FUNCTION = {
    "name": "listed_tool",
    "description": "A tool.",
    "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
}
_TAG = r"<[^<>\s]+>"


@dataclass(frozen=True)
class ReplyFrame:
    """The text that a template puts between a question and its answer."""

    header: str
    """What starts the assistant's turn, for a template that writes no generation prompt. It is empty for any other."""
    unwritten: str
    """The end of the generation prompt that the template doesn't write before a plain answer, such as `<think>`."""
    before_answer: str
    """What the model writes after the generation prompt and before an answer that has no reasoning."""
    around_reasoning: tuple[str, str]
    """What the model writes before its reasoning, and between that and the answer."""

    @property
    def opens_thought(self) -> bool:
        """Whether the generation prompt starts a thought that the template doesn't write into a reply by itself."""
        return self.unwritten.strip() == THINK_START

    def open_answer(self, reasoning: str) -> str:
        """Return all that the model writes between the generation prompt and its answer."""
        before, after = self.around_reasoning
        return before + reasoning.strip() + after if reasoning.strip() else self.before_answer


@dataclass(frozen=True)
class CallStyle:
    """The form in which a template takes a tool call. The defaults are the form that transformers documents."""

    arguments_as_text: bool = False
    null_content: bool = False
    """Whether a message that has calls and no text needs a `content` of None."""
    needs_ids: bool = False


class TemplateTraits:
    """What one chat template does. Raises `TemplateRefusal` if it can't render one question and its answer."""

    def __init__(self, chat: ChatTemplate, special_tokens: re.Pattern[str], eos_token: str) -> None:
        self.chat = chat
        self.eos_token = eos_token
        self._special_tokens = special_tokens
        self._marker = re.compile(f"{special_tokens.pattern}|{_TAG}")
        self._frames: dict[bool | None, ReplyFrame] = {}

        # The templates of vision models take a list of parts, and silently render a string as nothing.
        self._takes_parts = False
        if ANSWER not in self._try_render(self._exchange):
            self._takes_parts = True  # This changes `_exchange`, so the next line tries it with parts.
            self._takes_parts = ANSWER in self._try_render(self._exchange)
        _, found, after_last = chat.render(self._exchange).partition(ANSWER)
        if not found:
            raise TemplateRefusal.because("it leaves out or alters the assistant turn")

        ending = after_last.rstrip()
        if not self._render_after_answer(USER).startswith(ending):
            # A part of this text ends the whole conversation, not the turn.
            first_marker = self._marker.search(ending)
            ending = ending[: first_marker.end()] if first_marker else ""
        self.ending = ending
        """The text that ends an assistant's turn. It is empty if a turn ends only where the next one begins."""
        self.closing = after_last.removeprefix(ending)
        """The text after the ending of a conversation's last reply, which the model never writes."""

    def make_message(self, role: str, content: str, reasoning: str = "") -> dict[str, Any]:
        """Return a message in the form that the template takes."""
        message = {"role": role, "content": [{"type": "text", "text": content}] if self._takes_parts else content}
        if reasoning:  # transformers also passes it under both names.
            message |= {"reasoning_content": reasoning, "thinking": reasoning}
        return message

    def add_calls(self, message: dict[str, Any], calls: Sequence[Call], style: CallStyle) -> dict[str, Any]:
        """Return an assistant's message with these tool calls."""
        tool_calls = []
        for call in calls:
            function = call.as_function()
            if style.arguments_as_text:
                function["arguments"] = format_value(call.arguments)
            tool_calls.append({"type": "function", "function": function} | ({"id": call.id} if call.id else {}))
        content = None if style.null_content and not message["content"] else message["content"]
        return message | {"content": content, "tool_calls": tool_calls}

    def render_prompt(
        self, messages: Sequence[Message], tools: Sequence[Any] = (), thinking: bool | None = None
    ) -> str:
        """Render a conversation up to where the model starts to write its next reply."""
        prompt = self.chat.render(messages, tools, add_generation_prompt=True, thinking=thinking)
        return prompt + self.frame(thinking).header

    def frame(self, thinking: bool | None) -> ReplyFrame:
        """Return the text between a question and its answer, under this value of `enable_thinking`."""
        if thinking not in self._frames:
            self._frames[thinking] = self._find_frame(thinking)
        return self._frames[thinking]

    def list_ending_markers(self) -> list[str]:
        """Return the markers, such as `<|im_end|>`, with which the template ends a reply or a tool call."""
        endings = " ".join([self.ending, self.call_ending, *self.next_markers.values()])
        return [match[0] for match in self._marker.finditer(endings)]

    @cached_property
    def next_markers(self) -> dict[str, str]:
        """The marker that starts each role's turn, if turns have no ending. A model then stops by writing one."""
        if self.ending:
            return {}
        following = {role: self._render_after_answer(role).lstrip() for role in (USER, SYSTEM, TOOL)}
        matches = {role: self._marker.match(text) for role, text in following.items()}
        return {role: match[0] for role, match in matches.items() if match}

    @cached_property
    def has_ending_marker(self) -> bool:
        """Whether anything in the template's own text tells that a reply is over."""
        return bool(self._marker.search(self.ending) or self.next_markers.get(USER))

    @cached_property
    def unknown_ending(self) -> str:
        """The marker that ends a reply if it is not one of the tokenizer's special tokens, and otherwise ""."""
        ending = self.ending.strip() or self.next_markers.get(USER, "")
        return ending if self.has_ending_marker and not self._special_tokens.search(ending) else ""

    @cached_property
    def call_ending(self) -> str:
        """The marker with which a model stops after its tool calls, or "" if there is none."""
        if self.call_style is None:
            return ""
        if not self.ending:
            return self.next_markers.get(TOOL, "")
        calls = _CALLS if self.takes_parallel_calls else _CALLS[:1]
        text = self._try_render(self._make_calls(calls, self.call_style)[:2]).removesuffix(self.closing)
        markers = [match[0] for match in self._marker.finditer(text.partition(calls[0].name)[2])]
        return markers[-1] if markers and markers.count(markers[-1]) == 1 else ""

    @cached_property
    def takes_system_turn(self) -> bool:
        return _OTHER_TEXT in self._try_render([self.make_message(SYSTEM, _OTHER_TEXT), *self._exchange])

    @cached_property
    def call_style(self) -> CallStyle | None:
        """The form in which the template renders a tool call and its result, or None if it has no syntax for them."""
        for needs_ids, null_content, arguments_as_text in product((False, True), repeat=3):
            style = CallStyle(arguments_as_text, null_content, needs_ids)
            text = self._try_render(self._make_calls(_CALLS[:1], style))
            if all(part in text for part in ("first_tool", "first_value", _OTHER_TEXT)):
                return style
        return None

    @cached_property
    def takes_parallel_calls(self) -> bool:
        if self.call_style is None:
            return False
        text = self._try_render(self._make_calls(_CALLS, self.call_style)[:2])
        return all(call.name in text for call in _CALLS)

    @cached_property
    def lists_tools(self) -> bool:
        """Whether the template writes the definitions of tools."""
        return "listed_tool" in self._try_render(self._exchange, [{"type": "function", "function": _FUNCTION}])

    @cached_property
    def lists_bare_functions(self) -> bool:
        """Whether it also does so for a definition that lacks OpenAI's `function` wrapper."""
        return "listed_tool" in self._try_render(self._exchange, [_FUNCTION])

    @cached_property
    def reasoning_needs_switch(self) -> bool:
        """Whether the template writes reasoning only under `enable_thinking`."""
        return self._writes_reasoning(True) and not self._writes_reasoning(None)

    @cached_property
    def reasoning_goes_in_content(self) -> bool:
        """Whether the model reasons in `<think>` tags, though the template has no field for reasoning."""
        return self.frame(None).opens_thought and not self._writes_reasoning(None)

    @cached_property
    def removes_every_thought(self) -> bool:
        """Whether the template removes the thought that its generation prompt opens, even from the last reply."""
        reply = self.make_message(ASSISTANT, f"{THINK_START}\n{_REASONING}\n{THINK_END}\n\n{ANSWER}")
        return self.reasoning_goes_in_content and _REASONING not in self._try_render([self._exchange[0], reply])

    @property
    def _exchange(self) -> list[dict[str, Any]]:
        return [self.make_message(USER, "?"), self.make_message(ASSISTANT, ANSWER)]

    def _find_frame(self, thinking: bool | None) -> ReplyFrame:
        question = self._exchange[:1]
        prompt = self.chat.render(question, add_generation_prompt=True, thinking=thinking)
        before_answer = self.chat.render(self._exchange, thinking=thinking).partition(ANSWER)[0]
        header = ""
        if before_answer.startswith(prompt) and prompt == self._try_render(question, thinking=thinking):
            header, prompt = before_answer.removeprefix(prompt), before_answer

        shared = count_shared_prefix(prompt, before_answer)
        # Two different markers can start alike, as `<think>` and `</think>` do.
        shared = next((m.start() for m in self._marker.finditer(prompt) if m.start() < shared < m.end()), shared)
        unwritten, opening = prompt[shared:], before_answer[shared:]
        is_thinking = prompt.rstrip().endswith(THINK_START)
        if unwritten and is_thinking:
            unwritten, opening = prompt[prompt.rindex(THINK_START) :], f"{THINK_END}\n\n"
        elif unwritten:
            opening = ""

        with_reasoning = self._render_reasoning(thinking)
        if with_reasoning.startswith(prompt) and _REASONING in with_reasoning:
            before, _, after = with_reasoning.removeprefix(prompt).partition(ANSWER)[0].partition(_REASONING)
        else:
            before, after = "" if is_thinking else f"{opening}{THINK_START}\n", f"\n{THINK_END}\n\n"
        return ReplyFrame(header, unwritten, opening, (before, after))

    def _writes_reasoning(self, thinking: bool | None) -> bool:
        return _REASONING in self._render_reasoning(thinking)

    def _render_reasoning(self, thinking: bool | None) -> str:
        return self._try_render([self._exchange[0], self.make_message(ASSISTANT, ANSWER, _REASONING)], (), thinking)

    def _render_after_answer(self, role: str) -> str:
        """Return all the text after an answer that is followed by a turn of this role."""
        return self._try_render([*self._exchange, self.make_message(role, _OTHER_TEXT)]).partition(ANSWER)[2]

    def _make_calls(self, calls: Sequence[Call], style: CallStyle) -> list[dict[str, Any]]:
        """Return a conversation of a question, a reply with these calls, and the first call's result."""
        result = self.make_message(TOOL, _OTHER_TEXT)
        if style.needs_ids:
            result["tool_call_id"] = calls[0].id
        else:
            calls = [Call(call.name, call.arguments) for call in calls]
        return [self._exchange[0], self.add_calls(self.make_message(ASSISTANT, ""), calls, style), result]

    def _try_render(self, messages: Sequence[Message], tools: Sequence[Any] = (), thinking: bool | None = None) -> str:
        """Render a probe, or return "" if the template refuses it."""
        try:
            return self.chat.render(messages, tools, thinking=thinking)
        except TemplateRefusal:
            return ""


def format_value(value: object) -> str:
    """Return a string as it is, and any other value, such as a call's arguments, as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
