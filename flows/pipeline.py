"""The public flows: `build_dataset`, `train_model`, and `run_recipe`, which does both.

Each stage is a task that takes the previous stage's result, so the Prefect UI draws the pipeline as a graph. The
commands and the scheduled deployments call these same flows.
"""

from pathlib import Path
from typing import Annotated, Any, TypeAlias

from prefect import flow, runtime
from pydantic import GetPydanticSchema
from pydantic_core.core_schema import is_instance_schema

from goldline.config.load import load_recipe
from goldline.errors import GateError, InputError
from goldline.flows import stages
from goldline.flows.executor import open_executor
from goldline.flows.monitoring import RunMonitor, monitor_run
from goldline.flows.results import BuildResult, RunResult, TrainResult
from goldline.flows.secrets import with_redacted_parameters
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.tasks.context import open_build
from goldline.tasks.plan import Plan
from goldline.tasks.train import TrainingPlan, open_training_data, plan_training

__all__ = ["BuildResult", "RunResult", "TrainResult", "build_dataset", "run_recipe", "train_model"]

OpenedRun: TypeAlias = Annotated[Run, GetPydanticSchema(lambda run_class, _: is_instance_schema(run_class))]
"""A `Run` as a flow's parameter. Prefect checks only its class, because pydantic can't validate its fields."""


def _dataset_name() -> str:
    """Name a flow run after its recipe's dataset."""
    parameters = runtime.flow_run.parameters
    try:
        return load_recipe(parameters["recipe"], parameters.get("overrides")).recipe.name
    except InputError:  # The flow itself reports the mistake.
        return "invalid recipe"


@with_redacted_parameters
@flow(name="goldline-build", flow_run_name=_dataset_name)
def build_dataset(
    recipe: str | Path | dict[str, Any],
    store: str | Path | None = None,
    overrides: str | dict[str, Any] | None = None,
    retrain_tokenizer: bool = False,
    scheduled: bool = False,
) -> BuildResult:
    """Build a recipe's dataset and publish it as a version, unless nothing has changed since the last build.

    Args:
        recipe: The path of a recipe, or a recipe's content as a mapping.
        store: A folder or an s3:// address to use instead of the recipe's store.
        overrides: Recipe keys to change for this run, such as {"split.seed": 7}.
        retrain_tokenizer: Train a new tokenizer, even though the dataset has one.
        scheduled: Apply the default gates of a run that nobody is watching.
    """
    with monitor_run(load_recipe(recipe, overrides).recipe) as monitor:
        plan = stages.plan(recipe, store, overrides, retrain_tokenizer, scheduled)
        previous_latest = plan.folder.latest_if_any()
        dataset = stages.find_unchanged_version(plan, monitor) or _build(plan, monitor)
        return BuildResult.from_dataset(dataset, previous_latest)


@with_redacted_parameters
@flow(name="goldline-train", flow_run_name=_dataset_name)
def train_model(
    recipe: str | Path | dict[str, Any],
    store: str | Path | None = None,
    overrides: str | dict[str, Any] | None = None,
    dataset: str | Path | BuildResult | Dataset | None = None,
    resume_from: str | Path | TrainResult | OpenedRun | None = None,
    evaluate: bool = True,
) -> TrainResult:
    """Train a model on a published version, or resume its training, and score it.

    Args:
        recipe: The path of a recipe, or a recipe's content as a mapping.
        store: A folder or an s3:// address to use instead of the recipe's store.
        overrides: Recipe keys to change for this run, such as {"train.steps": 50}.
        dataset: The version to train on, as STORE/NAME@VERSION. By default it is the recipe's latest version.
        resume_from: Another run to continue from, which may have been trained on another version.
        evaluate: Score the model on the held-out rows after training.
    """
    loaded = load_recipe(recipe, overrides)
    with monitor_run(loaded.recipe) as monitor:
        training = plan_training(loaded, _address_of(resume_from), score=evaluate)
        return _train(open_training_data(loaded, _address_of(dataset), store), training, monitor)


@with_redacted_parameters
@flow(name="goldline-run", flow_run_name=_dataset_name)
def run_recipe(
    recipe: str | Path | dict[str, Any],
    store: str | Path | None = None,
    overrides: str | dict[str, Any] | None = None,
    retrain_tokenizer: bool = False,
    resume_from: str | Path | TrainResult | OpenedRun | None = None,
    scheduled: bool = False,
) -> RunResult:
    """Build a recipe's dataset, and then train and score a model on it if the recipe has a `train` section.

    Args:
        recipe: The path of a recipe, or a recipe's content as a mapping.
        store: A folder or an s3:// address to use instead of the recipe's store.
        overrides: Recipe keys to change for this run, such as {"train.steps": 50}.
        retrain_tokenizer: Train a new tokenizer, even though the dataset has one.
        resume_from: Another run to continue from, which may have been trained on another version.
        scheduled: Apply the default gates of a run that nobody is watching, and train only on the latest version.
    """
    with monitor_run(load_recipe(recipe, overrides).recipe) as monitor:
        plan = stages.plan(recipe, store, overrides, retrain_tokenizer, scheduled)
        previous_latest = plan.folder.latest_if_any()
        training = plan_training(plan, _address_of(resume_from)) if plan.recipe.train else None
        dataset = stages.find_unchanged_version(plan, monitor)
        if dataset is None:
            if training and not scheduled:  # A scheduled run publishes its data even if the model is unavailable.
                stages.check_model(plan, training, monitor)
            dataset = _build(plan, monitor)
        built = BuildResult.from_dataset(dataset, previous_latest)
        if training and scheduled and not built.is_latest:
            monitor.log(f"No model is trained on {dataset.version}, since it is not the latest version.")
            training = None
        return RunResult(build=built, train=_train(dataset, training, monitor) if training else None)


def _address_of(value: str | Path | BuildResult | TrainResult | Dataset | Run | None) -> str | None:
    if isinstance(value, BuildResult | TrainResult | Dataset | Run):
        return value.address
    return None if value is None else str(value)


def _build(plan: Plan, monitor: RunMonitor) -> Dataset:
    """Run the stages from download to release."""
    previous_latest = plan.folder.latest_if_any()
    with open_executor(plan, monitor) as executor, open_build(plan, executor, monitor) as context:
        monitor.show_progress_bar()
        sources = stages.download(plan, context)
        validated = stages.validate(sources, context)
        cleaned = stages.clean(validated, context) if plan.recipe.clean else validated
        filtered = stages.filter_rows(cleaned, context)
        split = stages.assign_splits(filtered, context)
        deduplicated = stages.deduplicate(split, context)
        tokenized = stages.tokenize(deduplicated, context)
        published = stages.publish(tokenized, context)
        try:
            dataset = stages.release(published, context)
        except GateError:
            if monitor.has_ui:
                stages.report_dataset(published, previous_latest, monitor)
            raise
    if monitor.has_ui:
        stages.report_dataset(dataset, previous_latest, monitor)
    return dataset


def _train(dataset: Dataset, training: TrainingPlan, monitor: RunMonitor) -> TrainResult:
    """Run the train and evaluate stages, unless both are done already."""
    if finished := training.find_finished_run(dataset):
        monitor.log(f"The run {finished.name} is trained already.")
        return TrainResult.from_run(finished, dataset, training.stored_evaluation(finished, dataset), changed=False)

    run = stages.train(dataset, training, monitor)
    evaluation = None
    if training.can_score(dataset):
        evaluation = stages.evaluate(run, training, monitor)
    elif training.evaluation:
        monitor.log("The model is not scored, since the dataset has no test or validation rows.")
    if monitor.has_ui:
        stages.report_training(run, evaluation, monitor)
    return TrainResult.from_run(run, dataset, evaluation, changed=True)
