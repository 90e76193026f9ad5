"""The pool of worker processes on this machine, which builds and the audit both use.

Prefect has a process pool too, but each of its workers imports Prefect, which takes four seconds and 150 MB.
These workers import only what their work needs.
"""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from importlib import import_module
from typing import Any, Self, TypeVar

from goldline.imports import paused_garbage_collection

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_JOBS_TO_START = 4
"""A worker takes a second or two to start, so fewer jobs than this run in the calling process."""

WORKER_ENVIRONMENT = {
    # There is one worker for each core, so libraries must not start threads of their own.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Reuse freed buffers, because the first touch of a fresh page from the operating system is slow.
    "MALLOC_MMAP_THRESHOLD_": str(64 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # loky would mistake a tokenizer's growing cache for a memory leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",
}


class ProcessPool:
    """Worker processes that start only when there is enough work, and end when the `with` block does.

    `preload` names the modules that each worker imports as soon as it starts.
    """

    def __init__(self, workers: int, preload: Sequence[str] = ()) -> None:
        self.workers = workers
        self._preload = preload
        self._executor: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._executor is not None

    def start(self, caller_works: bool = False) -> None:
        """Start the workers without waiting for them. A pool of one worker never starts a process.

        With `caller_works`, the calling process counts as one of the workers, so one process fewer is started.
        """
        if self._executor or self.workers < 2:
            return
        from loky import ProcessPoolExecutor

        count = self.workers - caller_works
        self._executor = ProcessPoolExecutor(
            count, initializer=_initialize_worker, initargs=[os.getpid()], env=WORKER_ENVIRONMENT
        )
        # The workers inherit the blocked signal, which protects them from Ctrl-C until they can ignore it.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(count):
                self._executor.submit(_import_modules, self._preload)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def stop(self) -> None:
        """Kill the workers, which frees their memory. The pool can be started again."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)
            self._executor = None

    def start_if_worthwhile(self, job_count: int) -> bool:
        """Start the workers if this many jobs justify it, and return whether they are running."""
        if job_count >= MIN_JOBS_TO_START:
            self.start()
        return self.is_running

    def submit(self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        """Send one job to the running workers. The function and the item must be picklable."""
        future: Future[Result] = self._executor.submit(function, item)
        return future

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply a function to each item, in the workers if that is worthwhile, and yield the results in order."""
        jobs = list(items)
        if not self.start_if_worthwhile(len(jobs)):
            return map(function, jobs)
        futures = [self.submit(function, job) for job in jobs]
        return map(wait_for_result, futures)


def wait_for_result(future: Future[Result]) -> Result:
    """Return a job's result, or explain what to do if its worker was killed."""
    try:
        return future.result()
    except BrokenExecutor:
        raise OSError(
            "A worker process was killed, most likely because the machine ran out of memory. Run again with fewer "
            "--workers. Finished shards are kept."
        ) from None


def exit_with_parent(parent_pid: int) -> None:
    """End this process as soon as its parent has ended, even if the parent was killed."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def _initialize_worker(parent_pid: int) -> None:
    # Only the parent handles Ctrl-C. It then stops the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_pid)
    # Parsed SQL and JSON are many small objects, which would set off the garbage collector all the time.
    gc.set_threshold(50_000)


def _import_modules(names: Sequence[str]) -> None:
    for name in names:
        with suppress(ImportError), paused_garbage_collection():
            import_module(name)
