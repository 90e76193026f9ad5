"""promote: make a stored version the latest."""

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.store import locks
from goldline.store.dataset import REPAIR, Dataset
from goldline.store.layout import Hold
from goldline.store.upload import check_file, unverified_files


def promote(dataset: Dataset, progress: Progress) -> str | None:
    """Make a whole version the latest, whatever the gates say. Returns the one that was.

    Versions that are passed over on the way back are held, or the next refresh would undo this.
    """
    folder, files = dataset.home, dataset.manifest.files
    with locks.write_lock(folder, progress):
        folder.manifest(dataset.version)
        for file in unverified_files(folder, files) if folder.location.remote else files:
            if fault := check_file(folder, file):
                raise InputError(f"{fault} {REPAIR}")
        versions, holds = folder.versions(), folder.holds()
        later = versions[versions.index(dataset.version) + 1 :]

        def hold_back(latest: str | None) -> None:
            for version in {latest, *later} - {None}:
                folder.hold(str(version), Hold(rolled_back=True, why=f"{dataset.version} was promoted over it."))

        # A version that failed a gate is a step forward, and leaves the one before it free to come again.
        forward = dataset.version in holds and not holds[dataset.version].rolled_back
        before = folder.set_latest(dataset.version, (lambda _: None) if forward else hold_back)
        folder.lift_hold(dataset.version)
    return before
