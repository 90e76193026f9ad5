"""gc: removing what no kept version, no run and no build in progress needs."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from goldline.errors import MissingFileError
from goldline.locations.bucket import Bucket
from goldline.locations.disk import Disk
from goldline.locations.protocol import FileInfo, Location
from goldline.store import locks
from goldline.store.layout import BUILDS, CACHE, FILES, HELD, LATEST_FILE, REPORTS, RUNS, VERSIONS, DatasetFolder
from goldline.store.runs import RECORD, Run

_ALWAYS_KEPT = ("verdicts", "downloads")
"""In the cache. Verdicts are small and slow to make, and a download's last copy is what spares the next one."""
_DAY = 86400
_BATCH = 200
"""Files that go between two looks at the claim."""


@dataclass
class GcResult:
    versions: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    uploads: int = 0
    """Those that were never finished."""
    spared: dict[str, str] = field(default_factory=dict)
    """What would have gone, and why it stays."""


def collect_garbage(named: Location, keep: int, with_runs: bool, dry_run: bool) -> GcResult:
    """`named` is a store, or one dataset in it."""
    is_dataset = DatasetFolder(named).is_dataset
    store = named.parent if is_dataset else named
    # Two names may be links to one folder.
    everyone = list(
        {
            folder.location.local.resolve(): folder
            for folder in [*DatasetFolder(store).datasets(), *[DatasetFolder(named)] * is_dataset]
        }.values()
    )
    if not everyone:
        raise MissingFileError(f"{named}: there is no dataset here. Name a store, or STORE/NAME.")
    with ExitStack() as holding:
        renewals = [] if dry_run else [holding.enter_context(locks.gc_lock(folder)) for folder in everyone]
        sweep = _Sweep()
        busy = [name for name in store.names() if locks.is_being_written(DatasetFolder(store / name))]
        for folder in [DatasetFolder(named)] if is_dataset else everyone:
            if folder.location.name in busy:
                sweep.found.spared[str(folder)] = "a build is in progress"
            else:
                _collect_dataset(folder, keep, with_runs, sweep)
        if busy:
            sweep.found.spared[str(store / CACHE)] = "a build is in progress"
        else:
            _collect_cache(store, everyone, sweep)
        for remove in () if dry_run else sweep.removals:
            for renew in renewals:
                renew()
            remove()
    return sweep.found


@dataclass
class _Sweep:
    """Everything is listed before anything goes, so a dry run says what a real one does."""

    found: GcResult = field(default_factory=GcResult)
    removals: list[Callable[[], None]] = field(default_factory=list)

    def remove(self, at: Location, doomed: Callable[[FileInfo], object]) -> None:
        """In a bucket, and in this machine's copy of it."""
        for place in (at, Disk(at.local)) if at.remote else (at,):
            if entries := list(filter(doomed, place.entries())):
                self.found.files += len(entries)
                self.found.bytes += sum(entry.size // entry.links for entry in entries)
                keys = [entry.key for entry in entries]
                self.removals += [partial(place.remove, keys[n : n + _BATCH]) for n in range(0, len(keys), _BATCH)]

    def remove_others(self, at: Location, versions: Collection[str]) -> None:
        self.remove(at, lambda entry: entry.key.partition(".")[0] not in versions)

    def abort_uploads(self, at: Location) -> None:
        if isinstance(at, Bucket):
            uploads = [partial((at / key).abort, upload) for key, upload in at.unfinished_uploads()]
            self.found.uploads += len(uploads)
            self.removals += uploads


def _collect_dataset(folder: DatasetFolder, keep: int, with_runs: bool, sweep: _Sweep) -> None:
    versions, holds = folder.versions(), folder.holds()
    free, held = ([one for one in versions if (one in holds) == wanted] for wanted in (False, True))
    kept = {*free[-keep:], *held[-1:], *([folder.latest()] if (folder.location / LATEST_FILE).read() else [])}
    runs = [Run(folder.location / RUNS / name) for name in (folder.location / RUNS).names()]
    training = [run for run in runs if run.in_training]
    if any(not run.started for run in training):
        sweep.found.spared[str(folder)] = "a run is starting"
        return
    needed = set(kept)
    for run in runs:
        version = run.record.dataset_version if run.started else None
        if version and version not in kept and with_runs and run not in training:
            sweep.found.runs.append(str(run))
            sweep.remove(run.location, lambda entry: entry.key == RECORD)
            sweep.remove(run.location, lambda entry: entry.key != RECORD)
        elif version and version not in kept:
            needed.add(version)
            sweep.found.spared[f"{folder}@{version}"] = f"the run {run.name} needs it"
        if run not in training:
            sweep.abort_uploads(run.location)
    paths = {file.path for version in versions if version in needed for file in folder.manifest(version).files}
    sweep.found.versions += [f"{folder}@{version}" for version in versions if version not in needed]
    # Manifests go first, so that a version is whole or absent here too. A rollback outlasts its version.
    rolled_back = {version for version, hold in holds.items() if hold.rolled_back}
    for name, also in ((VERSIONS, set()), (REPORTS, set()), (BUILDS, {"receipts"}), (HELD, rolled_back)):
        sweep.remove_others(folder.location / name, needed | also)
    sweep.remove(folder.location / FILES, lambda entry: f"{FILES}/{entry.key}" not in paths)
    sweep.abort_uploads(folder.location / FILES)
    live = (folder.location / locks.LOCKS_FOLDER).held_locks()
    sweep.remove(
        folder.location / locks.LOCKS_FOLDER,
        lambda entry: entry.key not in live and entry.modified < time.time() - _DAY,
    )


def _collect_cache(store: Location, datasets: Sequence[DatasetFolder], sweep: _Sweep) -> None:
    """What the last builds of the store's datasets used stays, so that their next refresh is as quick as ever."""
    used, current = set(_used(datasets)), set(_current_downloads(store))

    def doomed(entry: FileInfo) -> bool:
        parts = entry.key.split("/")
        if parts[0] == "digests":
            return entry.modified < time.time() - 30 * _DAY
        if parts[0] == "downloads" and len(parts) > 3:
            return "/".join(parts[:3]) not in current
        return parts[0] not in _ALWAYS_KEPT and "/".join(parts[:2]) not in used

    sweep.remove(store / CACHE, doomed)
    sweep.abort_uploads(store / CACHE)


def _used(datasets: Sequence[DatasetFolder]) -> Iterator[str]:
    for folder in datasets:
        for version in {folder.latest_if_any(), *folder.versions()[-1:]}:
            if version and (note := folder.version_file(BUILDS, version).read()):
                try:
                    yield from json.loads(note.data)["cache"]
                except (ValueError, KeyError):
                    continue


def _current_downloads(store: Location) -> Iterator[str]:
    for index in (store.local / CACHE / "downloads").glob("*/current.json"):
        copies = [path for path in index.parent.iterdir() if path.is_dir()]
        noted = index.read_text(errors="replace")
        yield from (f"downloads/{index.parent.name}/{path.name}" for path in copies if path.name in noted)
