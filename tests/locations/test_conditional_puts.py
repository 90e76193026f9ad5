"""Conditional puts, through a proxy that makes the S3 server misbehave."""

import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import goldline
from goldline.errors import TransientError
from goldline.locations.addresses import parse_location
from tests.s3 import credentials_for
from tests.shop import valid_questions

CONDITIONS = {"If-Match", "If-None-Match"}
CONFLICT = b"<Error><Code>ConditionalRequestConflict</Code></Error>"


class Proxy(BaseHTTPRequestHandler):
    """Answers 409 to the next `server.conflicts` conditional puts, and drops the conditions in `server.ignored`."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in {*CONDITIONS, "Range"} if name in self.headers}
        if self.command == "PUT":
            if CONDITIONS & headers.keys() and self.server.conflicts:
                self.server.conflicts -= 1
                return self.reply(409, [("Content-Length", len(CONFLICT))], CONFLICT)
            headers = {name: value for name, value in headers.items() if name not in self.server.ignored}
        # The conditions are signed, so the changed request is signed again with the same made-up keys.
        request = AWSRequest(self.command, self.server.upstream + self.path, headers, body)
        S3SigV4Auth(Credentials(*credentials_for("admin").values()), "s3", "us-east-1").add_auth(request)
        with closing(HTTPConnection(self.server.upstream.removeprefix("http://"))) as connection:
            connection.request(self.command, self.path, body, dict(request.headers))
            response = connection.getresponse()
            return self.reply(response.status, response.getheaders(), response.read())

    do_GET = do_HEAD = do_PUT = do_DELETE = forward

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def proxy(s3, monkeypatch):
    monkeypatch.setattr("goldline.locations.bucket._CONFLICT_DELAYS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.upstream, server.conflicts, server.ignored = s3.server.url, 0, set()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_conflict_is_retried_and_is_never_taken_for_another_holder(s3, proxy):
    lock_file = parse_location(s3.store) / "locks" / "build"
    proxy.conflicts = 3
    with lock_file.lock() as renew:
        proxy.conflicts += 3
        renew()
    assert proxy.conflicts == 0
    proxy.conflicts = 4
    with pytest.raises(TransientError, match="answered 409"), lock_file.lock():
        pass


def test_a_server_that_ignores_conditions_can_be_read_but_not_written(s3, proxy, shop):
    version = goldline.build(shop.recipe(valid_questions(range(3))), store=s3.store).version
    objects = s3.listed(s3.store)
    for proxy.ignored in ({"If-Match"}, {"If-None-Match"}, CONDITIONS):
        with pytest.raises(goldline.InputError, match="ignores the conditions of a put"):
            goldline.build(shop.recipe(valid_questions(range(4))), store=s3.store)
    assert s3.listed(s3.store) == objects
    dataset = goldline.open(f"{s3.store}/shop")
    assert (dataset.version, len(dataset.rows("train")), dataset.verify()) == (version, 3, [])
