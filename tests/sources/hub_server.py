"""A local stand-in for the Hub's file API and its dataset viewer, with one dataset."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "made-up/notes"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        """Each commit's files. The last is `main`."""
        self.files_down = self.partial = False
        self.rows, self.failures, self.pages = [], [], []
        self.most_bytes = 10**9
        """Of a page. The viewer cuts the longest cells of a larger one."""

    def commit(self, files):
        name = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[name] = files
        return name


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path in ("/splits", "/rows"):
            return self.viewer(url.path, dict(parse_qsl(url.query)))
        if self.server.files_down:
            return self.send(503)
        _, found, rest = unquote(url.path).partition(f"/datasets/{NAME}")
        if not found:
            return self.send(404, X_Error_Code="RepoNotFound")
        verb, revision, inside = (*rest.lstrip("/").split("/", 2), "", "")[:3]
        commit = list(self.server.commits)[-1] if revision in ("", "main") else revision
        if commit not in self.server.commits:
            return self.send(404, X_Error_Code="RevisionNotFound")
        return self.files(verb, commit, inside)

    do_HEAD = do_POST = do_GET

    def files(self, verb, commit, inside):
        files = self.server.commits[commit]
        listed = [
            {"type": "file", "path": path, "size": len(content), "oid": commit} for path, content in files.items()
        ]
        if verb in ("", "revision"):
            return self.send(200, {"id": NAME, "sha": commit, "siblings": [{"rfilename": path} for path in files]})
        if verb == "paths-info":
            asked = [
                path
                for key, path in parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())
                if key == "paths"
            ]
            return self.send(200, [one for one in listed if one["path"] in asked])
        if verb == "tree" and not inside:
            return self.send(200, listed)
        if verb != "resolve" or inside not in files:
            return self.send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        content, tag = files[inside], hashlib.sha1(files[inside]).hexdigest()
        if span := self.headers.get("Range"):
            start, _, last = span.removeprefix("bytes=").partition("-")
            return self.send(206, content[int(start) : int(last or len(content)) + 1])
        return self.send(200, content, ETag=f'"{tag}"', X_Repo_Commit=commit)

    def viewer(self, path, asked):
        hub = self.server
        if path == "/splits":
            return self.send(200, {"splits": [{"dataset": NAME, "config": "default", "split": "train"}]})
        offset, length = int(asked["offset"]), int(asked["length"])
        if length > 100:
            return self.send(422, {"error": "Parameter 'length' must not be greater than 100"})
        if offset and hub.failures:
            return self.send(hub.failures.pop(), {"error": "Try later."}, Retry_After=0)
        hub.pages.append((offset, length))
        rows = [{"row_idx": n, "row": dict(row), "truncated_cells": []} for n, row in enumerate(hub.rows)][offset:][
            :length
        ]
        for entry in sorted(rows, key=lambda entry: -len(entry["row"]["text"])):
            if sum(len(one["row"]["text"]) for one in rows) > hub.most_bytes:
                entry["row"]["text"], entry["truncated_cells"] = entry["row"]["text"][:100], ["text"]
        reply = {"rows": rows, "num_rows_total": len(hub.rows), "num_rows_per_page": 100, "partial": hub.partial}
        return self.send(200, reply, X_Revision="f" * 40)
