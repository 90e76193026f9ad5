"""Finished work, kept by what it was made from, and the shards that stages hand to each other."""

import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from goldline.kinds.protocol import Stored
from goldline.schemas.manifest import fingerprint
from goldline.store.files import draft_of, sha256_of, write_text
from goldline.versions import code_digest

_INDEX = "index.json"
_PART = "part.parquet"
_HASH_AGAIN_BYTES = 1 << 20
_SETTLED_NANOSECONDS = 2 * 10**9


@cache
def makers() -> list[str]:
    """The code and the libraries that shape a result."""
    packages = ("tasks", "kinds", "gold", "sources", "tokenizing", "schemas", "store")
    return [code_digest(*packages), *map(version, ("pyarrow", "duckdb", "pandera", "tokenizers", "jinja2"))]


@dataclass(frozen=True)
class Shard:
    """Consecutive records of one source. Each stage adds a part: a file of new or changed columns."""

    source: str
    first: int
    count: int
    parts: tuple[Stored, ...]

    @property
    def label(self) -> str:
        return f"{self.source} {self.first}-{self.first + self.count - 1}"

    @property
    def digest(self) -> str:
        return fingerprint([part.sha256 for part in self.parts])

    def read(self, names: Iterable[str] | None = None) -> pa.Table:
        wanted, columns = None if names is None else list(names), dict[str, pa.ChunkedArray]()
        for part in reversed(self.parts):
            with pq.ParquetFile(part.path) as file:
                new = [name for name in file.schema_arrow.names if name not in columns]
                table = file.read([name for name in new if wanted is None or name in wanted])
            columns |= dict(zip(table.column_names, table.columns, strict=True))
        return pa.table(columns).select(wanted or sorted(columns))

    def plus(self, part: Stored) -> "Shard":
        return replace(self, parts=(*self.parts, part))


def read_all(shards: Sequence[Shard], names: Sequence[str]) -> pa.Table:
    return pa.concat_tables(shard.read(dict.fromkeys(names)) for shard in shards)


def write_changes(before: pa.Table, after: pa.Table, path: Path) -> None:
    if len(before) != len(after):
        raise RuntimeError(f"A stage turned {len(before)} rows into {len(after)}. It may only mark them.")
    changed = [name for name in after.column_names if name not in before.column_names or after[name] != before[name]]
    pq.write_table(after.select(changed or after.column_names[:1]).combine_chunks(), path)


@dataclass(frozen=True)
class Workspace:
    root: Path

    def once(self, stage: str, inputs: object, make: Callable[[Path], object]) -> dict[str, Stored]:
        """The files that `make` writes into a folder. It is called only if these inputs are new."""
        folder = self.root / stage / fingerprint([inputs, makers()])[:32]
        if files := self._whole(folder):
            return files
        draft = draft_of(folder)
        draft.mkdir(parents=True)
        try:
            make(draft)
            (draft / _INDEX).write_text(json.dumps({path.name: sha256_of(path) for path in sorted(draft.iterdir())}))
            folder.mkdir(exist_ok=True)
            # Another build may be writing the same bytes here, or reading them, so no file is ever absent.
            for path in sorted(draft.iterdir(), key=lambda path: path.name == _INDEX):
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return _listed(folder)

    def change(self, stage: str, shard: Shard, inputs: object, work: Callable[[pa.Table], pa.Table]) -> Shard:
        """The shard with the columns that `work` adds or changes."""

        def make(folder: Path) -> None:
            rows = shard.read()
            write_changes(rows, work(rows), folder / _PART)

        return shard.plus(self.once(stage, [shard.digest, inputs], make)[_PART])

    def digest(self, path: Path) -> str:
        """A file's SHA-256. A large file is read again only if its size, times or inode have changed."""
        status = path.stat()
        # Within the clock's resolution, a file can change again and keep its times.
        if status.st_size < _HASH_AGAIN_BYTES or time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
            return sha256_of(path)
        state = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        note = self.root / "digests" / fingerprint(state)[:32]
        if not note.is_file():
            write_text(note, sha256_of(path))
        return note.read_text()

    def _whole(self, folder: Path) -> dict[str, Stored]:
        try:
            files = _listed(folder)
            return files if all(self.digest(file.path) == file.sha256 for file in files.values()) else {}
        except (OSError, ValueError):
            return {}


def write_by_shard(before: pa.Table, after: pa.Table, shards: Sequence[Shard], folder: Path) -> None:
    """Store what a step over all rows has changed, as one part for each shard."""
    for number, (start, count) in enumerate(_spans(shards)):
        write_changes(before.slice(start, count), after.slice(start, count), folder / f"{number}.parquet")


def plus_each(shards: Sequence[Shard], files: dict[str, Stored]) -> list[Shard]:
    return [shard.plus(files[f"{number}.parquet"]) for number, shard in enumerate(shards)]


def _spans(shards: Sequence[Shard]) -> Iterator[tuple[int, int]]:
    start = 0
    for shard in shards:
        yield start, shard.count
        start += shard.count


def _listed(folder: Path) -> dict[str, Stored]:
    return {name: Stored(folder / name, digest) for name, digest in json.loads((folder / _INDEX).read_bytes()).items()}
