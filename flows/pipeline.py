"""The flow: build, train and evaluate, or some of these."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from goldline.flows import stages
from goldline.flows.job import Job, Outcome
from goldline.flows.runner import Tasks
from goldline.flows.stages import Step
from goldline.flows.workers import Workers
from goldline.progress import Advance, Progress
from goldline.store.dataset import Dataset
from goldline.tasks import train
from goldline.tasks.plan import Plan

_jobs: list[Callable[[], Outcome]] = []
"""The job is no parameter of the flow, since Prefect would copy it into its database and to each worker."""


def _pipeline() -> Outcome:
    return _jobs.pop()()


def run_flow(job: Job, workers: Workers, progress: Progress) -> Outcome:
    """Do the job as one flow run."""
    _jobs.append(partial(_do, job, workers, progress))
    name = f"goldline-{job.command}"
    try:
        return flow(name=name, flow_run_name=job.name, description=__doc__, persist_result=False)(_pipeline)()
    finally:
        # Task states and logs are sent in the background, and must arrive while the server is still there.
        EventsWorker.drain_all()
        APILogWorker.drain_all()


class _Logged:
    """What the user is told goes to the flow run's log too."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._log = progress, get_run_logger()

    def bar(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return self._progress.bar(title, total)

    def say(self, message: str) -> None:
        self._log.info("%s", message)
        self._progress.say(message)


def _do(job: Job, workers: Workers, shown: Progress) -> Outcome:
    progress = _Logged(shown)
    with ExitStack() as closing:
        tasks = Tasks(workers, closing)
        dataset = stages.build(job.data, tasks, progress) if isinstance(job.data, Plan) else job.data
    counts = dataset.manifest.rows | {f"dropped: {why}": n for why, n in dataset.manifest.reasons.items()}
    _artifact(dataset, "rows", [{"rows": name, "count": count} for name, count in counts.items()])
    if job.train is None:
        return Outcome(dataset)
    run = tasks.one(Step("train", job.name), partial(train.train, dataset, job.train, progress, job.resume_from))
    if job.evaluate is None:
        return Outcome(dataset, run)
    if job.evaluate.split is None and job.evaluate.split_among(dataset.manifest.rows) is None:
        progress.say("The model is not scored, since the dataset has no test or validation rows.")
        return Outcome(dataset, run)
    scoring = partial(train.evaluate, run, job.evaluate, progress, job.train.device)
    evaluation = tasks.one(Step("evaluate", job.name), scoring)
    heading, *lines = evaluation.lines()
    _artifact(dataset, "scores", [dict(zip(heading, line, strict=True)) for line in lines])
    return Outcome(dataset, run, evaluation)


def _artifact(dataset: Dataset, subject: str, table: list[dict[str, Any]]) -> None:
    key = re.sub("[^a-z0-9]+", "-", f"goldline {dataset.name} {subject}".lower())
    create_table_artifact(table, key=key, description=f"Version {dataset.version}")
