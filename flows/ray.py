"""Run a build's work units on a running Ray cluster, through prefect-ray. Ray reruns a task whose worker dies."""

import contextvars
import logging
import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from prefect import task
from prefect.settings import get_current_settings

from goldline.engine.cache import code_fingerprint
from goldline.engine.executor import Executor, WorkBatch, choose_shrinking_batch_size
from goldline.engine.pool import WORKER_ENVIRONMENT
from goldline.engine.work import Outputs, WorkUnit
from goldline.errors import InputError
from goldline.flows.executor import BatchResult, make_stage_state, name_shard_task, prevent_stage_retry
from goldline.flows.stages import task_options
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import kind_code_digest
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.tasks.plan import Plan

QUEUED_TASKS_PER_CORE = 8
"""Each waiting task holds a copy of the tokenizer, so they are not all submitted at once."""
_MIN_CORES_ASSUMED = 8

_ONE_CONNECTION_AT_A_TIME = threading.Lock()
"""A process can have only one connection to Ray, so builds in several threads take turns."""


@dataclass(frozen=True)
class WorkerRequirements:
    """What a Ray worker needs in order to produce the same bytes as the flow's own machine would."""

    kind: Kind
    versions: list[object]
    store: Location

    def check(self) -> None:
        """Fail if this machine has other code or libraries, or can't see the store."""
        node = f"The Ray node {socket.gethostname()}"
        installed = _installed_versions(self.kind)
        if installed != self.versions:
            raise InputError(
                f"{node} has another Goldline or other libraries: {installed}, not {self.versions}. "
                "Install the same versions on every node."
            )
        if not self.store.remote and not self.store.local.is_dir():
            raise InputError(
                f"{node} can't see {self.store}. Use a store in a bucket, or on a disk that all nodes share."
            )


@task(**task_options("shard"))
def run_batch_on_node(batch: WorkBatch, stage: str, requirements: WorkerRequirements) -> BatchResult:
    """Work on one shard or a few, on a node of the cluster."""
    requirements.check()
    try:
        return BatchResult(batch.run())
    finally:
        batch.cache.remove_downloads()


class RayExecutor(Executor):
    """Runs each batch as a Prefect task on the cluster. Create it in the flow, outside any task."""

    is_cluster = True

    def __init__(self, plan: Plan, progress: Progress, ray: Any, task_runner: Any) -> None:
        super().__init__(plan.cache, progress)
        self._ray = ray
        self._cores = self._count_cores()
        self._task_runner = task_runner
        self._requirements = WorkerRequirements(plan.kind, _installed_versions(plan.kind), plan.folder.location.parent)
        # Prefect sends the submitting task's arguments along with each task. Submitting in the flow's context instead
        # keeps the stage's arguments, which list every shard, on this machine.
        self._flow_context = contextvars.copy_context()

    def run(self, units: Sequence[WorkUnit]) -> list[Outputs]:
        self._cores = self._count_cores()  # A cluster may grow or shrink during a build.
        return super().run(units)

    def choose_batch_size(self, remaining_shards: float) -> float:
        return choose_shrinking_batch_size(remaining_shards, self._cores)

    def run_batches(self, batches: Sequence[WorkBatch]) -> Iterator[list[Outputs]]:
        stage = make_stage_state()
        max_queued = QUEUED_TASKS_PER_CORE * max(self._cores, _MIN_CORES_ASSUMED)
        queued = deque[Any]()
        try:
            with prevent_stage_retry():
                for batch in batches:
                    shard_task = name_shard_task(run_batch_on_node, batch, stage)
                    parameters = {"batch": batch, "stage": stage, "requirements": self._requirements}
                    queued.append(self._flow_context.run(self._task_runner.submit, shard_task, parameters))
                    if len(queued) >= max_queued:
                        yield queued.popleft().result().outputs
                while queued:
                    yield queued.popleft().result().outputs
        except self._ray.exceptions.RayError as error:
            raise OSError(
                f"Ray could not run a task ({type(error).__name__}). Check that each node has this Goldline and "
                f"enough memory, and run again. Finished shards are kept.\n{str(error)[-500:]}"
            ) from None

    def _count_cores(self) -> int:
        return max(int(self._ray.cluster_resources().get("CPU", 0)), 1)


@contextmanager
def connect_to_ray(plan: Plan, progress: Progress) -> Iterator[RayExecutor]:
    """Connect to the plan's cluster, and yield an executor that uses it."""
    assert plan.ray
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray announces a dead node on standard output, which is reserved for a command's result.
    with _ONE_CONNECTION_AT_A_TIME, redirect_stdout(sys.stderr):
        with plan.locations.error_context("ray"):
            ray, task_runner = _initialize_ray(plan.ray)
        try:
            nodes = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
            with plan.locations.error_context("ray"):
                _check_nodes_can_reach_prefect(nodes)
            progress.log(f"Working on a Ray cluster of {len(nodes)} {'node' if len(nodes) == 1 else 'nodes'}.")
            with task_runner:
                yield RayExecutor(plan, progress, ray, task_runner)
        finally:
            ray.shutdown()


def _initialize_ray(address: str) -> tuple[Any, Any]:
    """Connect to a cluster, and return the `ray` module and a Prefect task runner."""
    try:
        import ray
        from prefect_ray import RayTaskRunner
    except ImportError:
        raise InputError("a cluster needs prefect-ray. Run `pip install 'goldline[ray]'`.") from None
    try:
        if address != "auto":  # Ray itself would keep trying an unreachable address for minutes.
            head = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), timeout=10).close()
        ray.init(
            address, runtime_env={"env_vars": WORKER_ENVIRONMENT}, log_to_driver=False, logging_level=logging.ERROR
        )
    except ray.exceptions.AuthenticationError:
        raise InputError(f"the Ray cluster at {address} requires its token. Set RAY_AUTH_TOKEN to it.") from None
    except OSError:
        raise InputError(f"no Ray cluster answers at {address}. Start one with `ray start --head`.") from None
    return ray, RayTaskRunner()


def _check_nodes_can_reach_prefect(node_addresses: Sequence[str]) -> None:
    server_host = urlsplit(get_current_settings().api.url or "").hostname
    if len(set(node_addresses)) > 1 and server_host in ("127.0.0.1", "localhost"):
        raise InputError(
            "other machines can't reach a Prefect server on loopback. Set PREFECT_API_URL to one that they can reach."
        )


def _installed_versions(kind: Kind) -> list[object]:
    return [code_fingerprint(), kind_code_digest(type(kind)), kind.engines()]
