"""Uploading the files of a version that a store lacks, and verifying the files that it has.

Verifying a file in a bucket means downloading it. To avoid that on every build, `receipts.json` records the ETag of
each verified file, and a file is trusted for as long as it keeps that ETag. A file without a receipt, such as one
that a killed upload left behind, is downloaded and checked.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from goldline.errors import TransientError
from goldline.locations.bucket import map_in_threads
from goldline.locations.cache_entries import decode_entry, encode_entry
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.manifest import StoredFile
from goldline.store.layout import BUILDS_FOLDER, FILES_FOLDER, DatasetFolder

RECEIPTS_FILE = "receipts.json"


def upload_missing(
    folder: DatasetFolder,
    files: Sequence[StoredFile],
    upload: Callable[[StoredFile, Location], object],
    progress: Progress,
) -> list[StoredFile]:
    """Call `upload(file, destination)` for each file that is missing or damaged in `folder`, and return those files."""
    distinct_files = list({file.path: file for file in files}.values())
    unverified = unverified_files(folder, distinct_files) if folder.location.remote else distinct_files
    existing_paths = _list_etags(folder).keys()

    with progress.bar("send", len(unverified)) as advance:

        def upload_if_needed(file: StoredFile) -> bool:
            is_needed = file.path not in existing_paths or check_file(folder, file) is not None
            if is_needed:
                upload(file, file_location(folder, file))
            advance()
            return is_needed

        was_uploaded = map_in_threads(upload_if_needed, unverified)

    if unverified and folder.location.remote:
        _write_receipts(folder, distinct_files, newly_verified=unverified)
    return [file for file, uploaded in zip(unverified, was_uploaded, strict=True) if uploaded]


def unverified_files(folder: DatasetFolder, files: Sequence[StoredFile]) -> list[StoredFile]:
    """Return the files that are missing from the bucket, or whose current ETag has no receipt."""
    etags, receipts = _list_etags(folder), _read_receipts(folder)
    return [file for file in files if file.path not in etags or receipts.get(file.path) != etags[file.path]]


def check_file(folder: DatasetFolder, file: StoredFile) -> str | None:
    """Return a sentence that says how a file is missing or damaged, or None if it matches its checksum.

    This reads the file in the store itself, never a cached copy.
    """
    try:
        if folder.location.remote:
            folder.location.local.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.location.local) as download_folder:
                verified_path(file_location(folder, file), file.sha256, to=Path(download_folder, "file"))
        else:
            verified_path(file_location(folder, file), file.sha256)
    except DamagedFileError as error:
        return str(error)
    return None


def file_location(folder: DatasetFolder, file: StoredFile) -> Location:
    """Return where a manifest's file is stored. Raises if its path leads outside the dataset's `files` folder."""
    if Path(file.path).parent != Path(FILES_FOLDER) or file.path.endswith(".."):
        raise DamagedFileError(f"{folder}/{file.path}: the manifest names a file outside the dataset.")
    return folder.location / file.path


def _list_etags(folder: DatasetFolder) -> dict[str, str]:
    """Return the current ETag of each of the dataset's data files, by its path in a manifest."""
    return {f"{FILES_FOLDER}/{entry.key}": entry.tag for entry in (folder.location / FILES_FOLDER).list_files()}


def _read_receipts(folder: DatasetFolder) -> dict[str, str]:
    """Return the ETag that each file had when it was verified. If the record is damaged, no file has a receipt."""
    content = (folder.location / BUILDS_FOLDER / RECEIPTS_FILE).read()
    return (decode_entry(RECEIPTS_FILE, content.data) if content else None) or {}


def _write_receipts(folder: DatasetFolder, files: Sequence[StoredFile], newly_verified: Sequence[StoredFile]) -> None:
    """Check that all `files` are in the bucket, then add the new receipts and drop those of removed files."""
    etags = _list_etags(folder)
    for file in files:
        if file.path not in etags:
            raise TransientError(
                f"{file_location(folder, file)}: the file was uploaded, but it is gone. Run the command again."
            )
    receipts = {path: etag for path, etag in _read_receipts(folder).items() if path in etags}
    receipts |= {file.path: etags[file.path] for file in newly_verified}
    (folder.location / BUILDS_FOLDER / RECEIPTS_FILE).write(encode_entry(RECEIPTS_FILE, receipts))
