"""What the Prefect UI shows of a flow run: its log, a progress bar and tables.

Users' text goes into table cells alone, which the UI does not read as Markdown.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact

from goldline.flows import artifact_tables as overview
from goldline.progress import Advance, Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.store.dataset import Dataset
from goldline.store.runs import Run

UPDATE_SECONDS = 3


class Shown:
    """What the user is told goes to the flow run too. A temporary server has no UI, so it gets no bar."""

    def __init__(self, progress: Progress, name: str, watched: bool) -> None:
        self._progress, self._log, self._updated = progress, get_run_logger(), time.monotonic()
        self._bar: UUID | None = None
        if watched:
            self._bar = create_progress_artifact(0, key=_key(name, "progress"), description="starting", _sync=True)  # type: ignore[call-arg,assignment]

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        count = 0
        with self._progress.bar(title, total) as shown:

            def advance(done: int = 1, status: str = "") -> None:
                nonlocal count
                count += done
                shown(done, status)
                if total and time.monotonic() - self._updated > UPDATE_SECONDS:
                    self._update(min(100 * count / total, 100), f"{title}: {count:,} of {total:,} {status}")

            yield advance

    def log(self, message: str) -> None:
        self._log.info("%s", message)
        self._progress.log(message)

    def finish(self) -> None:
        self._update(100, "done")

    def _update(self, percent: float, words: str) -> None:
        self._updated = time.monotonic()
        if self._bar:
            with suppress(httpx.HTTPError):  # The work goes on while the server restarts.
                update_progress_artifact(self._bar, percent, _plain(words), _sync=True)  # type: ignore[call-arg]


def show_dataset(dataset: Dataset, before: Dataset | None) -> None:
    _table(dataset, "funnel", "From records read to rows kept", overview.funnel(dataset))
    _table(dataset, "reasons", "Why rows were dropped", overview.reasons(dataset))
    _table(dataset, "findings", "A few findings and dropped rows of each cause", overview.findings(dataset))
    if before:
        _table(dataset, "changes", f"What has changed since {before.version}", overview.changes(before, dataset))
    _table(dataset, "report", "Where it lies", overview.report(dataset, None))


def show_run(dataset: Dataset, run: Run, evaluation: AnyEvaluation | None) -> None:
    _table(dataset, "training", f"The run {run.name}", overview.training(run))
    if evaluation:
        heading, *lines = evaluation.lines()
        scores: overview.Table = [dict(zip([one or "score" for one in heading], line, strict=True)) for line in lines]
        _table(dataset, "scores", "Scores", scores)
    _table(dataset, "model", "Where it lies", overview.report(dataset, run))


def _table(dataset: Dataset, subject: str, title: str, table: overview.Table) -> None:
    if table:
        description = _plain(f"{title} (version {dataset.version})")
        create_table_artifact(table, key=_key(dataset.name, subject), description=description)


def _key(name: str, subject: str) -> str:
    return re.sub("[^a-z0-9]+", "-", f"goldline {name} {subject}".lower())


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#|~!&]", r"\\\g<0>", " ".join(text.split()))
