"""HTTP downloads, against a local server that fails on demand."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goldline import InputError
from goldline.errors import TransientError
from goldline.progress import SILENT
from goldline.sources.fetch.http import download
from tests.engine.test_damaged_cache import flip_bit
from tests.shop import valid_questions


class Handler(BaseHTTPRequestHandler):
    """Serves `server.content`. Each request first takes one of `server.faults`: a status, or "cut" to stop early."""

    def do_GET(self):
        server, headers = self.server, self.headers
        server.requests.append(headers)
        fault = server.faults.pop(0) if server.faults else None
        etag = f'"{hashlib.sha256(server.content).hexdigest()}"'
        start = int(headers["Range"][6:-1]) if headers["If-Range"] == etag else 0
        if isinstance(fault, int):
            status = fault
        elif headers["If-None-Match"] == etag:
            status = 304
        else:
            status = 206 if start else 200
        body = server.content[start:] if status in (200, 206) else b""
        self.send_response(status)
        self.send_header("ETag", etag)
        self.send_header("Content-Length", len(body))
        self.send_header("Content-Range", f"bytes {start}-{len(server.content) - 1}/{len(server.content)}")
        self.end_headers()
        self.wfile.write(body[:1000] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("goldline.sources.fetch.http.RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.content, http_server.faults, http_server.requests = bytes(range(256)) * 20, [], []
        http_server.url = f"http://127.0.0.1:{http_server.server_port}/data.jsonl"
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield http_server
        http_server.shutdown()


def test_a_download_retries_and_resumes(server, tmp_path):
    server.faults = [503, "cut", 429, "cut"]
    path = download(server.url, tmp_path, hashlib.sha256(server.content).hexdigest(), SILENT)
    assert path.read_bytes() == server.content
    ranges = [headers["Range"] for headers in server.requests]
    assert ranges == [None, None, "bytes=1000-", "bytes=1000-", "bytes=2000-"]


def test_a_404_is_not_retried_and_repeated_500s_raise_a_transient_error(server, tmp_path):
    server.faults = [404]
    with pytest.raises(InputError, match="404"):
        download(server.url, tmp_path, None, SILENT)
    assert len(server.requests) == 1
    server.faults = [500] * 4
    with pytest.raises(TransientError, match="500"):
        download(server.url, tmp_path, None, SILENT)


def test_a_wrong_checksum_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="its sha256 is"):
        download(server.url, tmp_path, "0" * 64, SILENT)


def test_a_build_sees_when_a_remote_file_changes(server, shop):
    for count in (2, 2, 3):
        server.content = json.dumps(valid_questions(range(count))).encode()
        assert shop.build(sources=[server.url]).manifest.rows["train"] == count
    assert server.requests[1]["If-None-Match"]


@pytest.mark.parametrize("damaged", ["part", "part.json", "current.json", "*/data.jsonl"])
def test_a_damaged_file_in_the_cache_is_downloaded_again(server, tmp_path, damaged):
    server.faults = ["cut", 404] if damaged.startswith("part") else []
    with suppress(InputError):
        download(server.url, tmp_path, None, SILENT)
    (path,) = tmp_path.glob(f"downloads/*/{damaged}")
    flip_bit(path)
    assert download(server.url, tmp_path, None, SILENT).read_bytes() == server.content
    assert (server.requests[-1]["Range"], server.requests[-1]["If-None-Match"]) == (None, None)
