"""Collect the token ids of rows that are encoded one at a time.

A row can become several sequences, as when a long conversation is split into windows. They are stored end to end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldline.arrays import offsets_from_lengths, strings
from goldline.engine import marks
from goldline.kinds.protocol import Encoded
from goldline.schemas.tables import REJECTED_TYPE, SEQUENCES, TARGETS

TokenSequence: TypeAlias = tuple[Sequence[int] | NDArray[np.uint32], list[tuple[int, int]]]
"""The token ids of one sequence, and the `(start, stop)` spans of them to train on."""


@dataclass
class EncodedRow:
    """The token sequences of one row, or the reason why it has none."""

    sequences: list[TokenSequence] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """Notes for the row's ledger entry, from name to detail."""
    reason: str | None = None
    """The ledger reason, if the row is to be dropped."""
    detail: str | None = None
    """The explanation that goes with `reason`. A row is only dropped if it has one."""
    rejected: list[TokenSequence] | None = None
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
    parts = [np.asarray(ids, np.uint32) for row in done for ids, _ in row.sequences]
    offsets = offsets_from_lengths(np.array([sum(len(ids) for ids, _ in row.sequences) for row in done], np.int64))
    token_ids = np.concatenate([np.empty(0, np.uint32), *parts])
    return Encoded(rows, pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), token_ids))


def collect_rejected(encoded_rows: Sequence[EncodedRow]) -> pa.Array:
    """Build the `REJECTED` column, for a kind whose rows can be preference pairs."""
    column = [
        [{"ids": ids, "targets": spans} for ids, spans in row.rejected] if row.rejected else None
        for row in encoded_rows
    ]
    return pa.array(column, REJECTED_TYPE)
