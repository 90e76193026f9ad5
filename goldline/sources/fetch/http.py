"""HTTP(S) downloads that resume, retry, and are fetched again only when the file has changed.

Each address has a folder in the cache. A finished file lies under its own sha256 and is never changed, so one
build can go on reading it while another fetches its successor.
"""

import hashlib
import json
import re
import shutil
import time
from dataclasses import asdict, dataclass, replace
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath

import httpx

from goldline.errors import InputError, TransientError
from goldline.files import file_lock, sha256_of
from goldline.progress import Progress
from goldline.sources import limits

BACKOFF = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds before each retry. A try that gets further into the file starts the count anew."""
MOST_WAIT = 120.0
_TIMEOUT = httpx.Timeout(60, connect=15)


class _Retry(Exception):
    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


@dataclass(frozen=True)
class _Version:
    """What a server said about the file that it sent."""

    etag: str = ""
    modified: str = ""
    sha256: str = ""

    @classmethod
    def load(cls, path: Path) -> "_Version":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return cls()

    @classmethod
    def of(cls, response: httpx.Response) -> "_Version":
        etag, modified = response.headers.get("ETag", ""), response.headers.get("Last-Modified", "")
        changed, sent = _moment(modified), _moment(response.headers.get("Date", ""))
        # A file dated this very second can change again without its date changing.
        settled = changed is not None and changed + 1 <= (sent or time.time())
        return cls(etag if etag.isascii() else "", modified if settled else "")

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @property
    def exact(self) -> str:
        """A validator that promises the same bytes, as If-Range needs."""
        return "" if self.etag.startswith("W/") else self.etag or self.modified


def _moment(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None


def retry_after(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    return float(value) if value.isdecimal() else (_moment(value) or 0.0) - time.time()


@dataclass(frozen=True)
class _Download:
    url: httpx.URL
    folder: Path
    sha256: str | None
    progress: Progress

    @property
    def shown(self) -> str:
        """The address without the parts that can hold a secret."""
        return str(self.url.copy_with(userinfo=b"", query=None, fragment=None))

    @property
    def name(self) -> str:
        name = re.sub(r"[\0-\x1f\\]", "_", PurePosixPath(self.url.path).name).lstrip(".")
        return name.encode()[-200:].decode(errors="ignore") or "download"

    @property
    def part(self) -> Path:
        return self.folder / "part"

    @property
    def received(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def copy(self, sha256: str | None) -> Path | None:
        """The cached file with this checksum, if it is there and still has it."""
        path = self.folder / (sha256 or "")[:32] / self.name
        return path if sha256 and path.is_file() and sha256_of(path) == sha256 else None

    def run(self) -> Path:
        failures, furthest = 0, self.received
        # Offsets and checksums refer to the file itself, not to a compression made for the transfer.
        headers = {"Accept-Encoding": "identity", "User-Agent": "goldline"}
        with httpx.Client(follow_redirects=True, timeout=_TIMEOUT, headers=headers) as client:
            while True:
                try:
                    return self._attempt(client)
                except limits.TooLarge as error:
                    self.part.unlink(missing_ok=True)
                    raise InputError(f"{self.shown}: {error}") from None
                except _Retry as retry:
                    if self.received > furthest:
                        failures, furthest = 0, self.received
                    if failures == len(BACKOFF) or retry.wait > MOST_WAIT:
                        raise TransientError(f"{self.shown}: {retry}. Run again later.") from None
                    wait = max(retry.wait, BACKOFF[failures])
                    self.progress.log(f"{self.shown}: {retry}; trying again in {wait:.1f} s")
                    time.sleep(wait)
                    failures += 1

    def _attempt(self, client: httpx.Client) -> Path:
        current, partial = (_Version.load(self.folder / "current.json"), _Version.load(self.folder / "part.json"))
        offset = self.received if partial.exact else 0
        cached = None if offset or self.sha256 else self.copy(current.sha256)
        headers = {"Range": f"bytes={offset}-", "If-Range": partial.exact} if offset else {}
        if cached and current.etag:
            headers["If-None-Match"] = current.etag
        elif cached and current.modified:
            headers["If-Modified-Since"] = current.modified
        try:
            with client.stream("GET", self.url, headers=headers) as response:
                if cached and response.status_code == 304:
                    return cached
                self._check(response, offset, partial)
                resumed = response.status_code == 206
                version = partial if resumed else _Version.of(response)
                self._receive(response, version, resumed)
        except (httpx.TooManyRedirects, httpx.UnsupportedProtocol, httpx.InvalidURL):
            raise InputError(f"{self.shown}: its redirects lead to no file. Check the address.") from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(
                    f"{self.shown}: the server's certificate is not trusted. "
                    "If it is your own, name its authority's file in SSL_CERT_FILE."
                ) from None
            cause = error if isinstance(error, httpx.NetworkError) and str(error) else type(error).__name__
            raise _Retry(f"the connection failed ({cause})") from None
        return self._finish(version, resumed)

    def _check(self, response: httpx.Response, offset: int, partial: _Version) -> None:
        status = response.status_code
        answer = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status in (408, 429) or status >= 500:
            raise _Retry(answer, retry_after(response))
        if status == 206 or (status == 416 and offset):
            follows = response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            sent = _Version.of(response).exact
            if not follows or (sent and sent != partial.exact):
                self.part.unlink(missing_ok=True)
                raise _Retry("the server couldn't resume the download")
        elif status != 200:
            advice = "Check that you have access" if status in (401, 403) else "Check the address"
            raise InputError(f"{self.shown}: {answer}. {advice}.")

    def _receive(self, response: httpx.Response, version: _Version, resumed: bool) -> None:
        encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        # Some servers label a .gz file as encoded; its checksum is still that of the .gz.
        decode = encoded and not self.name.endswith((".gz", ".tgz"))
        length, most = int(response.headers.get("Content-Length", 0)), limits.DOWNLOAD.most
        with self.part.open("ab" if resumed else "wb") as file:
            self._check_room(file.tell() + length, length)
            (_Version() if decode else version).save(self.folder / "part.json")
            with self.progress.bar(self.name, length) as advance:
                for chunk in response.iter_bytes() if decode else response.iter_raw():
                    advance(file.write(chunk))
                    if file.tell() > most:
                        self._check_room(file.tell(), 0)
                    if decode:
                        limits.check_expansion(response.num_bytes_downloaded, file.tell())
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        if resumed and total.isdecimal() and self.received < int(total):
            raise _Retry("the server sent only a part")

    def _check_room(self, whole: int, coming: int) -> None:
        if whole > limits.DOWNLOAD.most:
            raise limits.DOWNLOAD.refusal("the download has", "Check the address")
        if coming > (free := shutil.disk_usage(self.folder).free):
            raise OSError(f"{self.shown}: it has {coming:,} bytes, and {self.folder} has room for {free:,}. Make room.")

    def _finish(self, version: _Version, resumed: bool) -> Path:
        actual = sha256_of(self.part)
        if self.sha256 and actual != self.sha256:
            self.part.unlink()
            if resumed:
                raise _Retry("the resumed download has the wrong sha256")
            raise InputError(
                f"{self.shown}: its sha256 is {actual}, not {self.sha256}. "
                "If the file was meant to change, update sha256."
            )
        path = self.folder / actual[:32] / self.name
        path.parent.mkdir(exist_ok=True)
        self.part.replace(path)
        replace(version, sha256=actual).save(self.folder / "current.json")
        return path


def download(address: str, cache: Path, sha256: str | None, progress: Progress) -> Path:
    """The file at an address, in the cache, under the last part of the address's path."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host:
        raise InputError("An http(s) address has no valid host and port. Write it as https://HOST/PATH.")
    # A signed address changes its query each time; with a checksum, the query can't make it another file.
    key = f"{url.path} {sha256}" if sha256 else str(url.copy_with(fragment=None))
    job = _Download(url, cache / "downloads" / hashlib.sha256(key.encode()).hexdigest()[:32], sha256, progress)
    job.folder.mkdir(parents=True, exist_ok=True)
    with file_lock(job.folder / "lock"):
        return job.copy(sha256) or job.run()
