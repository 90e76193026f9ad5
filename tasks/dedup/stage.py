"""The deduplicate stage: drop leaks between splits, and duplicates within a split.

When a row occurs in two splits, the copy in the more protected split is kept: test, then validation, then train.
New train rows therefore never change what a score is measured on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.shards import add_patches
from goldline.engine.shuffle import (
    FindRepeatedHashes,
    Partition,
    Shuffle,
    ShuffleStep,
    concat_received,
    digest_table,
)
from goldline.engine.work import CachedFile, write_summary
from goldline.matching.exact import digests
from goldline.tasks.context import BuildContext
from goldline.tasks.dedup import containment, exact, near, rules
from goldline.tasks.dedup.choose import choose_drops
from goldline.tasks.dedup.keys import DUPLICATE, GROUP, LEAK, LOOSE
from goldline.tasks.dedup.split_warnings import (
    warn_about_large_group,
    warn_about_unguarded_rows,
    warn_about_widespread_documents,
)
from goldline.tasks.dedup.verify import verify_pairs
from goldline.tasks.empty_splits import check_no_split_is_empty
from goldline.tasks.results import DeduplicatedRows, FilteredRows


def deduplicate(rows: FilteredRows, context: BuildContext) -> DeduplicatedRows:
    """Compare all rows by their keys: first for equal rows, and then for similar and contained ones."""
    plan = context.plan
    threshold = plan.kind.similarity
    document_leaks = plan.kind.has_document_leaks
    shuffle = Shuffle(rows.shards, context.executor)

    hashes = shuffle.run(_HashKeys(plan.recipe.split.group is None, document_leaks, threshold))
    repeated = shuffle.run(FindRepeatedHashes(), hashes)
    leaks = exact.find_leaks(shuffle, repeated)
    drops = list(leaks)
    if document_leaks:
        drops += exact.find_loose_leaks(shuffle, repeated + drops, plan)
    if plan.kind.uses_leak_keys:
        drops += rules.find_rule_leaks(shuffle, context.progress)
    drops += exact.find_duplicates(shuffle, repeated + drops)
    similar = near.find_candidate_pairs(shuffle, repeated + drops, threshold) if threshold else []
    contained = containment.find_candidate_pairs(shuffle, drops) if document_leaks else containment.Candidates([], [])
    drops += choose_drops(shuffle, verify_pairs(shuffle, similar + contained.pairs, contained.boilerplate, plan))
    patches = shuffle.run(_WriteDropPatches(), drops)

    warn_about_large_group(hashes, leaks, context)
    warn_about_widespread_documents(contained.widespread, context.progress)
    warn_about_unguarded_rows(rows.shards, plan.kind.uses_leak_keys, context.progress)
    check_no_split_is_empty(add_patches(rows.shards, patches), plan)
    return DeduplicatedRows(**vars(rows), drop_patches=patches)


@dataclass(frozen=True)
class _HashKeys(ShuffleStep):
    """Send a hash of each of a row's keys. The summary is the number of kept rows that are not pinned to a split."""

    match_groups: bool
    """Whether to look for a group that pinned sources put in two splits. Only the kind's own groups, such as the
    versions of one document, make that a leak."""
    match_loosely: bool
    threshold: float | None
    """The similarity from which rows are near duplicates, or None if the near check is off."""
    name = "hash-keys"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        columns = ["leak_key", "duplicate_key", "group", "reason", "pinned", "split", "sketch"]
        columns += ["coarse_key"] if self.match_loosely else []
        hashes = []
        unpinned_count = 0
        for rows in partition.read_in_batches(lambda shard: shard.read(columns)):
            hashes.append(digest_table(LEAK, rows["leak_key"], rows["row_index"]))
            hashes.append(digest_table(DUPLICATE, rows["duplicate_key"], rows["row_index"]))
            if self.match_groups:
                hashes.append(digest_table(GROUP, digests(rows["group"]), rows["row_index"]))
            if self.match_loosely:
                hashes.append(digest_table(LOOSE, rows["coarse_key"], rows["row_index"]))
            if self.threshold:
                hashes += near.hash_bands(rows, self.threshold)
            unpinned_count += pc.sum(pc.and_(marks.is_kept(rows), pc.is_null(rows["pinned"]))).as_py()
        partition.send_by_hash(pa.concat_tables(hashes), folder)
        write_summary(folder, unpinned_count)


class _WriteDropPatches(ShuffleStep):
    """Write the drops as patches. A row that was dropped for several keys gets the reason of the first.

    The ledger counts deduplication as a part of the stage `split`.
    """

    name = "patch-drops"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        drops = concat_received(received).sort_by([("row_index", "ascending"), ("key", "ascending")])
        _, first_of_each_row = np.unique(drops["row_index"].to_numpy(), return_index=True)
        drops = drops.take(first_of_each_row).drop_columns("key")
        stage, notes = pa.repeat("split", len(drops)), pa.nulls(len(drops), pa.string())
        partition.write_patches(marks.with_columns(drops, stage=stage, notes=notes), folder)
