"""copy: a version from one store to another, in the order that keeps it whole or absent."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from goldline.errors import InputError
from goldline.locations.checked import CHECKSUMS_FILE, upload_folder, verified_folder
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.store import locks
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS, VERSIONS, DatasetFolder
from goldline.store.runs import LOCK_FILE, RECORD, Run, runs_of
from goldline.store.upload import upload_missing


@dataclass(frozen=True)
class Copied:
    address: str
    files: int
    sent: int
    sent_bytes: int
    runs: list[str]


def copy(dataset: Dataset, store: Location, with_runs: bool, progress: Progress) -> Copied:
    """The version becomes the latest there, unless it is held there."""
    target, files = DatasetFolder(store / dataset.name), dataset.manifest.files
    if target == dataset.home:
        raise InputError(f"{target} is the dataset itself. Name another store.")
    # Its own bytes, since a later release's fields count in the version too.
    manifest = dataset.home.version_file(VERSIONS, dataset.version).read()
    assert manifest
    with locks.write_lock(target, progress) as renew:
        sent = upload_missing(target, files, lambda file, place: place.upload(dataset.path(file)), progress)
        if target.location.remote:
            renew()
            sent += upload_missing(target, files, lambda file, place: place.upload(dataset.path(file)), progress)
        target.version_file(VERSIONS, dataset.version).write(manifest.text)
        if hold := target.holds().get(dataset.version):
            progress.log(f"{target} holds this version back, so its latest stays. {hold.why}")
        else:
            target.set_latest(dataset.version)
        runs = [(run, Run(target.location / RUNS / run.name)) for run in (runs_of(dataset) if with_runs else ())]
        for run, there in runs:
            _copy_run(run, there, progress)
    size = sum(file.size for file in sent)
    return Copied(f"{target}@{dataset.version}", len(files), len(sent), size, [str(there) for _, there in runs])


def _copy_run(run: Run, there: Run, progress: Progress) -> None:
    with (there.location / LOCK_FILE).lock():
        record = run.record
        if there.started and (there.record.steps_done, there.finished) > (record.steps_done, record.finished):
            progress.log(f"{there} is further on than {run}, and is left as it is.")
            return
        keys = [entry.key for entry in run.location.entries() if "/." not in f"/{entry.key}"]
        folders = [key.removesuffix(f"/{CHECKSUMS_FILE}") for key in keys if key.endswith(f"/{CHECKSUMS_FILE}")]
        for folder in folders:
            sums, known = ((one.location / folder / CHECKSUMS_FILE).read() for one in (run, there))
            if not (sums and known and sums.data == known.data):
                upload_folder(verified_folder(run.location / folder), there.location / folder)
        with tempfile.TemporaryDirectory() as apart:  # A trainer on this machine may have the cached ones open.
            for key in keys:
                loose = key != RECORD and not key.startswith(tuple(f"{folder}/" for folder in folders))
                if loose and (run.location / key).fetch(passing := Path(apart, "file")):
                    (there.location / key).upload(passing)
        there.save_record(record)
