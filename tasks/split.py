"""The split stage: assign each row to train, validation or test, and compute the keys by which rows are matched.

A row's split is a hash of the seed and its group, so adding or removing other rows never moves it.
"""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import TextBuffer, contiguous
from goldline.engine import marks
from goldline.engine.shards import PART_FILE, ShardUnit, add_parts, write_changed_columns
from goldline.engine.user_columns import ColumnTypes
from goldline.errors import InputError, suggest
from goldline.kinds.protocol import AttachedFiles
from goldline.matching import sketches
from goldline.matching.exact import digests
from goldline.matching.signatures import compute_signatures
from goldline.schemas.manifest import SPLITS
from goldline.schemas.recipe import Recipe
from goldline.tasks.context import BuildContext
from goldline.tasks.decontaminate import drop_contaminated
from goldline.tasks.dedup.rules import hash_rule_keys
from goldline.tasks.filter.where import record_columns
from goldline.tasks.plan import Plan
from goldline.tasks.results import FilteredRows


def assign_splits(rows: FilteredRows, context: BuildContext) -> FilteredRows:
    """Add the `split` column and the matching keys to every shard."""
    units = [SplitShard(shard, rows.attachments.files, rows.column_types, context.plan) for shard in rows.shards]
    return replace(rows, shards=add_parts(rows.shards, context.executor.run(units)))


def choose_splits(groups: pa.Array, recipe: Recipe) -> pa.Array:
    """Return the split of each group, or null for a null group.

    Each group is hashed to a number from 0 to 1. Test takes the lowest numbers and validation the highest, so
    changing the share of one moves no row of the other.
    """
    seeded = pc.binary_join_element_wise(str(recipe.split.seed), groups, ":")
    keys = TextBuffer.of(seeded).array().view(pa.large_binary()).to_pylist()
    first_words = np.frombuffer(b"".join([hashlib.sha256(key).digest() for key in keys]), ">u8")[::4]
    fractions = (first_words >> np.uint64(16)) / 2**48
    is_test = fractions < recipe.share("test")
    is_validation = fractions >= 1 - recipe.share("validation")
    chosen = np.select([is_test, is_validation], [SPLITS.index("test"), SPLITS.index("validation")])
    return pc.if_else(groups.is_valid(), pa.array(SPLITS).take(chosen), None)


@dataclass(frozen=True)
class SplitShard(ShardUnit):
    """Assign the rows of one shard to splits, and drop the train rows that are contaminated."""

    attached: AttachedFiles
    column_types: ColumnTypes
    plan: Plan
    name = "split"

    def cache_key(self) -> object:
        return [
            self.shard.digest,
            self.plan.settings()["split"],
            self.column_types if self.plan.recipe.split.group else None,
            self.plan.kind_cache_key(self.attached, self.shard),
        ]

    def run(self, folder: Path) -> None:
        plan, original = self.plan, self.shard.read()
        keys = plan.kind.keys(original, self.attached)
        group_column = plan.recipe.split.group
        if plan.recipe.clean:
            keys = replace(keys, group=self._restore_groups(original, contiguous(keys.group)))
        groups = self._read_group_column(original, group_column) if group_column else keys.group
        splits = pc.coalesce(original["pinned"], choose_splits(groups, plan.recipe))
        self._check_kept_rows_have_splits(original, splits)
        rows = marks.with_columns(
            original,
            split=splits,
            group=keys.group,
            leak_key=keys.leak,
            duplicate_key=keys.duplicate,
            sketch=self._compute_sketches(original) if keys.sketch is None else keys.sketch,
            version=pa.nulls(len(original), pa.string()) if keys.version is None else keys.version,
        )
        if plan.kind.has_document_leaks:
            rows = marks.with_columns(rows, coarse_key=keys.coarse, fingerprints=keys.fingerprints)
        if plan.kind.uses_leak_keys:
            rows = marks.with_columns(rows, rule_keys=hash_rule_keys(plan.kind.list_leak_keys(original)))
        if plan.kind.has_answer_templates:
            rows = marks.with_columns(rows, template_key=digests(plan.kind.answer_templates(original)))
        if keys.contamination is not None:
            details = pc.if_else(pc.equal(splits, "train"), keys.contamination, None)
            rows = marks.drop(rows, "split", "contaminated", details)
        write_changed_columns(original, drop_contaminated(rows, self.attached, plan), folder / PART_FILE)

    def _check_kept_rows_have_splits(self, rows: pa.Table, splits: pa.ChunkedArray) -> None:
        first_without_split = pc.index(pc.and_(marks.is_kept(rows), pc.is_null(splits)), True).as_py()
        if first_without_split >= 0:
            (row,) = self.shard.read(["source", "position"]).slice(first_without_split, 1).to_pylist()
            raise InputError(
                f"{self.plan.locations.line_of('split', 'group')}: {row['source']} position {row['position']} has no "
                f"{self.plan.recipe.split.group}, so it has no group. Give it one, or drop such records with `where`."
            )

    def _read_uncleaned(self, rows: pa.Table) -> tuple[pa.Table, pa.Array]:
        """Return the rows as the validate stage wrote them, and which of them a cleaning step has changed since."""
        originals = replace(self.shard, parts=self.shard.parts[:1]).read()
        return originals, contiguous(pc.not_equal(rows["content"], originals["content"]))

    def _restore_groups(self, rows: pa.Table, groups: pa.Array) -> pa.Array:
        """Give each row that a cleaning step changed the group that it had before, so that it keeps its split."""
        originals, is_changed = self._read_uncleaned(rows)
        if not pc.any(is_changed).as_py():
            return groups
        earlier = self.plan.kind.groups_before_cleaning(
            originals.filter(is_changed), rows.filter(is_changed), self.attached, self.plan.kind_cache_folder
        )
        # A row that a step has repaired may have had no group.
        return pc.replace_with_mask(groups, is_changed, contiguous(pc.coalesce(earlier, groups.filter(is_changed))))

    def _compute_sketches(self, rows: pa.Table) -> pa.Array:
        if not self.plan.kind.similarity:
            return pa.nulls(len(rows), sketches.ARROW_TYPE)
        return compute_signatures(self.plan.kind.match_texts(rows), near=True, broad_leaks=False).sketches

    def _read_group_column(self, rows: pa.Table, name: str) -> pa.Array:
        # It is read as text, so that no row moves when later records turn a column of integers into floats.
        kind = self.plan.kind
        if self.plan.recipe.clean:
            # A text counts as it was before cleaning. A name, such as a database's, counts as the steps left it.
            originals, is_changed = self._read_uncleaned(rows)
            texts = [field.name for field in kind.fields if not field.trimmed and rows[field.name].type == pa.string()]
            restored = {text: pc.coalesce(pc.if_else(is_changed, originals[text], None), rows[text]) for text in texts}
            rows = marks.with_columns(rows, **restored)
        records = record_columns(rows, kind.fields, dict.fromkeys(self.column_types, "string"), kind.derived_columns)
        columns = {column_name.lower(): records[column_name] for column_name in records.column_names}
        name = name.strip().lower()
        if name not in columns:
            where = self.plan.locations.line_of("split", "group")
            raise InputError(f'{where}: there is no column "{name}". {suggest(name, columns)}')
        return contiguous(columns[name])
