"""Writing a report on a dataset, or on an audit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from jinja2 import Environment, PackageLoader, StrictUndefined

from goldline.files import write_text
from goldline.gold.findings import CHECKS, MEANINGS, Verdict
from goldline.report import charts, lists
from goldline.schemas.manifest import SPLITS
from goldline.schemas.reasons import NOTES, REASONS
from goldline.schemas.tables import STAGES
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.store.views import connect_to_dataset

AUDITED_ROWS = """
    CREATE TEMP VIEW rows AS SELECT '' AS source, position, id, question, database, gold_sql FROM questions;
    CREATE TEMP VIEW findings AS
        SELECT '' AS source, position, questions.id AS row_id, found.* EXCLUDE ("row")
        FROM found JOIN questions ON position = "row"
"""


@dataclass(frozen=True)
class FunnelStep:
    """One step of the funnel."""

    name: str
    left: int
    lost: int


def compute_funnel(dataset: Dataset) -> list[FunnelStep]:
    drops = Counter[str]()
    for path in dataset.paths("ledger"):
        lines = pq.ParquetFile(path).read(["stage", "reason"])
        counts = lines["stage"].filter(lines["reason"].is_valid()).value_counts().to_pylist()
        drops.update({one["values"]: one["counts"] for one in counts})
    return list(_funnel(dataset.manifest.rows["read"], {f"after {stage}": drops[stage] for stage in STAGES}))


def write_report(dataset: Dataset, run: Run | None, out: Path) -> None:
    manifest = dataset.manifest
    with connect_to_dataset(dataset) as connection:
        findings, dropped = lists.findings(connection), lists.dropped(connection)
    lengths = {split: dataset.rows(split, ["token_count"]).column(0).to_numpy() for split in SPLITS}
    metrics = run.metrics() if run else []
    page = _render(
        "dataset.html",
        title=manifest.name,
        manifest=manifest,
        funnel=compute_funnel(dataset),
        splits={split: charts.histogram(found) if len(found) else None for split, found in lengths.items()},
        findings=findings,
        dropped=dropped,
        record=run.record if run else None,
        curve=charts.loss_curve(metrics) if metrics else None,
        evaluations=run.evaluations() if run else [],
    )
    write_text(out, page)


def write_audit_report(title: str, questions: pa.Table, findings: pa.Table, out: Path) -> None:
    """`questions` has each record's fields, `verdict` and `parsed`; a finding's `row` is its record's position."""
    with duckdb.connect() as connection:
        connection.register("questions", questions)
        connection.register("found", findings)
        connection.execute(AUDITED_ROWS)
        listing = lists.findings(connection)
    verdicts = Counter(questions["verdict"].to_pylist())
    worst_first = {f"without {verdict}": verdicts[verdict] for verdict in reversed(Verdict) if verdict != Verdict.OK}
    page = _render(
        "audit.html",
        title=title,
        verdicts={verdict.value: verdicts[verdict] for verdict in Verdict},
        funnel=list(_funnel(len(questions), worst_first)),
        unparsed=questions["parsed"].to_pylist().count(False),
        findings=listing,
    )
    write_text(out, page)


def _funnel(read: int, losses: dict[str, int]) -> Iterator[FunnelStep]:
    yield FunnelStep("read", read, 0)
    for name, lost in losses.items():
        read -= lost
        yield FunnelStep(name, read, lost)


def _render(template: str, **values: object) -> str:
    loader = PackageLoader("goldline.report", "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["grouped"] = "{:,}".format
    meanings = {**MEANINGS, **REASONS, **NOTES}
    environment.globals |= {"meanings": meanings, "checks": CHECKS, "width": charts.WIDTH, "height": charts.HEIGHT}
    return environment.get_template(template).render(values)
