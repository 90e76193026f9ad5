"""Rows that can each become several sequences, which are stored end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.kinds.protocol import Encoded
from goldline.schemas.tables import SEQUENCES, TARGETS


@dataclass
class EncodedRow:
    sequences: list[tuple[list[int], list[tuple[int, int]]]] = field(default_factory=list)
    """The ids of each, and its target spans."""
    notes: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    detail: str | None = None

    def targets(self) -> list[dict[str, int]]:
        spans, at = [], 0
        for ids, targets in self.sequences:
            spans += [{"start": at + start, "stop": at + stop} for start, stop in targets]
            at += len(ids)
        return spans


def encoded(rows: pa.Table, done: Sequence[EncodedRow]) -> Encoded:
    lengths = pa.array([[len(ids) for ids, _ in row.sequences] for row in done], pa.list_(pa.int32()))
    rows = marks.with_columns(rows, targets=pa.array([row.targets() for row in done], TARGETS), **{SEQUENCES: lengths})
    rows = marks.drop(rows, "tokenize", strings([row.reason for row in done]), strings([row.detail for row in done]))
    for name in sorted({name for row in done for name in row.notes}):
        rows = marks.note(rows, "tokenize", name, strings([row.notes.get(name) for row in done]))
    ids = [[token for ids, _ in row.sequences for token in ids] for row in done]
    return Encoded(rows, pa.array(ids, pa.list_(pa.uint32())))
