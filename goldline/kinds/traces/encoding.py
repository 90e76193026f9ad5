"""Tokenize traces. The tokens of the assistant's turns are the ones that are trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from goldline.engine import marks
from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, TokenSequence, collect_rejected, encoded
from goldline.schemas.tables import REJECTED
from goldline.schemas.traces import ASSISTANT, Trace
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.conversations import ConversationTokenizer, TokenizedSequence
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.rendering import RenderedConversation
from goldline.tokenizing.windows import Window, shorten_prompt, shorten_shared_prompt, split_into_windows

_BATCH_CHARACTERS = 1 << 21
"""How much text is tokenized at once. With a sequence for each reply, a shard's text can be many times its size."""


@dataclass(frozen=True)
class _RenderedTrace:
    """The text of a trace, and of its rejected side if it is a preference pair."""

    trace: Trace
    chosen: RenderedConversation
    rejected: RenderedConversation

    def count_characters(self) -> int:
        return sum(len(sequence.text) for sequence in (*self.chosen.sequences, *self.rejected.sequences))


def encode_traces(rows: pa.Table, traces: Sequence[Trace | None], encoder: Encoder) -> Encoded:
    """Tokenize the trace of each row. A row whose trace is None, or whose label is false, gets no tokens."""
    tokenizer = ConversationTokenizer(encoder)
    encoded_rows = [EncodedRow() for _ in traces]
    batch: dict[int, _RenderedTrace] = {}
    batch_characters = 0
    for index, trace in enumerate(traces):
        try:
            if trace:
                batch[index] = _render_trace(trace, tokenizer)
                batch_characters += batch[index].count_characters()
        except TemplateRefusal as error:
            encoded_rows[index] = EncodedRow(reason="template", detail=str(error))
        if batch_characters >= _BATCH_CHARACTERS or index == len(traces) - 1:
            for row_index, row in zip(batch, _tokenize(list(batch.values()), tokenizer, encoder.context), strict=True):
                encoded_rows[row_index] = row
            batch, batch_characters = {}, 0
    result = encoded(rows, encoded_rows)
    return replace(result, rows=marks.with_columns(result.rows, **{REJECTED: collect_rejected(encoded_rows)}))


def encode_prompt(trace: Trace, tokenizer: ConversationTokenizer, context: int) -> list[int]:
    """Return the token ids of the prompt for the assistant's next turn, or an empty list if no prompt fits.

    A quarter of the context is left free for the reply. A longer conversation loses tokens from its middle.
    """
    return shorten_prompt(tokenizer.encode_prompt(trace.turns, trace.tools), context - context // 4)


def _render_trace(trace: Trace, tokenizer: ConversationTokenizer) -> _RenderedTrace:
    rejected = tokenizer.render(trace.rejected_turns, trace.tools) if trace.rejected else RenderedConversation()
    return _RenderedTrace(trace, tokenizer.render(trace.turns, trace.tools), rejected)


def _tokenize(batch: Sequence[_RenderedTrace], tokenizer: ConversationTokenizer, context: int) -> Iterator[EncodedRow]:
    """Tokenize rendered traces, and fit each into the context."""
    tokenized = iter(tokenizer.tokenize([side for rendered in batch for side in (rendered.chosen, rendered.rejected)]))
    for rendered in batch:
        chosen, rejected = next(tokenized), next(tokenized)
        is_pair = chosen and rejected
        row = _fit_pair(chosen, rejected, context) if is_pair else _fit_trace(rendered.trace, chosen, context)
        if not row.reason:
            row.notes |= rendered.rejected.notes | rendered.chosen.notes
        yield row


def _fit_trace(trace: Trace, sequences: Sequence[TokenizedSequence], context: int) -> EncodedRow:
    """Cut a trace's sequences into windows that fit the context, with notes on anything that had to change."""
    windows: list[TokenSequence] = []
    reply_lengths: dict[int, int] = {}
    has_full_history = True
    for sequence in sequences:
        if len(sequence.ids) <= context:
            windows.append((sequence.ids, sequence.targets))
            continue
        exchanges = sequence.cut_into_exchanges()
        windowed = split_into_windows(exchanges, context)
        windows += [(np.array(window.ids, np.uint32), window.targets) for window in windowed.windows]
        has_full_history &= windowed.has_full_history
        for index in windowed.left_out:
            reply_lengths[sequence.replies[index].number] = len(exchanges[index].reply)

    row = EncodedRow(windows)
    if reply_lengths:
        turn_numbers = [number for number, turn in enumerate(trace.turns) if turn.role == ASSISTANT]
        long_turns = ", ".join(f"{turn_numbers[reply]} ({length:,} tokens)" for reply, length in reply_lengths.items())
        if not windows:
            return EncodedRow(reason="too-long", detail=f"No reply fits a context of {context:,}: turn {long_turns}.")
        row.notes["reply-too-long"] = f"a context of {context:,} has no room for turn {long_turns}."
    if not has_full_history:
        token_count = max(len(sequence.ids) for sequence in sequences)
        noun = "windows" if len(windows) > 1 else "window"
        row.notes["windowed"] = f"its {token_count:,} tokens became {len(windows)} {noun} of at most {context:,}."
    return row


def _fit_pair(chosen: Sequence[TokenizedSequence], rejected: Sequence[TokenizedSequence], context: int) -> EncodedRow:
    """Fit both sides of a preference pair into the context. They keep the same prompt, so that they stay comparable."""
    windows = [Window(sequence.ids.tolist(), sequence.targets, []) for sequence in (*chosen, *rejected)]
    if windows[: len(chosen)] == windows[len(chosen) :]:
        detail = "The two answers differ only in what the chat template leaves out, such as their reasoning."
        return EncodedRow(reason="no-preference", detail=detail)
    if max(len(window.ids) for window in windows) > context:
        windows = [replace(window, ids=window.ids[: window.targets[-1][1]]) for window in windows]
    longest = max(len(window.ids) for window in windows)
    fitted = shorten_shared_prompt(windows, context)
    if fitted is None:
        detail = (
            f"The longer side of the pair has {longest:,} tokens, and its reply doesn't fit a context of {context:,}."
        )
        return EncodedRow(reason="too-long", detail=detail)
    sides: list[TokenSequence] = [(window.ids, window.targets) for window in fitted]
    row = EncodedRow(sides[: len(chosen)], rejected=sides[len(chosen) :])
    if longest > context:
        row.notes["windowed"] = f"{longest - context:,} tokens were removed from the middle of the pair's prompt."
    return row
