"""The cache of finished work on this machine's disk.

A work unit's outputs are stored under a hash of its inputs and of Goldline's code. A refresh therefore redoes only
the work whose inputs changed, and a build that was killed continues where it stopped.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from goldline.engine.work import CachedFile, Outputs, WorkUnit
from goldline.files import full_disk_as_os_error, temporary_path
from goldline.locations.protocol import Location
from goldline.schemas.manifest import fingerprint
from goldline.sources.chunks.chunk import file_digest
from goldline.versions import code_digest

INDEX_FILE = "index.json"
"""Lists a unit's output files with their digests. It is written last, so the work is finished once it exists."""

BUILD_CODE = (
    "tasks",
    "engine",
    "kinds",
    "gold",
    "matching",
    "sources",
    "tokenizing",
    "schemas",
    "store",
    "loaders/tokens.py",
    "arrays.py",
)
"""The code that can change a work unit's outputs. Editing other code, such as a command, keeps the cache valid."""
_BUILD_LIBRARIES = ("pyarrow", "duckdb", "pandera", "tokenizers", "gigatoken", "jinja2")

_MIN_BYTES_TO_RECORD_DIGEST = 1 << 20
"""A smaller file is hashed again each time, which is as quick as looking its digest up."""
_CLOCK_RESOLUTION_NANOSECONDS = 2 * 10**9


@cache
def code_fingerprint() -> list[str]:
    """Return the versions of the code and libraries that can change a work unit's outputs."""
    return [code_digest(*BUILD_CODE), *map(version, _BUILD_LIBRARIES)]


@dataclass(frozen=True)
class LocalFile:
    """A `CachedFile` on this machine's disk."""

    path: Path
    digest: str

    def for_columns(self, names: Collection[str]) -> CachedFile:
        return self


class LocalCache:
    """Stores the outputs of work units in a folder, and remembers the digests of large files."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.used_keys: set[str] = set()
        """The entries that this build has asked for. `goldline gc` keeps them."""

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        # `used_keys` can be large, and workers have no use for it.
        return type(self), (self.location,)

    @property
    def root(self) -> Path:
        """The cache's folder on this machine."""
        return self.location.local

    def key(self, unit: WorkUnit) -> str:
        """Return the folder of a unit's outputs, relative to the cache."""
        key = f"{unit.name}/{fingerprint([unit.cache_key(), code_fingerprint()])[:32]}"
        self.used_keys.add(key)
        return key

    def find(self, unit: WorkUnit) -> Outputs | None:
        """Return a unit's outputs, or None if it has not been run or one of its files is damaged."""
        folder = self.root / self.key(unit)
        try:
            index = json.loads((folder / INDEX_FILE).read_bytes())
            outputs: Outputs = {name: LocalFile(folder / name, digest) for name, digest in index}
            intact = all(self.digest(file.path) == file.digest for file in outputs.values())
        except (OSError, ValueError):
            return None
        return outputs if intact else None

    def find_all(self, units: Sequence[WorkUnit]) -> list[Outputs | None]:
        """Return what `find` gives for each unit."""
        return [self.find(unit) for unit in units]

    def run(self, unit: WorkUnit) -> Outputs:
        """Run a unit in this process, and store its outputs."""
        folder = self.root / self.key(unit)
        staging = temporary_path(folder)
        staging.mkdir(parents=True)
        try:
            with full_disk_as_os_error(self.root):
                unit.run(staging)
            outputs: Outputs = {
                path.name: LocalFile(folder / path.name, file_digest(path)) for path in sorted(staging.iterdir())
            }
            (staging / INDEX_FILE).write_text(json.dumps([(name, file.digest) for name, file in outputs.items()]))
            folder.mkdir(exist_ok=True)
            # Another build may be reading this folder or writing the same bytes to it. Replacing one file at a time,
            # instead of the whole folder, means that no file is ever missing.
            for name, file in outputs.items():
                (staging / name).replace(file.path)
                self.record_digest(file)
            (staging / INDEX_FILE).replace(folder / INDEX_FILE)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return outputs

    def prepare_for_workers(self, units: Sequence[WorkUnit]) -> list[WorkUnit]:
        """Return the units in a form that the workers can run. Workers that share this disk need no preparation."""
        return list(units)

    def prefetch(self, results: Iterable[Outputs]) -> None:
        """Download the small outputs that the stage itself is about to read. Local outputs need no download."""

    def remove_downloads(self) -> None:
        """Delete the outputs that this process has downloaded. A local cache downloads none."""

    def digest(self, path: Path, hasher: Callable[[Path], str] = file_digest) -> str:
        """Return the hash of any file. A large file is read again only if its size, times or inode have changed."""
        try:
            status = path.stat()
        except OSError:
            return hasher(path)  # The hasher raises an error that names the file and the cause.
        if status.st_size < _MIN_BYTES_TO_RECORD_DIGEST:
            return hasher(path)
        record = self._digest_record(status, hasher)
        if record.is_file() and (recorded := record.read_text()):
            return recorded
        # A file that was modified a moment ago could be modified again without its times changing.
        is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_RESOLUTION_NANOSECONDS
        digest = hasher(path)
        if is_settled:
            _write_digest_record(record, digest)
        return digest

    def record_digest(self, file: CachedFile) -> None:
        """Remember the hash of a file that Goldline has just written or linked, and that nobody else writes to."""
        status = file.path.stat()
        if status.st_size >= _MIN_BYTES_TO_RECORD_DIGEST:
            _write_digest_record(self._digest_record(status, file_digest), file.digest)

    def _digest_record(self, status: os.stat_result, hasher: Callable[[Path], str]) -> Path:
        # Cached files are not flushed to disk, so a digest from before the last reboot can't be trusted.
        boot_time = round(time.time() - time.monotonic(), -2)
        file_state = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return self.root / "digests" / fingerprint([file_state, boot_time, hasher.__name__])[:32]


def _write_digest_record(record: Path, digest: str) -> None:
    record.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(record)
    temporary.write_text(digest)
    temporary.replace(record)
