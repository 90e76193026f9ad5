"""The implementation of `Location` for S3 and compatible servers."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from goldline.errors import InputError, TransientError
from goldline.files import atomic_write, user_cache
from goldline.locations.leases import get_lease_seconds, hold_lease
from goldline.locations.protocol import FileContent, FileInfo, RenewLock
from goldline.locations.s3 import (
    MAX_CONCURRENT_FILES,
    ObjectChangedError,
    ObjectNotFoundError,
    WriteConflictError,
    get_connection,
    s3_request,
)

PAGE_SIZE = 1000
"""The most keys that S3 lists in one request."""
MAX_COPY_BYTES = 5 * 10**9
"""The most bytes that S3 copies in one request."""
_CONFLICT_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The most seconds to wait before each retry of a conditional put that the server answered with 409 Conflict."""
_IMPOSSIBLE_CONDITIONS = ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'})
"""No object that exists meets either of these."""
_S3_URL = re.compile(r"s3://(?P<bucket>[\w.-]+)(?:/(?P<key>.*))?", re.IGNORECASE | re.DOTALL)
_QUERY_STRING = re.compile(r"\?.*=")

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(transfer: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Call `transfer` on each item in a thread pool. After an error or Ctrl-C, no further call is started."""
    pool = ThreadPoolExecutor(MAX_CONCURRENT_FILES)
    try:
        return list(pool.map(transfer, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _is_safe_path(key: str) -> bool:
    """Return whether a key can be used as a relative file path that stays inside its folder."""
    return all(part not in ("", ".", "..") for part in key.split("/"))


@dataclass(frozen=True)
class Bucket:
    """An object or a prefix in an S3 bucket. `Location` documents the methods that it shares with `Disk`."""

    bucket: str
    key: str
    """The object's key, or a prefix without its final slash. It is empty for the whole bucket."""
    remote: ClassVar[bool] = True

    @classmethod
    def from_url(cls, address: str) -> Bucket:
        """Parse an address of the form s3://BUCKET/PATH."""
        url = _S3_URL.fullmatch(address)
        if url is None or _QUERY_STRING.search(url["key"] or ""):
            # The message leaves out the address, which may contain credentials.
            raise InputError(
                "Write a bucket's address as s3://BUCKET/PATH, with no keys and no query. Credentials come from "
                "the environment, and a signed address starts with https://."
            )
        bucket, key = url["bucket"], (url["key"] or "").rstrip("/")
        if not _is_safe_path(bucket) or (key and not _is_safe_path(key)):
            raise InputError(f"{address}: a part of the path is empty, `.` or `..`. Write the whole path.")
        return cls(bucket, key)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    @property
    def local(self) -> Path:
        return user_cache() / "buckets" / get_connection().host.replace(":", "-") / self.bucket / self.key

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Bucket:
        return Bucket(self.bucket, self.key.rpartition("/")[0])

    def __truediv__(self, key: str) -> Bucket:
        if not _is_safe_path(key):
            raise InputError(f'{self}: the key "{key}" is not a valid file path. Rename or remove that object.')
        return Bucket(self.bucket, self._prefix + key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def read(self) -> FileContent | None:
        with suppress(ObjectNotFoundError), s3_request(self) as s3:
            response = s3.client.get_object(Bucket=self.bucket, Key=self.key)
            return FileContent(response["Body"].read(), response["ETag"])
        return None

    def write(self, text: str) -> None:
        with s3_request(self) as s3:
            s3.client.put_object(Bucket=self.bucket, Key=self.key, Body=text.encode())

    def compare_and_swap(self, text: str, expected: FileContent | None) -> bool:
        if self._put_if(text.encode(), {"IfMatch": expected.tag} if expected else {"IfNoneMatch": "*"}):
            return True
        # If the put succeeded but its response was lost, boto3 retried it, and the retry failed the condition.
        current = self.read()
        return current is not None and current.text == text

    def list_files(self) -> list[FileInfo]:
        return [file for file, _ in self._list_with_ages()]

    def stat(self) -> FileInfo | None:
        """Return the metadata of the object that has exactly this key, or None if there is none."""
        with suppress(ObjectNotFoundError), s3_request(self) as s3:
            response = s3.client.head_object(Bucket=self.bucket, Key=self.key)
            modified = response["LastModified"].timestamp()
            return FileInfo(self.name, response["ContentLength"], modified, response["ETag"])
        return None

    def list_names(self) -> list[str]:
        keys = []
        for page in self._paginate("list_objects_v2", Delimiter="/"):
            keys += [item["Key"] for item in page.get("Contents", [])]
            keys += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        names = {key.removeprefix(self._prefix).rstrip("/") for key in keys}
        return sorted(name for name in names if name and not name.startswith("."))

    def upload(self, path: Path) -> None:
        with s3_request(self) as s3:
            s3.client.upload_file(str(path), self.bucket, self.key, Config=s3.transfer_config)

    def copy_from(self, source: Bucket) -> bool:
        """Copy an object of at most `MAX_COPY_BYTES` to this key, on the server. Return False if it does not exist.

        This is a single request, because boto3's multipart copy sets a condition that fails on SeaweedFS if the
        source was itself uploaded in parts.
        """
        with suppress(ObjectNotFoundError), s3_request(self) as s3:
            s3.client.copy_object(
                Bucket=self.bucket, Key=self.key, CopySource={"Bucket": source.bucket, "Key": source.key}
            )
            return True
        return False

    def download(self, path: Path) -> bool:
        try:
            with atomic_write(path) as temporary, temporary.open("wb") as file, s3_request(self) as s3:
                s3.client.download_fileobj(self.bucket, self.key, file, Config=s3.transfer_config)
        except ObjectNotFoundError:
            return False
        except ObjectChangedError:
            raise TransientError(f"{self}: it changed while it was fetched. Run again.") from None
        return True

    def remove(self, keys: Iterable[str]) -> None:
        # One request for each object, because some servers refuse a batch delete from a user who may delete only
        # under a prefix.
        map_in_threads(Bucket._delete, [Bucket(self.bucket, self._prefix + key) for key in keys])

    def unfinished_uploads(self) -> list[tuple[str, str]]:
        """Return the relative key and the upload id of each incomplete multipart upload under this prefix.

        Their parts are billed as storage, but don't appear in a listing of objects.
        """
        return [
            (upload["Key"].removeprefix(self._prefix), upload["UploadId"])
            for page in self._paginate("list_multipart_uploads")
            for upload in page.get("Uploads", [])
        ]

    def abort_upload(self, upload_id: str) -> None:
        """Abort an incomplete multipart upload to this key, which deletes its parts."""
        with s3_request(self) as s3:
            s3.client.abort_multipart_upload(Bucket=self.bucket, Key=self.key, UploadId=upload_id)

    @contextmanager
    def lock(self) -> Iterator[RenewLock]:
        with hold_lease(self) as renew:
            self._check_conditions_are_enforced()
            yield renew

    def held_locks(self) -> list[str]:
        return [file.key for file, age in self._list_with_ages() if age <= get_lease_seconds()]

    def _put_if(self, content: bytes, condition: Any) -> bool:
        """Write the object if it meets a condition, and return whether it did. A 409 is retried."""

        def put() -> bool:
            with suppress(ObjectNotFoundError, ObjectChangedError), s3_request(self) as s3:
                s3.client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
                return True
            return False

        for delay in _CONFLICT_DELAYS:
            with suppress(WriteConflictError):
                return put()
            # Writers that collided must not retry in step. The global generator is left alone, since training seeds it.
            time.sleep(random.SystemRandom().uniform(delay / 2, delay))
        return put()

    def _check_conditions_are_enforced(self) -> None:
        """Refuse a server that accepts a put whose condition is false. There, two writers would both get every lock.

        Every writer takes a lock first. The test rewrites that lock's own object, so it needs no other permission.
        """
        lease = self.read()
        if lease and any(self._put_if(lease.data, condition) for condition in _IMPOSSIBLE_CONDITIONS):
            raise InputError(
                f"{self}: {get_connection().host} ignores the conditions of a put (If-Match and If-None-Match), so "
                "two writers could overwrite each other's work. Upgrade the server, or write to another store. "
                "Reading from this one is safe."
            )

    def _delete(self) -> None:
        with suppress(ObjectNotFoundError), s3_request(self) as s3:
            s3.client.delete_object(Bucket=self.bucket, Key=self.key)

    def _list_with_ages(self) -> Iterator[tuple[FileInfo, float]]:
        """Yield each object under this prefix with its age in seconds, measured by the server's clock."""
        for page in self._paginate("list_objects_v2"):
            server_time = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
            for item in page.get("Contents", []):
                if item["Key"].endswith("/"):  # Web consoles create such objects to represent folders.
                    continue
                modified = item["LastModified"].timestamp()
                file = FileInfo(item["Key"].removeprefix(self._prefix), item["Size"], modified, item["ETag"])
                yield file, server_time - modified

    def _paginate(self, operation: Any, **arguments: str) -> Iterator[Any]:
        """Yield the pages of a boto3 list operation on this prefix."""
        with s3_request(self) as s3:
            yield from s3.client.get_paginator(operation).paginate(
                Bucket=self.bucket, Prefix=self._prefix, PaginationConfig={"PageSize": PAGE_SIZE}, **arguments
            )
