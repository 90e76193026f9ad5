"""What a flow run shows of a version and of a training run: small tables, and the report."""

from collections.abc import Iterator
from typing import TypeAlias

import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.commands.diff import compare
from goldline.gold.findings import MEANINGS
from goldline.locations.protocol import Location
from goldline.report.pages import FunnelStep, compute_funnel, write_report
from goldline.schemas.manifest import DROPPED, SPLITS
from goldline.schemas.reasons import REASONS
from goldline.store.dataset import Dataset
from goldline.store.layout import REPORTS
from goldline.store.runs import Run

Table: TypeAlias = list[dict[str, object]]

MOST_BYTES = 2 << 30
"""Of a version's rows. Beyond it only the manifest is used, since all else would fetch and read them."""
SAMPLES, POINTS, BAR, CELL = 3, 20, 24, 300


def _is_small(dataset: Dataset) -> bool:
    return sum(file.size for file in dataset.manifest.stored("rows")) <= MOST_BYTES


def funnel(dataset: Dataset) -> Table:
    rows = dataset.manifest.rows
    coarse = [FunnelStep("read", rows["read"], 0), FunnelStep("kept", rows["read"] - rows[DROPPED], rows[DROPPED])]
    levels = [
        *(compute_funnel(dataset) if _is_small(dataset) else coarse),
        *(FunnelStep(one, rows[one], 0) for one in SPLITS),
    ]
    return [
        {"step": one.name, "rows": one.left, "dropped": one.lost, "share": "█" * round(BAR * one.left / rows["read"])}
        for one in levels
    ]


def reasons(dataset: Dataset) -> Table:
    meanings, counts = {**MEANINGS, **REASONS}, dataset.manifest.reasons
    largest_first = sorted(counts, key=lambda reason: -counts[reason])
    return [{"reason": one, "rows": counts[one], "meaning": meanings.get(one, "")} for one in largest_first]


def findings(dataset: Dataset) -> Table:
    """A few of each check, and of each other reason for which rows were dropped."""
    found: dict[str, Table] = {}
    for cause, source, row_id, detail in _causes(dataset) if _is_small(dataset) else ():
        if len(samples := found.setdefault(cause, [])) < SAMPLES:
            sample: dict[str, object] = {
                "cause": cause,
                "row": f"{source}:{row_id}"[:CELL],
                "detail": (detail or "")[:CELL],
            }
            samples += [sample] * all(one["row"] != sample["row"] for one in samples)
    return [sample for samples in found.values() for sample in samples]


def _causes(dataset: Dataset) -> Iterator[tuple[str, str, str, str | None]]:
    for role, cause in (("findings", "check"), ("ledger", "reason")):
        for path in dataset.paths(role):
            rows = pq.ParquetFile(path).read([cause, "source", "row_id", "detail"])
            rows = rows.filter(rows[cause].is_valid())
            for one in rows[cause].unique():
                first = rows.filter(pc.equal(rows[cause], one))[:SAMPLES]
                yield from zip(*(column.to_pylist() for column in first.columns), strict=True)


def changes(before: Dataset, after: Dataset) -> Table:
    old, new = before.manifest.rows, after.manifest.rows
    table: Table = [
        {"what": name, "rows": f"{new[name] - old[name]:+,}", "detail": f"{old[name]:,} to {new[name]:,}"}
        for name in ("read", *SPLITS, DROPPED)
    ]
    if _is_small(before) and _is_small(after):
        found = compare(before, after, SAMPLES)
        for change, count in found.counts.items():
            samples = ", ".join(f"{row['source']}:{row['row_id']}" for row in found.rows if row["change"] == change)
            table += [{"what": change.replace("_", " "), "rows": f"{count:,}", "detail": samples[:CELL]}] * bool(count)
        table += [{"what": key, "rows": "", "detail": f"{a} to {b}"[:CELL]} for key, (a, b) in found.settings.items()]
    return table


def training(run: Run) -> Table:
    """Evenly spaced steps, the first and the last among them."""
    metrics = run.metrics()
    chosen = sorted({round(n * (len(metrics) - 1) / POINTS) for n in range(POINTS + 1)}) if metrics else []
    measured = [line.validation_loss for line in metrics]
    return [
        {
            "step": line.step,
            "loss": f"{line.loss:.4f}",
            "last validation loss": next((f"{one:.4f}" for one in measured[n::-1] if one is not None), ""),
            **{name: f"{value:.4g}" for name, value in line.objective.items()},
            "learning rate": f"{line.learning_rate:.2e}",
            "tokens/s": round(line.tokens_per_second),
        }
        for n, line in ((n, metrics[n]) for n in chosen)
    ]


def report(dataset: Dataset, run: Run | None) -> Table:
    """Writes it into the store, and says where everything is."""
    places = {"dataset": dataset.address} | ({"run": str(run)} if run else {})
    if _is_small(dataset):
        page: Location = (
            run.location / "report.html" if run else dataset.home.location / REPORTS / f"{dataset.version}.html"
        )
        write_report(dataset, run, page.local)
        page.upload(page.local)
        places["report"] = str(page)
    else:
        places["report"] = "Not written for so many rows. `goldline report DATASET` writes it."
    return [{"what": what, "where": where} for what, where in places.items()]
