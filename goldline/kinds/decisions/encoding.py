"""Decisions as token ids. A row's targets are the markers of the labels that have gold."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, encoded
from goldline.schemas.decisions import RowError
from goldline.tokenizing.decisions import DecisionEncoder


def encode_decisions(rows: pa.Table, encoder: DecisionEncoder) -> Encoded:
    records = rows.select(["state", "questions", "gold", "reason"]).to_pylist()
    return encoded(rows, [EncodedRow() if record["reason"] else _encode(record, encoder) for record in records])


def _encode(record: Mapping[str, Any], encoder: DecisionEncoder) -> EncodedRow:
    try:
        sequences = encoder(record)
    except RowError as fault:
        return EncodedRow(reason=fault.args[0], detail=str(fault))
    row = EncodedRow()
    for one in sequences:
        answered = (spans for question, spans in zip(one.questions, one.blocks, strict=True) if question.target)
        row.sequences.append((one.ids, [(start, start + 1) for spans in answered for start, _ in spans]))
    if cut := max(one.cut for one in sequences):
        row.notes["state-shortened"] = f"the state lost its last {cut:,} tokens."
    return row
