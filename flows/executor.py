"""Run a stage's work units as Prefect tasks, which the UI shows fanning out from that stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect import Task, runtime, task
from prefect.client.schemas import State, StateDetails
from prefect.states import Completed
from prefect.task_runners import ThreadPoolTaskRunner

from goldline.engine.cache import LocalCache
from goldline.engine.executor import Executor, WorkBatch, choose_shrinking_batch_size
from goldline.engine.pool import ProcessPool, wait_for_result
from goldline.engine.work import Outputs
from goldline.errors import TransientError
from goldline.flows.environment import current_environment
from goldline.flows.stages import task_options
from goldline.progress import Progress
from goldline.tasks.context import WORKER_MODULES
from goldline.tasks.plan import Plan


class BatchResult:
    """The outputs of a batch's units.

    Prefect tracks a returned list by its memory address. Once the list was freed, another object at that address
    would get a false edge in the graph, so the list is wrapped in an object that Prefect can track safely.
    """

    def __init__(self, outputs: list[Outputs]) -> None:
        self.outputs = outputs


@task(**task_options("shard"))
def run_batch(batch: WorkBatch, stage: str, pool: ProcessPool | None) -> BatchResult:
    """Work on one shard or a few, in a worker process if the pool is running.

    `stage` is not used. It is passed only so that the UI draws an edge from the stage's task to this one.
    """
    return BatchResult(wait_for_result(pool.submit(WorkBatch.run, batch)) if pool else batch.run())


class PrefectExecutor(Executor):
    """Runs each batch as a Prefect task. The task waits in a thread while a worker process does the work."""

    def __init__(self, cache: LocalCache, progress: Progress, pool: ProcessPool, threads: ThreadPoolTaskRunner[Any]):
        super().__init__(cache, progress)
        self._pool = pool
        self._threads = threads

    def choose_batch_size(self, remaining_shards: float) -> float:
        return choose_shrinking_batch_size(remaining_shards, self._pool.workers)

    def run_batches(self, batches: Sequence[WorkBatch]) -> Iterator[list[Outputs]]:
        stage = make_stage_state()
        with prevent_stage_retry():
            if not self._pool.start_if_worthwhile(len(batches)):
                for batch in batches:
                    yield name_shard_task(run_batch, batch, stage)(batch, stage, None).outputs
                return
            futures = [
                self._threads.submit(
                    name_shard_task(run_batch, batch, stage), {"batch": batch, "stage": stage, "pool": self._pool}
                )
                for batch in batches
            ]
            for future in futures:
                yield future.result().outputs


@contextmanager
def open_executor(plan: Plan, progress: Progress) -> Iterator[Executor]:
    """Yield the executor for a build: a Ray cluster if the plan names one, and otherwise this machine's workers."""
    if plan.ray:
        from goldline.flows.ray import connect_to_ray

        with connect_to_ray(plan, progress) as executor:
            yield executor
        return
    pool = current_environment().pool or ProcessPool(plan.workers, WORKER_MODULES)
    # There is one thread more than there are workers, so that no worker is idle while a task reports to Prefect.
    # The pool is stopped first, which ends the tasks that the threads are waiting for.
    with ThreadPoolTaskRunner[Any](pool.workers + 1) as threads, pool:
        yield PrefectExecutor(plan.cache, progress, pool, threads)


def make_stage_state() -> State[Any]:
    """Return a state that refers to the running stage's task, and whose result is the stage's name.

    Prefect draws an edge to a task from the task run of any state that is passed to it. The stage's own state can't be
    passed, because the stage has not completed yet.
    """
    details = StateDetails(task_run_id=runtime.task_run.id)
    return Completed(data=runtime.task_run.task_name, state_details=details)


def name_shard_task(shard_task: Task[..., BatchResult], batch: WorkBatch, stage: State[Any]) -> Task[..., BatchResult]:
    """Return the task with a name such as `tokenize train.jsonl 0-999`."""
    # Prefect treats a run's name as a format string, and a file's name may have braces.
    label = batch.label.replace("{", "{{").replace("}", "}}")
    return shard_task.with_options(name=f"{stage.data} shard", task_run_name=f"{stage.data} {label}")


@contextmanager
def prevent_stage_retry() -> Iterator[None]:
    """Keep the stage from being retried for a network failure that has used up the retries of a shard's task."""
    try:
        yield
    except TransientError as error:
        raise OSError(str(error)) from error
