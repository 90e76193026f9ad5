"""Recipes as deployments, and the loop that starts their runs."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from goldline.flows import deployments
from goldline.flows.notifications import tell
from goldline.flows.up import Served
from goldline.progress import Progress


@dataclass(frozen=True)
class Pools:
    build: str | None
    train: str | None


def deployments_of(served: Served, pools: Pools) -> list[RunnerDeployment]:
    """A refresh that comes due while another runs is cancelled; a training waits its turn."""
    recipe, made = served.read.recipe, []
    parameters: dict[str, Any] = {"recipe": str(served.path), "store": served.store, "notify": recipe.notify}
    if pools.train and recipe.train:
        made.append(
            _deployment(deployments.train, recipe.name, parameters, pools.train, ConcurrencyLimitStrategy.ENQUEUE, [])
        )
        parameters = parameters | {"train_deployment": made[0].full_name}
    try:
        crons = [Cron(recipe.schedule.cron, timezone=recipe.schedule.timezone)] if recipe.schedule else []
        cancel = ConcurrencyLimitStrategy.CANCEL_NEW
        return [*made, _deployment(deployments.refresh, recipe.name, parameters, pools.build, cancel, crons)]
    except ValueError:
        assert recipe.schedule
        raise InputError(
            f'{served.read.locations.line_of("schedule", "cron")}: "{recipe.schedule.cron}" is no cron expression. '
            'Give minute, hour, day, month and weekday, such as "0 3 * * *".'
        ) from None


def _deployment(
    flow: Flow[..., Any],
    name: str,
    parameters: dict[str, Any],
    pool: str | None,
    on_collision: ConcurrencyLimitStrategy,
    schedules: list[Any],
) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=name,
        schedules=schedules,
        parameters=parameters,
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=on_collision),
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


async def serve(
    wanted: Sequence[RunnerDeployment], own_server: bool, ready: Callable[[], None], progress: Progress
) -> None:
    """Until SIGINT or SIGTERM. SIGINT must be blocked, so that Ctrl-C reaches no run before it is cancelled."""
    os.environ[deployments.SERVED_BY] = str(os.getpid())
    runner = Runner("goldline", pause_on_shutdown=False, limit=None)
    async with get_client() as client:
        for deployment in wanted:
            identity = await _register(client, runner, deployment, progress)
            if not deployment.work_pool_name:
                await _end_orphans(client, identity, own_server, progress)
    ready()
    if not own_server and all(deployment.work_pool_name for deployment in wanted):
        return

    def stop(*_: object) -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def stop_on_interrupt() -> None:
        stop(signal.sigwait([signal.SIGINT]))

    signal.signal(signal.SIGINT, stop)  # A thread that began before the signal was blocked may be handed it.
    threading.Thread(target=stop_on_interrupt, daemon=True).start()
    await runner.start()


async def _register(client: PrefectClient, runner: Runner, deployment: RunnerDeployment, progress: Progress) -> UUID:
    if pool := deployment.work_pool_name:
        try:
            await client.read_work_pool(pool)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            await client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
            progress.log(f"Made the work pool {pool}. `prefect worker start --pool {pool}` gives it a worker.")
    with suppress(ObjectNotFound):
        known = await client.read_deployment_by_name(deployment.full_name)
        if known.work_pool_name and not pool:  # An update can't take a deployment out of its pool.
            await client.delete_deployment(known.id)
        elif not deployment.schedules:
            for schedule in known.schedules:
                await client.delete_deployment_schedule(known.id, schedule.id)
    if block := deployment.parameters["notify"]:
        kind, name = block.split("/")
        try:
            await client.read_block_document_by_name(name, kind, include_secrets=False)
        except ObjectNotFound:
            progress.log(
                f"There is no block {block} yet, so no one hears of a failure. Add it in the UI, under Blocks."
            )
    return await (deployment.aapply() if pool else runner.aadd_deployment(deployment))


async def _end_orphans(client: PrefectClient, deployment: UUID, own_server: bool, progress: Progress) -> None:
    """A run that died with an earlier `up` would seem to run for ever, and keep its slot until its lease ends."""
    unended = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    for run in await client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment]}}),
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": unended}}}),
    ):
        if own_server or _has_died(run):
            state: Any = Crashed(message="Its process ended with an earlier `goldline up`.")
            await client.set_flow_run_state(run.id, state, force=run.state_type == StateType.CANCELLING)
            progress.log(f"{run.name} died with an earlier `goldline up`. The next run takes up its work.")
            await asyncio.to_thread(tell, run.parameters.get("notify"), run, state)


def _has_died(run: FlowRun) -> bool:
    host, _, pid = (run.infrastructure_pid or "").rpartition(":")
    if host != socket.gethostname():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError:
        return True
    return False
