"""What a command is asked to do. Mistakes are found, and finished work is seen, before Prefect starts."""

from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config.load import LoadedRecipe, load_recipe
from goldline.engine.pool import ProcessPool
from goldline.errors import InputError
from goldline.imports import paused_garbage_collection
from goldline.kinds.registry import KINDS
from goldline.progress import Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.recipe import RecipeLocations
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.sources.chunks import boundaries
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.tasks import build as stages
from goldline.tasks import freshness, train
from goldline.tasks.plan import Plan, make_plan, store_of, training_of


@dataclass(frozen=True)
class Job:
    command: str
    name: str
    locations: RecipeLocations
    data: Plan | Dataset
    """What to build, or what is built already."""
    train: TrainSettings | None = None
    evaluate: EvaluateSettings | None = None
    resume_from: Run | None = None
    size: int = 0
    """The bytes of the local sources."""
    notify: str | None = None
    only_latest: bool = False
    """A version that is held back is not trained on."""

    @property
    def workers(self) -> int:
        """Processes on this machine."""
        return self.data.workers if isinstance(self.data, Plan) and not self.data.ray else 1


@dataclass(frozen=True)
class Outcome:
    dataset: Dataset
    run: Run | None = None
    evaluation: AnyEvaluation | None = None
    up_to_date: bool = False
    """The dataset needed no build."""


def to_build(recipe: Path, store: str | None, workers: int | None, ray: str | None, retrain_tokenizer: bool) -> Job:
    plan = make_plan(recipe, store, workers, retrain_tokenizer, ray)
    return Job(
        "build", plan.recipe.name, plan.locations, plan, size=freshness.check_paths(plan), notify=plan.recipe.notify
    )


def to_run(
    recipe: Path,
    store: str | None,
    workers: int | None,
    ray: str | None,
    retrain_tokenizer: bool,
    resume_from: str | None,
) -> Job:
    job = to_build(recipe, store, workers, ray, retrain_tokenizer)
    assert isinstance(job.data, Plan)
    other = Run.open(resume_from) if resume_from else None
    return replace(job, command="run", train=training_of(job.data), evaluate=_scoring(job.data), resume_from=other)


def _scoring(read: LoadedRecipe | Plan) -> EvaluateSettings | None:
    """A kind from another package has no scores of its own, beyond the validation loss."""
    return read.recipe.evaluate if read.recipe.kind in KINDS else None


def to_train(
    recipe: Path, dataset: str | None, store: str | None, resume_from: str | None, scored: bool = False
) -> Job:
    read = load_recipe(recipe)
    if (settings := training_of(read)) is None:
        raise InputError(f"{recipe}: there is no `train` section. Add one, such as `train: {{model: HUB_ID}}`.")
    data = Dataset.open(dataset or str(store_of(read, store) / read.recipe.name))
    evaluate, other = _scoring(read) if scored else None, Run.open(resume_from) if resume_from else None
    return Job("train", read.recipe.name, read.locations, data, settings, evaluate, other, notify=read.recipe.notify)


def perform(job: Job, progress: Progress) -> Outcome:
    left = narrowed(job, progress)
    if (outcome := done_already(left)) and outcome.run:
        progress.log(f"The run {outcome.run.name} is trained already.")
    return replace(outcome or _as_flow_run(left, progress), up_to_date=left.data is not job.data)


def narrowed(job: Job, progress: Progress) -> Job:
    """Without its build, if that would give a version that is stored."""
    current = stages.current(job.data, progress) if isinstance(job.data, Plan) else None
    return replace(job, data=current or job.data)


def done_already(job: Job) -> Outcome | None:
    if isinstance(job.data, Plan) or job.resume_from:
        return None
    if job.train is None or (job.only_latest and job.data.version != job.data.home.latest_if_any()):
        return Outcome(job.data)
    if not (run := Run.of(job.data, job.train)).finished:
        return None
    scored = job.evaluate is not None and job.evaluate.split_among(job.data.manifest.rows) is not None
    evaluation = run.evaluation(job.evaluate) if job.evaluate and scored else None
    return None if scored and evaluation is None else Outcome(job.data, run, evaluation)


def _as_flow_run(job: Job, progress: Progress) -> Outcome:
    from goldline.flows.server import prefect_server

    with prefect_server() as server, ProcessPool(job.workers) as workers:
        if isinstance(job.data, Plan) and job.size > boundaries.MAX_SHARD_BYTES:
            workers.start()
        if job.train:
            context = job.data.context if isinstance(job.data, Plan) else job.train.context_on(job.data.manifest)
            with progress.bar("check the model", 1), job.locations.error_context("train", "model"):
                train.check_model(job.train, context)
        with progress.bar("start Prefect", 1):
            with paused_garbage_collection():
                from goldline.flows.pipeline import run_flow
            server.wait()
        return run_flow(job, workers, progress, watched=not server.own)
