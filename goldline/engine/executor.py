"""Executors decide where a stage's work units run. Every executor gives the same outputs.

| executor | runs the units |
|---|---|
| `Executor` | in this process |
| `PoolExecutor` | in worker processes on this machine |
| `flows.executor.PrefectExecutor` | in those worker processes, with a Prefect task for each batch |
| `flows.ray.RayExecutor` | as Prefect tasks on a Ray cluster |
"""

import threading
from collections.abc import Iterator, Sequence
from typing import ClassVar

from goldline.engine.cache import LocalCache
from goldline.engine.pool import ProcessPool
from goldline.engine.work import PROVISIONAL_FILE, Outputs, WorkUnit
from goldline.progress import SILENT, Progress

MIN_BATCH_SHARDS = 0.25
MAX_BATCH_SHARDS = 8.0
"""The least and the most work that a batch is filled up to, measured in full shards."""
MAX_BATCH_UNITS = 200

_ONE_BATCH_AT_A_TIME = threading.Lock()
"""Builds in two threads of one process share its cached tokenizers, which are not thread-safe."""


class WorkBatch:
    """Consecutive work units that are sent to a worker together.

    It is not a dataclass, because Prefect searches through every field of a dataclass that is passed to a task.
    """

    def __init__(self, cache: LocalCache, units: Sequence[WorkUnit]) -> None:
        self.cache = cache
        self.units = units

    @property
    def label(self) -> str:
        first = self.units[0].label
        return first if len(self.units) == 1 else f"{first} and {len(self.units) - 1} more"

    def run(self) -> list[Outputs]:
        """Run the units in this process, and return the outputs of each."""
        with _ONE_BATCH_AT_A_TIME:
            return [self.cache.run(unit) for unit in self.units]


class Executor:
    """Runs work units in this process. A subclass runs them elsewhere by overriding `run_batches`."""

    is_cluster: ClassVar[bool] = False
    """Whether the units run on other machines."""

    def __init__(self, cache: LocalCache, progress: Progress = SILENT) -> None:
        self.cache = cache
        self.progress = progress
        self.has_provisional_outputs = False
        """Whether a unit has given outputs that the next build must compute again."""

    def run(self, units: Sequence[WorkUnit]) -> list[Outputs]:
        """Return the outputs of each unit, in order. Only the units that are not in the cache are run."""
        cached = self.cache.find_all(units)
        missing = [unit for unit, outputs in zip(units, cached, strict=True) if outputs is None]
        fresh: list[Outputs] = []
        if missing:
            batches = list(self._group_into_batches(self.cache.prepare_for_workers(missing)))
            with self.progress.bar(missing[0].title, len(missing)) as advance:
                for batch_outputs in self.run_batches(batches):
                    fresh += batch_outputs
                    advance(len(batch_outputs))
        self.has_provisional_outputs |= any(PROVISIONAL_FILE in outputs for outputs in fresh)
        remaining = iter(fresh)
        results = [next(remaining) if outputs is None else outputs for outputs in cached]
        self.cache.prefetch(results)
        return results

    def run_batches(self, batches: Sequence[WorkBatch]) -> Iterator[list[Outputs]]:
        """Run the batches, and yield their outputs in order."""
        return map(WorkBatch.run, batches)

    def choose_batch_size(self, remaining_shards: float) -> float:
        """Return the size of the next batch, given the work that is in no batch yet. Both are in full shards."""
        return MIN_BATCH_SHARDS

    def _group_into_batches(self, units: Sequence[WorkUnit]) -> Iterator[WorkBatch]:
        remaining_shards = sum(unit.work_share for unit in units)
        pending: list[WorkUnit] = []
        for unit in units:
            pending.append(unit)
            size = sum(member.work_share for member in pending)
            if len(pending) == MAX_BATCH_UNITS or size >= self.choose_batch_size(remaining_shards):
                yield WorkBatch(self.cache, pending)
                pending, remaining_shards = [], remaining_shards - size
        if pending:
            yield WorkBatch(self.cache, pending)


def choose_shrinking_batch_size(remaining_shards: float, workers: int) -> float:
    """Return a batch's size for an executor whose batches are costly to start, as Prefect tasks are.

    The first batches are large, and the last are small, so that all workers finish at about the same time. This is
    known as guided self-scheduling.
    """
    return min(max(remaining_shards // (2 * workers), MIN_BATCH_SHARDS), MAX_BATCH_SHARDS)


class PoolExecutor(Executor):
    """Runs work units in a pool of worker processes, without Prefect."""

    def __init__(self, cache: LocalCache, progress: Progress, pool: ProcessPool) -> None:
        super().__init__(cache, progress)
        self.pool = pool

    def run_batches(self, batches: Sequence[WorkBatch]) -> Iterator[list[Outputs]]:
        return self.pool.map(WorkBatch.run, batches)


def run_here(unit: WorkUnit, cache: LocalCache) -> Outputs:
    """Return one unit's outputs, running it in this process unless it is cached."""
    outputs = cache.find(unit)
    return WorkBatch(cache, [unit]).run()[0] if outputs is None else outputs
