"""The flow: build, train and evaluate, or some of these."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from goldline.engine.executor import Step
from goldline.engine.pool import ProcessPool
from goldline.errors import GateError, InputError
from goldline.flows import artifacts
from goldline.flows.job import Job, Outcome
from goldline.flows.notifications import tell
from goldline.flows.runner import Tasks, task_for
from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks import build as stages
from goldline.tasks import train
from goldline.tasks.plan import Plan

_jobs: list[Callable[[], Outcome]] = []
"""The job is no parameter of the flow, since Prefect would copy it, secrets and all, into its database."""


def _pipeline() -> Outcome:
    return _jobs.pop()()


def run_flow(job: Job, workers: ProcessPool, progress: Progress, watched: bool) -> Outcome:
    """Do the job as one flow run."""
    _jobs.append(partial(do, job, workers, progress, watched))
    made = flow(name=f"goldline-{job.command}", flow_run_name=job.name, description=__doc__, persist_result=False)
    pipeline, block = made(_pipeline), job.notify if watched else None
    pipeline.on_failure(lambda flow, flow_run, state: tell(block, flow_run, state))
    try:
        return pipeline()
    finally:
        # Task states and logs are sent in the background, and must arrive while the server is still there.
        EventsWorker.drain_all()
        APILogWorker.drain_all()


def do(job: Job, workers: ProcessPool, told: Progress, watched: bool) -> Outcome:
    """Call it inside a flow. `watched` is for a server that outlasts the run."""
    progress = artifacts.Shown(told, job.name, watched)

    def show(subject: str, how: Callable[..., None], *what: object) -> None:
        try:
            if watched:
                task_for(Step("report", subject), retried=False)(partial(how, *what))
        except (OSError, InputError) as error:
            progress.log(f"The run goes on without its report. {error}")

    if isinstance(job.data, Plan):
        before = _latest(job.data) if watched else None
        try:
            dataset = _build(job.data, workers, progress)
        except GateError as held:
            show("dataset", artifacts.show_dataset, Dataset.open(held.address), before)
            raise
        show(
            "dataset", artifacts.show_dataset, dataset, before if before and before.version != dataset.version else None
        )
    else:
        dataset = job.data
    outcome = _train(job, dataset, progress)
    if outcome.run:
        show("run", artifacts.show_run, dataset, outcome.run, outcome.evaluation)
    progress.finish()
    return outcome


def _latest(plan: Plan) -> Dataset | None:
    with suppress(InputError):
        return Dataset(plan.folder, plan.folder.manifest())
    return None


def _build(plan: Plan, workers: ProcessPool, progress: Progress) -> Dataset:
    with ExitStack() as closing:
        if not plan.ray:
            return stages.build(plan, Tasks(workers, closing), progress)
        from goldline.flows.ray import RayTasks

        return stages.build(plan, RayTasks(plan, closing, progress), progress)


def _train(job: Job, dataset: Dataset, progress: Progress) -> Outcome:
    if job.train is None:
        return Outcome(dataset)
    if job.only_latest and dataset.version != dataset.home.latest_if_any():
        progress.log(f"No model is trained on {dataset.version}, since it is not the latest version.")
        return Outcome(dataset)
    run = task_for(Step("train", job.name))(partial(train.train, dataset, job.train, progress, job.resume_from))
    if job.evaluate is None:
        return Outcome(dataset, run)
    if job.evaluate.split is None and job.evaluate.split_among(dataset.manifest.rows) is None:
        progress.log("The model is not scored, since the dataset has no test or validation rows.")
        return Outcome(dataset, run)
    scoring = partial(train.evaluate, run, job.evaluate, progress, job.train.device)
    return Outcome(dataset, run, task_for(Step("evaluate", job.name))(scoring))
