"""Files and folders that are used only if they match their checksums."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from goldline.errors import InputError
from goldline.files import file_lock, fsync, full_disk_as_os_error, sha256_of, temporary_path
from goldline.locations.bucket import map_in_threads
from goldline.locations.protocol import Location

CHECKSUMS_FILE = "checksums.json"


class DamagedFileError(InputError):
    """A stored file is missing, or is not what was written."""


def verified_path(
    file: Location, digest: str, hasher: Callable[[Path], str] = sha256_of, to: Path | None = None
) -> Path:
    """The file on this machine. One in a bucket is fetched unless a sound copy is here."""
    path = to or file.local
    if path.is_file() and hasher(path) == digest:
        return path
    if not file.remote and path == file.local:
        raise _damage(file, path.is_file())
    with file_lock(path.with_name(f".{path.name}.lock")):  # The processes of one training all ask at once.
        if not (path.is_file() and hasher(path) == digest):
            draft = temporary_path(path)
            try:
                if not (there := file.fetch(draft)) or hasher(draft) != digest:
                    raise _damage(file, there)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    return path


def _damage(file: Location, there: bool) -> DamagedFileError:
    return DamagedFileError(f"{file}: the file {'does not match its checksum' if there else 'is missing'}.")


@contextmanager
def atomic_folder(folder: Location) -> Iterator[Path]:
    """Yield a folder to fill, which takes that place once the block ends without an error."""
    path = folder.local
    draft = temporary_path(path)
    draft.mkdir(parents=True)
    try:
        with full_disk_as_os_error(path):
            yield draft
        files = sorted(file for file in draft.rglob("*") if file.is_file())
        sums = {file.relative_to(draft).as_posix(): sha256_of(file) for file in files}
        (draft / CHECKSUMS_FILE).write_text(json.dumps(sums))
        for file in draft.rglob("*"):
            fsync(file)
        shutil.rmtree(path, ignore_errors=True)
        draft.rename(path)
        fsync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    upload_folder(path, folder)


def upload_folder(path: Path, folder: Location) -> None:
    """A folder counts as there once its checksums are, so they go last."""
    if folder.remote or path != folder.local:
        map_in_threads(
            lambda name: (folder / name).upload(path / name), json.loads((path / CHECKSUMS_FILE).read_bytes())
        )
        (folder / CHECKSUMS_FILE).upload(path / CHECKSUMS_FILE)


def verified_folder(folder: Location) -> Path:
    """What `whole_folder` wrote, on this machine."""
    if (listed := (folder / CHECKSUMS_FILE).read()) is None:
        raise _damage(folder / CHECKSUMS_FILE, there=False)
    try:
        sums = dict(json.loads(listed.data))
    except (ValueError, TypeError):
        raise DamagedFileError(f"{folder / CHECKSUMS_FILE}: the file lists no checksums.") from None
    map_in_threads(lambda name: verified_path(folder / name, sums[name]), sums)
    if folder.remote:
        (folder / CHECKSUMS_FILE).fetch(folder.local / CHECKSUMS_FILE)
    return folder.local
