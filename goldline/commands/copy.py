"""Copy a dataset version, and optionally its training runs, to another store."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldline.errors import InputError
from goldline.locations.checked import CHECKSUMS_FILE, upload_folder, verified_folder
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.manifest import StoredFile
from goldline.store import locks
from goldline.store.dataset import Dataset
from goldline.store.layout import PROVENANCE_FOLDER, RUNS_FOLDER, VERSIONS_FOLDER, DatasetFolder
from goldline.store.runs import CARD_FILE, LOCK_FILE, MODEL_FOLDER, RECORD_FILE, Run, runs_of
from goldline.store.upload import upload_missing


@dataclass(frozen=True)
class CopyResult:
    """What `copy` did. The field names are the keys of `goldline copy --json`."""

    address: str
    """The address of the copy, as STORE/NAME@VERSION."""
    files: int
    """How many files the version has."""
    sent: int
    """How many of them the target store did not have yet."""
    sent_bytes: int
    runs: list[str]
    """The addresses of the runs in the target store."""


def copy(dataset: Dataset, store: Location, with_runs: bool, progress: Progress) -> CopyResult:
    """Copy a version to `store`, where it becomes the latest unless that store holds it back.

    The data files are sent first and the manifest after them, so an interrupted copy leaves no partial version.
    """
    target = DatasetFolder(store / dataset.name)
    if target == dataset.home:
        raise InputError(f"{target} is the dataset itself. Name another store to copy it to.")
    runs = runs_of(dataset) if with_runs else []
    parents = _list_parents(runs, progress)
    with locks.write_lock(target, progress) as renew_lock:
        for parent_version in {parent.record.dataset_version: parent.dataset() for parent in parents}.values():
            if parent_version.version in target.versions():
                continue  # Writing its manifest again would make it look newer than it is.
            _copy_version(parent_version, target, renew_lock, progress)
            if hold := dataset.home.holds().get(parent_version.version):
                target.hold(parent_version.version, hold)
        sent = _copy_version(dataset, target, renew_lock, progress)
        if hold := target.holds().get(dataset.version):
            progress.log(f"This version is held back in {target}, so it was not made the latest there. {hold.why}")
        else:
            target.set_latest(dataset.version)
        run_addresses = []
        for run in (*parents, *runs):
            target_run = Run(target.location / RUNS_FOLDER / run.name)
            _copy_run(run, target_run, progress)
            run_addresses.append(str(target_run))
    sent_bytes = sum(file.size for file in sent)
    return CopyResult(f"{target}@{dataset.version}", len(dataset.manifest.files), len(sent), sent_bytes, run_addresses)


def _list_parents(runs: Sequence[Run], progress: Progress) -> list[Run]:
    """List the other runs that these continue from. A run needs its parent to resume and to be scored."""
    parents = []
    for run in runs:
        if (parent := run.parent) is None or parent in runs or parent in parents:
            continue
        if parent.started:
            parents.append(parent)
        else:
            progress.warn(f"{run.name} continues from {parent.name}, which is gone, so it is copied without that run.")
    return parents


def _copy_version(
    dataset: Dataset, target: DatasetFolder, renew_lock: Callable[[], None], progress: Progress
) -> list[StoredFile]:
    """Send the files that the target lacks and then the manifest, and return the files that were sent."""
    # The manifest is copied as text, because fields that only a newer Goldline knows are part of the version's hash.
    manifest_file = dataset.home.version_file(VERSIONS_FOLDER, dataset.version).read()
    assert manifest_file

    def upload(file: StoredFile, destination: Location) -> None:
        destination.upload(dataset.path(file))

    sent = upload_missing(target, dataset.manifest.files, upload, progress)
    if target.location.remote:
        # A bucket's lock can expire during a long upload, and `gc` may then have removed some of the files.
        renew_lock()
        sent += upload_missing(target, dataset.manifest.files, upload, progress)
    if provenance := dataset.provenance():
        target.version_file(PROVENANCE_FOLDER, dataset.version).write(provenance.to_json())
    target.version_file(VERSIONS_FOLDER, dataset.version).write(manifest_file.text)
    return sent


def _copy_run(source: Run, target: Run, progress: Progress) -> None:
    """Copy a run, unless the target has trained further. The run's record is written last."""
    with (target.location / LOCK_FILE).lock():
        record = source.record
        if target.started and (target.record.steps_done, target.finished) > (record.steps_done, record.finished):
            progress.log(f"{target} has trained further than {source}, so it was not overwritten.")
            return
        if target.started and target.record.continued_from != record.continued_from:
            progress.warn(f"{target} continues from another run than {source} does, so it was not overwritten.")
            return
        keys = [entry.key for entry in source.location.list_files() if not _is_hidden(entry.key)]
        # Checkpoints and models are folders with a checksums file, and are verified and copied as a whole.
        folders = [key.removesuffix(f"/{CHECKSUMS_FILE}") for key in keys if key.endswith(f"/{CHECKSUMS_FILE}")]
        for folder in folders:
            if not _have_same_checksums(source.location / folder, target.location / folder):
                upload_folder(verified_folder(source.location / folder), target.location / folder)
        folder_prefixes = tuple(f"{folder}/" for folder in folders)
        other_keys = [key for key in keys if key != RECORD_FILE and not key.startswith(folder_prefixes)]
        other_keys += [key for key in keys if key == f"{MODEL_FOLDER}/{CARD_FILE}"]
        # These bypass the local cache, because a trainer on this machine may have the cached files open.
        with tempfile.TemporaryDirectory() as scratch:
            local_file = Path(scratch, "file")
            for key in other_keys:
                if (source.location / key).download(local_file):
                    (target.location / key).upload(local_file)
        target.save_record(record)


def _is_hidden(key: str) -> bool:
    return any(part.startswith(".") for part in key.split("/"))


def _have_same_checksums(source: Location, target: Location) -> bool:
    source_checksums = (source / CHECKSUMS_FILE).read()
    target_checksums = (target / CHECKSUMS_FILE).read()
    return bool(source_checksums and target_checksums and source_checksums.data == target_checksums.data)
