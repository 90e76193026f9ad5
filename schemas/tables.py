"""The columns of the tables that every kind of dataset has.

The pandera schemas that these tables must pass before they are published are in `goldline.schemas.rows.published`.
"""

import pyarrow as pa

STAGES = ("validate", "clean", "filter", "split", "tokenize")
"""The stages that can drop a row, in order. The ledger lists leaks and duplicates under `split`."""

ORIGIN = [("row_id", pa.string()), ("source", pa.string()), ("position", pa.int64())]

TARGETS = pa.list_(pa.struct([("start", pa.int32()), ("stop", pa.int32())]))

SEQUENCES = "sequence_lengths"
"""The column of a kind whose rows can be several sequences for a model, which are stored end to end."""

REJECTED = "rejected_sequences"
"""The column that holds the tokens of a preference pair's prompt with its rejected reply. It is null for other rows.

The token stream has only the chosen side, so nothing that reads the stream can train on a rejected reply.
"""
REJECTED_TYPE = pa.list_(pa.struct([("ids", pa.list_(pa.uint32())), ("targets", TARGETS)]))
"""The type of that column: a list of sequences, each with target spans that count from its own start."""

ROWS = pa.schema(
    [*ORIGIN, ("split", pa.string()), ("token_count", pa.int64()), ("targets", TARGETS), ("record_hash", pa.string())]
)
"""A stored row has these, then its kind's columns, then the user's."""

LEDGER = pa.schema([*ORIGIN, *((name, pa.string()) for name in ("fate", "stage", "reason", "detail"))])

FINDING = [
    (name, pa.string()) for name in ("check", "verdict", "detail", "proof", "shows", "suggestion", "table_column")
]

FINDINGS = pa.schema([*ORIGIN, *FINDING])

ROW_FINDINGS = pa.schema([("row", pa.int64()), *FINDING])
"""Findings during a build: `row` counts from the start of the table that they are about."""
