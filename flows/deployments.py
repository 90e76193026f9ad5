"""The entry points of scheduled runs.

Each runs one of the public flows, and ends in a state whose name says what happened: `Published`, `Trained` or
`Unchanged`. The flow's function is called directly instead of as a subflow, so that the graph and the artifacts are
on the scheduled run itself.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from prefect import flow, get_client, get_run_logger, runtime
from prefect.client.schemas import StateType
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.states import Completed

from goldline.config.load import load_recipe
from goldline.config.overrides import read_overrides
from goldline.engine.pool import exit_with_parent
from goldline.flows.environment import FlowEnvironment, use_environment
from goldline.flows.notifications import notify_from_parameter
from goldline.flows.pipeline import build_dataset, run_recipe, train_model
from goldline.flows.results import BuildResult, RunResult, TrainResult
from goldline.flows.secrets import with_redacted_parameters
from goldline.progress import LogProgress, Progress
from goldline.store.dataset import Dataset
from goldline.tasks.train import plan_training

SERVED_BY = "GOLDLINE_SERVED_BY"
"""The environment variable with the process id of the `goldline up` that started this run."""

_TRAINING_SECTIONS = ("train", "evaluate")

Result = TypeVar("Result")


def _run_name() -> str:
    return f"{runtime.deployment.name or 'goldline'} {runtime.flow_run.scheduled_start_time:%Y-%m-%d %H:%M:%S} UTC"


_FLOW_OPTIONS: dict[str, Any] = {
    "flow_run_name": _run_name,
    "persist_result": False,
    "on_failure": [notify_from_parameter],
    "on_crashed": [notify_from_parameter],
}


@with_redacted_parameters
@flow(name="goldline-refresh", **_FLOW_OPTIONS)
def refresh(
    recipe: str,
    store: str | None = None,
    notify: str | None = None,
    train_deployment: str | None = None,
    overrides: str | dict[str, Any] | None = None,
) -> RunResult:
    """Build the recipe's dataset if anything has changed, and train on the latest version if that is not done yet.

    Args:
        recipe: The path of the recipe.
        store: A folder or an s3:// address to use instead of the recipe's store.
        notify: The notification block to tell of a failure, as TYPE/NAME.
        train_deployment: Leave training to this deployment, given as FLOW/NAME, and don't wait for it.
        overrides: Recipe keys to change for this run. As text, write one on each line, such as train.steps=50.
            Prefect stores what you enter here, so keep passwords and signed addresses in the recipe.
    """
    with _scheduled_run() as progress:
        if train_deployment:
            result = RunResult(build=build_dataset.fn(recipe, store, overrides, scheduled=True), train=None)
            if _needs_training(result.build, recipe, overrides):
                _queue_training(train_deployment, result.build.address, overrides)
        else:
            result = run_recipe.fn(recipe, store, overrides, scheduled=True)
    if result.build.changed:
        state_name = "Published"
    elif result.train and result.train.changed:
        state_name = "Trained"
    else:
        state_name = "Unchanged"
    return _complete(state_name, _latest_address(result.build), result, progress)


@with_redacted_parameters
@flow(name="goldline-train", **_FLOW_OPTIONS)
def train(
    recipe: str,
    dataset: str | None = None,
    store: str | None = None,
    notify: str | None = None,
    overrides: str | dict[str, Any] | None = None,
) -> TrainResult:
    """Train a model on a published version, or resume its training, and score it.

    Args:
        recipe: The path of the recipe.
        dataset: The version to train on, as STORE/NAME@VERSION. By default it is the recipe's latest version.
        store: A folder or an s3:// address to use instead of the recipe's store.
        notify: The notification block to tell of a failure, as TYPE/NAME.
        overrides: Recipe keys to change for this run. As text, write one on each line, such as train.steps=50.
            Prefect stores what you enter here, so keep passwords and signed addresses in the recipe.
    """
    with _scheduled_run() as progress:
        result = train_model.fn(recipe, store, overrides, dataset)
    return _complete("Trained" if result.changed else "Unchanged", result.dataset, result, progress)


@contextmanager
def _scheduled_run() -> Iterator[Progress]:
    """Send the run's messages to standard error, and end the run if the `goldline up` that started it dies."""
    if parent_pid := os.environ.get(SERVED_BY):
        exit_with_parent(int(parent_pid))
        with get_client(sync_client=True) as client:
            client.update_flow_run(runtime.flow_run.id, infrastructure_pid=f"{socket.gethostname()}:{os.getpid()}")
    run_name = runtime.flow_run.name
    progress = LogProgress(lambda line: print(f"{run_name}: {line}", file=sys.stderr, flush=True))
    try:
        # These flows notify from their state hooks, which also see crashes.
        with use_environment(FlowEnvironment(progress, notify_on_failure=False)):
            yield progress
    except Exception as error:
        progress.log(f"failed. {error}")
        raise


def _needs_training(built: BuildResult, recipe: str, overrides: str | dict[str, Any] | None) -> bool:
    loaded = load_recipe(recipe, overrides)
    if not built.is_latest or loaded.recipe.train is None:
        return False
    return plan_training(loaded).find_finished_run(Dataset.open(built.address)) is None


def _queue_training(deployment_name: str, dataset_address: str, overrides: str | dict[str, Any] | None) -> None:
    """Create a run of the training deployment, unless the same one is already waiting.

    It is not waited for, so that refreshes continue while no GPU is free.
    """
    parameters: dict[str, Any] = {"dataset": dataset_address}
    # Training reads only these keys. The others could hold a source's secret, and are not stored again.
    training_keys = {
        key: value for key, value in read_overrides(overrides).items() if key.split(".")[0] in _TRAINING_SECTIONS
    }
    if training_keys:
        parameters["overrides"] = training_keys
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(deployment_name)
        waiting = client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment.id]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": [StateType.SCHEDULED]}}}),
        )
        is_waiting = any(
            run.parameters.get("dataset") == dataset_address
            and (run.parameters.get("overrides") or {}) == training_keys
            for run in waiting
        )
        if not is_waiting:
            client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
    get_run_logger().info("Training on %s is left to %s.", dataset_address, deployment_name)


def _latest_address(built: BuildResult) -> str:
    """Return the address of the dataset's latest version, which is another one if the built version is held."""
    if built.is_latest:
        return built.address
    folder = Dataset.open(built.address).home
    return f"{folder}@{folder.latest()}"


def _complete(state_name: str, dataset_address: str, result: Result, progress: Progress) -> Result:
    """End the flow in a named state. Prefect gives the flow's caller the state's data, which is the result."""
    progress.log(f"{state_name.lower()}: {dataset_address}")
    return cast(Result, Completed(name=state_name, message=dataset_address, data=result))
