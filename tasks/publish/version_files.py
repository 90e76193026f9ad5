"""Put a version's files into the dataset's folder, under names that contain their checksums."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldline.engine.s3_cache import RemoteFile
from goldline.engine.work import CachedFile
from goldline.files import fsync, sha256_of, temporary_path
from goldline.locations.bucket import Bucket
from goldline.locations.cache_entries import is_intact
from goldline.locations.protocol import Location
from goldline.schemas.manifest import FATES, StoredFile
from goldline.store.layout import FILES_FOLDER
from goldline.tasks.plan import Plan
from goldline.tasks.publish.output_files import OutputFile


class VersionFiles:
    """Collects the files of one version. For a store in a bucket they are collected locally, and uploaded later."""

    def __init__(self, plan: Plan) -> None:
        self.entries: list[StoredFile] = []
        """The files so far, as the manifest lists them."""
        self.folder = plan.folder.location.local / FILES_FOLDER
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remote_files: dict[str, RemoteFile] = {}
        """The files that Ray workers left in the bucket, by their path in the dataset. They are never downloaded."""

    @contextmanager
    def create(self, role: str, label: str, suffix: str) -> Iterator[Path]:
        """Yield a path to write a new file to. The file is added to the version when the block ends."""
        temporary = temporary_path(self.folder / role)
        try:
            yield temporary
            fsync(temporary)
            sha256, size = sha256_of(temporary), temporary.stat().st_size
            name = _file_name(role, label, sha256, suffix)
            temporary.replace(self.folder / name)
            self.entries.append(StoredFile(role, label, f"{FILES_FOLDER}/{name}", sha256, size))
        finally:
            temporary.unlink(missing_ok=True)

    def link(self, output: OutputFile, cached: CachedFile) -> None:
        """Add a cached file to the version as a hard link, which takes no more disk space."""
        name = _file_name(output.role, output.label, output.sha256, Path(output.name).suffix)
        path = self.folder / name
        if isinstance(cached, RemoteFile):
            self._remote_files[f"{FILES_FOLDER}/{name}"] = cached
        # This build has written or checked the cached file, so a link to it needs no second reading.
        elif not (path.is_file() and (path.samefile(cached.path) or is_intact(path, cached.digest))):
            _link_or_copy(cached.path, path)
        self.entries.append(StoredFile(output.role, output.label, f"{FILES_FOLDER}/{name}", output.sha256, output.size))

    def upload(self, file: StoredFile, target: Location) -> None:
        """Put one file into the bucket, from the S3 cache if it is there, and otherwise from this machine."""
        remote_file = self._remote_files.get(file.path)
        if remote_file and isinstance(target, Bucket):
            remote_file.copy_to(target)
        else:
            target.upload(target.local)


def _file_name(role: str, label: str, sha256: str, suffix: str) -> str:
    prefix = f"{role}-{label}" if label in FATES else role
    return f"{prefix}-{sha256[:16]}{suffix}"


def _link_or_copy(source: Path, target: Path) -> None:
    temporary = temporary_path(target)
    try:
        try:
            temporary.hardlink_to(source)
        except OSError:  # Not every file system has hard links.
            shutil.copyfile(source, temporary)
            fsync(temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
