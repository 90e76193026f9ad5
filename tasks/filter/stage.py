"""The filter stage: apply `where` and `checks`, the kind's own checks, such as the gold audit, and then `limit`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.executor import run_here
from goldline.engine.shards import (
    PART_FILE,
    Shard,
    ShardUnit,
    add_parts,
    numbered_file,
    read_table,
    row_ranges,
    write_changed_columns,
    write_table,
)
from goldline.engine.user_columns import ColumnTypes
from goldline.engine.work import PROVISIONAL_FILE, CachedFile, Outputs, WorkUnit, read_summary, write_summary
from goldline.errors import InputError, format_count
from goldline.kinds.protocol import AttachedFiles, Checked
from goldline.schemas.tables import FINDINGS, ORIGIN
from goldline.sources.fetch.selection import format_names
from goldline.tasks.context import BuildContext
from goldline.tasks.filter.attachments import copy_attachments
from goldline.tasks.filter.checks.unique import drop_repeats
from goldline.tasks.filter.limit import apply_limits
from goldline.tasks.filter.where import apply_where, warn_if_source_is_ambiguous
from goldline.tasks.plan import Plan
from goldline.tasks.results import FilteredRows, ValidatedRows
from goldline.tasks.validate.invalid import check_invalid_share
from goldline.tokenizing.encoder import encoder_for
from goldline.tokenizing.vocabulary import Vocabulary

MAX_KIND_WARNINGS = 10
"""How many of a kind's warnings are shown for one source."""
_FINDINGS_FILE = "findings.arrow"


def filter_rows(rows: ValidatedRows, context: BuildContext) -> FilteredRows:
    """Inspect the shards in parallel, and then let the kind make the decisions that depend on all rows."""
    plan = context.plan
    conditions = [plan.recipe.where, *(source.where for source in plan.recipe.sources)]
    warn_if_source_is_ambiguous(" ".join(filter(None, conditions)), rows.column_types, context.progress)
    unique_rules = _match_checks_with_columns(rows, plan)
    plan.kind.check_own_columns(list(rows.column_types))
    attachments = copy_attachments(rows.shards, plan, context.progress)

    units = [InspectShard(shard, attachments.files, rows.column_types, plan) for shard in rows.shards]
    inspected = context.executor.run(units)
    shards: Sequence[Shard] = add_parts(rows.shards, inspected)
    check_invalid_share(replace(rows, shards=shards), plan)
    _check_some_row_is_left(shards, plan)
    _warn_about_emptied_sources(shards, context)
    _give_kind_warnings(shards, inspected, context)

    shard_findings = [outputs[_FINDINGS_FILE] for outputs in inspected]
    judged = run_here(JudgeAllRows(shards, shard_findings, attachments.files, plan), plan.cache)
    if plan.kind.judge_columns:
        shards = [shard.with_part(judged[numbered_file(number)]) for number, shard in enumerate(shards)]
    if unique_rules:
        # This comes last, so that a row which a filter drops anyway doesn't displace a good row with the same value.
        shards = drop_repeats(shards, unique_rules, context.executor)
        check_invalid_share(replace(rows, shards=shards), plan)
    shards = apply_limits(shards, context)
    return FilteredRows(**vars(replace(rows, shards=shards)), attachments=attachments, findings=judged[_FINDINGS_FILE])


@dataclass(frozen=True)
class InspectShard(ShardUnit):
    """Apply `where`, `checks` and the kind's `inspect` method to one shard."""

    attached: AttachedFiles
    column_types: ColumnTypes
    plan: Plan
    name = "inspect"
    title = "filter"

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The tokenizer, which is needed only to decode records that came as token ids."""
        return self.plan.pretrained if self.shard.has_token_ids else None

    @property
    def source_where(self) -> str | None:
        return self.plan.recipe.sources[self.shard.source_number].where

    def cache_key(self) -> object:
        recipe = self.plan.recipe
        has_rules = recipe.where or self.source_where or not recipe.checks.is_empty
        return [
            self.shard.digest,
            recipe.where,
            self.source_where,
            self.plan.checks_settings(),
            self.column_types if has_rules else None,
            self.vocabulary.digest if self.vocabulary else None,
            self.plan.kind_cache_key(self.attached, self.shard),
        ]

    def run(self, folder: Path) -> None:
        plan = self.plan
        rows = original = self.shard.read()
        if self.source_where:
            with plan.locations.error_context("sources", self.shard.source_number, "where"):
                rows = apply_where(rows, self.source_where, plan.kind, self.column_types)
        if plan.recipe.where:
            with plan.locations.error_context("where"):
                rows = apply_where(rows, plan.recipe.where, plan.kind, self.column_types)
        if not plan.recipe.checks.is_empty:
            from goldline.tasks.filter.checks.apply import RecordChecks

            rows = RecordChecks(plan, self.column_types).apply(rows)
        encoder = encoder_for(self.vocabulary, plan.context_length) if self.vocabulary else None
        checked = plan.kind.inspect(rows, self.attached, plan.kind_cache_folder, encoder)
        write_changed_columns(original, checked.rows, folder / PART_FILE)
        write_table(checked.findings, folder / _FINDINGS_FILE)
        write_summary(folder, dict(checked.warnings))
        if checked.is_provisional:
            (folder / PROVISIONAL_FILE).touch()


@dataclass(frozen=True)
class JudgeAllRows(WorkUnit):
    """Apply the kind's `judge` method to all rows at once, and write the dataset's table of findings."""

    shards: Sequence[Shard]
    shard_findings: Sequence[CachedFile]
    attached: AttachedFiles
    plan: Plan
    name = "judge"
    label = "verdicts"
    writes_shard_columns = True

    def cache_key(self) -> object:
        return [
            [shard.digest for shard in self.shards],
            [file.digest for file in self.shard_findings],
            self.plan.kind_cache_key(self.attached),
        ]

    def run(self, folder: Path) -> None:
        kind = self.plan.kind
        if not kind.judge_columns:
            write_table(FINDINGS.empty_table(), folder / _FINDINGS_FILE)
            return
        origin_columns = [name for name, _ in ORIGIN]
        columns = [*origin_columns, "pinned", *marks.MARKS, *kind.judge_columns]
        rows = pa.concat_tables(shard.read(columns) for shard in self.shards)
        checked = kind.judge(Checked(rows, self._read_findings()), self.attached)
        for number, (start, stop) in enumerate(row_ranges(self.shards)):
            write_changed_columns(rows[start:stop], checked.rows[start:stop], folder / numbered_file(number))
        origins = rows.select(origin_columns).take(checked.findings["row"])
        findings = marks.with_columns(checked.findings, **{name: origins[name] for name in origin_columns})
        write_table(findings.select(FINDINGS.names).cast(FINDINGS), folder / _FINDINGS_FILE)

    def _read_findings(self) -> pa.Table:
        """Return every shard's findings, with `row` counted among all rows instead of within the shard."""
        tables = []
        for file, (start, _) in zip(self.shard_findings, row_ranges(self.shards), strict=True):
            findings = read_table(file.path)
            tables.append(marks.with_columns(findings, row=pc.add(findings["row"], start)))
        return pa.concat_tables(tables)


def _match_checks_with_columns(rows: ValidatedRows, plan: Plan) -> list[str]:
    """Fail if the recipe's checks name a column that no record has, and return the columns of each `unique` rule."""
    if plan.recipe.checks.is_empty:
        return []
    from goldline.tasks.filter.checks.apply import RecordChecks

    checks = RecordChecks(plan, rows.column_types)
    checks.check_fields_have_values(rows.shards)
    return checks.unique_rules


def _check_some_row_is_left(shards: Sequence[Shard], plan: Plan) -> None:
    reasons = Counter[str]()
    for shard in shards:
        reasons.update(marks.count_values(shard.read(["reason"])["reason"]))
    if reasons.total() == sum(shard.row_count for shard in shards):
        example = shards[0].read(["detail"])["detail"][0]
        raise InputError(
            f"{plan.locations.line_of('where')}: no record is left: {marks.format_counts(reasons)}. "
            f"Widen the filter, or fix the records.\nFor example: {example}"
        )


def _give_kind_warnings(shards: Sequence[Shard], inspected: Sequence[Outputs], context: BuildContext) -> None:
    """Give each warning from the kind's `inspect` once for a source, starting with those about the most rows."""
    # By source, then by message, then by file.
    row_counts = defaultdict[int, defaultdict[str, Counter[str]]](lambda: defaultdict(Counter))
    for shard, outputs in zip(shards, inspected, strict=True):
        for message, count in read_summary(outputs).items():
            row_counts[shard.source_number][message][shard.file_names] += count
    for by_message in row_counts.values():
        ranked = sorted(by_message.items(), key=lambda entry: (-entry[1].total(), entry[0]))
        for message, by_file in ranked[:MAX_KIND_WARNINGS]:
            row_count = format_count(by_file.total(), "row")
            context.progress.warn(f"{format_names(list(by_file), 3)}, {row_count}: {message}")
        if others := ranked[MAX_KIND_WARNINGS:]:
            names = list(dict.fromkeys(name for _, by_file in others for name in by_file))
            context.progress.warn(f"{format_names(names, 3)}: the ledger has {len(others):,} more such warnings.")


def _warn_about_emptied_sources(shards: Sequence[Shard], context: BuildContext) -> None:
    """Warn of each source that has a `where` and no row left, as when the condition names another source's column."""
    for number, source in enumerate(context.plan.recipe.sources):
        if source.where:
            own_shards = [shard for shard in shards if shard.source_number == number]
            if own_shards and not any(shard.read(["reason"])["reason"].null_count for shard in own_shards):
                context.progress.warn(
                    f"No row of {own_shards[0].file_names} is left after the filters. Check its source's `where`: "
                    f"{source.where}"
                )
