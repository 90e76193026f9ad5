"""Finished work, kept by what it was made from."""

import json
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Protocol, TypeAlias

from goldline.files import full_disk_as_os_error, temporary_path
from goldline.locations.protocol import Location
from goldline.schemas.manifest import fingerprint
from goldline.sources.chunks.chunk import file_digest
from goldline.versions import code_digest


class CachedFile(Protocol):
    """A file of Goldline's own, which doesn't change."""

    @property
    def path(self) -> Path:
        """On this machine. One that lies elsewhere is fetched."""

    @property
    def digest(self) -> str:
        """For an attachment, its SHA-256."""

    def having(self, names: Collection[str]) -> "CachedFile | None":
        """Of a table: the least to fetch for those of these columns that it has. None if it is known to have none."""


Outputs: TypeAlias = dict[str, CachedFile]
"""By name."""
Hasher: TypeAlias = Callable[[Path], str]

INDEX = "index.json"
_HASH_AGAIN_BYTES = 1 << 20
_SETTLED_NANOSECONDS = 2 * 10**9


@cache
def code_fingerprint() -> list[str]:
    """The code and the libraries that shape a result."""
    code = ("tasks", "engine", "kinds", "gold", "matching", "sources", "tokenizing", "schemas", "store", "arrays.py")
    libraries = ("pyarrow", "duckdb", "pandera", "tokenizers", "gigatoken", "jinja2")
    return [code_digest(*code), *map(version, libraries)]


@dataclass(frozen=True)
class WorkUnit:
    """Something to do unless it was done before. It can be sent to another process."""

    name: str
    label: str
    inputs: object
    """All that the result depends on, as JSON."""
    make: Callable[[Path], object]
    """Writes the result's files into a folder."""
    weight: float = 1.0
    """As a share of a full shard's work."""
    parts: bool = False
    """Its tables are parts of shards."""
    away: Callable[[], Callable[[Path], object]] | None = None
    """Where `make` reads this machine's files: hands them over, and gives a `make` for another machine."""


Each: TypeAlias = Callable[[Sequence[WorkUnit]], list[Outputs]]
"""Has the works done, wherever that is."""


@dataclass(frozen=True)
class LocalFile:
    path: Path
    digest: str

    def having(self, names: Collection[str]) -> CachedFile:
        return self


class LocalCache:
    """On this machine's disk."""

    shared: ClassVar[bool] = False

    def __init__(self, at: Location) -> None:
        self.location = at
        self.used: set[str] = set()
        """The work that this process has asked for, which `gc` spares."""

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        return type(self), (self.location,)

    @property
    def root(self) -> Path:
        return self.location.local

    def key(self, work: WorkUnit) -> str:
        self.used.add(key := f"{work.name}/{fingerprint([work.inputs, code_fingerprint()])[:32]}")
        return key

    def find(self, work: WorkUnit) -> Outputs | None:
        """The work's files, if it is done and they are whole."""
        folder = self.root / self.key(work)
        try:
            files: Outputs = {
                name: LocalFile(folder / name, digest) for name, digest in json.loads((folder / INDEX).read_bytes())
            }
            return files if all(self.digest(file.path) == file.digest for file in files.values()) else None
        except (OSError, ValueError):
            return None

    def do(self, work: WorkUnit) -> Outputs:
        folder = self.root / self.key(work)
        draft = temporary_path(folder)
        draft.mkdir(parents=True)
        try:
            with full_disk_as_os_error(self.root):
                work.make(draft)
            files: Outputs = {
                path.name: LocalFile(folder / path.name, file_digest(path)) for path in sorted(draft.iterdir())
            }
            (draft / INDEX).write_text(json.dumps([(name, file.digest) for name, file in files.items()]))
            folder.mkdir(exist_ok=True)
            # Another build may be writing the same bytes here, or reading them, so no file is ever absent.
            for name, file in files.items():
                (draft / name).replace(file.path)
                self.vouch(file)
            (draft / INDEX).replace(folder / INDEX)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return files

    def once(self, work: WorkUnit) -> Outputs:
        return self.do(work) if (files := self.find(work)) is None else files

    def each(self, works: Sequence[WorkUnit]) -> list[Outputs]:
        return list(map(self.once, works))

    def find_all(self, works: Sequence[WorkUnit]) -> list[Outputs | None]:
        return list(map(self.find, works))

    def portable(self, works: Sequence[WorkUnit]) -> list[WorkUnit]:
        """As a worker can do them."""
        return list(works)

    def prefetch(self, results: Iterable[Outputs]) -> None:
        """Get what the flow's own process is about to read of these."""

    def tidy(self) -> None:
        """Forget the files that this process has fetched."""

    def digest(self, path: Path, hasher: Hasher = file_digest) -> str:
        """A file's hash. A large file is read again only if its size, times or inode have changed."""
        try:
            status = path.stat()
        except OSError:
            return hasher(path)  # Which says what is wrong.
        if status.st_size < _HASH_AGAIN_BYTES:
            return hasher(path)
        note = self._note(status, hasher)
        if note.is_file() and (noted := note.read_text()):
            return noted
        # Within the clock's resolution, a file can change again and keep its times.
        settled, digest = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS, hasher(path)
        if settled:
            _write(note, digest)
        return digest

    def vouch(self, file: CachedFile) -> None:
        """Note the hash of a file that Goldline has just written or linked, and that no one else writes to."""
        if (status := file.path.stat()).st_size >= _HASH_AGAIN_BYTES:
            _write(self._note(status, file_digest), file.digest)

    def _note(self, status: os.stat_result, hasher: Hasher) -> Path:
        # Work is not flushed to disk, so what was noted before the machine last started may not hold.
        started = round(time.time() - time.monotonic(), -2)
        state = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return self.root / "digests" / fingerprint([state, started, hasher.__name__])[:32]


def _write(note: Path, digest: str) -> None:
    note.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_path(note)
    draft.write_text(digest)
    draft.replace(note)
