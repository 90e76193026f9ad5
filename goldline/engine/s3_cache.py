"""Finished work in the store's bucket, for workers that share no disk.

A process keeps the files that it fetches or makes only until its task ends. So a worker needs room for one task,
however large the build is.
"""

from __future__ import annotations

import json
import secrets
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from goldline.engine import marks
from goldline.engine.cache import INDEX, CachedFile, LocalCache, Outputs, WorkUnit
from goldline.engine.shards import SUMMARY, read_table, write_table
from goldline.files import temporary_path
from goldline.locations.bucket import MAX_COPY_BYTES, Bucket, map_in_threads
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.sources.chunks.chunk import file_digest

_THIS_PROCESS = secrets.token_hex(6)
"""Not its id, which processes in two containers can share."""
_MARKS = ("split", *marks.MARKS)
_KEYS = ("row_id", "source", "pinned", "content", "tiebreak", "size", "group", "version", "leak_key", "duplicate_key")
EXCERPTS = (_MARKS, (*_MARKS, *_KEYS, "sketch"))
"""These columns of a shard are stored apart too, so that the steps over all rows fetch no text."""


def _passing(shelf: Bucket) -> Path:
    return shelf.local / "passing" / _THIS_PROCESS


@dataclass(frozen=True)
class RemoteFile:
    """It lies under its hash, so two workers that do the same work never write over each other."""

    shelf: Bucket
    folder: str
    digest: str
    tag: str
    """Its ETag when it was written, if it may be published."""
    columns: tuple[str, ...] | None = None
    excerpts: tuple[RemoteFile, ...] = ()

    @property
    def location(self) -> Bucket:
        return self.shelf / self.folder / self.digest

    @property
    def path(self) -> Path:
        path = _passing(self.shelf) / self.digest
        try:
            return path if path.is_file() else verified_path(self.location, self.digest, file_digest, to=path)
        except DamagedFileError as damage:
            self.location.parent.remove([INDEX, self.digest])
            raise OSError(f"{damage} Build again: the work that made it will be done anew.") from None

    def copy_to(self, place: Bucket) -> None:
        """Within the server, unless it is not as it was written: then it is fetched and checked."""
        now = self.location.entry()
        if not (now and now.tag == self.tag and now.size <= MAX_COPY_BYTES and place.copy_of(self.location)):
            place.upload(self.path)

    def having(self, names: Collection[str]) -> CachedFile | None:
        if self.columns is None:
            return self
        wanted = set(names) & set(self.columns)
        return next((one for one in self.excerpts if wanted <= set(one.columns or ())), self) if wanted else None


@dataclass(frozen=True)
class Published:
    """An attachment in the dataset's own folder. Many tasks read it, so a machine keeps it."""

    location: Bucket
    digest: str

    @property
    def path(self) -> Path:
        return path if (path := _checked_once(self)).is_file() else verified_path(self.location, self.digest)

    def having(self, names: Collection[str]) -> CachedFile:
        return self


@cache
def _checked_once(file: Published) -> Path:
    return verified_path(file.location, file.digest)


class S3Cache(LocalCache):
    location: Bucket
    shared: ClassVar[bool] = True

    def find(self, work: WorkUnit) -> Outputs | None:
        index = (self.location / (folder := self.key(work)) / INDEX).read()
        try:
            return {name: self._shelved(folder, *rest) for name, *rest in json.loads(index.data)} if index else None
        except (ValueError, TypeError):
            return None

    def find_all(self, works: Sequence[WorkUnit]) -> list[Outputs | None]:
        return map_in_threads(self.find, works)

    def do(self, work: WorkUnit) -> Outputs:
        folder, draft = self.key(work), temporary_path(_passing(self.location))
        draft.mkdir(parents=True)
        try:
            work.make(draft)
            index = map_in_threads(
                lambda path: [path.name, *self._put(path, folder, work.parts)], sorted(draft.iterdir())
            )
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        (self.location / folder / INDEX).write(json.dumps(index))
        return {name: self._shelved(folder, *rest) for name, *rest in index}

    def put(self, path: Path) -> CachedFile:
        """Hand a file to the workers."""
        file = RemoteFile(self.location, f"parcels/{(digest := file_digest(path))}", digest, "")
        if file.location.entry() is None:
            file.location.upload(path)
        return file

    def portable(self, works: Sequence[WorkUnit]) -> list[WorkUnit]:
        return map_in_threads(lambda work: replace(work, make=work.away(), away=None) if work.away else work, works)

    def prefetch(self, results: Iterable[Outputs]) -> None:
        wanted = {one.digest: one for files in results for one in _read_by_the_flow(files)}
        map_in_threads(lambda file: file.path, wanted.values())

    def tidy(self) -> None:
        shutil.rmtree(_passing(self.location), ignore_errors=True)

    def _put(self, path: Path, folder: str, is_part: bool) -> list[Any]:
        (place := self.location / folder / (digest := file_digest(path))).upload(path)
        tag = stored.tag if path.suffix != ".arrow" and (stored := place.entry()) else ""
        if not is_part or path.suffix != ".arrow":
            return [digest, tag]
        table, excerpts = read_table(path), []
        for number, names in enumerate(EXCERPTS):
            if 0 < len(kept := [name for name in table.column_names if name in names]) < table.num_columns:
                write_table(table.select(kept), excerpt := path.with_suffix(f".{number}"))
                excerpts.append([*self._put(excerpt, folder, is_part=False), kept])
        return [digest, tag, table.column_names, excerpts]

    def _shelved(
        self, folder: str, digest: str, tag: str, columns: Any = None, excerpts: Iterable[Any] = ()
    ) -> RemoteFile:
        parts = tuple(self._shelved(folder, *one) for one in excerpts)
        return RemoteFile(self.location, folder, digest, tag, None if columns is None else tuple(columns), parts)


def _read_by_the_flow(files: Outputs) -> Iterable[CachedFile]:
    for name, file in files.items():
        is_part = isinstance(file, RemoteFile) and file.columns is not None
        if wanted := file.having(_MARKS) if is_part or name == SUMMARY else None:
            yield wanted
