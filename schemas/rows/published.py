"""What the tables of a version must look like before it is published: its ledger, rows and findings.

A failure here is a bug in a stage or a kind, and not a bad record, so it stops the build instead of dropping a row.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Check, Column, DataFrameSchema, PyArrowData

from goldline.arrays import contiguous
from goldline.schemas import tables
from goldline.schemas.findings import Verdict
from goldline.schemas.manifest import DROPPED, FATES, SPLITS
from goldline.schemas.rows.checks import row_check


def _is_one_of(values: Iterable[str]) -> Check:
    allowed = list(map(str, values))
    value_set = pa.array([*allowed, None], pa.string())
    message = f'$column is "$value", which is not one of: {", ".join(allowed)}'
    return row_check("is_allowed", lambda data: pc.is_in(data.table[data.key], value_set), message)


def _is_first_at_its_position(data: PyArrowData) -> pa.Array | bool:
    sources = contiguous(data.table["source"]).dictionary_encode().indices.fill_null(-1).to_numpy()
    keys = (sources.astype(np.int64) << 40) + data.table["position"].fill_null(-1).to_numpy()
    if (keys[1:] > keys[:-1]).all():
        return True
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return pa.array(is_first)


def _spans_are_inside_tokens(data: PyArrowData) -> pa.Array:
    targets = contiguous(data.table["targets"])
    spans, span_rows = targets.flatten(), pc.list_parent_indices(targets).to_numpy()
    starts, stops = (pc.struct_field(spans, name).fill_null(-1).to_numpy() for name in ("start", "stop"))
    token_counts = data.table["token_count"].fill_null(0).to_numpy()[span_rows]
    passes = np.ones(len(targets), bool)
    passes[span_rows[(starts < 0) | (starts > stops) | (stops > token_counts)]] = False
    return pa.array(passes)


def _holds_if_kept(data: PyArrowData, condition: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_kleene(pc.equal(data.table["fate"], DROPPED), condition.fill_null(False))


def _holds_if_trained_on(data: PyArrowData, condition: pa.ChunkedArray) -> pa.ChunkedArray:
    """Excuse also the rows that a kind keeps without targets, which a column `needs_targets` may point out."""
    if "needs_targets" in data.table.column_names:
        condition = pc.or_kleene(pc.invert(data.table["needs_targets"]), condition)
    return _holds_if_kept(data, condition)


def _origin_columns(*position_checks: Check) -> dict[str, Column]:
    is_not_negative = row_check(
        "is_not_negative", lambda data: pc.greater_equal(data.table[data.key], 0), "it is below 0"
    )
    return {
        "row_id": Column(pa.string()),
        "source": Column(pa.string()),
        "position": Column(pa.int64(), [is_not_negative, *position_checks]),
    }


IS_UNIQUE_IN_SOURCE = row_check(
    "is_unique_in_source", _is_first_at_its_position, "another row has the same source and position"
)
IS_SET_IF_DROPPED = row_check(
    "is_set_if_dropped",
    lambda data: pc.or_(pc.not_equal(data.table["fate"], DROPPED), data.table[data.key].is_valid()),
    "the row is dropped, but has no $column",
)
IS_NULL_IF_KEPT = row_check(
    "is_null_if_kept",
    lambda data: _holds_if_kept(data, data.table[data.key].is_null()),
    'the row is kept, but has the $column "$value"',
)
IS_FATE_IF_KEPT = row_check(
    "is_fate_if_kept",
    lambda data: _holds_if_kept(data, pc.equal(data.table["split"], data.table["fate"])),
    "the row is kept, but its split is not its fate",
)
HAS_TOKENS_IF_KEPT = row_check(
    "has_tokens_if_kept",
    lambda data: _holds_if_trained_on(data, pc.greater(data.table["token_count"], 0)),
    "the row is kept, but has no tokens",
)
HAS_TARGETS_IF_KEPT = row_check(
    "has_targets_if_kept",
    lambda data: _holds_if_trained_on(data, pc.greater(pc.list_value_length(data.table["targets"]), 0)),
    "the row is kept, but has no targets",
)
SPANS_ARE_INSIDE_TOKENS = row_check(
    "spans_are_inside_tokens", _spans_are_inside_tokens, "a target span runs backwards, or outside the row's tokens"
)
IS_VERDICT = _is_one_of(Verdict)

LEDGER = DataFrameSchema(
    _origin_columns(IS_UNIQUE_IN_SOURCE)
    | {
        "fate": Column(pa.string(), _is_one_of(FATES)),
        # A kept row has a stage and a detail if it has a note. A kind may give its stage any name.
        "stage": Column(pa.string(), IS_SET_IF_DROPPED, nullable=True),
        "reason": Column(pa.string(), [IS_SET_IF_DROPPED, IS_NULL_IF_KEPT], nullable=True),
        "detail": Column(pa.string(), IS_SET_IF_DROPPED, nullable=True),
    }
)

ROWS = DataFrameSchema(
    {
        # A record that can't be read has no group, and so no split.
        "split": Column(pa.string(), [_is_one_of(SPLITS), IS_FATE_IF_KEPT], nullable=True),
        "token_count": Column(pa.int64(), HAS_TOKENS_IF_KEPT),
        "targets": Column(tables.TARGETS, [HAS_TARGETS_IF_KEPT, SPANS_ARE_INSIDE_TOKENS]),
        "record_hash": Column(pa.string()),
        "verdict": Column(pa.string(), IS_VERDICT, nullable=True, required=False),
    }
)
"""The stored rows, with their `fate` beside them. Their ids, sources and positions are those of the ledger."""

FINDINGS = DataFrameSchema(
    _origin_columns()
    | {"check": Column(pa.string()), "verdict": Column(pa.string(), IS_VERDICT), "detail": Column(pa.string())}
    | {name: Column(pa.string(), nullable=True) for name in ("proof", "shows", "suggestion", "table_column")}
)
