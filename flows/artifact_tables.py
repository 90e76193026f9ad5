"""The contents of the tables that the Prefect UI shows for a version and for a training run."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.commands.diff import diff_versions
from goldline.report.pages import FunnelStep, compute_funnel
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.findings import MEANINGS
from goldline.schemas.manifest import DROPPED, SPLITS
from goldline.schemas.reasons import REASONS
from goldline.schemas.run import StepMetrics
from goldline.store.dataset import Dataset

Table: TypeAlias = list[dict[str, object]]

MAX_BYTES_TO_READ = 2 << 30
"""If a version's rows are larger than this, the tables use only its manifest, so that the rows aren't downloaded."""
_EXAMPLES_PER_CAUSE = 3
_TRAINING_INTERVALS = 20
_BAR_WIDTH = 24
_MAX_CELL_CHARACTERS = 300


def is_small(dataset: Dataset) -> bool:
    """Return whether the version is small enough for its rows to be read for a table or a report."""
    return sum(file.size for file in dataset.manifest.find_files("rows")) <= MAX_BYTES_TO_READ


def funnel_table(dataset: Dataset) -> Table:
    """Return how many rows are left after each stage, and how many each split has."""
    rows = dataset.manifest.rows
    if is_small(dataset):
        steps = compute_funnel(dataset)
    else:
        steps = [FunnelStep("read", rows["read"], 0), FunnelStep("kept", rows["read"] - rows[DROPPED], rows[DROPPED])]
    steps += [FunnelStep(split, rows[split], 0) for split in SPLITS]
    return [
        {
            "step": step.name,
            "rows": step.remaining,
            "dropped": step.dropped,
            "share": "█" * round(_BAR_WIDTH * step.remaining / rows["read"]),
        }
        for step in steps
    ]


def reasons_table(dataset: Dataset) -> Table:
    """Return the number of rows that were dropped for each reason, with the most frequent first."""
    meanings = {**MEANINGS, **REASONS}
    counts = sorted(dataset.manifest.reasons.items(), key=lambda entry: -entry[1])
    return [{"reason": reason, "rows": count, "meaning": meanings.get(reason, "")} for reason, count in counts]


def findings_table(dataset: Dataset) -> Table:
    """Return a few example rows for each check of the audit, and for each reason for which rows were dropped."""
    if not is_small(dataset):
        return []
    examples: dict[str, dict[str, str]] = {}
    for cause, row_name, detail in _read_examples(dataset):
        details_by_row = examples.setdefault(cause, {})
        if len(details_by_row) < _EXAMPLES_PER_CAUSE:
            details_by_row.setdefault(_shorten(row_name), _shorten(detail))
    return [
        {"cause": cause, "row": row_name, "detail": detail}
        for cause, details_by_row in examples.items()
        for row_name, detail in details_by_row.items()
    ]


def changes_table(previous: Dataset, current: Dataset) -> Table:
    """Return how the row counts, the rows and the settings differ between two versions."""
    table: Table = []
    for name in ("read", *SPLITS, DROPPED):
        before, after = previous.manifest.rows[name], current.manifest.rows[name]
        table.append({"change": name, "rows": f"{after - before:+,}", "detail": f"{before:,} to {after:,}"})
    if not (is_small(previous) and is_small(current)):
        return table
    difference = diff_versions(previous, current, _EXAMPLES_PER_CAUSE)
    for change, count in difference.counts.items():
        if count:
            names = [f"{row['source']}:{row['row_id']}" for row in difference.rows if row["change"] == change]
            table.append(
                {"change": change.replace("_", " "), "rows": f"{count:,}", "detail": _shorten(", ".join(names))}
            )
    for key, (old_value, new_value) in difference.settings.items():
        table.append({"change": key, "rows": "", "detail": _shorten(f"{old_value} to {new_value}")})
    return table


def training_table(metrics: Sequence[StepMetrics]) -> Table:
    """Return the metrics of evenly spaced steps, including the first and the last."""
    shown = {round(number * (len(metrics) - 1) / _TRAINING_INTERVALS) for number in range(_TRAINING_INTERVALS + 1)}
    table: Table = []
    last_validation_loss = ""
    for index, step in enumerate(metrics):
        if step.validation_loss is not None:
            last_validation_loss = f"{step.validation_loss:.4f}"
        if index in shown:
            table.append(
                {
                    "step": step.step,
                    "loss": f"{step.loss:.4f}",
                    "last validation loss": last_validation_loss,
                    **{name: f"{value:.4g}" for name, value in step.objective.items()},
                    "learning rate": f"{step.learning_rate:.2e}",
                    "tokens/s": round(step.tokens_per_second),
                }
            )
    return table


def scores_table(evaluation: AnyEvaluation) -> Table:
    """Return the scores. Each note on the rows that the model has seen follows in a row of its own."""
    heading, *rows = evaluation.format_table()
    rows += [(note, *[""] * (len(heading) - 1)) for note in evaluation.describe_seen()]
    return [dict(zip(heading, row, strict=True)) for row in rows]


def _read_examples(dataset: Dataset) -> Iterator[tuple[str, str, str]]:
    """Yield the cause, `SOURCE:ID` and detail of the first few findings and dropped rows of each cause in each file."""
    for role, cause_column in (("findings", "check"), ("ledger", "reason")):
        for path in dataset.paths(role):
            rows = pq.ParquetFile(path).read([cause_column, "source", "row_id", "detail"])
            rows = rows.filter(rows[cause_column].is_valid())
            for cause in rows[cause_column].unique():
                for row in rows.filter(pc.equal(rows[cause_column], cause))[:_EXAMPLES_PER_CAUSE].to_pylist():
                    yield row[cause_column], f"{row['source']}:{row['row_id']}", row["detail"] or ""


def _shorten(text: str) -> str:
    return text[:_MAX_CELL_CHARACTERS]
