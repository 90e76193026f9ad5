"""Rendering a conversation as the text that is trained on, and finding each reply in that text.

Each reply is rendered twice: the turns before it with the generation prompt, and those turns with the reply. What the
second text adds to the first is what the model has to write. Replies share a sequence as long as each text continues
the one before it. If the template rewrites an earlier turn, as by removing its reasoning, a new sequence starts.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from goldline.schemas.traces import ASSISTANT, TOOL, USER, Turn
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.messages import Conversation, make_message
from goldline.tokenizing.traits import ANSWER, THINK_END, THINK_START, TemplateTraits, format_value

_HEADER_CHARACTERS = 16
"""This much of a generation prompt's end is the template's own header, and none of it is the user's text."""
_PREFILL_CHARACTERS = 64
"""A generation prompt's header is within this many characters of its end, even if an empty thought follows it."""


@dataclass(frozen=True)
class Reply:
    """Where an assistant's turn is in a rendered text, from the end of the generation prompt to that of the turn."""

    number: int
    """How many assistant turns come before it in the conversation."""
    start: int
    stop: int
    is_target: bool


@dataclass
class RenderedSequence:
    """The template's text for a conversation or for its beginning, and the replies that are unchanged in that text."""

    text: str
    replies: list[Reply]


@dataclass
class RenderedConversation:
    """The sequences of one conversation. Each of its targets is in exactly one of them."""

    sequences: list[RenderedSequence] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """The ledger's notes on where the text differs from the record, or from what the template would write."""


class ConversationRenderer:
    """Renders one form of one conversation. It raises `TemplateRefusal` if the template fails or loses a turn."""

    def __init__(self, conversation: Conversation, traits: TemplateTraits) -> None:
        self._traits = traits
        self._turns, self._tools = conversation.turns, conversation.tools
        self._messages = [make_message(turn, traits) for turn in self._turns]
        self._notes = dict(conversation.notes)
        has_reasoning = any(turn.reasoning for turn in self._turns)
        self._thinking = True if has_reasoning and traits.reasoning_needs_switch else None

    def render(self) -> RenderedConversation:
        """Render the conversation as one sequence, or as several if the template rewrites earlier turns."""
        sequences: list[RenderedSequence] = []
        last_turns: list[int] = []
        reply_indices = [index for index, turn in enumerate(self._turns) if turn.role == ASSISTANT]
        for number, index in enumerate(reply_indices):
            text, start, stop = self._render_reply(index)
            reply = Reply(number, start, stop, self._turns[index].is_target)
            if sequences and _continues(text[:start], sequences[-1]):
                sequences[-1] = RenderedSequence(text, [*sequences[-1].replies, reply])
                last_turns[-1] = index
            else:
                sequences.append(RenderedSequence(text, [reply]))
                last_turns.append(index)
        if sequences and last_turns[-1] < len(self._turns) - 1:
            self._add_last_turns(sequences[-1])

        for sequence, last_turn in zip(sequences, last_turns, strict=True):
            self._check_context(sequence.text, self._turns[:last_turn])
        sequences = [sequence for sequence in sequences if any(reply.is_target for reply in sequence.replies)]
        if len(sequences) > 1:
            self._notes["several-sequences"] = (
                f"the chat template rewrites earlier turns, so it became {len(sequences)} sequences."
            )
        return RenderedConversation(sequences, self._notes)

    def render_prompt(self) -> str:
        """Render the conversation with the generation prompt for the assistant's next turn."""
        prompt = self._traits.render_prompt(self._messages, self._tools, self._thinking)
        self._check_context(prompt, self._turns)
        return prompt

    def _render_reply(self, index: int) -> tuple[str, int, int]:
        """Render the turns up to and including a reply. Return the text, and where the reply starts and stops."""
        traits, turn = self._traits, self._turns[index]
        text = traits.chat.render(self._messages[: index + 1], self._tools, thinking=self._thinking)
        prompt = self._try_prompt(index, self._thinking)
        if prompt is not None and text.startswith(prompt):
            start = len(prompt)
        elif prompt is not None and (restored := self._restore_thought(turn, prompt, text)):
            text, start = restored, len(prompt)
        else:
            start = self._find_start(index, prompt, text)

        if text.endswith(f"{THINK_START}\n", 0, start) and text.startswith(f"\n{THINK_END}", start):
            start += 1  # The two line breaks of an empty thought are one token, which the prompt has begun.
        # Spaces at the end of a prompt belong to the reply's first token.
        while text.endswith(" ", 0, start):
            start -= 1
        stop = max(start, len(text.removesuffix(traits.closing).rstrip()))
        if not traits.has_ending_marker:
            text, stop = text[:stop] + traits.eos_token, stop + len(traits.eos_token)
            self._note(turn, "eos-added", "the chat template doesn't mark the end of a reply.")
        elif not traits.ending:
            text += self._choose_next_marker(index)
            stop = len(text)
        if traits.unknown_ending:
            self._note(turn, "no-stop-token", f"the tokenizer has no special token for {traits.unknown_ending}.")
        if turn.is_target:
            self._check_reply(turn, text[start:stop], text)
        return text, start, stop

    def _try_prompt(self, index: int, thinking: bool | None) -> str | None:
        """Render the prompt for a reply. Some templates can't, for example if the reply is the first turn."""
        try:
            return self._traits.render_prompt(self._messages[:index], self._tools, thinking)
        except TemplateRefusal:
            return None

    def _restore_thought(self, turn: Turn, prompt: str, text: str) -> str | None:
        """Put a reply after the generation prompt, for a template that opens a thought there and never writes one."""
        frame = self._traits.frame(None)
        header = prompt.removesuffix(frame.unwritten)
        if not self._traits.removes_every_thought or not text.startswith(header):
            return None
        self._note(turn, "thought-restored", "the chat template removes the thought that its generation prompt opens.")
        return prompt + frame.open_answer(_split_thought(turn)[0]) + text.removeprefix(header).lstrip("\n")

    def _find_start(self, index: int, prompt: str | None, text: str) -> int:
        """Find where a reply starts in a text that doesn't begin with the template's default generation prompt."""
        turn = self._turns[index]
        has_thought = bool(turn.reasoning) or THINK_END in turn.content
        switched = self._try_prompt(index, thinking=has_thought)  # The prompt with `enable_thinking` set to match.
        follows_switched_prompt = switched is not None and text.startswith(switched)
        if switched is not None and follows_switched_prompt and has_thought:
            return len(switched)
        if prompt is not None:
            if not follows_switched_prompt:
                self._note(turn, "prompt-differs", "a reply does not follow the generation prompt.")
            header = prompt.removesuffix(self._traits.frame(self._thinking).unwritten)
            if text.startswith(header):
                return len(header)
        outline = [*self._messages[:index], self._traits.make_message(ASSISTANT, ANSWER)]
        before, found, _ = self._traits.chat.render(outline, self._tools, thinking=self._thinking).rpartition(ANSWER)
        header = before.removesuffix(self._traits.frame(self._thinking).before_answer)
        if found and text.startswith(header):
            return len(header)
        if prompt is not None and switched is not None and has_thought:
            # The switch also changes the system turn, so only the end of its prompt can be found in the text.
            header = switched[-_HEADER_CHARACTERS:]
            position = text.rfind(header, max(len(prompt) - _PREFILL_CHARACTERS, 0), len(prompt) + _HEADER_CHARACTERS)
            if position >= 0 and prompt.startswith(text[:position]):
                return position + len(header)
        raise TemplateRefusal.because("a reply can't be told from the text before it")

    def _choose_next_marker(self, index: int) -> str:
        """Return the marker of the turn that follows a reply, or that would follow it."""
        markers = self._traits.next_markers
        following = self._turns[index + 1].role if index + 1 < len(self._turns) else USER
        if self._turns[index].calls:
            following = TOOL
        return markers.get(following, markers[USER])

    def _add_last_turns(self, sequence: RenderedSequence) -> None:
        """Add the turns after the last reply, if the template leaves that reply as it is. They have no targets."""
        try:
            text = self._traits.chat.render(self._messages, self._tools, thinking=self._thinking)
        except TemplateRefusal:
            return
        if _continues(text, sequence):
            sequence.text = text

    def _check_reply(self, turn: Turn, reply_text: str, text: str) -> None:
        """Check that a reply's text has its answer and its calls, and note any other part that the template lost."""
        thought, answer = _split_thought(turn)
        if not _occurs(thought, reply_text) and (turn.reasoning or not _occurs(thought, text)):
            self._note(turn, "reasoning-dropped", "the chat template leaves out a reply's reasoning.")
        if not _occurs(answer, reply_text) and not _occurs(answer.strip().removeprefix(THINK_START), reply_text):
            if not turn.calls:
                raise TemplateRefusal.because("it leaves out or alters an assistant's turn")
            self._note(turn, "text-dropped", "the chat template leaves out the text that comes with a tool call.")
        for call in turn.calls:
            is_unparsed = not isinstance(call.arguments, Mapping)
            if call.name not in reply_text or (is_unparsed and not _occurs(format_value(call.arguments), reply_text)):
                raise TemplateRefusal.because(f'it leaves out or alters the call to "{call.name}"')

    def _check_context(self, text: str, turns: Sequence[Turn]) -> None:
        for turn in turns:
            if turn.role != ASSISTANT and not _occurs(turn.content, text):
                raise TemplateRefusal.because(f"it leaves out or alters a {turn.role} turn")

    def _note(self, turn: Turn, name: str, detail: str) -> None:
        if turn.is_target:
            self._notes[name] = detail


def _continues(text: str, sequence: RenderedSequence) -> bool:
    """Tell whether a text has all of a sequence up to the end of its last reply, unchanged."""
    return text.startswith(sequence.text[: sequence.replies[-1].stop])


def _split_thought(turn: Turn) -> tuple[str, str]:
    """Return a reply's reasoning and its answer. The reasoning may be in `<think>` tags in the content."""
    thought, _, answer = turn.content.rpartition(THINK_END)
    return turn.reasoning or thought.strip().removeprefix(THINK_START), answer


def _occurs(content: str, text: str) -> bool:
    """Tell whether `content` is in a rendered text, either as it is or escaped for JSON."""
    content = content.strip()
    return content in text or json.dumps(content, ensure_ascii=False)[1:-1] in text
