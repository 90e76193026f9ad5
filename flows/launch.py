"""How `goldline run`, `build` and `train` start their flows.

Starting Prefect takes several seconds. So the recipe, its local paths and the model are checked first, and a command
that has nothing to do finishes without Prefect.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from goldline.config.load import load_recipe
from goldline.engine.pool import ProcessPool
from goldline.flows.environment import ChangeCheck, FlowEnvironment, use_environment
from goldline.flows.server import PrefectServer, use_server
from goldline.imports import paused_garbage_collection
from goldline.locations.addresses import parse_location
from goldline.progress import SILENT, Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.sources.chunks import boundaries
from goldline.sources.fetch.locate import is_remote
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.tasks.context import WORKER_MODULES
from goldline.tasks.download import check_local_paths, download
from goldline.tasks.plan import Plan, make_plan
from goldline.tasks.publish.provenance import checksum_file
from goldline.tasks.release import release_if_unchanged
from goldline.tasks.train import TrainingPlan, check_model, open_training_data, plan_training
from goldline.tasks.validate.planning import plan_validation


@dataclass(frozen=True)
class Request:
    """The arguments that all three commands have."""

    recipe: Path
    store: str | None
    overrides: dict[str, object]


@dataclass(frozen=True)
class Outcome:
    """What a command prints."""

    dataset: Dataset
    up_to_date: bool = False
    """Whether a build was asked for, and turned out not to be needed."""
    run: Run | None = None
    evaluation: AnyEvaluation | None = None


def build(request: Request, retrain_tokenizer: bool, progress: Progress) -> Outcome:
    """Build the dataset for `goldline build`, unless nothing has changed."""
    plan = make_plan(request.recipe, request.store, retrain_tokenizer=retrain_tokenizer, overrides=request.overrides)
    source_bytes = check_local_paths(plan)
    if unchanged := release_if_unchanged(plan, progress):
        return Outcome(unchanged, up_to_date=True)

    with (
        use_server() as server,
        _start_workers(plan, source_bytes) as pool,
        _load_prefect(server, progress, pool, ChangeCheck(unchanged=None)),
    ):
        from goldline.flows.pipeline import build_dataset

        result = build_dataset(str(request.recipe), request.store, request.overrides, retrain_tokenizer)
    return Outcome(Dataset.open(result.address))


def train(request: Request, dataset_address: str | None, resume_from: str | None, progress: Progress) -> Outcome:
    """Train for `goldline train`, unless the run is finished already. The model is not scored."""
    loaded = load_recipe(request.recipe, request.overrides)
    training = plan_training(loaded, resume_from, score=False)
    dataset = open_training_data(loaded, dataset_address, request.store)
    if finished := _find_finished_run(training, dataset, progress):
        return Outcome(dataset, run=finished)

    with use_server() as server:
        check_model(loaded, training.settings, training.settings.context_for(dataset.manifest), progress)
        with _load_prefect(server, progress):
            from goldline.flows.pipeline import train_model

            result = train_model(
                str(request.recipe), None, request.overrides, dataset.address, resume_from, evaluate=False
            )
    return Outcome(dataset, run=Run(parse_location(result.address)))


def run(request: Request, retrain_tokenizer: bool, resume_from: str | None, progress: Progress) -> Outcome:
    """Build, train and score for `goldline run`, and skip whichever of these is done already."""
    plan = make_plan(request.recipe, request.store, retrain_tokenizer=retrain_tokenizer, overrides=request.overrides)
    source_bytes = check_local_paths(plan)
    training = plan_training(plan, resume_from) if plan.recipe.train else None
    unchanged = release_if_unchanged(plan, progress)
    if unchanged and training is None:
        return Outcome(unchanged, up_to_date=True)
    if unchanged and training and (finished := _find_finished_run(training, unchanged, progress)):
        return Outcome(unchanged, True, finished, training.stored_evaluation(finished, unchanged))

    with use_server() as server, _start_workers(plan, 0 if unchanged else source_bytes) as pool:
        if training:
            context = training.settings.context_for(unchanged.manifest) if unchanged else plan.context_length
            check_model(plan, training.settings, context, progress)
        with _load_prefect(server, progress, pool, ChangeCheck(unchanged)):
            from goldline.flows.pipeline import run_recipe

            result = run_recipe(str(request.recipe), request.store, request.overrides, retrain_tokenizer, resume_from)
    dataset = Dataset.open(result.build.address)
    if training is None or result.train is None:
        return Outcome(dataset)
    trained = Run(parse_location(result.train.address))
    return Outcome(dataset, unchanged is not None, trained, training.stored_evaluation(trained, dataset))


def _find_finished_run(training: TrainingPlan, dataset: Dataset, progress: Progress) -> Run | None:
    finished = training.find_finished_run(dataset)
    if finished:
        progress.log(f"The run {finished.name} is trained already.")
    return finished


def _start_workers(plan: Plan, source_bytes: int) -> ProcessPool:
    """Return the build's pool. For a large build, start it now, so that the workers are ready when Prefect is."""
    pool = ProcessPool(plan.workers, WORKER_MODULES)
    if source_bytes > boundaries.MAX_SHARD_BYTES and plan.workers > 1 and not plan.ray:
        pool.start()
        if not any(is_remote(source.path) for source in plan.recipe.sources):
            pool.submit(_prepare_sources, plan)
    return pool


def _prepare_sources(plan: Plan) -> None:
    """Hash the sources and find their chunks. The build finds the results in the cache, or meets any error itself."""
    files = download(plan, SILENT).files
    plan_validation(files, plan)
    for file in files:
        checksum_file(file, plan.cache)


@contextmanager
def _load_prefect(
    server: PrefectServer, progress: Progress, pool: ProcessPool | None = None, change_check: ChangeCheck | None = None
) -> Iterator[None]:
    """Import Prefect, wait for the server, and give the flow that the block calls this command's environment."""
    with progress.bar("start Prefect", 1):
        with paused_garbage_collection():
            import goldline.flows.pipeline  # noqa: F401
            from goldline.flows.internals import flush_events_and_logs
        server.wait_until_ready()
    is_lasting = not server.started_here
    environment = FlowEnvironment(
        progress, pool, has_ui=is_lasting, notify_on_failure=is_lasting, change_check=change_check
    )
    try:
        with use_environment(environment):
            yield
    finally:
        flush_events_and_logs()
