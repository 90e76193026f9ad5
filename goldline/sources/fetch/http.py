"""Download files over HTTP(S), with retries, resuming and caching.

Each URL has a folder in the cache:

    part           the unfinished download
    part.json      the version of the file that `part` belongs to, and a digest of what has arrived
    current.json   the version that was last downloaded completely
    SHA256/NAME    a finished download

A finished file is never changed, so one build can keep reading it while another downloads a newer version.
"""

import hashlib
import os
import re
import shutil
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from io import BufferedRandom
from pathlib import Path, PurePosixPath

import httpx
from xxhash import xxh3_128

from goldline.errors import InputError, TransientError
from goldline.files import file_lock, sha256_of
from goldline.locations.cache_entries import is_intact, read_entry, write_entry
from goldline.progress import Progress
from goldline.sources import limits

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0)
"""The seconds to wait before each retry. An attempt that gets further into the file restarts the sequence."""
MAX_RETRY_AFTER_SECONDS = 120.0
"""If a server asks for a longer wait than this, the download fails instead."""
_TIMEOUT = httpx.Timeout(60, connect=15)
_MAX_NAME_BYTES = 200
_CHECKPOINT_BYTES = 4 << 20
"""A download that is killed loses at most this much, because only bytes with a recorded digest are resumed."""


def download(address: str, cache: Path, sha256: str | None, progress: Progress) -> Path:
    """Download a URL into the cache, unless the cached copy is current, and return the file's path.

    The file is named after the last part of the URL's path. If `sha256` is given, the file must have that checksum.
    """
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host:
        raise InputError("An http(s) address has no valid host and port. Write it as https://HOST/PATH.")
    # A signed URL has a new query each time. If there is a checksum, the file is identified without the query.
    cache_key = f"{url.path} {sha256}" if sha256 else str(url.copy_with(fragment=None))
    folder = cache / "downloads" / hashlib.sha256(cache_key.encode()).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    downloader = _Downloader(url, folder, sha256, progress)
    with file_lock(folder / "lock"):
        return downloader.find_cached(sha256) or downloader.download_with_retries()


def parse_retry_after(response: httpx.Response) -> float:
    """Return the seconds that a response's Retry-After header asks to wait. It is negative if there is no header."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    return (_parse_http_date(value) or 0.0) - time.time()


def _parse_http_date(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None


class _RetryableError(Exception):
    """An attempt failed in a way that another attempt may not."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


@dataclass(frozen=True)
class _FileVersion:
    """The values that identify one version of a remote file. Each is empty if it is unknown."""

    etag: str = ""
    modified: str = ""
    """The Last-Modified header."""
    sha256: str = ""

    @classmethod
    def from_response(cls, response: httpx.Response) -> "_FileVersion":
        etag = response.headers.get("ETag", "")
        modified = response.headers.get("Last-Modified", "")
        modified_time = _parse_http_date(modified)
        response_time = _parse_http_date(response.headers.get("Date", "")) or time.time()
        # A file that was modified in this very second can change again without its date changing.
        date_is_reliable = modified_time is not None and modified_time + 1 <= response_time
        return cls(etag if etag.isascii() else "", modified if date_is_reliable else "")

    @classmethod
    def load(cls, path: Path) -> "_FileVersion":
        """Read a saved version. A missing or damaged file gives an unknown version."""
        return cls(**read_entry(path) or {})

    def save(self, path: Path) -> None:
        write_entry(path, asdict(self))

    @property
    def strong_validator(self) -> str:
        """A value that guarantees identical bytes, as the If-Range header requires. It is empty if there is none."""
        if self.etag.startswith("W/"):
            return ""
        return self.etag or self.modified


class _PartialFile:
    """Appends to an unfinished download, and records the size and the digest of what has arrived."""

    def __init__(self, file: BufferedRandom, record_path: Path, version: _FileVersion) -> None:
        self._file = file
        self._record_path = record_path
        self._version = version
        file.seek(0)
        self._hasher = hashlib.file_digest(file, xxh3_128)
        self.checkpoint()

    @staticmethod
    def restore(path: Path, record_path: Path) -> _FileVersion:
        """Cut a download back to its last checkpoint, and return its version. That is unknown if it is damaged."""
        record = read_entry(record_path)
        if record is None or not path.is_file():
            return _FileVersion()
        os.truncate(path, record["size"])
        return _FileVersion(**record["version"]) if is_intact(path, record["digest"]) else _FileVersion()

    def write(self, block: bytes) -> None:
        self._file.write(block)
        self._hasher.update(block)
        if self._file.tell() >= self._recorded_size + _CHECKPOINT_BYTES:
            self.checkpoint()

    def checkpoint(self) -> None:
        self._file.flush()
        self._recorded_size: int = self._file.tell()
        record = {"version": asdict(self._version), "size": self._recorded_size, "digest": self._hasher.hexdigest()}
        write_entry(self._record_path, record)


@dataclass(frozen=True)
class _Downloader:
    """Downloads one URL into its cache folder. The caller holds that folder's lock."""

    url: httpx.URL
    folder: Path
    expected_sha256: str | None
    progress: Progress

    @property
    def display_url(self) -> str:
        """The URL without the parts that can contain a secret."""
        return str(self.url.copy_with(userinfo=b"", query=None, fragment=None))

    @property
    def file_name(self) -> str:
        """The last part of the URL's path, made safe to use as a file name."""
        name = re.sub(r"[\0-\x1f\\]", "_", PurePosixPath(self.url.path).name).lstrip(".")
        return name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore") or "download"

    @property
    def partial_path(self) -> Path:
        return self.folder / "part"

    @property
    def bytes_received(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    def find_cached(self, sha256: str | None) -> Path | None:
        """Return the finished download that has this checksum, if it exists and is intact."""
        if not sha256:
            return None
        path = self.folder / sha256[:32] / self.file_name
        return path if path.is_file() and sha256_of(path) == sha256 else None

    def download_with_retries(self) -> Path:
        """Download the file and return its path. Raise `TransientError` when the retries are used up."""
        failures = 0
        furthest_offset = self.bytes_received
        # Offsets and checksums must refer to the file itself, so the server is asked not to compress it.
        headers = {"Accept-Encoding": "identity", "User-Agent": "goldline"}
        with httpx.Client(follow_redirects=True, timeout=_TIMEOUT, headers=headers) as client:
            while True:
                try:
                    return self._attempt(client)
                except limits.LimitExceededError as error:
                    self.partial_path.unlink(missing_ok=True)
                    raise InputError(f"{self.display_url}: {error}") from None
                except _RetryableError as error:
                    if self.bytes_received > furthest_offset:
                        failures, furthest_offset = 0, self.bytes_received
                    if failures == len(RETRY_DELAYS) or error.retry_after > MAX_RETRY_AFTER_SECONDS:
                        raise TransientError(f"{self.display_url}: {error}. Run again later.") from None
                    delay = max(error.retry_after, RETRY_DELAYS[failures])
                    self.progress.log(f"{self.display_url}: {error}; trying again in {delay:.1f} s")
                    time.sleep(delay)
                    failures += 1

    def _attempt(self, client: httpx.Client) -> Path:
        """Make one request, which resumes a partial download, revalidates the cached file or starts from the top."""
        cached_version = _FileVersion.load(self.folder / "current.json")
        partial_version = _PartialFile.restore(self.partial_path, self.folder / "part.json")
        offset = self.bytes_received if partial_version.strong_validator else 0
        cached_path = None
        headers = {}
        if offset:
            headers = {"Range": f"bytes={offset}-", "If-Range": partial_version.strong_validator}
        elif not self.expected_sha256:
            cached_path = self.find_cached(cached_version.sha256)
            if cached_path and cached_version.etag:
                headers = {"If-None-Match": cached_version.etag}
            elif cached_path and cached_version.modified:
                headers = {"If-Modified-Since": cached_version.modified}
        try:
            with client.stream("GET", self.url, headers=headers) as response:
                if cached_path and response.status_code == HTTPStatus.NOT_MODIFIED:
                    return cached_path
                self._check_status(response, offset, partial_version)
                resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
                version = partial_version if resumed else _FileVersion.from_response(response)
                self._write_body(response, version, resumed)
        except (httpx.TooManyRedirects, httpx.UnsupportedProtocol, httpx.InvalidURL):
            raise InputError(f"{self.display_url}: its redirects don't lead to a file. Check the address.") from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(
                    f"{self.display_url}: the server's certificate is not trusted. "
                    "If it is your own server, set SSL_CERT_FILE to its CA's certificate."
                ) from None
            cause = error if isinstance(error, httpx.NetworkError) and str(error) else type(error).__name__
            raise _RetryableError(f"the connection failed ({cause})") from None
        return self._finish(version, resumed)

    def _check_status(self, response: httpx.Response, offset: int, partial_version: _FileVersion) -> None:
        """Raise unless the response holds the whole file, or continues the partial download from `offset`."""
        status = response.status_code
        description = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
            raise _RetryableError(description, parse_retry_after(response))
        if status == HTTPStatus.PARTIAL_CONTENT or (status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and offset):
            starts_at_offset = response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            validator = _FileVersion.from_response(response).strong_validator
            if not starts_at_offset or (validator and validator != partial_version.strong_validator):
                self.partial_path.unlink(missing_ok=True)
                raise _RetryableError("the server couldn't resume the download")
        elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise InputError(f"{self.display_url}: {description}. Check that you have access.")
        elif status != HTTPStatus.OK:
            raise InputError(f"{self.display_url}: {description}. Check the address.")

    def _write_body(self, response: httpx.Response, version: _FileVersion, resumed: bool) -> None:
        """Write or append the response's body to the partial file."""
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        # Some servers label a .gz file as gzip-encoded. Its checksum is still that of the .gz file.
        must_decode = is_encoded and not self.file_name.endswith((".gz", ".tgz"))
        content_length = int(response.headers.get("Content-Length", 0))
        max_bytes = limits.DOWNLOAD_BYTES.value
        with self.partial_path.open("a+b" if resumed else "w+b") as file:
            if file.tell() + content_length > max_bytes:
                raise _download_too_large()
            self._check_free_space(content_length)
            # A decoded download can't be resumed, since its offsets differ from the server's.
            resumable_version = _FileVersion() if must_decode else version
            partial_file = _PartialFile(file, self.folder / "part.json", resumable_version)
            with self.progress.bar(self.file_name, content_length) as advance, ExitStack() as on_exit:
                on_exit.callback(partial_file.checkpoint)
                for block in response.iter_bytes() if must_decode else response.iter_raw():
                    partial_file.write(block)
                    advance(len(block))
                    if file.tell() > max_bytes:
                        raise _download_too_large()
                    if must_decode:
                        limits.check_expansion(response.num_bytes_downloaded, file.tell())
        total_bytes = response.headers.get("Content-Range", "").rpartition("/")[2]
        if resumed and total_bytes.isdecimal() and self.bytes_received < int(total_bytes):
            raise _RetryableError("the server sent only part of the file")

    def _check_free_space(self, needed_bytes: int) -> None:
        free_bytes = shutil.disk_usage(self.folder).free
        if needed_bytes > free_bytes:
            raise OSError(
                f"{self.display_url}: it has {needed_bytes:,} bytes, and {self.folder} has room for {free_bytes:,}. "
                "Free some disk space."
            )

    def _finish(self, version: _FileVersion, resumed: bool) -> Path:
        """Verify the completed download, and move it to its final path."""
        sha256 = sha256_of(self.partial_path)
        if self.expected_sha256 and sha256 != self.expected_sha256:
            self.partial_path.unlink()
            if resumed:
                raise _RetryableError("the resumed download has the wrong sha256")
            raise InputError(
                f"{self.display_url}: its sha256 is {sha256}, not {self.expected_sha256}. "
                "If the file was meant to change, update sha256."
            )
        path = self.folder / sha256[:32] / self.file_name
        path.parent.mkdir(exist_ok=True)
        self.partial_path.replace(path)
        replace(version, sha256=sha256).save(self.folder / "current.json")
        return path


def _download_too_large() -> limits.LimitExceededError:
    return limits.DOWNLOAD_BYTES.make_error("the download has", "Check the address")
