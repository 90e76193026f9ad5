"""The cache of finished work in the store's bucket, for Ray workers that share no disk.

A process keeps the files that it downloads or writes only until its task ends. A worker therefore needs disk space
for one task, however large the build is.
"""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from goldline.engine import marks
from goldline.engine.cache import INDEX_FILE, LocalCache
from goldline.engine.shards import list_columns, read_columns, write_part
from goldline.engine.work import PROVISIONAL_FILE, SUMMARY_FILE, CachedFile, Outputs, WorkUnit
from goldline.files import temporary_path
from goldline.locations.bucket import MAX_COPY_BYTES, Bucket, map_in_threads
from goldline.locations.cache_entries import decode_entry, encode_entry
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.sources.chunks.chunk import file_digest

_PROCESS_TOKEN = secrets.token_hex(6)
"""Names this process's download folder. A process id won't do, because processes in two containers can share one."""

_COPY_BLOCK_BYTES = 1 << 20
_STATUS_COLUMNS = ("split", *marks.MARKS)
_MATCHING_COLUMNS = (
    *_STATUS_COLUMNS,
    *("row_id", "source", "pinned", "content", "tiebreak", "size"),
    *("group", "version", "leak_key", "coarse_key", "rule_keys", "template_key", "duplicate_key", "sketch"),
)
_EXCERPTS = (_STATUS_COLUMNS, _MATCHING_COLUMNS)
"""These sets of a shard's columns are also stored as files of their own, so that a shuffle downloads no text."""


def _download_folder(cache_root: Bucket) -> Path:
    return cache_root.local / "in-use" / _PROCESS_TOKEN


@dataclass(frozen=True)
class RemoteFile:
    """A `CachedFile` in the bucket. It is named by its digest, so two workers never overwrite each other's output."""

    cache_root: Bucket
    key: str
    """The folder of the work unit that wrote it."""
    digest: str
    etag: str = ""
    """The ETag that it had when it was written. Only files that may be published have one."""
    columns: tuple[str, ...] = ()
    """The names of its columns, if it is a part of a shard."""
    excerpts: tuple[RemoteFile, ...] = ()
    """Smaller files with some of its columns, from the smallest."""
    is_compressed: bool = False
    """Whether the bucket holds it compressed. `digest` is then that of the compressed bytes."""

    @property
    def location(self) -> Bucket:
        return self.cache_root / self.key / self.digest

    @property
    def path(self) -> Path:
        path = _download_folder(self.cache_root) / self.digest
        if path.is_file():
            return path
        stored_path = temporary_path(path) if self.is_compressed else path
        try:
            verified_path(self.location, self.digest, file_digest, to=stored_path)
        except DamagedFileError as damage:
            self.location.parent.remove([INDEX_FILE, self.digest])
            raise OSError(f"{damage} Build again, and the work that wrote this file will be redone.") from None
        if self.is_compressed:
            _decompress(stored_path, path)
        return path

    def copy_to(self, target: Bucket) -> None:
        """Copy the file within the S3 server if it is unchanged. Otherwise download it, verify it and upload it."""
        stored = self.location.stat()
        can_copy = stored is not None and stored.tag == self.etag and stored.size <= MAX_COPY_BYTES
        if not (can_copy and target.copy_from(self.location)):
            target.upload(self.path)

    def for_columns(self, names: Collection[str]) -> CachedFile:
        wanted = set(names) & set(self.columns)
        return next((excerpt for excerpt in self.excerpts if wanted <= set(excerpt.columns)), self)

    def to_index_entry(self) -> dict[str, Any]:
        """Describe the file for its unit's index."""
        excerpts = [excerpt.to_index_entry() for excerpt in self.excerpts]
        entry = {"digest": self.digest, "etag": self.etag, "columns": self.columns, "is_compressed": self.is_compressed}
        return entry | {"excerpts": excerpts}

    @classmethod
    def from_index_entry(cls, cache_root: Bucket, key: str, entry: dict[str, Any]) -> RemoteFile:
        excerpts = tuple(cls.from_index_entry(cache_root, key, excerpt) for excerpt in entry["excerpts"])
        columns = tuple(entry["columns"])
        return cls(cache_root, key, entry["digest"], entry["etag"], columns, excerpts, entry["is_compressed"])


@dataclass(frozen=True)
class RemoteAttachment:
    """A `CachedFile` in the dataset's own folder, such as a database. Many tasks read it, so a machine keeps it."""

    location: Bucket
    digest: str
    columns = ()

    @property
    def path(self) -> Path:
        path = _download_once(self)
        return path if path.is_file() else verified_path(self.location, self.digest)

    def for_columns(self, names: Collection[str]) -> CachedFile:
        return self


@cache
def _download_once(attachment: RemoteAttachment) -> Path:
    return verified_path(attachment.location, attachment.digest)


class S3Cache(LocalCache):
    """Stores the outputs of work units in a bucket. Digests and downloaded sources stay on the local disk."""

    location: Bucket

    def find(self, unit: WorkUnit) -> Outputs | None:
        key = self.key(unit)
        index = (self.location / key / INDEX_FILE).read()
        if index is None or (entries := decode_entry(key, index.data)) is None:
            return None
        return {name: RemoteFile.from_index_entry(self.location, key, entry) for name, entry in entries.items()}

    def run(self, unit: WorkUnit) -> Outputs:
        key = self.key(unit)
        staging = temporary_path(_download_folder(self.location))
        staging.mkdir(parents=True)
        try:
            unit.run(staging)
            paths = sorted(staging.iterdir())
            files = map_in_threads(lambda path: self._upload_output(path, key, unit.writes_shard_columns), paths)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        outputs = {path.name: file for path, file in zip(paths, files, strict=True)}
        if PROVISIONAL_FILE not in outputs:
            index = {name: file.to_index_entry() for name, file in outputs.items()}
            (self.location / key / INDEX_FILE).write(encode_entry(key, index))
        return dict(outputs)

    def prepare_for_workers(self, units: Sequence[WorkUnit]) -> list[WorkUnit]:
        return map_in_threads(lambda unit: unit.for_remote_worker(self._upload_input), units)

    def prefetch(self, results: Iterable[Outputs]) -> None:
        files = {file.digest: file for outputs in results for file in _summaries_and_statuses(outputs)}
        map_in_threads(lambda file: file.path, files.values())

    def remove_downloads(self) -> None:
        shutil.rmtree(_download_folder(self.location), ignore_errors=True)

    def _upload_input(self, path: Path) -> CachedFile:
        """Put a local file where the workers can download it."""
        with _compressed_copy(path) as compressed:
            digest = file_digest(compressed)
            file = RemoteFile(self.location, f"inputs/{digest}", digest, is_compressed=True)
            if file.location.stat() is None:
                file.location.upload(compressed)
        return file

    def _upload_output(self, path: Path, key: str, is_shard_part: bool) -> RemoteFile:
        if path.name == SUMMARY_FILE:
            return RemoteFile(self.location, key, self._upload(path, key))
        if path.suffix != ".arrow":
            digest = self._upload(path, key)
            stored = (self.location / key / digest).stat()
            return RemoteFile(self.location, key, digest, stored.tag if stored else "")
        if is_shard_part:
            return self._upload_part(path, key)
        with _compressed_copy(path) as compressed:
            digest = self._upload(compressed, key)
        return RemoteFile(self.location, key, digest, is_compressed=True)

    def _upload_part(self, path: Path, key: str) -> RemoteFile:
        """Upload a part of a shard with its excerpts. Its columns are compressed already."""
        digest, all_columns = self._upload(path, key), list_columns(path)
        excerpts = []
        for number, wanted in enumerate(_EXCERPTS):
            columns = [name for name in all_columns if name in wanted]
            if 0 < len(columns) < len(all_columns):
                excerpt_path = path.with_suffix(f".{number}")
                write_part(read_columns(path, columns), excerpt_path)
                excerpts.append(RemoteFile(self.location, key, self._upload(excerpt_path, key), columns=tuple(columns)))
        return RemoteFile(self.location, key, digest, columns=tuple(all_columns), excerpts=tuple(excerpts))

    def _upload(self, path: Path, key: str) -> str:
        """Upload a file under its digest, and return the digest."""
        digest = file_digest(path)
        (self.location / key / digest).upload(path)
        return digest


@contextmanager
def _compressed_copy(path: Path) -> Iterator[Path]:
    """Yield a temporary, compressed copy of a file."""
    compressed = temporary_path(path)
    try:
        with path.open("rb") as source, pa.output_stream(compressed, compression="zstd") as target:
            shutil.copyfileobj(source, target, _COPY_BLOCK_BYTES)
        yield compressed
    finally:
        compressed.unlink(missing_ok=True)


def _decompress(compressed: Path, path: Path) -> None:
    """Replace a compressed file with its content, which appears at `path` only once it is complete."""
    temporary = temporary_path(path)
    with pa.input_stream(compressed, compression="zstd") as source, temporary.open("wb") as target:
        shutil.copyfileobj(source, target, _COPY_BLOCK_BYTES)
    temporary.replace(path)
    compressed.unlink()


def _summaries_and_statuses(outputs: Outputs) -> Iterator[CachedFile]:
    """Yield the outputs that a stage reads in its own process: summaries, and each row's split and marks."""
    for name, file in outputs.items():
        if name == SUMMARY_FILE or any(column in _STATUS_COLUMNS for column in file.columns):
            yield file.for_columns(_STATUS_COLUMNS)
