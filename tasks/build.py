"""Run the stages of a build in order, without Prefect. `goldline.flows.pipeline` runs the same stages as tasks."""

from goldline.engine.executor import Executor, PoolExecutor
from goldline.engine.pool import ProcessPool
from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks.clean.stage import clean
from goldline.tasks.context import WORKER_MODULES, open_build
from goldline.tasks.dedup.stage import deduplicate
from goldline.tasks.download import download
from goldline.tasks.filter.stage import filter_rows
from goldline.tasks.plan import Plan
from goldline.tasks.publish.stage import publish
from goldline.tasks.release import release
from goldline.tasks.sample import take_sample
from goldline.tasks.split import assign_splits
from goldline.tasks.tokenize.stage import tokenize
from goldline.tasks.validate.stage import validate


def run_stages(plan: Plan, executor: Executor, progress: Progress) -> Dataset:
    """Take the recipe's sources through every stage, and return the published version."""
    with open_build(plan, executor, progress) as context:
        sources = download(plan, context.download_progress)
        if plan.sample:
            sources = take_sample(sources, plan.sample)
        validated = validate(sources, context)
        cleaned = clean(validated, context)
        filtered = filter_rows(cleaned, context)
        split = assign_splits(filtered, context)
        deduplicated = deduplicate(split, context)
        tokenized = tokenize(deduplicated, context)
        dataset = publish(tokenized, context)
        if not plan.sample:
            release(dataset, plan, progress)
    return dataset


def build_without_prefect(plan: Plan, progress: Progress) -> Dataset:
    """Build a dataset with worker processes on this machine."""
    with ProcessPool(plan.workers, WORKER_MODULES) as pool:
        return run_stages(plan, PoolExecutor(plan.cache, progress, pool), progress)
