"""Register recipes as Prefect deployments, and start their runs when they are due."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from goldline.errors import InputError
from goldline.flows import deployments as entry_points
from goldline.flows.notifications import notify_from_parameter
from goldline.flows.up import ServedRecipe
from goldline.progress import Progress


def make_deployments(served: ServedRecipe, build_pool: str | None, train_pool: str | None) -> list[RunnerDeployment]:
    """Return a recipe's refresh deployment, and its training deployment if training has a work pool of its own.

    A refresh that is due while another is running is cancelled. A training run waits for its turn.
    """
    recipe = served.loaded.recipe
    parameters: dict[str, Any] = {"recipe": str(served.path), "store": served.store, "notify": recipe.notify}
    deployments = []
    if train_pool and recipe.train:
        enqueue = ConcurrencyLimitStrategy.ENQUEUE
        training = _make_deployment(entry_points.train, recipe.name, parameters, train_pool, enqueue, [])
        deployments.append(training)
        parameters = parameters | {"train_deployment": training.full_name}
    try:
        schedules = [Cron(recipe.schedule.cron, timezone=recipe.schedule.timezone)] if recipe.schedule else []
        cancel = ConcurrencyLimitStrategy.CANCEL_NEW
        refresh = _make_deployment(entry_points.refresh, recipe.name, parameters, build_pool, cancel, schedules)
    except ValueError:
        assert recipe.schedule
        where = served.loaded.locations.line_of("schedule", "cron")
        raise InputError(
            f'{where}: "{recipe.schedule.cron}" is not a cron expression. '
            'Give minute, hour, day, month and weekday, such as "0 3 * * *".'
        ) from None
    return [*deployments, refresh]


async def serve(
    deployments: Sequence[RunnerDeployment], owns_server: bool, on_ready: Callable[[], None], progress: Progress
) -> None:
    """Register the deployments, and run those that have no work pool until SIGINT or SIGTERM.

    The caller must have blocked SIGINT, so that Ctrl-C doesn't reach a run's process before the run is cancelled.
    """
    os.environ[entry_points.SERVED_BY] = str(os.getpid())
    runner = Runner("goldline", pause_on_shutdown=False, limit=None)
    async with get_client() as client:
        for deployment in deployments:
            await _create_missing_work_pool(client, deployment, progress)
            await _remove_outdated_settings(client, deployment)
            await _warn_if_block_is_missing(client, deployment, progress)
            if deployment.work_pool_name:
                await deployment.aapply()
            else:
                deployment_id = await runner.aadd_deployment(deployment)
                await _mark_orphans_as_crashed(client, deployment_id, owns_server, progress)
    on_ready()
    if not owns_server and all(deployment.work_pool_name for deployment in deployments):
        return
    _turn_sigint_into_sigterm()
    await runner.start()


def _make_deployment(
    flow: Flow[..., Any],
    name: str,
    parameters: dict[str, Any],
    work_pool: str | None,
    on_collision: ConcurrencyLimitStrategy,
    schedules: list[Any],
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=name,
        schedules=schedules,
        parameters=parameters,
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=on_collision),
        work_pool_name=work_pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _turn_sigint_into_sigterm() -> None:
    """Make Ctrl-C stop the runner in the orderly way that SIGTERM does, which cancels its runs."""

    def send_sigterm(*signal_arguments: object) -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def wait_for_sigint() -> None:
        send_sigterm(signal.sigwait([signal.SIGINT]))

    # The handler is for a thread that started before the signal was blocked, and so may still receive it.
    signal.signal(signal.SIGINT, send_sigterm)
    threading.Thread(target=wait_for_sigint, daemon=True).start()


async def _create_missing_work_pool(client: PrefectClient, deployment: RunnerDeployment, progress: Progress) -> None:
    name = deployment.work_pool_name
    if not name:
        return
    try:
        await client.read_work_pool(name)
    except ObjectNotFound:
        template = ProcessWorker.get_default_base_job_template()
        await client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
        progress.log(f"Created the work pool {name}. `prefect worker start --pool {name}` gives it a worker.")


async def _remove_outdated_settings(client: PrefectClient, deployment: RunnerDeployment) -> None:
    """Remove an earlier work pool or schedule that the deployment no longer has, since an update would keep it."""
    with suppress(ObjectNotFound):
        registered = await client.read_deployment_by_name(deployment.full_name)
        if registered.work_pool_name and not deployment.work_pool_name:
            await client.delete_deployment(registered.id)
        elif not deployment.schedules:
            for schedule in registered.schedules:
                await client.delete_deployment_schedule(registered.id, schedule.id)


async def _warn_if_block_is_missing(client: PrefectClient, deployment: RunnerDeployment, progress: Progress) -> None:
    block = deployment.parameters["notify"]
    if not block:
        return
    block_type, name = block.split("/")
    try:
        await client.read_block_document_by_name(name, block_type, include_secrets=False)
    except ObjectNotFound:
        progress.log(
            f"There is no block {block} yet, so nobody is notified of failures. Add it in the UI, under Blocks."
        )


async def _mark_orphans_as_crashed(
    client: PrefectClient, deployment_id: UUID, owns_server: bool, progress: Progress
) -> None:
    """End the runs that died with an earlier `goldline up`. They would look active, and keep their concurrency slot."""
    active_states = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    for run in await client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment_id]}}),
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": active_states}}}),
    ):
        if owns_server or _process_has_ended(run):
            state: Any = Crashed(message="Its process ended with an earlier `goldline up`.")
            await client.set_flow_run_state(run.id, state, force=run.state_type == StateType.CANCELLING)
            progress.log(f"{run.name} died with an earlier `goldline up`. The next run continues its work.")
            await asyncio.to_thread(notify_from_parameter, None, run, state)


def _process_has_ended(run: FlowRun) -> bool:
    """Return whether the run's process was on this machine, and no longer exists."""
    host, _, pid = (run.infrastructure_pid or "").rpartition(":")
    if host != socket.gethostname():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError:
        return True
    return False
