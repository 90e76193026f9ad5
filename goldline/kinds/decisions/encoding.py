"""Tokenize decisions. A row's targets are the marker tokens of the labels of each question that has gold."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from goldline.kinds.protocol import Encoded
from goldline.kinds.sequences import EncodedRow, encoded
from goldline.schemas.decisions import RowError
from goldline.tokenizing.decisions import DecisionEncoder


def encode_decisions(rows: pa.Table, encoder: DecisionEncoder) -> Encoded:
    """Tokenize each kept row, and drop those that can't be tokenized."""
    records = rows.select(["state", "questions", "gold", "reason"]).to_pylist()
    return encoded(rows, [EncodedRow() if record["reason"] else _encode_row(record, encoder) for record in records])


def _encode_row(record: Mapping[str, Any], encoder: DecisionEncoder) -> EncodedRow:
    try:
        sequences = encoder(record)
    except RowError as error:
        return EncodedRow(reason=error.reason, detail=error.detail)
    row = EncodedRow()
    for sequence in sequences:
        targets = []
        for question, label_spans in zip(sequence.questions, sequence.blocks, strict=True):
            if question.target:
                targets += [(start, start + 1) for start, _ in label_spans]
        row.sequences.append((sequence.ids, targets))
    if tokens_cut := max(sequence.cut for sequence in sequences):
        row.notes["state-shortened"] = f"the state lost its last {tokens_cut:,} tokens."
    return row
