"""The cache of finished work on this machine's disk.

A work unit's outputs are stored under a hash of its inputs and of Goldline's code. A refresh therefore redoes only
the work whose inputs changed, and a build that was killed continues where it stopped. Every entry is checked
against its digest before it is used, and a damaged one is computed again.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

from goldline.engine.shards import list_columns
from goldline.engine.work import PROVISIONAL_FILE, CachedFile, Outputs, WorkUnit
from goldline.files import full_disk_as_os_error, sha256_of, temporary_path
from goldline.locations.bucket import map_in_threads
from goldline.locations.cache_entries import hash_cached_file, is_intact, read_entry, write_entry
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
    "cleaning",
    "matching",
    "sources",
    "tokenizing",
    "schemas",
    "store",
    "loaders/tokens.py",
    "arrays.py",
)
"""The code that can change a work unit's outputs. Editing other code, such as a command, keeps the cache valid."""
_BUILD_LIBRARIES = ("pyarrow", "duckdb", "pandera", "tokenizers", "gigatoken", "jinja2", "openpyxl")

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

    @cached_property
    def columns(self) -> Sequence[str]:
        return list_columns(self.path)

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
        index = read_entry(folder / INDEX_FILE)
        if index is None or not all(is_intact(folder / name, digest) for name, digest in index.items()):
            return None
        return {name: LocalFile(folder / name, digest) for name, digest in index.items()}

    def find_all(self, units: Sequence[WorkUnit]) -> list[Outputs | None]:
        """Return what `find` gives for each unit."""
        return map_in_threads(self.find, units)

    def run(self, unit: WorkUnit) -> Outputs:
        """Run a unit in this process, and store its outputs."""
        folder = self.root / self.key(unit)
        staging = temporary_path(folder)
        staging.mkdir(parents=True)
        try:
            with full_disk_as_os_error(self.root):
                unit.run(staging)
            if (staging / PROVISIONAL_FILE).exists():  # No other build may find these outputs, or overwrite them.
                folder = folder.with_name(f"{folder.name}-{secrets.token_hex(6)}")
            outputs: Outputs = {
                path.name: LocalFile(folder / path.name, hash_cached_file(path)) for path in sorted(staging.iterdir())
            }
            folder.mkdir(exist_ok=True)
            # Another build may be reading this folder or writing the same bytes to it. Replacing one file at a time,
            # instead of the whole folder, means that no file is ever missing.
            for name, file in outputs.items():
                (staging / name).replace(file.path)
            write_entry(folder / INDEX_FILE, {name: file.digest for name, file in outputs.items()})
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
        """Return the hash of a user's file. A large one is read again only if its size, times or inode have changed."""
        try:
            status = path.stat()
        except OSError:
            return hasher(path)  # The hasher raises an error that names the file and the cause.
        if status.st_size < _MIN_BYTES_TO_RECORD_DIGEST:
            return hasher(path)
        record = self._digest_record(status, hasher)
        if recorded := read_entry(record):
            return str(recorded)
        # A file that was modified a moment ago could be modified again without its times changing.
        is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_RESOLUTION_NANOSECONDS
        digest = hasher(path)
        if is_settled:
            write_entry(record, digest)
        return digest

    def sha256_of_copy(self, path: Path) -> str:
        """Return the SHA-256 of a file that Goldline stored. Known content is recognized by its faster XXH3."""
        record = self.root / "digests" / hash_cached_file(path)
        if recorded := read_entry(record):
            return str(recorded)
        checksum = sha256_of(path)
        write_entry(record, checksum)
        return checksum

    def _digest_record(self, status: os.stat_result, hasher: Callable[[Path], str]) -> Path:
        # A power cut can lose a file's content and keep its times, so a digest doesn't outlive a reboot.
        boot_time = round(time.time() - time.monotonic(), -2)
        file_state = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return self.root / "digests" / fingerprint([file_state, boot_time, hasher.__name__])[:32]
