"""validate: a file's records as shards, each record with its id, and marked if it is invalid."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.errors import InputError
from goldline.kinds import marks
from goldline.kinds.fields import read_fields
from goldline.kinds.protocol import Kind
from goldline.sources.cells import as_text
from goldline.tasks import extras
from goldline.tasks.download import Input
from goldline.tasks.plan import Plan
from goldline.tasks.workspace import Shard

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

FEW_INVALID = 10
"""This many invalid records never stop a build."""

ROW_IDS = """
    WITH named AS (
        SELECT position, content, tiebreak, coalesce(id, content[:16]) AS name FROM records
    ), numbered AS (
        SELECT *, row_number() OVER (PARTITION BY name ORDER BY content, tiebreak, position) AS nth FROM named
    )
    SELECT CASE WHEN nth = 1 THEN name ELSE name || $separator || nth END AS row_id
    FROM numbered
    ORDER BY position
"""


@dataclass(frozen=True)
class Validated:
    input: Input
    records: int
    """As the reader counted them."""
    shards: list[Shard]
    extras: extras.Types
    wanted: list[str]
    """The attachments that its rows name."""


def validate(one: Input, plan: Plan) -> Validated:
    with plan.places.blaming("sources", one.number):
        files = plan.workspace.once("validate", [one.identity(), plan.recipe.kind], lambda to: _read(one, plan, to))
    summary = json.loads(files["summary.json"].path.read_bytes())
    invalid, records = summary["invalid"], summary["records"]
    if invalid == records or invalid > max(FEW_INVALID, plan.recipe.max_invalid * records):
        advice = (
            "Mend the file"
            if invalid == records
            else f"Mend them, or raise `max_invalid` from {plan.recipe.max_invalid}"
        )
        head = f"{plan.places.of('sources', one.number)}: {one.name} has {invalid:,} invalid records in {records:,}."
        raise InputError("\n".join([f"{head} {advice}.", *summary["examples"]]))
    shards = [
        Shard(one.name, first, count, (files[f"{first}.parquet"], files[f"{first}-ids.parquet"]))
        for first, count in summary["shards"]
    ]
    return Validated(one, records, shards, summary["extras"], summary["wanted"])


def _read(one: Input, plan: Plan, folder: Path) -> None:
    kind, schema = plan.kind, plan.kind.schema()
    types: list[extras.Types] = []
    counted: list[int] = []

    def batches() -> Iterator[pa.Table]:
        for picked in read_fields(one.file.path, one.name, kind.fields, one.columns):
            types.append({name: extras.type_of(column) for name, column in picked.extras.items()})
            counted.append(len(picked.table))
            yield marks.put(picked.table, **{extras.PREFIX + n: as_text(column) for n, column in picked.extras.items()})

    spans, identities, examples, wanted, invalid = [], [], [], set[str](), 0
    for table in _resliced(batches(), kind.shard_rows):
        rows = _as_rows(table, one, kind, schema)
        spans.append((rows["position"][0].as_py(), len(rows)))
        pq.write_table(rows, folder / f"{spans[-1][0]}.parquet")
        identities.append(rows.select(["position", "id", "content", "tiebreak"]))
        bad = rows.filter(pc.invert(marks.kept(rows))).select(["position", "detail"])
        invalid += len(bad)
        examples += [f"  position {row['position']}: {row['detail']}" for row in bad.slice(0, 3).to_pylist()]
        if kind.attached_by:
            wanted.update(pc.unique(rows[kind.attached_by].drop_null()).to_pylist())
    ids = _row_ids(pa.concat_tables(identities))
    for first, count in spans:
        pq.write_table(ids.slice(first, count).combine_chunks(), folder / f"{first}-ids.parquet")
    if plan.workspace.digest(one.file.path) != one.file.sha256:
        raise InputError(f"{one.name} changed while it was read. Build again once it is written.")
    summary = {"records": sum(counted), "invalid": invalid, "examples": examples[:3], "shards": spans}
    (folder / "summary.json").write_text(
        json.dumps(summary | {"extras": extras.unified(types), "wanted": sorted(wanted)})
    )


def _resliced(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Shards begin at fixed positions, so that appending to a file leaves its earlier shards as they were."""
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table], promote_options="default")
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
    if waiting:
        yield waiting


def _as_rows(table: pa.Table, one: Input, kind: Kind, schema: DataFrameSchema) -> pa.Table:
    fields = [field.name for field in kind.fields]
    own = [name for name in sorted(table.column_names) if name.startswith(extras.PREFIX)]
    own = [name for name in own if table[name].null_count < len(table)]
    problems = pc.coalesce(table["problem"], *_violations(table.select(fields), schema))

    def constant(value: str | None) -> pa.Array:
        return pa.repeat(pa.scalar(value, pa.string()), len(table))

    rows = marks.put(
        table.select(["position", *fields, *own]),
        source=constant(one.name),
        pinned=constant(one.pinned),
        content=_hashes(table.select([name for name in fields if name != "id"])),
        tiebreak=_hashes(table.select(["id", *own])),
        **dict.fromkeys(marks.MARKS, constant(None)),
    )
    return marks.drop(rows, "validate", "invalid", problems).combine_chunks()


def _violations(fields: pa.Table, schema: DataFrameSchema) -> Iterator[pa.Array]:
    """For each rule that some row breaks: its message for those rows, and null for the others."""
    from pandera.errors import SchemaErrorReason, SchemaErrors

    try:
        schema.validate(fields, lazy=True)
    except SchemaErrors as errors:
        for error in errors.schema_errors:
            name = error.schema.name
            if error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS:
                yield pc.if_else(pc.is_null(fields[name]), f"{name} is missing or blank", None)
            else:
                # On Arrow, pandera's failure cases have no reliable index, but its mask is whole.
                passed = error.check_output.to_native()["check_output"]
                yield pc.if_else(passed, None, f"{name} {error.check.error}")


def _hashes(table: pa.Table) -> pa.ChunkedArray:
    """Of each row's names and values. A null counts as absent, so a new column changes no other row."""
    pieces = [pa.repeat("", len(table))]
    for name, column in zip(table.column_names, table.columns, strict=True):
        size = pc.binary_length(column).cast(pa.string())
        pieces.append(pc.fill_null(pc.binary_join_element_wise(json.dumps(name), size, column, ":"), ""))
    with duckdb.connect() as connection:
        joined = connection.from_arrow(pa.table({"text": pc.binary_join_element_wise(*pieces, "")}))
        return joined.select("sha256(text)[:32]").to_arrow_table().column(0)


def _row_ids(records: pa.Table) -> pa.Table:
    """A repeated id gets `#2`, `#3` and so on, or more `#` where a record's own id has that form."""
    separator = "#"
    with duckdb.connect() as connection:
        connection.register("records", records)
        while True:
            ids = connection.sql(ROW_IDS, params={"separator": separator}).to_arrow_table()
            if pc.count_distinct(ids["row_id"]).as_py() == len(ids):
                return ids
            separator += "#"
