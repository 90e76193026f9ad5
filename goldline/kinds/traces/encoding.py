"""Tokenize traces. The tokens of the assistant's turns are the ones that are trained on."""

from collections.abc import Sequence

import pyarrow as pa

from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, encoded
from goldline.schemas.traces import ASSISTANT, Trace, Turn
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange, split_into_windows


def encode_traces(rows: pa.Table, traces: Sequence[Trace | None], encoder: Encoder) -> Encoded:
    """Tokenize the trace of each row. A row whose trace is None gets no tokens."""
    tokenizer = ConversationTokenizer(encoder)
    return encoded(
        rows, [_encode_trace(trace, tokenizer, encoder.context) if trace else EncodedRow() for trace in traces]
    )


def encode_prompt(trace: Trace, tokenizer: ConversationTokenizer, context: int) -> list[int]:
    """Return the token ids of the prompt for the assistant's next turn, or an empty list if no prompt fits.

    A long conversation is windowed as in training. A quarter of the context is left free for the reply.
    """
    # A placeholder reply makes the chat template write the header that starts an assistant turn.
    *earlier, last = tokenizer.encode([*trace.turns, Turn(ASSISTANT, "?")], trace.tools)
    history = [Exchange(exchange.lead, exchange.reply, False) for exchange in earlier]
    windows = split_into_windows([*history, Exchange(last.lead, [])], context - context // 4).windows
    return windows[0].ids if windows else []


def _encode_trace(trace: Trace, tokenizer: ConversationTokenizer, context: int) -> EncodedRow:
    """Tokenize one trace into windows that fit the context, with notes on anything that had to change."""
    try:
        rendered = tokenizer.render(trace.turns, trace.tools)
    except TemplateRefusal as error:
        return EncodedRow(reason="template", detail=str(error))
    exchanges = tokenizer.tokenize(trace.turns, rendered)
    windowed = split_into_windows(exchanges, context)
    row = EncodedRow([(window.ids, window.targets) for window in windowed.windows])
    if windowed.left_out:
        turn_numbers = [number for number, turn in enumerate(trace.turns) if turn.role == ASSISTANT]
        long_turns = ", ".join(
            f"{turn_numbers[index]} ({len(exchanges[index].reply):,} tokens)" for index in windowed.left_out
        )
        if not windowed.windows:
            return EncodedRow(reason="too-long", detail=f"No reply fits a context of {context:,}: turn {long_turns}.")
        row.notes["reply-too-long"] = f"a context of {context:,} has no room for turn {long_turns}."
    if not windowed.has_full_history:
        token_count, window_count = sum(map(len, exchanges)), len(windowed.windows)
        noun = "windows" if window_count > 1 else "window"
        row.notes["windowed"] = f"its {token_count:,} tokens became {window_count} {noun} of at most {context:,}."
    row.notes |= dict.fromkeys(rendered.changes, "the chat template doesn't take the trace as it is.")
    return row
