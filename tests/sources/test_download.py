import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goldline import InputError
from goldline.errors import TransientError
from goldline.progress import SILENT
from goldline.sources.fetch.http import download
from tests.shop import sound


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers
        server.requests.append(asked)
        fault = server.faults.pop(0) if server.faults else None
        tag = f'"{hashlib.sha256(server.content).hexdigest()}"'
        start = int(asked["Range"][6:-1]) if asked["If-Range"] == tag else 0
        status = fault if isinstance(fault, int) else 304 if asked["If-None-Match"] == tag else 206 if start else 200
        body = server.content[start:] if status in (200, 206) else b""
        self.send_response(status)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(body))
        self.send_header("Content-Range", f"bytes {start}-{len(server.content) - 1}/{len(server.content)}")
        self.end_headers()
        self.wfile.write(body[:1000] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("goldline.sources.fetch.http.BACKOFF", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.content, served.faults, served.requests = bytes(range(256)) * 20, [], []
        served.url = f"http://127.0.0.1:{served.server_port}/data.jsonl"
        threading.Thread(target=served.serve_forever, args=[0.01]).start()
        yield served
        served.shutdown()


def test_a_download_retries_and_resumes(server, tmp_path):
    server.faults = [503, "cut", 429, "cut"]
    path = download(server.url, tmp_path, hashlib.sha256(server.content).hexdigest(), SILENT)
    assert path.read_bytes() == server.content
    assert [asked["Range"] for asked in server.requests] == [None, None, "bytes=1000-", "bytes=1000-", "bytes=2000-"]


def test_a_mistake_is_not_retried_and_a_lasting_failure_is_transient(server, tmp_path):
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
        server.content = json.dumps(sound(range(count))).encode()
        assert shop.build(sources=[server.url]).manifest.rows["train"] == count
    assert server.requests[1]["If-None-Match"]
