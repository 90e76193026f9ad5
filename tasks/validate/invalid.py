"""Stop a build in which too much of a file is invalid, since that usually means the file was misread."""

import re
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.engine.shards import Shard
from goldline.errors import InputError
from goldline.tasks.plan import Plan
from goldline.tasks.results import ValidatedRows

TOLERATED_INVALID_RECORDS = 10
"""This many invalid records in a file don't stop a build, unless a source has nothing else."""
_EXAMPLES_SHOWN = 3


def check_invalid_share(rows: ValidatedRows, plan: Plan) -> None:
    """Raise an `InputError` with examples if a file has more invalid or malformed records than `max_invalid` allows."""
    counts = Counter[str]()
    malformed_sources = set[str]()
    examples = defaultdict[str, list[str]](list)
    for shard in rows.shards:
        marked = shard.read(["source", "position", "stage", "reason", "detail"])
        invalid = marked.filter(pc.field("reason").isin(["invalid", "malformed"]))
        for source, count in marks.count_values(invalid["source"]).items():
            of_file = invalid.filter(pc.equal(invalid["source"], source))
            counts[source] += count
            if "malformed" in marks.count_values(of_file["reason"]):
                malformed_sources.add(source)
            first = of_file[:_EXAMPLES_SHOWN]
            for position, detail in zip(first["position"], details_with_file_lines(shard, first), strict=True):
                examples[source].append(f"  position {position}: {detail}")

    max_invalid = plan.recipe.max_invalid
    files_per_source = Counter(file.source_number for file in rows.files)
    for file in rows.files:
        invalid_count, record_count = counts[file.name], rows.record_counts[file.name]
        all_invalid = invalid_count == record_count
        source_is_unusable = all_invalid and files_per_source[file.source_number] == 1
        if source_is_unusable or invalid_count > max(TOLERATED_INVALID_RECORDS, max_invalid * record_count):
            advice = f"Fix them, or raise `max_invalid` from {max_invalid}."
            if all_invalid:
                advice = "Fix the file." if plan.recipe.checks.is_empty else "Fix the file, or the recipe's `checks`."
            where = plan.locations.line_of("sources", file.source_number)
            problem = "invalid or malformed" if file.name in malformed_sources else "invalid"
            headline = f"{where}: {file.name} has {invalid_count:,} {problem} records in {record_count:,}. {advice}"
            raise InputError("\n".join([headline, *examples[file.name][:_EXAMPLES_SHOWN]]))


def details_with_file_lines(shard: Shard, rows: pa.Table) -> pa.Array:
    """Return the rows' details, with line numbers counted from the start of the file instead of their chunk."""
    details = contiguous(rows["detail"])
    from_reader = contiguous(pc.equal(rows["stage"], "validate").fill_null(False))
    if not shard.line_offset or not pc.any(from_reader).as_py():
        return details
    renumbered = [
        re.sub(r"(?<=^line )\d+", lambda line: str(int(line[0]) + shard.line_offset), detail)
        for detail in details.filter(from_reader).to_pylist()
    ]
    return pc.replace_with_mask(details, from_reader, strings(renumbered))
