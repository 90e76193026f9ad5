"""The clean stage: apply the recipe's cleaning steps, in order.

Each step is cached on its own, so editing one redoes that step and those after it, and nothing earlier.
"""

from collections.abc import Sequence
from dataclasses import replace

from goldline.engine import user_columns
from goldline.engine.shards import PART_FILE, Shard
from goldline.engine.work import Outputs, read_summary
from goldline.errors import InputError
from goldline.kinds.fields import find_copied_columns
from goldline.schemas.cleaning_summary import StepSummary
from goldline.tasks.clean.planning import describe_steps, plan_steps
from goldline.tasks.clean.step import CleanShard, Step
from goldline.tasks.context import BuildContext
from goldline.tasks.results import ValidatedRows
from goldline.tasks.validate.invalid import check_invalid_share
from goldline.tasks.validate.summaries import ShardSummary


def clean(rows: ValidatedRows, context: BuildContext) -> ValidatedRows:
    """Drop and change rows as the recipe's `clean` section says. A row keeps its id."""
    plan = context.plan
    # The plan doesn't hold the steps, because their files would be sent along with every later work unit.
    steps = plan_steps(plan)
    if steps and describe_steps(steps) != plan.clean_settings:
        raise InputError(f"{plan.locations.line_of('clean')}: a step's file changed during the build. Build again.")
    for step in steps:
        rows = _apply_step(step, rows, context)
    return rows


def _apply_step(step: Step, rows: ValidatedRows, context: BuildContext) -> ValidatedRows:
    plan = context.plan
    prepared = step.prepare(rows.shards, context.executor)
    copies = [
        find_copied_columns(rows.column_types, plan.kind.fields, source.columns) for source in plan.recipe.sources
    ]
    units = [CleanShard(shard, prepared, rows.column_types, copies[shard.source_number], plan) for shard in rows.shards]
    results = context.executor.run(units)
    stored = [read_summary(outputs) for outputs in results]
    summary = StepSummary(step.name)
    for entry in stored:
        summary.add(StepSummary.from_json(entry["step"]))
    shards = [
        _update_shard(shard, outputs, ShardSummary(**entry["shard"]))
        for shard, outputs, entry in zip(rows.shards, results, stored, strict=True)
    ]
    cleaned = replace(rows, shards=shards, cleaning=[*rows.cleaning, summary])
    if step.reads_user_columns:
        cleaned = replace(cleaned, column_types=user_columns.merge_types(entry["column_types"] for entry in stored))
        check_invalid_share(cleaned, plan)
    with plan.locations.error_context("clean", step.number):
        _check_some_row_is_left(summary)
    for warning in step.list_warnings(summary):
        context.progress.warn(warning)
    return cleaned


def _update_shard(shard: Shard, outputs: Outputs, summary: ShardSummary) -> Shard:
    """Add a step's columns to a shard. The step may have changed which attachments its rows refer to."""
    return replace(
        shard.with_part(outputs[PART_FILE]),
        attachment_names=tuple(summary.attachment_names),
        has_token_ids=summary.has_token_ids,
    )


def _check_some_row_is_left(summary: StepSummary) -> None:
    if not summary.rows or summary.dropped < summary.rows:
        return
    examples: Sequence[str] = [rule.examples[0].detail for rule in summary.rules.values() if rule.dropped]
    raise InputError(
        f"no row is left: the step {summary.name} drops all {summary.rows:,} that reach it. Loosen or remove it.\n"
        f"For example: {examples[0]}"
    )
