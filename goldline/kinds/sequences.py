"""Collect the token ids of rows that are encoded one at a time.

A row can become several sequences, as when a long conversation is split into windows. They are stored end to end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.kinds.protocol import Encoded
from goldline.schemas.tables import REJECTED_TYPE, SEQUENCES, TARGETS


@dataclass
class EncodedRow:
    """The token sequences of one row, or the reason why it has none."""

    sequences: list[tuple[list[int], list[tuple[int, int]]]] = field(default_factory=list)
    """For each sequence, its token ids and the `(start, stop)` spans of them to train on."""
    notes: dict[str, str] = field(default_factory=dict)
    """Notes for the row's ledger entry, from name to detail."""
    reason: str | None = None
    """The ledger reason, if the row is to be dropped."""
    detail: str | None = None
    """The explanation that goes with `reason`. A row is only dropped if it has one."""
    rejected: list[tuple[list[int], list[tuple[int, int]]]] | None = None
    """For a preference pair, the sequences of its prompt with the rejected reply. `sequences` has the chosen one."""

    def targets(self) -> list[dict[str, int]]:
        """Return the spans to train on, as offsets into the row's concatenated sequences."""
        targets = []
        offset = 0
        for ids, spans in self.sequences:
            targets += [{"start": offset + start, "stop": offset + stop} for start, stop in spans]
            offset += len(ids)
        return targets


def encoded(rows: pa.Table, done: Sequence[EncodedRow]) -> Encoded:
    """Build the result of `Kind.encode` from `done`, which has one `EncodedRow` for each of the rows."""
    lengths = pa.array([[len(ids) for ids, _ in row.sequences] for row in done], pa.list_(pa.int32()))
    targets = pa.array([row.targets() for row in done], TARGETS)
    rows = marks.with_columns(rows, targets=targets, **{SEQUENCES: lengths})
    rows = marks.drop(rows, "tokenize", strings([row.reason for row in done]), strings([row.detail for row in done]))
    for name in sorted({name for row in done for name in row.notes}):
        rows = marks.note(rows, "tokenize", name, strings([row.notes.get(name) for row in done]))
    token_ids = [[token for ids, _ in row.sequences for token in ids] for row in done]
    return Encoded(rows, pa.array(token_ids, pa.list_(pa.uint32())))


def collect_rejected(encoded_rows: Sequence[EncodedRow]) -> pa.Array:
    """Build the `REJECTED` column, for a kind whose rows can be preference pairs."""
    column = [
        [{"ids": ids, "targets": spans} for ids, spans in row.rejected] if row.rejected else None
        for row in encoded_rows
    ]
    return pa.array(column, REJECTED_TYPE)
