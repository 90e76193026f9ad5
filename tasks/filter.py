"""filter: the recipe's `where`, then the kind's own checks, first by shard and then over all rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.engine.cache import CachedFile, Outputs, WorkUnit
from goldline.engine.shards import PART, Shard, read_all, read_table, spans, write_changes, write_table
from goldline.errors import InputError
from goldline.kinds.protocol import AttachedFiles, Checked
from goldline.kinds.registry import kind_code_digest
from goldline.schemas.tables import FINDINGS, ORIGIN
from goldline.tasks.plan import Plan
from goldline.tasks.where import drop_unwanted
from goldline.tokenizing.encoder import encoder_for

_FINDINGS = "findings.arrow"


@dataclass(frozen=True)
class Filtered:
    shards: list[Shard]
    findings: CachedFile


def kind_inputs(plan: Plan, attached: AttachedFiles, shard: Shard | None = None) -> list[object]:
    """What a kind's work depends on besides rows. A shard doesn't depend on what only others name."""
    field = plan.kind.attachment_field
    named = set(shard.named) if shard else None
    used = [(*key, file.digest) for key, file in attached.items() if not named or key[0] != field or key[1] in named]
    return [kind_code_digest(type(plan.kind)), plan.kind.cache_settings(), plan.kind.engines(), sorted(used)]


def inspecting(shard: Shard, attached: AttachedFiles, types: user_columns.Types, plan: Plan) -> WorkUnit:
    where = plan.recipe.where
    tokenizer = plan.pretrained.digest if shard.tokenized and plan.pretrained else None
    inputs = [where and [where, types], tokenizer, kind_inputs(plan, attached, shard)]
    return shard.work("inspect", inputs, partial(_inspect, shard, attached, types, plan))


def _inspect(shard: Shard, attached: AttachedFiles, types: user_columns.Types, plan: Plan, folder: Path) -> None:
    rows = before = shard.read()
    if plan.recipe.where:
        with plan.locations.error_context("where"):
            rows = drop_unwanted(rows, plan.recipe.where, plan.kind.fields, types)
    encoder = encoder_for(plan.pretrained, plan.context) if shard.tokenized and plan.pretrained else None
    checked = plan.kind.inspect(rows, attached, plan.cache.root / "verdicts", encoder)
    write_changes(before, checked.rows, folder / PART)
    write_table(checked.findings, folder / _FINDINGS)


def judge(shards: Sequence[Shard], inspected: Sequence[Outputs], attached: AttachedFiles, plan: Plan) -> Filtered:
    reasons = Counter[str]()
    for shard in shards:
        reasons.update(marks.count_values(shard.read(["reason"])["reason"]))
    if reasons.total() == sum(shard.count for shard in shards):
        raise InputError(
            f"{plan.locations.line_of('where')}: no record is left: {marks.format_counts(reasons)}. Widen the filter, or mend them.\n"
            f"For one: {shards[0].read(['detail'])['detail'][0]}"
        )
    findings = [files[_FINDINGS] for files in inspected]
    inputs = [[shard.digest for shard in shards], [file.digest for file in findings], kind_inputs(plan, attached)]
    make = partial(_judge, shards, findings, attached, plan)
    files = plan.cache.once(WorkUnit("judge", "verdicts", inputs, make, parts=True))
    judged = [shard.plus(files[f"{n}.arrow"]) if plan.kind.judge_columns else shard for n, shard in enumerate(shards)]
    return Filtered(judged, files[_FINDINGS])


def _judge(
    shards: Sequence[Shard], found: Sequence[CachedFile], attached: AttachedFiles, plan: Plan, folder: Path
) -> None:
    if not plan.kind.judge_columns:
        write_table(FINDINGS.empty_table(), folder / _FINDINGS)
        return
    origin = [name for name, _ in ORIGIN]
    rows = read_all(shards, [*origin, "pinned", *marks.MARKS, *plan.kind.judge_columns])
    tables = zip((read_table(file.path) for file in found), spans(shards), strict=True)
    findings = pa.concat_tables(
        marks.with_columns(table, row=pc.add(table["row"], start)) for table, (start, _) in tables
    )
    checked = plan.kind.judge(Checked(rows, findings), attached)
    for number, (start, stop) in enumerate(spans(shards)):
        write_changes(rows[start:stop], checked.rows[start:stop], folder / f"{number}.arrow")
    about = rows.select(origin).take(checked.findings["row"])
    findings = marks.with_columns(checked.findings, **{name: about[name] for name in origin})
    write_table(findings.select(FINDINGS.names).cast(FINDINGS), folder / _FINDINGS)
