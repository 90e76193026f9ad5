"""Write folders together with their checksums, and verify files and folders before they are used."""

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
"""This file maps the relative path of every other file in its folder to that file's SHA-256."""


class DamagedFileError(InputError):
    """A stored file is missing, or does not match its checksum."""


def verified_path(
    file: Location, digest: str, hasher: Callable[[Path], str] = sha256_of, to: Path | None = None
) -> Path:
    """Return the local path of a file, after checking that `hasher` gives `digest` for it.

    A file in a bucket is downloaded, unless an intact copy is already cached. With `to`, the copy is made at that
    path instead. Raises `DamagedFileError` if the stored file is missing or has another digest.
    """
    path = to or file.local
    if path.is_file() and hasher(path) == digest:
        return path
    if not file.remote and path == file.local:
        raise _damage_error(file, exists=path.is_file())
    # All the ranks of a training run ask for the same file at once, and only one should download it.
    with file_lock(path.with_name(f".{path.name}.lock")):
        if path.is_file() and hasher(path) == digest:
            return path
        temporary = temporary_path(path)
        try:
            exists = file.download(temporary)
            if not exists or hasher(temporary) != digest:
                raise _damage_error(file, exists)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    return path


def read_checksums(folder: Location) -> dict[str, str]:
    """Return the SHA-256 of each file in a folder by its relative path, as the folder's checksums file gives it."""
    checksums_file = folder / CHECKSUMS_FILE
    content = checksums_file.read()
    if content is None:
        raise _damage_error(checksums_file, exists=False)
    try:
        return dict(json.loads(content.data))
    except (ValueError, TypeError):
        raise DamagedFileError(f"{checksums_file}: the file is not a valid list of checksums.") from None


def verified_folder(folder: Location) -> Path:
    """Return the local path of a folder that `atomic_folder` wrote, after downloading and verifying its files."""
    checksums = read_checksums(folder)
    map_in_threads(lambda name: verified_path(folder / name, checksums[name]), checksums)
    if folder.remote:
        (folder / CHECKSUMS_FILE).download(folder.local / CHECKSUMS_FILE)
    return folder.local


@contextmanager
def atomic_folder(folder: Location) -> Iterator[Path]:
    """Yield a temporary folder to fill. If the block succeeds, add checksums and replace `folder` with the result."""
    path = folder.local
    temporary = temporary_path(path)
    temporary.mkdir(parents=True)
    try:
        with full_disk_as_os_error(path):
            yield temporary
        files = sorted(file for file in temporary.rglob("*") if file.is_file())
        checksums = {file.relative_to(temporary).as_posix(): sha256_of(file) for file in files}
        (temporary / CHECKSUMS_FILE).write_text(json.dumps(checksums))
        for file in temporary.rglob("*"):
            fsync(file)
        shutil.rmtree(path, ignore_errors=True)
        temporary.rename(path)
        fsync(path.parent)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    upload_folder(path, folder)


def upload_folder(path: Path, folder: Location) -> None:
    """Copy a local folder that has checksums to `folder`. The checksums go last, since they mark it as complete."""
    if not folder.remote and path == folder.local:
        return
    names = json.loads((path / CHECKSUMS_FILE).read_bytes())
    map_in_threads(lambda name: (folder / name).upload(path / name), names)
    (folder / CHECKSUMS_FILE).upload(path / CHECKSUMS_FILE)


def _damage_error(file: Location, exists: bool) -> DamagedFileError:
    problem = "does not match its checksum" if exists else "is missing"
    return DamagedFileError(f"{file}: the file {problem}.")
