"""Write the HTML report on a dataset, or on an audit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from jinja2 import Environment, PackageLoader, StrictUndefined

from goldline.files import write_text
from goldline.kinds.sql.corrections import Correction, read_stored_corrections
from goldline.report import charts, lists
from goldline.report.review import prepare_review
from goldline.schemas.findings import CHECKS, MEANINGS, Verdict
from goldline.schemas.manifest import SPLITS
from goldline.schemas.reasons import NOTES, REASONS
from goldline.schemas.tables import STAGES
from goldline.scoring.survivors import count_survivors
from goldline.store.dataset import Dataset
from goldline.store.decoded import sample_rows
from goldline.store.runs import Run
from goldline.store.views import connect_to_dataset

_SAMPLE_ROWS = 4
"""How many train rows the report shows as text, with their targets highlighted."""

# This gives an audit's tables the shape of a dataset's views, so that the same queries can list its findings.
CREATE_AUDIT_VIEWS = """
    CREATE TEMP VIEW rows AS
        SELECT source, position, question, evidence, database, gold_sql, other_golds, verdict
        FROM audit_questions;
    CREATE TEMP VIEW findings AS
        SELECT source, position, row_id, audit_findings.* EXCLUDE (position)
        FROM audit_findings
        JOIN audit_questions USING (position)
"""


@dataclass(frozen=True)
class FunnelStep:
    """One step of a funnel chart, which shows how the number of rows shrinks from stage to stage."""

    name: str
    remaining: int
    """How many rows remain after this step."""
    dropped: int
    """How many rows this step dropped."""


def compute_funnel(dataset: Dataset) -> list[FunnelStep]:
    """Count the rows that remain after each stage of the build and each cleaning step, from the dataset's ledger."""
    dropped_by_stage = Counter[str]()
    for path in dataset.paths("ledger"):
        ledger = pq.ParquetFile(path).read(["stage", "reason"])
        for stage in ledger["stage"].filter(ledger["reason"].is_valid()).value_counts().to_pylist():
            dropped_by_stage[stage["values"]] += stage["counts"]
    dropped_by_step: dict[str, int] = {}
    for stage in STAGES:
        if stage == "clean":
            steps = enumerate(dataset.cleaning(), 1)
            dropped_by_step |= {f"after clean {number}, {step.name}": step.dropped for number, step in steps}
        else:
            dropped_by_step[f"after {stage}"] = dropped_by_stage[stage]
    return _make_funnel(dataset.manifest.rows["read"], dropped_by_step)


def _make_funnel(total: int, dropped_by_step: dict[str, int]) -> list[FunnelStep]:
    steps = [FunnelStep("read", total, 0)]
    for name, dropped in dropped_by_step.items():
        steps.append(FunnelStep(name, steps[-1].remaining - dropped, dropped))
    return steps


def write_report(dataset: Dataset, run: Run | None, out: Path) -> None:
    """Write the report on a dataset version. With a training run, it also shows that run's loss and scores."""
    with connect_to_dataset(dataset) as connection:
        findings = lists.list_findings(connection)
        dropped = lists.list_dropped_rows(connection)
    histograms = {}
    for split in SPLITS:
        lengths = dataset.rows(split, ["token_count"]).column(0).to_numpy()
        histograms[split] = charts.compute_histogram(lengths) if len(lengths) else None
    metrics = run.metrics() if run else []
    is_sql = dataset.manifest.kind == "sql"
    page = render_page(
        "dataset.html",
        title=dataset.manifest.name,
        manifest=dataset.manifest,
        provenance=dataset.provenance(),
        funnel=compute_funnel(dataset),
        histograms=histograms,
        samples=sample_rows(dataset, "train", _SAMPLE_ROWS),
        cleaning=dataset.cleaning(),
        measure_chart=charts.compute_measure_histogram,
        suites=count_survivors(dataset),
        findings=findings,
        review=prepare_review(dataset.name, findings, read_stored_corrections(dataset)) if is_sql else None,
        dropped=dropped,
        record=run.record if run else None,
        curve=charts.compute_loss_curve(metrics) if metrics else None,
        evaluations=run.evaluations() if run else [],
    )
    write_text(out, page)


def write_audit_report(
    title: str, questions: pa.Table, findings: pa.Table, out: Path, corrections: Sequence[Correction] = ()
) -> None:
    """Write the report on an audit, from the fields of an `AuditResult`."""
    with duckdb.connect() as connection:
        connection.register("audit_questions", questions)
        connection.register("audit_findings", findings)
        connection.execute(CREATE_AUDIT_VIEWS)
        listing = lists.list_findings(connection)
    counts = Counter(questions["verdict"].to_pylist())
    worst_first = {f"without {verdict}": counts[verdict] for verdict in reversed(Verdict) if verdict != Verdict.OK}
    page = render_page(
        "audit.html",
        title=title,
        verdict_counts={verdict.value: counts[verdict] for verdict in Verdict},
        funnel=_make_funnel(len(questions), worst_first),
        unparsed=questions["parsed"].to_pylist().count(False),
        review=prepare_review(title, listing, corrections),
    )
    write_text(out, page)


def render_page(template: str, **values: object) -> str:
    """Fill in one of the templates. All text is escaped."""
    environment = Environment(
        loader=PackageLoader("goldline.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.globals |= {
        "meanings": {**MEANINGS, **REASONS, **NOTES},
        "verdict_by_check": CHECKS,
        "chart_width": charts.WIDTH,
        "chart_height": charts.HEIGHT,
    }
    return environment.get_template(template).render(values)
