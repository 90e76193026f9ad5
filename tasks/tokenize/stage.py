"""The tokenize stage: give each row its token ids, and the spans of them on which the loss is computed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.shards import PART_FILE, ShardUnit, add_parts, add_patches, write_changed_columns
from goldline.engine.work import read_summary, write_summary
from goldline.kinds.protocol import AttachedFiles
from goldline.progress import Progress
from goldline.tasks.context import BuildContext
from goldline.tasks.dedup.templates import note_shared_templates
from goldline.tasks.empty_splits import check_no_split_is_empty
from goldline.tasks.plan import Plan
from goldline.tasks.results import DeduplicatedRows, TokenizedRows
from goldline.tasks.tokenize.spelling import mark_unspellable
from goldline.tasks.tokenize.vocabulary import choose_vocabulary
from goldline.tokenizing.encoder import encoder_for
from goldline.tokenizing.vocabulary import Vocabulary


def tokenize(rows: DeduplicatedRows, context: BuildContext) -> TokenizedRows:
    """Choose the tokenizer, and encode the shards in parallel."""
    vocabulary = choose_vocabulary(rows, context)
    units = [TokenizeShard(shard, rows.attachments.files, vocabulary, context.plan) for shard in rows.shards]
    results = context.executor.run(units)
    summaries = [read_summary(outputs) for outputs in results]
    _report_libraries([summary["engines"] for summary in summaries], context.progress)
    for warning in sorted({warning for summary in summaries for warning in summary["warnings"]}):
        context.progress.warn(warning)
    shards = add_patches(add_parts(rows.shards, results), rows.drop_patches)
    check_no_split_is_empty(shards, context.plan, context.progress)
    if context.plan.kind.has_answer_templates:
        shards = note_shared_templates(shards, context.executor)
    return TokenizedRows(
        rows.files,
        rows.record_counts,
        rows.column_types,
        shards,
        rows.attachments,
        rows.findings,
        vocabulary,
        cleaning=rows.cleaning,
    )


@dataclass(frozen=True)
class TokenizeShard(ShardUnit):
    """Encode one shard with the kind's `encode` method, and mark the rows that have no target or can't be spelled."""

    attached: AttachedFiles
    vocabulary: Vocabulary
    plan: Plan
    name = "tokenize"

    def cache_key(self) -> object:
        plan = self.plan
        return [
            self.shard.digest,
            self.vocabulary.digest,
            plan.context_length,
            plan.kind_cache_key(self.attached, self.shard),
        ]

    def run(self, folder: Path) -> None:
        original = self.shard.read()
        encoder = encoder_for(self.vocabulary, self.plan.context_length)
        encoded = self.plan.kind.encode(original, self.attached, encoder)
        has_no_target = pc.equal(pc.list_value_length(encoded.rows["targets"]), 0)
        needs_target = self.plan.kind.needs_targets(encoded.rows)
        details = pc.if_else(pc.and_(has_no_target, needs_target), "It has no token to learn.", None)
        rows = marks.drop(encoded.rows, "tokenize", "no-target", details)
        rows = mark_unspellable(replace(encoded, rows=rows), self.plan.kind, encoder.spelling)
        write_changed_columns(original, marks.with_columns(rows, ids=encoded.ids), folder / PART_FILE)
        write_summary(folder, {"engines": encoded.engines, "warnings": encoded.warnings})


def _report_libraries(shard_counts: Sequence[Mapping[str, int]], progress: Progress) -> None:
    """Say how many rows each tokenizer library encoded, for a kind that has a choice of them."""
    row_counts = sum(map(Counter, shard_counts), Counter[str]())
    if row_counts:
        counts = ", ".join(f"{count:,} by {library}" for library, count in row_counts.most_common())
        progress.log(f"Rows tokenized: {counts}.")
