"""The order of a build's stages. This module needs no Prefect."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import call

from goldline.engine import user_columns
from goldline.engine.cache import Outputs
from goldline.engine.executor import Doer, Result, Runner, Step
from goldline.engine.pool import ProcessPool
from goldline.engine.shards import PART, Shard, patched
from goldline.progress import SILENT, Progress
from goldline.sources.fetch.locate import is_remote
from goldline.store import locks
from goldline.store.dataset import Dataset
from goldline.tasks import (
    attach,
    download,
    filter,
    freshness,
    invalid,
    naming,
    pack,
    publish,
    release,
    split,
    tokenize,
    validate,
    vocabulary,
)
from goldline.tasks.dedup import exact as match
from goldline.tasks.plan import Plan
from goldline.tokenizing.encoder import encoder_for


def _plus(shards: Sequence[Shard], results: Sequence[Outputs]) -> list[Shard]:
    return [shard.plus(files[PART]) for shard, files in zip(shards, results, strict=True)]


def head_start(plan: Plan) -> None:
    """For a worker to do while Prefect starts. The build finds the result, and meets any error itself."""
    if not any(is_remote(source.path) for source in plan.recipe.sources):
        for one in download.download(plan, SILENT):
            validate.reading(one, plan)


def build(plan: Plan, runner: Runner, progress: Progress) -> Dataset:
    with locks.write_lock(plan.folder, progress) as renew:
        try:
            dataset = _stored(plan, Doer(plan.cache, runner, progress, bool(plan.ray)), renew, progress)
        finally:
            plan.cache.tidy()
        release.release(dataset, plan, progress)
    return dataset


def current(plan: Plan, progress: Progress) -> Dataset | None:
    """The version that a build would give, if it is stored. A held one meets the gates again, as they are now."""
    dataset = freshness.current(plan, progress)
    if dataset and dataset.version != plan.folder.latest_if_any():
        with locks.write_lock(plan.folder, progress):
            release.release(Dataset.open(dataset.address), plan, progress)
    return dataset


def _stored(plan: Plan, do: Doer, renew: Callable[[], None], progress: Progress) -> Dataset:
    inputs = do.one("download", "sources", partial(download.download, plan, progress))

    pieces = [validate.reading(one, plan) for one in inputs]
    read = iter(do.each("validate", [work for works in pieces for work in works]))
    sources = [validate.gather(one, list(islice(read, len(w))), plan) for one, w in zip(inputs, pieces, strict=True)]
    shards = [shard for source in sources for shard in source.shards]
    invalid.check_invalid(sources, shards, plan)
    shards = patched(shards, do.over_all("validate", "ids", shards, naming.name_rows))
    types = user_columns.unified(source.extras for source in sources)
    wanted = sorted({name for shard in shards for name in shard.named})
    copies = do.one("download", "attachments", partial(attach.attach, plan, wanted, progress))
    attached = copies.attached

    inspected = do.each("filter", [filter.inspecting(shard, attached, types, plan) for shard in shards])
    shards = _plus(shards, inspected)
    invalid.check_invalid(sources, shards, plan)
    filtered = do.one("filter", "verdicts", partial(filter.judge, shards, inspected, attached, plan))

    shards = filtered.shards
    shards = _plus(shards, do.each("split", [split.assigning(shard, attached, types, plan) for shard in shards]))
    matched = do.over_all("split", "leaks and duplicates", shards, partial(match.match_rows, plan))
    matches = matched.patches
    for warning in matched.warnings:
        progress.log(warning)
    split.check_splits(patched(shards, matches), plan)

    choose = partial(vocabulary.choose_vocabulary, patched(shards, matches), inputs, attached, plan, progress)
    chosen = do.spread("tokenize", "tokenizer", do.on_cluster, choose)
    # The matches are laid over the shards afterwards, so that a new copy of an old row has no shard tokenized again.
    tokenized = do.each("tokenize", [tokenize.tokenizing(shard, attached, chosen, plan) for shard in shards])
    tokenize.report_engines(tokenized, progress)
    shards = patched(_plus(shards, tokenized), matches)
    split.check_splits(shards, plan, progress)

    tokenizer = encoder_for(chosen, plan.context).summary(plan.kind.layout)
    packs = do.each("publish", list(pack.packing(shards, types, tokenizer.vocab_size, plan)))
    made = publish.Made(sources, packs, filtered.findings, attached, chosen, tokenizer)
    dataset = do.one("publish", plan.recipe.name, partial(publish.publish, made, plan, renew, progress))
    freshness.remember(dataset, inputs, wanted, copies, plan)
    return dataset


class _PoolRunner:
    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool

    def one(self, step: Step, work: Callable[[], Result]) -> Result:
        return work()

    def each(self, jobs: Sequence[tuple[Step, Callable[[], Result]]]) -> Iterator[Result]:
        return self._pool.map(call, [work for _, work in jobs])


def build_without_prefect(plan: Plan, progress: Progress) -> Dataset:
    """Run every stage of a build on this machine, and return the published version."""
    with ProcessPool(plan.workers) as pool:
        return build(plan, _PoolRunner(pool), progress)
