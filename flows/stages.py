"""A Prefect task for each stage. The stages themselves are plain functions in `goldline.tasks`."""

from pathlib import Path
from typing import Any, Generic, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun

from goldline.config.load import RecipeInput
from goldline.config.overrides import Overrides
from goldline.errors import InputError, TransientError
from goldline.flows import artifacts
from goldline.flows.environment import current_environment
from goldline.flows.monitoring import RunMonitor
from goldline.schemas.evaluations import AnyEvaluation
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.tasks import download as download_stage
from goldline.tasks import release as release_stage
from goldline.tasks import split as split_stage
from goldline.tasks import train as train_stage
from goldline.tasks.clean import stage as clean_stage
from goldline.tasks.context import BuildContext
from goldline.tasks.dedup import stage as dedup_stage
from goldline.tasks.filter import stage as filter_stage
from goldline.tasks.plan import Plan, make_plan
from goldline.tasks.publish import stage as publish_stage
from goldline.tasks.results import DeduplicatedRows, DownloadedSources, FilteredRows, TokenizedRows, ValidatedRows
from goldline.tasks.tokenize import stage as tokenize_stage
from goldline.tasks.validate import stage as validate_stage

RETRY_DELAYS_SECONDS = [10.0, 60.0]

Value = TypeVar("Value", covariant=True)


class StageResult(Generic[Value]):
    """What one stage's task hands to the next.

    Prefect searches through every list and dataclass that a task is given, which takes seconds for a few thousand
    files. It doesn't look inside this class, and still draws the edge between the two tasks.
    """

    def __init__(self, value: Value) -> None:
        self.value = value


def _is_transient(task: object, task_run: TaskRun, state: State[Any]) -> bool:
    """Retry after a network failure, but never after a mistake in the input."""
    return isinstance(state.data, TransientError)


def task_options(name: str) -> dict[str, Any]:
    """Return the options that all of Goldline's tasks have."""
    return {
        "name": name,
        "task_run_name": name,
        # Prefect's cache would not be hit across runs. The stages cache their own work, by its content.
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "retries": len(RETRY_DELAYS_SECONDS),
        "retry_delay_seconds": RETRY_DELAYS_SECONDS,
        "retry_condition_fn": _is_transient,
    }


@task(**task_options("plan"))
def plan(
    recipe: RecipeInput,
    store: str | Path | None,
    overrides: Overrides | str | None,
    retrain_tokenizer: bool,
    scheduled: bool,
) -> Plan:
    """Load the recipe, and resolve its store, tokenizer and defaults."""
    return make_plan(recipe, store, retrain_tokenizer=retrain_tokenizer, overrides=overrides, scheduled=scheduled)


@task(**task_options("check for changes"))
def find_unchanged_version(plan: Plan, monitor: RunMonitor) -> Dataset | None:
    """Return the stored version that a build would give, or None if something has changed."""
    if change_check := current_environment().change_check:
        return change_check.unchanged
    download_stage.check_local_paths(plan)
    return release_stage.release_if_unchanged(plan, monitor)


@task(**task_options("check model"))
def check_model(plan: Plan, training: train_stage.TrainingPlan, monitor: RunMonitor) -> None:
    """Fail before the build if the model can't be loaded."""
    train_stage.check_model(plan, training.settings, plan.context_length, monitor)


@task(**task_options("download"))
def download(plan: Plan, context: BuildContext) -> StageResult[DownloadedSources]:
    """Find or fetch the source files, and hash them."""
    return StageResult(download_stage.download(plan, context.download_progress))


@task(**task_options("validate"))
def validate(sources: StageResult[DownloadedSources], context: BuildContext) -> StageResult[ValidatedRows]:
    """Read the records into shards, and mark those that fail the kind's schema."""
    return StageResult(validate_stage.validate(sources.value, context))


@task(**task_options("clean"))
def clean(rows: StageResult[ValidatedRows], context: BuildContext) -> StageResult[ValidatedRows]:
    """Apply the recipe's cleaning steps, which drop rows or change them."""
    return StageResult(clean_stage.clean(rows.value, context))


@task(**task_options("filter"))
def filter_rows(rows: StageResult[ValidatedRows], context: BuildContext) -> StageResult[FilteredRows]:
    """Apply the recipe's `where` and `checks`, and the kind's own checks, such as the gold audit."""
    return StageResult(filter_stage.filter_rows(rows.value, context))


@task(**task_options("split"))
def assign_splits(rows: StageResult[FilteredRows], context: BuildContext) -> StageResult[FilteredRows]:
    """Assign each row to train, validation or test."""
    return StageResult(split_stage.assign_splits(rows.value, context))


@task(**task_options("deduplicate"))
def deduplicate(rows: StageResult[FilteredRows], context: BuildContext) -> StageResult[DeduplicatedRows]:
    """Mark leaks between splits, and duplicates within a split."""
    return StageResult(dedup_stage.deduplicate(rows.value, context))


@task(**task_options("tokenize"))
def tokenize(rows: StageResult[DeduplicatedRows], context: BuildContext) -> StageResult[TokenizedRows]:
    """Choose or train the tokenizer, and give each row its token ids."""
    return StageResult(tokenize_stage.tokenize(rows.value, context))


@task(**task_options("publish"))
def publish(rows: StageResult[TokenizedRows], context: BuildContext) -> Dataset:
    """Store the rows, tokens, ledger and manifest as a version."""
    return publish_stage.publish(rows.value, context)


@task(**task_options("release"))
def release(dataset: Dataset, context: BuildContext) -> Dataset:
    """Make the version the latest, unless it fails a gate."""
    release_stage.release(dataset, context.plan, context.progress)
    return dataset


@task(**task_options("train"))
def train(dataset: Dataset, training: train_stage.TrainingPlan, monitor: RunMonitor) -> Run:
    """Train the model, or resume from its last checkpoint, and log the loss."""
    monitor.show_progress_bar()
    return train_stage.train(dataset, training, monitor, on_step=monitor.log_step)


@task(**task_options("evaluate"))
def evaluate(run: Run, training: train_stage.TrainingPlan, monitor: RunMonitor) -> AnyEvaluation:
    """Score the model on held-out rows, before and after its training."""
    assert training.evaluation
    settings = training.settings
    return train_stage.evaluate(run, training.evaluation, monitor, settings.device, settings.report_to or ())


@task(**task_options("report dataset"))
def report_dataset(dataset: Dataset, previous_version: str | None, monitor: RunMonitor) -> None:
    """Show the version's counts and findings as artifacts, and write its HTML report."""
    try:
        artifacts.show_dataset(dataset, previous_version)
    except (OSError, InputError) as error:
        monitor.log(f"The run continues without its report. {error}")


@task(**task_options("report training"))
def report_training(run: Run, evaluation: AnyEvaluation | None, monitor: RunMonitor) -> None:
    """Show the loss curve and the scores as artifacts, and write the run's HTML report."""
    try:
        artifacts.show_run(run, evaluation)
    except (OSError, InputError) as error:
        monitor.log(f"The run continues without its report. {error}")
