"""Showing a row's sequences in a terminal, with their targets marked."""

from collections.abc import Sequence

from rich.text import Text

from goldline.escaping import escape_control_characters
from goldline.store.decoded import DecodedSequence

_MAX_SEGMENT_CHARACTERS = 4000
_MAX_SEQUENCES = 10
_TARGET_STYLE = "green"


def format_sequences(sequences: Sequence[DecodedSequence]) -> Text:
    """Format sequences with brackets around each target, and also with colour where the terminal has it."""
    opener, closer = "⟦", "⟧"
    while any(opener in part.text or closer in part.text for sequence in sequences for part in sequence.segments):
        opener, closer = f"{opener}⟦", f"{closer}⟧"
    text = Text(f"What the model reads. The loss is computed on the targets, which are in {opener}brackets{closer}.")
    for number, sequence in enumerate(sequences[:_MAX_SEQUENCES], 1):
        text.append(f"\n\nSequence {number} of {len(sequences)} ({sequence.describe()}):\n", "bold")
        for segment in sequence.segments:
            shown = escape_control_characters(segment.shorten(_MAX_SEGMENT_CHARACTERS))
            if segment.is_target:
                text.append(opener + shown + closer, _TARGET_STYLE)
            else:
                text.append(shown)
    if len(sequences) > _MAX_SEQUENCES:
        text.append(f"\n\nThese are the first {_MAX_SEQUENCES} sequences. Add --json to print them all.")
    return text
