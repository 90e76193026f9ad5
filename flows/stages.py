"""The order of a build's stages. A runner decides where each piece of work runs; this module needs no Prefect."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks import download, extras, filter, freshness, publish, split, tokenize, validate
from goldline.tasks.plan import Plan

Result = TypeVar("Result")


class Step(NamedTuple):
    stage: str
    label: str


class Runner(Protocol):
    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        """Run in this process."""

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        """Run anywhere, at once if possible. The results keep the jobs' order."""


class Inline:
    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        return work()

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        return (work() for _, work in jobs)


def build(plan: Plan, runner: Runner, progress: Progress) -> Dataset:
    def one(stage: str, label: str, work: Callable[[], Result]) -> Result:
        with progress.bar(f"{stage} {label}", 1):
            return runner.one(Step(stage, label), work)

    def each(stage: str, jobs: Sequence[tuple[str, Callable[[], Result]]]) -> list[Result]:
        results = []
        with progress.bar(stage, len(jobs)) as advance:
            for result in runner.each([(Step(stage, label), work) for label, work in jobs]):
                results.append(result)
                advance()
        return results

    inputs = one("download", "sources", partial(download.download, plan, progress))
    sources = each("validate", [(file.name, partial(validate.validate, file, plan)) for file in inputs])
    shards = [shard for source in sources for shard in source.shards]
    types = extras.unified(source.extras for source in sources)
    wanted = sorted({name for source in sources for name in source.wanted})
    copies = one("download", "attachments", partial(download.attach, plan, wanted, progress))
    attached = copies.attached

    inspected = each("filter", [(s.label, partial(filter.inspect, s, attached, types, plan)) for s in shards])
    filtered = one("filter", "verdicts", partial(filter.judge, inspected, attached, plan))

    shards = each("split", [(s.label, partial(split.assign, s, types, plan)) for s in filtered.shards])
    shards = one("split", "leaks and duplicates", partial(split.drop_matches, shards, plan))

    choose = partial(tokenize.choose_vocabulary, shards, inputs, attached, plan, progress)
    vocabulary = one("tokenize", "tokenizer", choose)
    shards = each("tokenize", [(s.label, partial(tokenize.tokenize, s, attached, vocabulary, plan)) for s in shards])
    split.check_splits(shards, plan, progress)

    made = publish.Made(sources, shards, filtered.findings, attached, vocabulary)
    dataset = one("publish", plan.recipe.name, partial(publish.publish, made, plan))
    freshness.remember(dataset, inputs, wanted, copies.origins, plan)
    return dataset
