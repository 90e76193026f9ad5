"""Make a stored version the latest, either to accept one that failed a gate or to roll back."""

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.store import locks
from goldline.store.dataset import REPAIR_ADVICE, Dataset
from goldline.store.layout import Hold, parse_address
from goldline.store.upload import check_file, unverified_files


def open_named_version(address: str) -> Dataset:
    """Open `STORE/NAME@VERSION`. Unlike `Dataset.open`, this does not default to the latest version."""
    folder, version = parse_address(address)
    if version is None:
        versions = ", ".join(folder.versions()) or "none"
        raise InputError(f"{folder}: name the version, as STORE/NAME@VERSION. Its versions, oldest first: {versions}.")
    return Dataset(folder, folder.manifest(version))


def promote(dataset: Dataset, progress: Progress) -> str | None:
    """Check a version's files and make it the latest, regardless of the gates. Return the previous latest version.

    A rollback also holds back the versions that it skips. Otherwise the next build would make one the latest again.
    """
    folder = dataset.home
    with locks.write_lock(folder, progress):
        folder.manifest(dataset.version)  # This raises if `gc` removed the version before the lock was taken.
        _check_files(dataset)
        versions = folder.versions()
        newer_versions = versions[versions.index(dataset.version) + 1 :]

        def hold_back_skipped(latest: str | None) -> None:
            skipped = {latest, *newer_versions} if latest else set(newer_versions)
            for version in skipped:
                folder.hold(version, Hold(rolled_back=True, why=f"{dataset.version} was promoted over it."))

        hold = folder.holds().get(dataset.version)
        if hold and not hold.rolled_back:
            # Accepting a version that failed a gate is no rollback, so the previous version is not held back.
            previous = folder.set_latest(dataset.version)
        else:
            previous = folder.set_latest(dataset.version, hold_back_skipped)
        folder.lift_hold(dataset.version)
    return previous


def _check_files(dataset: Dataset) -> None:
    """Raise if a file is missing or damaged. In a bucket, files that are known to be intact are not downloaded."""
    folder, files = dataset.home, dataset.manifest.files
    if folder.location.remote:
        files = unverified_files(folder, files)
    for file in files:
        if problem := check_file(folder, file):
            raise InputError(f"{problem} {REPAIR_ADVICE}")
