"""Tokenize traces. The tokens of the assistant's turns are the ones that are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from goldline.engine import marks
from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, collect_rejected, encoded
from goldline.schemas.tables import REJECTED
from goldline.schemas.traces import ASSISTANT, Trace
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.conversations import ConversationTokenizer, TokenizedSequence
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.rendering import RenderedConversation
from goldline.tokenizing.windows import Window, shorten_prompt, shorten_shared_prompt, split_into_windows


@dataclass(frozen=True)
class _RenderedTrace:
    """The text of a trace, and of its rejected side if it is a preference pair."""

    trace: Trace
    chosen: RenderedConversation
    rejected: RenderedConversation


def encode_traces(rows: pa.Table, traces: Sequence[Trace | None], encoder: Encoder) -> Encoded:
    """Tokenize the trace of each row. A row whose trace is None, or whose label is false, gets no tokens."""
    tokenizer = ConversationTokenizer(encoder)
    done = [EncodedRow() for _ in traces]
    rendered: dict[int, _RenderedTrace] = {}
    for index, trace in enumerate(traces):
        try:
            if trace:
                rendered[index] = _render_trace(trace, tokenizer)
        except TemplateRefusal as error:
            done[index] = EncodedRow(reason="template", detail=str(error))

    tokenized = iter(tokenizer.tokenize([side for row in rendered.values() for side in (row.chosen, row.rejected)]))
    for index, row in rendered.items():
        chosen, rejected = next(tokenized), next(tokenized)
        if chosen and rejected:
            done[index] = _fit_pair(chosen, rejected, encoder.context)
        else:
            done[index] = _fit_trace(row.trace, chosen, encoder.context)
        if not done[index].reason:
            done[index].notes |= row.rejected.notes | row.chosen.notes
    result = encoded(rows, done)
    return replace(result, rows=marks.with_columns(result.rows, **{REJECTED: collect_rejected(done)}))


def encode_prompt(trace: Trace, tokenizer: ConversationTokenizer, context: int) -> list[int]:
    """Return the token ids of the prompt for the assistant's next turn, or an empty list if no prompt fits.

    A quarter of the context is left free for the reply. A longer conversation loses tokens from its middle.
    """
    return shorten_prompt(tokenizer.encode_prompt(trace.turns, trace.tools), context - context // 4)


def _render_trace(trace: Trace, tokenizer: ConversationTokenizer) -> _RenderedTrace:
    rejected = tokenizer.render(trace.rejected_turns, trace.tools) if trace.rejected else RenderedConversation()
    return _RenderedTrace(trace, tokenizer.render(trace.turns, trace.tools), rejected)


def _fit_trace(trace: Trace, sequences: Sequence[TokenizedSequence], context: int) -> EncodedRow:
    """Cut a trace's sequences into windows that fit the context, with notes on anything that had to change."""
    windows: list[Window] = []
    reply_lengths: dict[int, int] = {}
    has_full_history = True
    for sequence in sequences:
        whole = Window.of(sequence.exchanges, sequence.tail)
        if len(whole.ids) <= context:
            windows.append(whole)
            continue
        windowed = split_into_windows(sequence.exchanges, context)
        windows += windowed.windows
        has_full_history &= windowed.has_full_history
        for index in windowed.left_out:
            reply_lengths[sequence.reply_numbers[index]] = len(sequence.exchanges[index].reply)

    row = EncodedRow([(window.ids, window.targets) for window in windows])
    if reply_lengths:
        turn_numbers = [number for number, turn in enumerate(trace.turns) if turn.role == ASSISTANT]
        long_turns = ", ".join(f"{turn_numbers[reply]} ({length:,} tokens)" for reply, length in reply_lengths.items())
        if not windows:
            return EncodedRow(reason="too-long", detail=f"No reply fits a context of {context:,}: turn {long_turns}.")
        row.notes["reply-too-long"] = f"a context of {context:,} has no room for turn {long_turns}."
    if not has_full_history:
        token_count = max(sum(map(len, sequence.exchanges)) for sequence in sequences)
        noun = "windows" if len(windows) > 1 else "window"
        row.notes["windowed"] = f"its {token_count:,} tokens became {len(windows)} {noun} of at most {context:,}."
    return row


def _fit_pair(chosen: Sequence[TokenizedSequence], rejected: Sequence[TokenizedSequence], context: int) -> EncodedRow:
    """Fit both sides of a preference pair into the context. They keep the same prompt, so that they stay comparable."""
    windows = [Window.of(sequence.exchanges, sequence.tail) for sequence in (*chosen, *rejected)]
    if max(len(window.ids) for window in windows) > context:
        windows = [replace(window, ids=window.ids[: window.targets[-1][1]]) for window in windows]
    longest = max(len(window.ids) for window in windows)
    fitted = shorten_shared_prompt(windows, context)
    if fitted is None:
        detail = (
            f"The longer side of the pair has {longest:,} tokens, and its reply doesn't fit a context of {context:,}."
        )
        return EncodedRow(reason="too-long", detail=detail)
    sides = [(window.ids, window.targets) for window in fitted]
    row = EncodedRow(sides[: len(chosen)], rejected=sides[len(chosen) :])
    if longest > context:
        row.notes["windowed"] = f"{longest - context:,} tokens were removed from the middle of the pair's prompt."
    return row
