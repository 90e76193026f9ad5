"""A build's steps on a running Ray cluster, through prefect-ray. Ray runs a task again if its worker dies."""

import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from prefect.settings import get_current_settings

from goldline.engine.cache import code_fingerprint
from goldline.engine.executor import Result, Step
from goldline.errors import InputError
from goldline.flows.runner import task_for
from goldline.kinds.protocol import Kind
from goldline.kinds.registry import kind_code_digest
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.tasks.plan import Plan

QUEUED_FOR_A_CORE = 8
"""Each waiting task holds a copy of the tokenizer, so not all are submitted at once."""


class RayTasks:
    """Use it inside a flow."""

    def __init__(self, plan: Plan, closing: ExitStack, progress: Progress) -> None:
        assert plan.ray
        with plan.locations.error_context("ray"):
            self._ray, runner = _connect(plan.ray, closing)
            nodes = [node["NodeManagerAddress"] for node in self._ray.nodes() if node["Alive"]]
            if len(set(nodes)) > 1 and urlsplit(get_current_settings().api.url or "").hostname in (
                "127.0.0.1",
                "localhost",
            ):
                raise InputError(
                    "other machines can't reach a Prefect server on loopback. Set PREFECT_API_URL to one that they can."
                )
        self._runner = closing.enter_context(runner)
        self._check = partial(_check_worker, plan.kind, _makers_of(plan.kind), plan.folder.location.parent)
        progress.log(f"Working on a Ray cluster of {len(nodes)} node{'s' * (len(nodes) != 1)}.")

    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        result: Result = task_for(step)(work)
        return result

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        waiting, most = deque[Any](), QUEUED_FOR_A_CORE * max(self._ray.cluster_resources().get("CPU", 0), 8)
        try:
            for step, work in jobs:
                waiting.append(self._runner.submit(task_for(step), {"work": partial(_there, self._check, work)}))
                if len(waiting) >= most:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except self._ray.exceptions.RayError as error:
            raise OSError(
                f"Ray could not run a task ({type(error).__name__}). Check that each node has this Goldline and "
                f"enough memory, and run again; finished shards are kept.\n{str(error)[-500:]}"
            ) from None


def _connect(address: str, closing: ExitStack) -> tuple[Any, Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    closing.enter_context(redirect_stdout(sys.stderr))  # Where Ray announces a dead node.
    try:
        import ray
        from prefect_ray import RayTaskRunner
    except ImportError:
        raise InputError("a cluster needs prefect-ray. Run `pip install 'goldline[ray]'`.") from None
    try:
        if address != "auto":  # Ray itself would try for minutes.
            head = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"the Ray cluster at {address} wants its token. Set RAY_AUTH_TOKEN to it.") from None
    except OSError:
        raise InputError(f"no Ray cluster answers at {address}. Start one with `ray start --head`.") from None
    closing.callback(ray.shutdown)
    return ray, RayTaskRunner()


def _there(check: Callable[[], None], work: Callable[[], Result]) -> Result:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    check()
    return work()


def _makers_of(kind: Kind) -> list[object]:
    return [code_fingerprint(), kind_code_digest(type(kind)), kind.engines()]


def _check_worker(kind: Kind, expected: object, store: Location) -> None:
    """Other code could give other bytes, under this build's name."""
    node = f"The Ray node {socket.gethostname()}"
    if (own := _makers_of(kind)) != expected:
        raise InputError(f"{node} has another Goldline or other libraries: {own}, not {expected}. Install the same.")
    if not store.remote and not store.local.is_dir():
        raise InputError(f"{node} can't see {store}. Use a store in a bucket, or on a disk that all nodes share.")
