"""Garbage collection: remove whatever no kept version, no training run and no build in progress needs.

It first plans every removal and only then carries them out, so a dry run reports exactly what a real one would do.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from goldline.errors import MissingFileError
from goldline.locations.bucket import Bucket
from goldline.locations.cache_entries import decode_entry
from goldline.locations.disk import Disk
from goldline.locations.protocol import FileInfo, Location
from goldline.store import locks
from goldline.store.layout import (
    BUILDS_FOLDER,
    CACHE_FOLDER,
    FILES_FOLDER,
    HOLDS_FOLDER,
    LATEST_FILE,
    PROVENANCE_FOLDER,
    REPORTS_FOLDER,
    RUNS_FOLDER,
    VERSIONS_FOLDER,
    DatasetFolder,
)
from goldline.store.parents import list_finished_runs
from goldline.store.runs import RECORD_FILE, Run

_ALWAYS_CACHED = ("verdicts", "downloads")
"""Cache folders that stay. Verdicts are small and slow to compute, and a download's newest copy saves a transfer."""
_DAY_SECONDS = 86400
_MAX_DIGEST_AGE = 30 * _DAY_SECONDS
_NEW_TABLE_SECONDS = 3600
"""An in-memory table is written to the cache before its build takes the lock, so a recent one is not removed."""
_FILES_PER_REMOVAL = 200
"""How many files are removed between two checks that `gc` still has its lock."""
_BUILD_IN_PROGRESS = "a build is in progress"


@dataclass
class GcResult:
    """What was removed, or would be in a dry run. The field names are the keys of `goldline gc --json`."""

    versions: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    uploads: int = 0
    """The number of unfinished multipart uploads that were aborted."""
    spared: dict[str, str] = field(default_factory=dict)
    """The reason for keeping each thing that would otherwise have been collected, by its address."""


@dataclass
class _RemovalPlan:
    """The removals to carry out, in order, and their summary. Adding to the plan removes nothing yet."""

    result: GcResult = field(default_factory=GcResult)
    removals: list[Callable[[], None]] = field(default_factory=list)

    def add_files(self, folder: Location, is_garbage: Callable[[FileInfo], bool]) -> None:
        """Add the matching files in a folder. For a bucket, that includes this machine's cached copies."""
        locations = [folder, Disk(folder.local)] if folder.remote else [folder]
        for location in locations:
            garbage = [entry for entry in location.list_files() if is_garbage(entry)]
            self.result.files += len(garbage)
            # A hard-linked file's size is shared among its links.
            self.result.bytes += sum(entry.size // entry.links for entry in garbage)
            keys = [entry.key for entry in garbage]
            for start in range(0, len(keys), _FILES_PER_REMOVAL):
                self.removals.append(partial(location.remove, keys[start : start + _FILES_PER_REMOVAL]))

    def add_files_except(self, folder: Location, kept_names: Collection[str]) -> None:
        """Add the files in a folder whose name, without its extension, is not among `kept_names`."""
        self.add_files(folder, lambda entry: entry.key.partition(".")[0] not in kept_names)

    def add_run(self, run: Run) -> None:
        """Add a training run. Its record goes first, so that a half-removed run does not look usable."""
        self.result.runs.append(str(run))
        self.add_files(run.location, lambda entry: entry.key == RECORD_FILE)
        self.add_files(run.location, lambda entry: entry.key != RECORD_FILE)

    def add_unfinished_uploads(self, folder: Location) -> None:
        """Add the multipart uploads that were started in a bucket's folder and never completed."""
        if isinstance(folder, Bucket):
            for key, upload_id in folder.unfinished_uploads():
                self.result.uploads += 1
                self.removals.append(partial((folder / key).abort_upload, upload_id))


def collect_garbage(location: Location, keep: int, with_runs: bool, dry_run: bool) -> GcResult:
    """Collect the garbage of a whole store, or of one dataset and its store's cache.

    Each dataset keeps its latest version, its `keep` newest versions, and its newest version that is held back.
    An older version that has a training run is kept too, unless `with_runs` allows the run to be removed.
    """
    named_dataset = DatasetFolder(location) if DatasetFolder(location).is_dataset else None
    store = location.parent if named_dataset else location
    datasets = _list_datasets(store, named_dataset)
    if not datasets:
        raise MissingFileError(f"{location}: there is no dataset here. Name a store, or a dataset as STORE/NAME.")
    with ExitStack() as stack:
        # The datasets share the cache, so all of them are locked even if only one is collected.
        lock_renewals = [] if dry_run else [stack.enter_context(locks.gc_lock(folder)) for folder in datasets]
        plan = _RemovalPlan()
        building = [name for name in store.list_names() if locks.is_being_written(DatasetFolder(store / name))]
        for folder in [named_dataset] if named_dataset else datasets:
            if folder.location.name in building:
                plan.result.spared[str(folder)] = _BUILD_IN_PROGRESS
            else:
                _plan_dataset(folder, keep, with_runs, plan)
        if building:
            plan.result.spared[str(store / CACHE_FOLDER)] = _BUILD_IN_PROGRESS
        else:
            _plan_cache(store, datasets, plan)
        if not dry_run:
            for remove in plan.removals:
                for renew_lock in lock_renewals:
                    renew_lock()
                remove()
    return plan.result


def _list_datasets(store: Location, named_dataset: DatasetFolder | None) -> list[DatasetFolder]:
    """List each of the store's datasets once, even if several names are symbolic links to the same folder."""
    folders = DatasetFolder(store).datasets()
    if named_dataset:
        folders.append(named_dataset)
    return list({folder.location.local.resolve(): folder for folder in folders}.values())


def _plan_dataset(folder: DatasetFolder, keep: int, with_runs: bool, plan: _RemovalPlan) -> None:
    """Plan the removal of a dataset's old versions and runs, and of the files that only they use."""
    versions, holds = folder.versions(), folder.holds()
    released = [version for version in versions if version not in holds]
    held = [version for version in versions if version in holds]
    kept = {*released[-keep:], *held[-1:]}
    if (folder.location / LATEST_FILE).read():
        kept.add(folder.latest())

    runs = [Run(folder.location / RUNS_FOLDER / name) for name in (folder.location / RUNS_FOLDER).list_names()]
    active_runs = [run for run in runs if run.in_training]
    if any(not run.started for run in active_runs):
        # The run has no record yet, so it could be using any of the versions.
        plan.result.spared[str(folder)] = "a run is starting"
        return
    needed = set(kept)
    kept_runs = [run for run in runs if run in active_runs or (run.started and run.record.dataset_version in kept)]
    parents = _find_needed_parents(folder, kept_runs) if with_runs else {}
    for run in runs:
        version = run.record.dataset_version if run.started else None
        if version and version not in kept:
            if with_runs and run not in active_runs and run.name not in parents:
                plan.add_run(run)
            else:
                needed.add(version)
                plan.result.spared[f"{folder}@{version}"] = f"the run {run.name} needs it"
                if run.name in parents:
                    plan.result.spared[str(run)] = parents[run.name]
        if run not in active_runs:
            plan.add_unfinished_uploads(run.location)

    needed_paths = {file.path for version in versions if version in needed for file in folder.manifest(version).files}
    plan.result.versions += [f"{folder}@{version}" for version in versions if version not in needed]
    # Manifests go before data files, so that an interrupted collection leaves no version with missing files.
    plan.add_files_except(folder.location / VERSIONS_FOLDER, needed)
    plan.add_files_except(folder.location / PROVENANCE_FOLDER, needed)
    plan.add_files_except(folder.location / REPORTS_FOLDER, needed)
    plan.add_files_except(folder.location / BUILDS_FOLDER, needed | {"receipts"})
    # The note of a rollback outlives its version, or else rebuilding that version would make it the latest again.
    rolled_back = {version for version, hold in holds.items() if hold.rolled_back}
    plan.add_files_except(folder.location / HOLDS_FOLDER, needed | rolled_back)
    plan.add_files(folder.location / FILES_FOLDER, lambda entry: f"{FILES_FOLDER}/{entry.key}" not in needed_paths)
    plan.add_unfinished_uploads(folder.location / FILES_FOLDER)

    lock_folder = folder.location / locks.LOCKS_FOLDER
    held_locks, yesterday = lock_folder.held_locks(), time.time() - _DAY_SECONDS
    plan.add_files(lock_folder, lambda entry: entry.key not in held_locks and entry.modified < yesterday)


def _find_needed_parents(folder: DatasetFolder, kept_runs: Sequence[Run]) -> dict[str, str]:
    """Return the runs that `continue_from` still needs, by name, each with the reason.

    A kept run needs its parent to resume and to be scored, but none of the runs before that.
    """
    reasons = {}
    if (finished := list_finished_runs(folder)) and finished[-1].record.settings.continue_from:
        reasons[finished[-1].name] = "the next run continues from it"
    return reasons | {run.parent.name: f"the run {run.name} continues from it" for run in kept_runs if run.parent}


def _plan_cache(store: Location, datasets: Sequence[DatasetFolder], plan: _RemovalPlan) -> None:
    """Plan the removal of cached work. What each dataset's last build used stays, so its next build is still fast."""
    used_entries = set(_cache_entries_in_use(datasets))
    current_downloads = set(_current_downloads(store))

    def is_garbage(entry: FileInfo) -> bool:
        parts = entry.key.split("/")
        if parts[0] == "digests":
            return entry.modified < time.time() - _MAX_DIGEST_AGE
        if parts[0] == "tables" and entry.modified > time.time() - _NEW_TABLE_SECONDS:
            return False
        if parts[0] == "downloads" and len(parts) > 3:  # A file in downloads/SOURCE/COPY/.
            return "/".join(parts[:3]) not in current_downloads
        return parts[0] not in _ALWAYS_CACHED and "/".join(parts[:2]) not in used_entries

    plan.add_files(store / CACHE_FOLDER, is_garbage)
    plan.add_unfinished_uploads(store / CACHE_FOLDER)


def _cache_entries_in_use(datasets: Sequence[DatasetFolder]) -> Iterator[str]:
    """Yield the cache entries that were used to build each dataset's latest version and its newest one."""
    for folder in datasets:
        for version in {folder.latest_if_any(), *folder.versions()[-1:]}:
            if version and (build_note := folder.version_file(BUILDS_FOLDER, version).read()):
                yield from (decode_entry(version, build_note.data) or {}).get("cache", [])


def _current_downloads(store: Location) -> Iterator[str]:
    """Yield the cache folder of each download's current copy, which its `current.json` names."""
    for index in (store.local / CACHE_FOLDER / "downloads").glob("*/current.json"):
        index_text = index.read_text(errors="replace")
        for copy in index.parent.iterdir():
            if copy.is_dir() and copy.name in index_text:
                yield f"downloads/{index.parent.name}/{copy.name}"
