"""Putting a version's files into a store, and only those that it lacks.

In a bucket a file counts as sound while it has the ETag that its receipt notes. One without a receipt, as a killed
upload leaves them, is fetched and checked.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from goldline.errors import TransientError
from goldline.locations.bucket import map_in_threads
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.manifest import StoredFile
from goldline.store.layout import BUILDS, FILES, DatasetFolder

RECEIPTS = "receipts.json"


def check_file(folder: DatasetFolder, file: StoredFile) -> str | None:
    """Reads the stored file itself, never a cached copy."""
    try:
        if folder.location.remote:
            folder.location.local.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.location.local) as scratch:
                verified_path(stored_at(folder, file), file.sha256, to=Path(scratch, "file"))
        else:
            verified_path(stored_at(folder, file), file.sha256)
    except DamagedFileError as damage:
        return str(damage)
    return None


def stored_at(folder: DatasetFolder, file: StoredFile) -> Location:
    if Path(file.path).parent != Path(FILES) or file.path.endswith(".."):
        raise DamagedFileError(f"{folder}/{file.path}: the manifest names a file outside the dataset.")
    return folder.location / file.path


def unverified_files(folder: DatasetFolder, files: Sequence[StoredFile]) -> list[StoredFile]:
    """Those with no receipt for what is in the bucket now."""
    tags, receipts = _tags(folder), _receipts(folder)
    return [file for file in files if file.path not in tags or receipts.get(file.path) != tags[file.path]]


def upload_missing(
    folder: DatasetFolder,
    files: Sequence[StoredFile],
    send: Callable[[StoredFile, Location], object],
    progress: Progress,
) -> list[StoredFile]:
    """Returns those that were sent."""
    distinct = list({file.path: file for file in files}.values())
    doubtful, there = unverified_files(folder, distinct) if folder.location.remote else distinct, _tags(folder)
    with progress.bar("send", len(doubtful)) as advance:

        def sent(file: StoredFile) -> bool:
            if lacking := file.path not in there or check_file(folder, file) is not None:
                send(file, stored_at(folder, file))
            advance()
            return lacking

        lacked = [file for file, lacking in zip(doubtful, map_in_threads(sent, doubtful), strict=True) if lacking]
    if doubtful and folder.location.remote:
        tags = _tags(folder)
        for file in (file for file in distinct if file.path not in tags):
            raise TransientError(f"{stored_at(folder, file)}: the file is gone, though it was sent. Run again.")
        receipts = {path: tag for path, tag in _receipts(folder).items() if path in tags}
        receipts |= {file.path: tags[file.path] for file in doubtful}
        (folder.location / BUILDS / RECEIPTS).write(json.dumps(receipts))
    return lacked


def _tags(folder: DatasetFolder) -> dict[str, str]:
    return {f"{FILES}/{entry.key}": entry.tag for entry in (folder.location / FILES).entries()}


def _receipts(folder: DatasetFolder) -> dict[str, str]:
    try:
        stored = (folder.location / BUILDS / RECEIPTS).read()
        return dict(json.loads(stored.data)) if stored else {}
    except (json.JSONDecodeError, UnicodeDecodeError):
        return {}
