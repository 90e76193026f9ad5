"""Tokenizing a conversation of many turns, under any chat template.

`messages` adapts the conversation to the template, `rendering` makes its text and finds the replies, and `spans` finds
their tokens. This module puts those steps together.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from goldline.schemas.traces import ASSISTANT, Turn
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.messages import generate_forms
from goldline.tokenizing.rendering import ConversationRenderer, RenderedConversation, RenderedSequence, Reply
from goldline.tokenizing.spans import MarkedIds, MarkedText
from goldline.tokenizing.windows import Exchange, Span

_HINT_PLACEHOLDER = re.compile("\ue000hint\ue002([0-9]+)\ue001")

Rendered = TypeVar("Rendered")


@dataclass(frozen=True)
class TokenizedSequence:
    """The token ids of one rendered sequence."""

    ids: NDArray[np.uint32]
    replies: list[Reply]
    """The replies of the rendered sequence, with `start` and `stop` counted in tokens."""
    hints: Mapping[int, Span] = field(default_factory=dict)
    """The span of each reply's hint, by the reply's number."""

    @classmethod
    def of(cls, sequence: RenderedSequence, tokens: MarkedIds) -> Self:
        """Join a sequence to its tokens, whose first spans are those of its replies."""
        spans = zip(sequence.replies, tokens.spans, strict=False)
        return cls(tokens.ids, [Reply(reply.number, start, stop, reply.is_target) for reply, (start, stop) in spans])

    @property
    def targets(self) -> list[Span]:
        return [(reply.start, reply.stop) for reply in self.replies if reply.is_target]

    def cut_into_exchanges(self) -> list[Exchange]:
        """Cut the tokens after each reply. Those after the last one, such as a line break, are left out."""
        ids = self.ids.tolist()
        exchanges = []
        position = 0
        for reply in self.replies:
            start = max(reply.start, position)
            hint = self.hints.get(reply.number)
            hint = (max(hint[0] - position, 0), min(hint[1], start) - position) if hint else None
            exchanges.append(Exchange(ids[position:start], ids[start : reply.stop], reply.is_target, hint))
            position = reply.stop
        return exchanges


class ConversationTokenizer:
    """Turns conversations into the token sequences that are trained on, and into prompts."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def render(self, turns: Sequence[Turn], tools: Sequence[Any] = ()) -> RenderedConversation:
        """Render a conversation in the first form that the template accepts, or else raise `TemplateRefusal`."""
        return self._render_first_accepted(ConversationRenderer.render, turns, tools)

    def tokenize(self, conversations: Sequence[RenderedConversation]) -> list[list[TokenizedSequence]]:
        """Tokenize the sequences of each conversation. Many conversations at once are much faster than one by one."""
        texts = [
            MarkedText(sequence.text, [(reply.start, reply.stop) for reply in sequence.replies])
            for conversation in conversations
            for sequence in conversation.sequences
        ]
        results = iter(self._encoder.spans.encode(texts))
        return [
            [TokenizedSequence.of(sequence, next(results)) for sequence in conversation.sequences]
            for conversation in conversations
        ]

    def encode_prompt(self, turns: Sequence[Turn], tools: Sequence[Any] = ()) -> list[int]:
        """Return the ids of a conversation with the template's generation prompt, or raise `TemplateRefusal`."""
        prompt = self._render_first_accepted(ConversationRenderer.render_prompt, turns, tools)
        return self._encoder.ids(prompt.rstrip(" "))  # Spaces at the end of a prompt belong to the reply's first token.

    def encode_with_hints(
        self, turns: Sequence[Turn], tools: Sequence[Any], hints: Mapping[int, str]
    ) -> list[TokenizedSequence]:
        """Tokenize a conversation in which only the replies that have a hint are targets.

        `hints` maps the index of an assistant turn to a text, which is appended to the turn before it.
        """
        marked_turns = [replace(turn, is_target=index in hints) for index, turn in enumerate(turns)]
        reply_indices = [index for index, turn in enumerate(turns) if turn.role == ASSISTANT]
        hint_by_reply = {number: hints[index] for number, index in enumerate(reply_indices) if index in hints}
        for number in hint_by_reply:
            before = reply_indices[number] - 1
            if before >= 0 and turns[before].role != ASSISTANT:
                marked_turns[before] = _append_placeholder(turns[before], number)

        sequences = []
        for sequence in self.render(marked_turns, tools).sequences:
            (result,) = self._encoder.spans.encode([self._insert_hints(sequence, hint_by_reply)])
            hinted = [reply.number for reply in sequence.replies if reply.is_target]
            hint_spans = dict(zip(hinted, result.spans[len(sequence.replies) :], strict=True))
            sequences.append(replace(TokenizedSequence.of(sequence, result), hints=hint_spans))
        return sequences

    def _render_first_accepted(
        self, render: Callable[[ConversationRenderer], Rendered], turns: Sequence[Turn], tools: Sequence[Any]
    ) -> Rendered:
        """Try `render` on each form of a conversation. If the template refuses them all, raise the first refusal."""
        refusals = []
        for form in generate_forms(turns, tools, self._encoder):
            try:
                return render(ConversationRenderer(form, self._encoder.traits))
            except TemplateRefusal as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _insert_hints(self, sequence: RenderedSequence, hints: Mapping[int, str]) -> MarkedText:
        """Put in the hints of a sequence's own replies. The spans are those of the replies and then of the hints."""
        text, position = "", 0
        reply_spans, hint_spans = [], []
        for reply in sequence.replies:
            lead = sequence.text[position : reply.start]
            if reply.is_target:
                before, _, lead = lead.partition(_make_placeholder(reply.number))
                text += _HINT_PLACEHOLDER.sub("", before) + "\n"
                hint = self._encoder.shield(hints[reply.number])
                hint_spans.append((len(text), len(text) + len(hint)))
                text += hint
            text += _HINT_PLACEHOLDER.sub("", lead)
            reply_spans.append((len(text), len(text) + reply.stop - reply.start))
            text += sequence.text[reply.start : reply.stop]
            position = reply.stop
        return MarkedText(text, reply_spans + hint_spans)


def _make_placeholder(reply_number: int) -> str:
    return f"\ue000hint\ue002{reply_number}\ue001"


def _append_placeholder(turn: Turn, reply_number: int) -> Turn:
    """Mark the place of a hint. It goes before trailing whitespace, so that a template which trims still does so."""
    stripped = turn.content.rstrip()
    return replace(turn, content=stripped + _make_placeholder(reply_number) + turn.content[len(stripped) :])
