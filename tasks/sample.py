"""Try a recipe on a few of its records. The result goes to the user's cache folder, and not to the recipe's store."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from goldline.errors import InputError
from goldline.files import user_cache
from goldline.locations.disk import Disk
from goldline.schemas.manifest import fingerprint
from goldline.sources.chunks.chunk import DocumentBatch
from goldline.store.layout import DatasetFolder
from goldline.tasks.plan import Plan
from goldline.tasks.results import DownloadedSources, InputFile

Item = TypeVar("Item")

MAX_FILES_PER_SOURCE = 10


def plan_sample(plan: Plan, record_count: int) -> Plan:
    """Return a plan for a trial on about this many records, which replaces the recipe's previous trial.

    It shares the store's cache, so that a full build finds the sources downloaded.
    """
    if record_count < 1:
        raise InputError(f"A sample can't have {record_count} records. Give a number such as 200.")
    folder = user_cache() / "samples" / fingerprint(str(plan.folder))[:12] / plan.recipe.name
    shutil.rmtree(folder, ignore_errors=True)
    return replace(plan, folder=DatasetFolder(Disk(folder)), sample=record_count)


def take_sample(sources: DownloadedSources, record_count: int) -> DownloadedSources:
    """Give each source an equal share of the records, and take them from the start of a few of its files."""
    source_numbers = sorted({file.source_number for file in sources.files})
    sampled = []
    for number, source_share in zip(source_numbers, _divide(record_count, len(source_numbers)), strict=True):
        own_files = [file for file in sources.files if file.source_number == number]
        files = _spread(own_files, min(source_share, MAX_FILES_PER_SOURCE))
        sampled += [_shorten(file, share) for file, share in zip(files, _divide(source_share, len(files)), strict=True)]
    return DownloadedSources(sampled)


def _shorten(file: InputFile, record_count: int) -> InputFile:
    if isinstance(file.content, DocumentBatch):
        return replace(file, content=DocumentBatch(_spread(file.content.files, record_count)))
    return replace(file, max_records=record_count)


def _divide(total: int, parts: int) -> list[int]:
    """Divide a number into nearly equal parts, each of which is at least 1."""
    return [max((total + part) // parts, 1) for part in reversed(range(parts))]


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]
