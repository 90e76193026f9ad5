"""The flows that deployments run. Their parameters are paths and names, never a recipe's content."""

import os
import socket
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_client, get_run_logger, runtime
from prefect.client.schemas import State, StateType
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.states import Completed

from goldline.engine.executor import Step
from goldline.engine.pool import ProcessPool, exit_with_parent
from goldline.flows import job as jobs
from goldline.flows import pipeline
from goldline.flows.job import Job
from goldline.flows.notifications import tell_by_parameter
from goldline.flows.runner import task_for
from goldline.progress import LogProgress
from goldline.store.dataset import Dataset
from goldline.tasks.plan import Plan

SERVED_BY = "GOLDLINE_SERVED_BY"
"""The process id of the `goldline up` that started this run."""


def _run_name() -> str:
    return f"{runtime.deployment.name or 'goldline'} {runtime.flow_run.scheduled_start_time:%Y-%m-%d %H:%M:%S} UTC"


_OPTIONS: dict[str, Any] = {
    "flow_run_name": _run_name,
    "persist_result": False,
    "on_failure": [tell_by_parameter],
    "on_crashed": [tell_by_parameter],
}


@flow(name="goldline-refresh", **_OPTIONS)
def refresh(
    recipe: str, store: str | None = None, notify: str | None = None, train_deployment: str | None = None
) -> State[Any]:
    """Build the recipe's dataset if anything has changed, and train on it if it is new."""
    progress = _begin()
    wanted = jobs.to_run(Path(recipe), store, None, None, False, None)
    assert isinstance(wanted.data, Plan)
    before = wanted.data.folder.latest_if_any()
    wanted = replace(wanted, data=replace(wanted.data, scheduled=True), only_latest=True)
    dataset, trained = _perform(replace(wanted, train=None) if train_deployment else wanted, progress)
    is_latest = dataset.version == dataset.home.latest_if_any()
    if train_deployment and is_latest and not jobs.done_already(replace(wanted, data=dataset)):
        _hand_over(dataset, train_deployment)
    name = "Published" if is_latest and dataset.version != before else "Trained" if trained else "Unchanged"
    return _ended(name, dataset if is_latest else Dataset(dataset.home, dataset.home.manifest()), progress)


@flow(name="goldline-train", **_OPTIONS)
def train(recipe: str, dataset: str | None = None, store: str | None = None, notify: str | None = None) -> State[Any]:
    """Train, or resume, on a published version, and score the model."""
    progress = _begin()
    opened, trained = _perform(jobs.to_train(Path(recipe), dataset, store, None, scored=True), progress)
    return _ended("Trained" if trained else "Unchanged", opened, progress)


def _begin() -> LogProgress:
    if parent := os.environ.get(SERVED_BY):
        exit_with_parent(int(parent))
        with get_client(sync_client=True) as client:
            client.update_flow_run(runtime.flow_run.id, infrastructure_pid=f"{socket.gethostname()}:{os.getpid()}")
    name = runtime.flow_run.name
    return LogProgress(lambda line: print(f"{name}: {line}", file=sys.stderr, flush=True))


def _perform(job: Job, progress: LogProgress) -> tuple[Dataset, bool]:
    """The dataset, and whether a model was trained or scored."""
    try:
        job = task_for(Step("check", "for changes"))(partial(jobs.narrowed, job, progress))
        if done := jobs.done_already(job):
            return done.dataset, False
        with ProcessPool(job.workers) as workers:
            outcome = pipeline.do(job, workers, progress, watched=True)
    except Exception as error:
        progress.log(f"failed. {error}")
        raise
    return outcome.dataset, outcome.run is not None


def _hand_over(dataset: Dataset, name: str) -> None:
    """Without waiting, so that refreshes go on while no GPU is free. A version waits there only once."""
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(name)
        waiting = client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment.id]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": [StateType.SCHEDULED]}}}),
        )
        if not any(run.parameters.get("dataset") == dataset.address for run in waiting):
            client.create_flow_run_from_deployment(deployment.id, parameters={"dataset": dataset.address})
    get_run_logger().info("Training on %s is left to %s.", dataset.address, name)


def _ended(name: str, dataset: Dataset, progress: LogProgress) -> State[Any]:
    progress.log(f"{name.lower()}: {dataset.address}")
    return Completed(name=name, message=dataset.address)
