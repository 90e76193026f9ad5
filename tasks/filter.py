"""filter: the recipe's `where`, then the kind's own checks, first by shard and then over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.errors import InputError
from goldline.kinds import marks
from goldline.kinds.protocol import Attached, Checked, Stored
from goldline.schemas.tables import FINDINGS, ORIGIN
from goldline.tasks import extras
from goldline.tasks.plan import Plan
from goldline.tasks.where import drop_unwanted
from goldline.tasks.workspace import Shard, plus_each, read_all, write_by_shard, write_changes

_FINDINGS = "findings.parquet"


@dataclass(frozen=True)
class Inspected:
    shard: Shard
    findings: Stored


@dataclass(frozen=True)
class Filtered:
    shards: list[Shard]
    findings: Stored


def kind_inputs(plan: Plan, attached: Attached, shard: Shard | None = None) -> list[object]:
    """What a kind's work depends on besides rows. A shard doesn't depend on what only others name."""
    field = plan.kind.attached_by
    named = set(shard.read([field])[field].to_pylist()) if shard and field else None
    used = [(*key, file.sha256) for key, file in attached.items() if not named or key[0] != field or key[1] in named]
    return [plan.kind.shaping(), plan.kind.engines(), sorted(used)]


def inspect(shard: Shard, attached: Attached, types: extras.Types, plan: Plan) -> Inspected:
    where = plan.recipe.where

    def make(folder: Path) -> None:
        rows = before = shard.read()
        if where:
            with plan.places.blaming("where"):
                rows = drop_unwanted(rows, where, plan.kind.fields, types)
        checked = plan.kind.inspect(rows, attached, plan.workspace.root / "verdicts")
        write_changes(before, checked.rows, folder / "rows.parquet")
        pq.write_table(checked.findings, folder / _FINDINGS)

    inputs = [shard.digest, where and [where, types], kind_inputs(plan, attached, shard)]
    files = plan.workspace.once("inspect", inputs, make)
    return Inspected(shard.plus(files["rows.parquet"]), files[_FINDINGS])


def judge(inspected: Sequence[Inspected], attached: Attached, plan: Plan) -> Filtered:
    shards = [one.shard for one in inspected]
    origin = [name for name, _ in ORIGIN]

    def make(folder: Path) -> None:
        rows = read_all(shards, [*origin, "pinned", *marks.MARKS, *plan.kind.judged])
        if not pc.any(marks.kept(rows)).as_py():
            raise InputError(
                f"{plan.places.of('where')}: no record is left: {marks.tally_text(rows['reason'])}. Widen the filter."
            )
        checked = plan.kind.judge(Checked(rows, _all_findings(inspected)), attached)
        write_by_shard(rows, checked.rows, shards, folder)
        about = rows.select(origin).take(checked.findings["row"])
        findings = marks.put(checked.findings, **{name: about[name] for name in origin})
        pq.write_table(findings.select(FINDINGS.names).cast(FINDINGS).combine_chunks(), folder / _FINDINGS)

    inputs = [[(one.shard.digest, one.findings.sha256) for one in inspected], kind_inputs(plan, attached)]
    files = plan.workspace.once("judge", inputs, make)
    return Filtered(plus_each(shards, files), files[_FINDINGS])


def _all_findings(inspected: Sequence[Inspected]) -> pa.Table:
    tables, start = [], 0
    for one in inspected:
        table = pq.ParquetFile(one.findings.path).read()
        tables.append(marks.put(table, row=pc.add(table["row"], start)))
        start += one.shard.count
    return pa.concat_tables(tables)
