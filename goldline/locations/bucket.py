"""A place in an S3 bucket."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from goldline.errors import InputError, TransientError
from goldline.files import atomic_write, user_cache
from goldline.locations import leases
from goldline.locations.protocol import FileContent, FileInfo, RenewLock
from goldline.locations.s3 import FILES_AT_ONCE, Absent, Changed, requesting, service

PAGE = 1000
"""The most keys that S3 lists in one request."""
MAX_COPY_BYTES = 5 * 10**9
"""The most bytes that S3 copies in one request."""
_ADDRESS = re.compile(r"s3://([\w.-]+)(?:/(.*))?", re.IGNORECASE | re.DOTALL)

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(transfer: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """After an error, or Ctrl-C, no further one is begun."""
    threads = ThreadPoolExecutor(FILES_AT_ONCE)
    try:
        return list(threads.map(transfer, items))
    finally:
        threads.shutdown(cancel_futures=True)


def is_path(key: str) -> bool:
    """Whether a key can name a file in a folder, and only there."""
    return not {"", ".", ".."} & set(key.split("/"))


@dataclass(frozen=True)
class Bucket:
    bucket: str
    key: str
    remote: ClassVar[bool] = True

    @classmethod
    def at(cls, address: str) -> Bucket:
        found = _ADDRESS.fullmatch(address)
        key = found and (found[2] or "").rstrip("/")
        if not found or key is None or re.search(r"\?.*=", key):
            raise InputError(
                "Write a bucket's address as s3://BUCKET/PATH, with no keys and no query. Credentials come from "
                "the environment, and a signed address starts with https://."
            )
        if not is_path(found[1] + f"/{key}" * bool(key)):
            raise InputError(f"{address}: a part of the path is empty, `.` or `..`. Write the whole path.")
        return cls(found[1], key)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    @property
    def local(self) -> Path:
        return user_cache() / "buckets" / service().host.replace(":", "-") / self.bucket / self.key

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Bucket:
        return Bucket(self.bucket, self.key.rpartition("/")[0])

    def __truediv__(self, key: str) -> Bucket:
        if not is_path(key):
            raise InputError(f'{self}: "{key}" can be no file\'s name. Rename or remove that object.')
        return Bucket(self.bucket, self._prefix + key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def read(self) -> FileContent | None:
        with suppress(Absent), requesting(self) as s3:
            answer = s3.client.get_object(Bucket=self.bucket, Key=self.key)
            return FileContent(answer["Body"].read(), answer["ETag"])
        return None

    def write(self, text: str) -> None:
        with requesting(self) as s3:
            s3.client.put_object(Bucket=self.bucket, Key=self.key, Body=text.encode())

    def compare_and_swap(self, text: str, was: FileContent | None) -> bool:
        condition: Any = {"IfMatch": was.tag} if was else {"IfNoneMatch": "*"}
        with suppress(Absent, Changed), requesting(self) as s3:
            s3.client.put_object(Bucket=self.bucket, Key=self.key, Body=text.encode(), **condition)
            return True
        # A put whose answer was lost is sent again, and then fails on its own success.
        return (now := self.read()) is not None and now.text == text

    def entries(self) -> list[FileInfo]:
        return [entry for entry, _ in self._aged(self._prefix)]

    def entry(self) -> FileInfo | None:
        """The object of this very key."""
        with suppress(Absent), requesting(self) as s3:
            found = s3.client.head_object(Bucket=self.bucket, Key=self.key)
            return FileInfo(self.name, found["ContentLength"], found["LastModified"].timestamp(), found["ETag"])
        return None

    def _aged(self, prefix: str) -> Iterator[tuple[FileInfo, float]]:
        """Ages are by the server's own clock."""
        for page in self._pages("list_objects_v2", Prefix=prefix):
            now = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
            for found in page.get("Contents", []):
                if not found["Key"].endswith("/"):  # Consoles make these to stand for folders.
                    modified = found["LastModified"].timestamp()
                    yield FileInfo(found["Key"][len(prefix) :], found["Size"], modified, found["ETag"]), now - modified

    def names(self) -> list[str]:
        keys = [
            found.get("Key") or found["Prefix"]
            for page in self._pages("list_objects_v2", Prefix=self._prefix, Delimiter="/")
            for found in (*page.get("Contents", []), *page.get("CommonPrefixes", []))
        ]
        return sorted(name for name in {key[len(self._prefix) :].rstrip("/") for key in keys} if name[:1] not in ".")

    def _pages(self, listing: Any, **arguments: str) -> Iterator[Any]:
        with requesting(self) as s3:
            pages = s3.client.get_paginator(listing)
            yield from pages.paginate(Bucket=self.bucket, PaginationConfig={"PageSize": PAGE}, **arguments)

    def upload(self, path: Path) -> None:
        with requesting(self) as s3:
            s3.client.upload_file(str(path), self.bucket, self.key, Config=s3.transfers)

    def copy_of(self, other: Bucket) -> bool:
        """The bytes stay with the server. False if it says that the other is gone. At most `MOST_COPIED` of them.

        It is one request, since boto3 copies parts on a condition that SeaweedFS fails for what was sent in parts.
        """
        with suppress(Absent), requesting(self) as s3:
            s3.client.copy_object(
                Bucket=self.bucket, Key=self.key, CopySource={"Bucket": other.bucket, "Key": other.key}
            )
            return True
        return False

    def fetch(self, path: Path) -> bool:
        try:
            with atomic_write(path) as draft, draft.open("wb") as file, requesting(self) as s3:
                s3.client.download_fileobj(self.bucket, self.key, file, Config=s3.transfers)
        except Absent:
            return False
        except Changed:
            raise TransientError(f"{self}: it changed while it was fetched. Run again.") from None
        return True

    def remove(self, keys: Iterable[str]) -> None:
        def remove(key: str) -> None:
            # One by one, since some servers refuse a batch to those who may delete below a prefix only.
            with suppress(Absent), requesting(Bucket(self.bucket, self._prefix + key)) as s3:
                s3.client.delete_object(Bucket=self.bucket, Key=self._prefix + key)

        map_in_threads(remove, keys)

    def unfinished_uploads(self) -> list[tuple[str, str]]:
        """The key below it, and the id, of each. Their parts cost money, and no listing shows them."""
        pages = self._pages("list_multipart_uploads", Prefix=self._prefix)
        return [(one["Key"][len(self._prefix) :], one["UploadId"]) for page in pages for one in page.get("Uploads", [])]

    def abort(self, upload: str) -> None:
        with requesting(self) as s3:
            s3.client.abort_multipart_upload(Bucket=self.bucket, Key=self.key, UploadId=upload)

    def lock(self) -> AbstractContextManager[RenewLock]:
        return leases.leased(self)

    def held_locks(self) -> list[str]:
        return [entry.key for entry, age in self._aged(self._prefix) if age <= leases.lapse()]
