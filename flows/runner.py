"""A build's steps as Prefect tasks, named for their stages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from operator import call
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.task_runners import ThreadPoolTaskRunner

from goldline.engine.executor import Result, Step
from goldline.engine.pool import ProcessPool, wait_for_result
from goldline.errors import TransientError

RETRY_SECONDS = [10.0, 60.0]


def _perform(work: Callable[[], Result]) -> Result:
    return work()


def _is_transient(task: object, task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def task_for(step: Step, retried: bool = True) -> Task[..., Any]:
    # Prefect's cache doesn't hit across runs. Each stage keeps its own results, by content.
    return Task(
        _perform,
        name=step.stage,
        task_run_name=f"{step.stage} {step.label}".replace("{", "{{").replace("}", "}}"),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS) * retried,
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )


class Tasks:
    """Use it inside a flow."""

    def __init__(self, workers: ProcessPool, closing: ExitStack) -> None:
        self._workers = workers
        # One thread more than there are workers, so that none of them waits while a task is reported.
        self._threads: ThreadPoolTaskRunner[Any] = closing.enter_context(ThreadPoolTaskRunner(workers.workers + 1))
        closing.callback(workers.stop)

    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        result: Result = task_for(step)(work)
        return result

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        if not self._workers.start_if_worthwhile(len(jobs)):
            return (self.one(step, work) for step, work in jobs)
        futures = [self._threads.submit(task_for(step), {"work": partial(self._send, work)}) for step, work in jobs]
        return (future.result() for future in futures)

    def _send(self, work: Callable[[], Result]) -> Result:
        return wait_for_result(self._workers.submit(call, work))
