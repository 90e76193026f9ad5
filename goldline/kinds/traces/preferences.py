"""Find the pairs that prefer nothing, and the rows whose judgements contradict each other.

A row makes up to two *claims*: that its conversation ends well or badly, and that one answer is better than another.
A claim is stored as a digest of what it is about, and a boolean for which side it takes.
"""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.matching.exact import digests
from goldline.schemas.traces import ASSISTANT, Trace, Turn

CLAIM_COLUMNS = ("ending_key", "ending_side", "pair_key", "pair_side", "content")
"""The columns that `drop_contradictions` needs. The content hash decides which opponent the ledger cites."""
_EXPLANATIONS = {
    "pair": "The same two answers are ranked the other way round in",
    "ending": "One row has this reply as good, and another labels it false. The other is",
}


def drop_equal_answers(rows: pa.Table, traces: Sequence[Trace | None]) -> pa.Table:
    """Drop each pair whose two answers differ at most in the whitespace around them."""
    is_tied = [bool(trace and trace.rejected and len(set(_serialize_answers(trace))) == 1) for trace in traces]
    details = pc.if_else(pa.array(is_tied, pa.bool_()), "The chosen and the rejected answer are the same.", None)
    return marks.drop(rows, "filter", "no-preference", details)


def add_claims(rows: pa.Table, traces: Sequence[Trace | None]) -> pa.Table:
    """Add each row's claims. A plain chat and a chosen answer count as good endings, because `sft` learns them."""
    endings: list[str | None] = []
    pairs: list[str | None] = []
    pair_sides: list[bool | None] = []
    for trace in traces:
        replies = [number for number, turn in enumerate(trace.turns) if turn.role == ASSISTANT] if trace else []
        if trace and replies and (trace.turns[replies[-1]].is_target or trace.label is False):
            last = replies[-1]
            endings.append(_serialize_prompt(trace, last) + _serialize_turns(trace.turns[last : last + 1]))
        else:
            endings.append(None)
        if trace and trace.rejected:
            chosen, rejected = _serialize_answers(trace)
            pairs.append(_serialize_prompt(trace, trace.prompt_turns) + "\2".join(sorted([chosen, rejected])))
            pair_sides.append(chosen < rejected)
        else:
            pairs.append(None)
            pair_sides.append(None)
    return marks.with_columns(
        rows,
        ending_key=digests(strings(endings)),
        ending_side=pa.array([trace and trace.label is not False for trace in traces], pa.bool_()),
        pair_key=digests(strings(pairs)),
        pair_side=pa.array(pair_sides, pa.bool_()),
    )


def drop_contradictions(rows: pa.Table) -> pa.Table:
    """Drop each row that a kept row contradicts. `rows` are all of a dataset's, with the `CLAIM_COLUMNS`.

    A row that is pinned to a held-out split stays if only less protected rows contradict it, so that new train rows
    never change what a score is measured on.
    """
    claims = marks.with_columns(
        rows.select([*CLAIM_COLUMNS, "source", "row_id"]),
        row=pa.arange(0, len(rows)),
        protection=pc.index_in(rows["pinned"], pa.array(["train", "validation", "test"])).fill_null(0),
    ).filter(marks.is_kept(rows))
    for claim, explanation in _EXPLANATIONS.items():
        key, side = f"{claim}_key", f"{claim}_side"
        sides = claims.filter(claims[key].is_valid())
        for_it, against_it = sides.filter(sides[side]), sides.filter(pc.invert(sides[side]))
        details = {}
        for own, opposing in ((for_it, against_it), (against_it, for_it)):
            disputed = own.filter(pc.is_in(own[key], opposing[key].combine_chunks()))
            opponents = opposing.filter(pc.is_in(opposing[key], disputed[key].combine_chunks()))
            ranked = opponents.sort_by([(name, "ascending") for name in ("protection", "content", "source", "row_id")])
            strongest = {opponent[key]: opponent for opponent in ranked.to_pylist()}
            for row in disputed.to_pylist():
                if (opponent := strongest[row[key]])["protection"] >= row["protection"]:
                    details[row["row"]] = f"{explanation} {opponent['source']}:{opponent['row_id']}."
        if details:
            rows = marks.drop(rows, "filter", "contradicted", marks.sparse_details(len(rows), details))
    return rows


def _serialize_answers(trace: Trace) -> tuple[str, str]:
    return _serialize_turns(trace.turns[trace.prompt_turns :]), _serialize_turns(trace.rejected)


def _serialize_prompt(trace: Trace, length: int) -> str:
    """Serialize the first `length` turns. System turns and tools count, since they can change which answer is good."""
    tools = json.dumps(trace.tools, sort_keys=True) if trace.tools else ""
    return f"{tools}{' '.join(_serialize_turns(trace.turns[:length]).casefold().split())}\2"


def _serialize_turns(turns: Sequence[Turn]) -> str:
    """Return a text that equal turns share. Case and inner spacing count, as a preference can be about them."""
    pieces = []
    for turn in turns:
        pieces += [turn.role, turn.reasoning.strip(), turn.content.strip()]
        pieces += [json.dumps(call.as_function(), sort_keys=True) for call in turn.calls]
    return "\1".join(pieces)
