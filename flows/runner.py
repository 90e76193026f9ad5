"""A build's steps as Prefect tasks, named for their stages."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing import active_children, parent_process
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.task_runners import ProcessPoolTaskRunner

from goldline.errors import TransientError
from goldline.flows.stages import Result, Step

RETRY_SECONDS = [10.0, 60.0]
WORTH_PROCESSES = 4
"""A worker takes seconds to import Prefect, so fewer jobs than this run in the flow's own process."""

_watching = threading.Lock()


def _perform(work: Callable[[], Result]) -> Result:
    if (parent := parent_process()) and _watching.acquire(blocking=False):
        # A pool's workers would wait for ever if the flow's process were killed.
        threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True).start()  # type: ignore[func-returns-value]
    return work()


def _end_workers_if_interrupted(kind: object, error: BaseException | None, traceback: object) -> None:
    for worker in active_children() if error and not isinstance(error, Exception) else ():
        worker.kill()


def _is_transient(task: object, task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def task_for(step: Step) -> Task[..., Any]:
    # Prefect's cache doesn't hit across runs. Each stage keeps its own results, by content.
    return Task(
        _perform,
        name=step.stage,
        task_run_name=f"{step.stage} {step.label}".replace("{", "{{").replace("}", "}}"),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )


class Tasks:
    """Use it inside a flow."""

    def __init__(self, workers: int, closing: ExitStack) -> None:
        self._workers, self._closing = workers, closing
        self._pool: ProcessPoolTaskRunner | None = None

    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        result: Result = task_for(step)(work)
        return result

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        if self._workers < 2 or len(jobs) < WORTH_PROCESSES:
            return (self.one(step, work) for step, work in jobs)
        # Workers inherit the blocked signal, so Ctrl-C reaches this process alone, which then ends them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            if self._pool is None:
                self._pool = self._closing.enter_context(ProcessPoolTaskRunner(min(self._workers, len(jobs))))
                self._closing.push(_end_workers_if_interrupted)
            futures = [self._pool.submit(task_for(step), {"work": work}) for step, work in jobs]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return (future.result() for future in futures)
