"""A stop where too much of a source is invalid."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.engine.shards import Shard
from goldline.errors import InputError
from goldline.tasks.plan import Plan
from goldline.tasks.validate import Validated

FEW_INVALID = 10
"""This many invalid records never stop a build."""


def details_of(shard: Shard, rows: pa.Table) -> pa.Array:
    """The rows' details, with lines numbered from the start of the file and not of their piece."""
    details, unread = contiguous(rows["detail"]), contiguous(pc.equal(rows["stage"], "validate").fill_null(False))
    if not shard.lines_before or not pc.any(unread).as_py():
        return details
    moved = partial(re.sub, r"(?<=^line )\d+", lambda number: str(int(number[0]) + shard.lines_before))
    return pc.replace_with_mask(details, unread, strings(list(map(moved, details.filter(unread).to_pylist()))))


def check_invalid(sources: Sequence[Validated], shards: Sequence[Shard], plan: Plan) -> None:
    counts, examples = {one.input.name: 0 for one in sources}, {one.input.name: list[str]() for one in sources}
    for shard in shards:
        rows = shard.read(["position", "stage", "reason", "detail"])
        if len(bad := rows.filter(pc.equal(rows["reason"], "invalid"))):
            counts[shard.source] += len(bad)
            lines = zip(bad["position"][:3], details_of(shard, bad[:3]), strict=True)
            examples[shard.source] += [f"  position {position}: {detail}" for position, detail in lines]
    files = Counter(one.input.number for one in sources)
    for one in sources:
        name, limit = one.input.name, plan.recipe.max_invalid
        hopeless = counts[name] == one.records and files[one.input.number] == 1
        if hopeless or counts[name] > max(FEW_INVALID, limit * one.records):
            advice = (
                "Mend the file" if counts[name] == one.records else f"Mend them, or raise `max_invalid` from {limit}"
            )
            where = plan.locations.line_of("sources", one.input.number)
            head = f"{where}: {name} has {counts[name]:,} invalid records in {one.records:,}. {advice}."
            raise InputError("\n".join([head, *examples[name][:3]]))
