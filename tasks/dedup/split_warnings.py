"""Warn about rows that weaken a split: a group that is too large, and held-out rows that can't be matched."""

from collections.abc import Sequence

import pyarrow.compute as pc

from goldline.engine.shards import Shard
from goldline.engine.work import Outputs, read_summary
from goldline.progress import Progress
from goldline.sources.fetch.selection import format_names
from goldline.tasks.context import BuildContext
from goldline.tasks.dedup.containment import MANY_ROWS

LARGE_GROUP_SHARE = 0.1
LARGE_GROUP_ROWS = 50
"""A group that the kind chose gets a warning if it exceeds both this and `LARGE_GROUP_SHARE` of the rows."""


def warn_about_large_group(hashes: Sequence[Outputs], leaks: Sequence[Outputs], context: BuildContext) -> None:
    """Warn if one group holds much of the data, which usually means that unrelated rows were grouped by mistake."""
    largest_of_each_partition = [(group, size) for outputs in leaks for group, size in read_summary(outputs)]
    if not largest_of_each_partition:
        return
    group, size = min(largest_of_each_partition, key=lambda entry: (-entry[1], entry[0]))
    unpinned_count = sum(map(read_summary, hashes))
    if size > max(LARGE_GROUP_ROWS, LARGE_GROUP_SHARE * unpinned_count):
        context.progress.warn(
            f'The group "{group[:100]}" holds {size:,} of {unpinned_count:,} rows, and a group always stays in one '
            f"split. If they are unrelated, {context.plan.kind.large_group_advice}."
        )


def warn_about_widespread_documents(names: Sequence[str], progress: Progress) -> None:
    """Warn about held-out documents that may be either a much-quoted text or a template with next to nothing added."""
    if names:
        progress.warn(
            f"{format_names(list(names), 3)}: more than {MANY_ROWS} documents have all or nearly all of this "
            "held-out text. Those that lack a part of it may stay in train, since it can't be told from a licence or a "
            "template. If it is neither, list a file with it under `decontaminate`."
        )


def warn_about_unguarded_rows(shards: Sequence[Shard], has_rule_keys: bool, progress: Progress) -> None:
    """Warn about the records of a held-out file that are too broken to have any key, so that their copies are kept."""
    is_dropped_held_out = pc.field("reason").is_valid() & (pc.field("split") != "train")
    key_columns = ["leak_key", "rule_keys"] if has_rule_keys else ["leak_key"]
    positions_by_source: dict[str, list[int]] = {}
    for shard in shards:
        # On a cluster, these two columns are already on this machine, and the keys would have to be downloaded.
        if not len(shard.read(["split", "reason"]).filter(is_dropped_held_out)):
            continue
        rows = shard.read(["source", "position", "pinned", "split", "reason", *key_columns])
        rows = rows.filter(is_dropped_held_out & pc.field("pinned").is_valid() & pc.field("leak_key").is_null())
        if has_rule_keys:
            rows = rows.filter(pc.equal(pc.list_value_length(rows["rule_keys"]), 0))
        for row in rows.select(["source", "position"]).to_pylist():
            positions_by_source.setdefault(row["source"], []).append(row["position"])
    for source, positions in positions_by_source.items():
        count = "1 held-out record is" if len(positions) == 1 else f"{len(positions):,} held-out records are"
        progress.warn(
            f"{source}: {count} invalid and unguarded, first at position {positions[0]}. Copies of such a record "
            "can't be found, and may be in train. Fix it; the ledger says what is wrong."
        )
