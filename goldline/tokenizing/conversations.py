"""Conversations to token ids, under any chat template.

The template is rendered with a mark in the place of each reply, so it needs no generation markers. A conversation
that it refuses, or loses a part of, is tried again in plainer forms.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, pairwise
from typing import Any

from goldline.schemas.traces import ASSISTANT, SYSTEM, TOOL, USER, Call, Turn
from goldline.tokenizing.chat import ANSWER, Message, TemplateRefusal
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange

_QUESTION, _ANSWER = {"role": USER, "content": "?"}, {"role": ASSISTANT, "content": ANSWER}
_CALL = Turn(ASSISTANT, "", (Call("some_tool", {"some_key": "some_value"}),))


@dataclass(frozen=True)
class Rendered:
    leads: list[str]
    """The text before each reply."""
    replies: list[str]
    place: str
    """The mark that stands in a lead where a hint may go."""
    changes: tuple[str, ...] = ()
    """What was done to suit the template, as the ledger's notes."""


class ConversationTokenizer:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def encode(
        self, turns: Sequence[Turn], tools: Sequence[Any] = (), hints: Mapping[int, str] | None = None
    ) -> list[Exchange]:
        """One exchange for each assistant turn. `hints` are by a turn's number, and end the turn before it."""
        return self.tokenize(turns, self.render(turns, tools), hints)

    def render(self, turns: Sequence[Turn], tools: Sequence[Any]) -> Rendered:
        for form, own_tools, changes in self._forms(turns, tools):
            try:
                return replace(self._rendered(form, own_tools), changes=changes)
            except TemplateRefusal as refusal:
                last = refusal
        raise last

    def tokenize(
        self, turns: Sequence[Turn], rendered: Rendered, hints: Mapping[int, str] | None = None
    ) -> list[Exchange]:
        encoder, exchanges, tail = self._encoder, [], ""
        numbers = [number for number, turn in enumerate(turns) if turn.role == ASSISTANT]
        for number, marked, reply in zip(numbers, rendered.leads, rendered.replies, strict=True):
            text = marked.rstrip(" ")
            before, _, header = text.partition(rendered.place)
            if hint := (hints or {}).get(number):
                said, hinted = encoder.ids(before + "\n", tail), encoder.ids(encoder.shield(hint), before + "\n")
                lead, span = said + hinted + encoder.ids(header, "."), (len(said), len(said) + len(hinted))
            else:
                lead, span = encoder.ids(before + header, tail), None
            if not tail and lead[: len(encoder.opening)] != encoder.opening:
                lead, span = encoder.opening + lead, span and (span[0] + 1, span[1] + 1)
            answer = encoder.ids(marked[len(text) :] + reply, before + header)
            exchanges.append(Exchange(lead, [*answer, encoder.stop_ids[0]], turns[number].taught, span))
            tail = encoder.stop_text
        return exchanges

    def _forms(
        self, turns: Sequence[Turn], tools: Sequence[Any]
    ) -> Iterator[tuple[Sequence[Turn], Sequence[Any], tuple[str, ...]]]:
        changes: tuple[str, ...] = ()
        if tools or any(turn.calls or turn.role == TOOL for turn in turns):
            if self._renders_calls:
                yield turns, tools, changes
            turns, changes = _written_out(turns, tools), ("calls-as-text",)
        yield turns, (), changes
        yield _neighbours_joined(turns), (), (*changes, "turns-joined")
        as_users = [replace(turn, role=USER) if turn.role == SYSTEM else turn for turn in turns]
        yield _neighbours_joined(as_users), (), (*changes, "turns-joined")

    @cached_property
    def _renders_calls(self) -> bool:
        try:
            self._rendered([Turn(USER, "?"), _CALL], ())
        except TemplateRefusal:
            return False
        return True

    @cached_property
    def _frame(self) -> tuple[str, str, str]:
        """The text before a reply; what is added to that for the last one, such as an empty thought; the text after."""
        before, _, after = self._encoder.chat.render([_QUESTION, _ANSWER]).partition(ANSWER)
        earlier = self._encoder.chat.render([_QUESTION, _ANSWER] * 2).partition(ANSWER)[0]
        return (earlier, before[len(earlier) :], after) if before.startswith(earlier) else (before, "", after)

    def _rendered(self, turns: Sequence[Turn], tools: Sequence[Any]) -> Rendered:
        messages, tools = list(map(self._message, turns)), self._shielded(list(tools))
        everything = json.dumps([messages, tools], ensure_ascii=False)
        mark = next(one for one in map("\ue000{}".format, count()) if one not in everything)
        answer, place, stop = f"{mark}a\ue001", f"{mark}h\ue001", self._encoder.stop_text
        outline = [{"role": ASSISTANT, "content": answer} if m["role"] == ASSISTANT else dict(m) for m in messages]
        for one, following in pairwise(outline):
            if following["role"] == ASSISTANT != one["role"]:
                said = one["content"].rstrip()
                one["content"] = said + place + one["content"][len(said) :]
        text, own = self._encoder.chat.render(outline, tools), [one for one in messages if one["role"] == ASSISTANT]
        for one in outline:
            _check_in(text, one["content"], f"a {one['role']} turn")
        if tools and text == self._encoder.chat.render(outline):
            raise TemplateRefusal.since("it has no place for tools")
        first, *later = text.split(answer)
        if len(later) != len(own):
            raise TemplateRefusal.since("it leaves out or repeats an assistant's turn")
        between = [one.lstrip()[len(stop) :] if one.lstrip().startswith(stop) else one for one in later]
        # Each reply was the last when it was written, so each gets the last one's header.
        headers, replies = zip(*map(self._reply, own), strict=True) if own else ((), ())
        leads = [
            lead.removesuffix(self._frame[1]) + header for lead, header in zip([first, *between], headers, strict=False)
        ]
        return Rendered(leads, list(replies), place)

    def _reply(self, message: Message) -> tuple[str, str]:
        """The end of its header, and its text as the template writes it."""
        (before, added, after), calls = self._frame, message.get("tool_calls", ())
        if not calls and not message["content"].strip():
            return added, ""
        whole = self._encoder.chat.render([_QUESTION, message])
        for header in (added, ""):
            if whole.startswith(before + header) and whole.endswith(after):
                reply = whole[len(before + header) : len(whole) - len(after)]
                # A template may space a thought in its own way.
                for part in (*message["content"].split(), *(call["function"]["name"] for call in calls)):
                    _check_in(reply, part.replace("<think>", "").rpartition("</think>")[2], "an assistant's turn")
                return header, reply
        if calls:
            raise TemplateRefusal.since("a tool call can't be told from the text around it")
        return added, message["content"]

    def _message(self, turn: Turn) -> dict[str, Any]:
        calls = [{"type": "function", "function": vars(call)} for call in turn.calls]
        return dict(
            self._shielded({"role": turn.role, "content": turn.content} | ({"tool_calls": calls} if calls else {}))
        )

    def _shielded(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._shielded(key): self._shielded(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(self._shielded, value))
        return self._encoder.shield(value) if isinstance(value, str) else value


def _written_out(turns: Sequence[Turn], tools: Sequence[Any]) -> list[Turn]:
    def tagged(tag: str, value: object) -> str:
        return f"<{tag}>\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}\n</{tag}>"

    written = [
        Turn(USER, tagged("tool_response", turn.content))
        if turn.role == TOOL
        else Turn(
            turn.role, "\n".join(filter(None, [turn.content, *(tagged("tool_call", vars(c)) for c in turn.calls)]))
        )
        for turn in turns
    ]
    if tools:
        system = f"{written.pop(0).content}\n" if written[0].role == SYSTEM else ""
        written.insert(0, Turn(SYSTEM, system + tagged("tools", list(tools))))
    return written


def _neighbours_joined(turns: Sequence[Turn]) -> list[Turn]:
    """Some templates insist that roles alternate."""
    joined: list[Turn] = []
    for turn in turns:
        if joined and joined[-1].role == turn.role != ASSISTANT:
            turn = Turn(turn.role, f"{joined.pop().content}\n{turn.content}")
        joined.append(turn)
    return joined


def _check_in(text: str, part: str, what: str) -> None:
    if part.strip() not in text and json.dumps(part.strip(), ensure_ascii=False)[1:-1] not in text:
        raise TemplateRefusal.since(f"it leaves out or alters {what}")
