"""Traces as token ids, of which the assistant's are targets."""

from collections.abc import Sequence

import pyarrow as pa

from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, encoded
from goldline.kinds.traces.records import Trace
from goldline.schemas.traces import ASSISTANT, Turn
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange, split_into_windows


def encode_traces(rows: pa.Table, traces: Sequence[Trace | None], encoder: Encoder) -> Encoded:
    conversations = ConversationTokenizer(encoder)
    return encoded(rows, [_encode(one, conversations, encoder.context) if one else EncodedRow() for one in traces])


def _encode(trace: Trace, conversations: ConversationTokenizer, context: int) -> EncodedRow:
    try:
        rendered = conversations.render(trace.turns, trace.tools)
    except TemplateRefusal as refusal:
        return EncodedRow(reason="template", detail=str(refusal))
    exchanges = conversations.tokenize(trace.turns, rendered)
    fitted = split_into_windows(exchanges, context)
    row = EncodedRow([(window.ids, window.targets) for window in fitted.windows])
    replies = [number for number, turn in enumerate(trace.turns) if turn.role == ASSISTANT]
    if fitted.left_out:
        turns = ", ".join(f"{replies[n]} ({len(exchanges[n].reply):,} tokens)" for n in fitted.left_out)
        if not fitted.windows:
            return EncodedRow(reason="too-long", detail=f"No reply fits a context of {context:,}: turn {turns}.")
        row.notes["reply-too-long"] = f"a context of {context:,} has no room for turn {turns}."
    if not fitted.whole:
        size, count = sum(map(len, exchanges)), len(fitted.windows)
        row.notes["windowed"] = f"its {size:,} tokens became {count} window{'s' * (count > 1)} of at most {context:,}."
    row.notes |= dict.fromkeys(rendered.changes, "the chat template doesn't take the trace as it is.")
    return row


def prompt_after(trace: Trace, conversations: ConversationTokenizer, context: int) -> list[int]:
    """For the assistant's next turn. A long conversation is windowed as in training, and leaves a quarter free."""
    *earlier, last = conversations.encode([*trace.turns, Turn(ASSISTANT, "?")], trace.tools)
    exchanges = [*(Exchange(one.lead, one.reply, False) for one in earlier), Exchange(last.lead, [])]
    return next((window.ids for window in split_into_windows(exchanges, context - context // 4).windows), [])
