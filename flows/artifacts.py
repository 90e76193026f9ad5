"""Create the artifacts that the Prefect UI shows for a version and for a training run.

Users' text goes only into table cells, which the UI does not read as Markdown.
"""

import base64
import re
from contextlib import suppress

from prefect.artifacts import create_image_artifact, create_table_artifact

from goldline.errors import InputError
from goldline.escaping import escape_markdown
from goldline.flows import artifact_tables as tables
from goldline.flows.loss_curve import draw_loss_curve
from goldline.report.pages import write_report
from goldline.schemas.evaluations import AnyEvaluation
from goldline.store.dataset import Dataset
from goldline.store.layout import REPORTS_FOLDER
from goldline.store.runs import Run


def show_dataset(dataset: Dataset, previous_version: str | None) -> None:
    """Show how many rows were dropped and why, and what has changed since the previous version."""
    _show_table(dataset, "warnings", "What the build warned about", [{"warning": text} for text in dataset.warnings])
    _show_table(dataset, "funnel", "From records read to rows kept", tables.funnel_table(dataset))
    _show_table(dataset, "reasons", "Why rows were dropped", tables.reasons_table(dataset))
    _show_table(dataset, "findings", "Examples of each finding and drop reason", tables.findings_table(dataset))
    if previous_version not in (None, dataset.version):
        with suppress(InputError):  # The previous version may be damaged or gone, and then there is nothing to compare.
            previous = Dataset(dataset.home, dataset.home.manifest(previous_version))
            title = f"What has changed since {previous_version}"
            _show_table(dataset, "changes", title, tables.changes_table(previous, dataset))
    _show_table(dataset, "report", "Where the dataset and its report are stored", _store_report(dataset, None))


def show_run(run: Run, evaluation: AnyEvaluation | None) -> None:
    """Show a training run's loss curve, metrics and scores."""
    dataset, metrics = run.dataset(), run.metrics()
    if metrics:
        # The picture is inside the artifact, so the UI needs no access to the store.
        image_url = f"data:image/svg+xml;base64,{base64.b64encode(draw_loss_curve(metrics).encode()).decode()}"
        description = escape_markdown(f"The loss of the run {run.name}")
        create_image_artifact(image_url, key=artifact_key(dataset.name, "loss-curve"), description=description)
    _show_table(dataset, "training", f"Metrics of the run {run.name}", tables.training_table(metrics))
    if evaluation:
        _show_table(dataset, "scores", "Scores", tables.scores_table(evaluation))
    _show_table(dataset, "model", "Where the run and its report are stored", _store_report(dataset, run))


def artifact_key(dataset_name: str, subject: str) -> str:
    """Return `goldline-NAME-SUBJECT`, with only the characters that Prefect allows in a key."""
    return re.sub("[^a-z0-9]+", "-", f"goldline {dataset_name} {subject}".lower())


def _show_table(dataset: Dataset, subject: str, title: str, table: tables.Table) -> None:
    if table:
        description = escape_markdown(f"{title} (version {dataset.version})")
        create_table_artifact(table, key=artifact_key(dataset.name, subject), description=description)


def _store_report(dataset: Dataset, run: Run | None) -> tables.Table:
    """Write the HTML report into the store, and return a table of the addresses of the dataset, run and report."""
    addresses = {"dataset": dataset.address}
    if run:
        addresses["run"] = str(run)
    if tables.is_small(dataset):
        reports = dataset.home.location / REPORTS_FOLDER
        page = run.location / "report.html" if run else reports / f"{dataset.version}.html"
        write_report(dataset, run, page.local)
        page.upload(page.local)
        addresses["report"] = str(page)
    else:
        addresses["report"] = "Not written, because the dataset is large. `goldline report DATASET` writes it."
    return [{"item": item, "address": address} for item, address in addresses.items()]
