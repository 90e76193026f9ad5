"""Handing a stage's work to a runner, which decides where it runs. Work that is done already is left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from goldline.engine.cache import Each, LocalCache, Outputs, WorkUnit
from goldline.engine.shards import Shard
from goldline.engine.shuffle import Shuffle, partitions
from goldline.progress import Progress

Result = TypeVar("Result")

WORTH_A_TASK, MOST_IN_A_TASK = 0.25, 200
"""Small pieces of work share a task until they weigh this much, or are this many."""


class Step(NamedTuple):
    stage: str
    label: str


class Runner(Protocol):
    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        """Run in this process."""

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        """Run anywhere, at once if possible. The results keep the jobs' order."""


@dataclass(frozen=True)
class Doer:
    cache: LocalCache
    runner: Runner
    progress: Progress
    on_cluster: bool

    def one(self, stage: str, label: str, work: Callable[[], Result]) -> Result:
        with self.progress.bar(f"{stage} {label}", 1):
            return self.runner.one(Step(stage, label), work)

    def spread(self, stage: str, label: str, apart: bool, job: Callable[[Each], Result]) -> Result:
        """A job of several works: each as a task, or all in one."""
        return job(partial(self.each, stage)) if apart else self.one(stage, label, partial(job, self.cache.each))

    def over_all(self, stage: str, label: str, shards: Sequence[Shard], job: Callable[[Shuffle], Result]) -> Result:
        """On a cluster even a small dataset has two partitions, so that it takes the way that a large one will."""
        count = partitions(shards, least=2 if self.on_cluster else 1)
        return self.spread(stage, label, count > 1, lambda each: job(Shuffle.over(shards, count, each)))

    def each(self, stage: str, works: Sequence[WorkUnit]) -> list[Outputs]:
        """Work that is done already becomes no task."""
        found = self.cache.find_all(works)
        undone = [work for work, files in zip(works, found, strict=True) if files is None]
        batches = list(_batches(self.cache.portable(undone)))
        labels = [batch[0].label + f" and {len(batch) - 1} more" * (len(batch) > 1) for batch in batches]
        jobs = [(Step(stage, label), partial(_do, self.cache, b)) for label, b in zip(labels, batches, strict=True)]
        fresh: list[Outputs] = []
        with self.progress.bar(stage, sum(map(len, batches))) as advance:
            for results in self.runner.each(jobs):
                fresh += results
                advance(len(results))
        made = iter(fresh)
        self.cache.prefetch(results := [next(made) if files is None else files for files in found])
        return results


def _batches(works: Sequence[WorkUnit]) -> Iterator[list[WorkUnit]]:
    batch: list[WorkUnit] = []
    for work in works:
        batch.append(work)
        if work is works[-1] or len(batch) == MOST_IN_A_TASK or sum(one.weight for one in batch) >= WORTH_A_TASK:
            yield batch
            batch = []


def _do(workspace: LocalCache, works: Sequence[WorkUnit]) -> list[Outputs]:
    try:
        return list(map(workspace.do, works))
    finally:
        workspace.tidy()
