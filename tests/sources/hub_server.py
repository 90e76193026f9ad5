"""A local fake of the Hugging Face Hub's file API and dataset viewer, which serves one dataset."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

REPOSITORY = "made-up/notes"


class Hub(ThreadingHTTPServer):
    """The server. A test sets its attributes to decide what it serves and how it fails."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        """The files of each commit, by its hash. The last commit is `main`."""
        self.files_down = False
        """Whether the file API answers 503."""
        self.rows = []
        """The rows that the viewer serves."""
        self.partial = False
        """Whether the viewer says that it has only the first rows of the dataset."""
        self.failures = []
        """HTTP statuses that the viewer answers with before it serves a page after the first."""
        self.pages = []
        """The offset and length of each page that the viewer has served."""
        self.max_page_bytes = 10**9
        """The viewer truncates the longest cells of a page that is larger than this."""

    def commit(self, files):
        """Add a commit that has these files, and return its hash."""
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
            return self.serve_viewer(url.path, dict(parse_qsl(url.query)))
        if self.server.files_down:
            return self.send(503)
        _, is_known_dataset, rest = unquote(url.path).partition(f"/datasets/{REPOSITORY}")
        if not is_known_dataset:
            return self.send(404, X_Error_Code="RepoNotFound")
        endpoint, revision, file_path = (*rest.lstrip("/").split("/", 2), "", "")[:3]
        commit = list(self.server.commits)[-1] if revision in ("", "main") else revision
        if commit not in self.server.commits:
            return self.send(404, X_Error_Code="RevisionNotFound")
        return self.serve_files(endpoint, commit, file_path)

    do_HEAD = do_POST = do_GET

    def serve_files(self, endpoint, commit, file_path):
        files = self.server.commits[commit]
        listing = [
            {"type": "file", "path": path, "size": len(content), "oid": commit} for path, content in files.items()
        ]
        if endpoint in ("", "revision"):
            return self.send(
                200, {"id": REPOSITORY, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
            )
        if endpoint == "paths-info":
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requested_paths = [path for key, path in parse_qsl(body) if key == "paths"]
            return self.send(200, [file for file in listing if file["path"] in requested_paths])
        if endpoint == "tree" and not file_path:
            return self.send(200, listing)
        if endpoint != "resolve" or file_path not in files:
            return self.send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        content = files[file_path]
        tag = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()  # The Hub sends git's hash.
        if byte_range := self.headers.get("Range"):
            start, _, last = byte_range.removeprefix("bytes=").partition("-")
            return self.send(206, content[int(start) : int(last or len(content)) + 1])
        return self.send(200, content, ETag=f'"{tag}"', X_Repo_Commit=commit)

    def serve_viewer(self, path, query):
        hub = self.server
        if path == "/splits":
            return self.send(200, {"splits": [{"dataset": REPOSITORY, "config": "default", "split": "train"}]})
        offset, length = int(query["offset"]), int(query["length"])
        if length > 100:
            return self.send(422, {"error": "Parameter 'length' must not be greater than 100"})
        if offset and hub.failures:
            return self.send(hub.failures.pop(), {"error": "Try later."}, Retry_After=0)
        hub.pages.append((offset, length))
        rows = [{"row_idx": n, "row": dict(row), "truncated_cells": []} for n, row in enumerate(hub.rows)]
        rows = rows[offset : offset + length]
        for entry in sorted(rows, key=lambda entry: -len(entry["row"]["text"])):
            if sum(len(other["row"]["text"]) for other in rows) > hub.max_page_bytes:
                entry["row"]["text"], entry["truncated_cells"] = entry["row"]["text"][:100], ["text"]
        reply = {"rows": rows, "num_rows_total": len(hub.rows), "num_rows_per_page": 100, "partial": hub.partial}
        return self.send(200, reply, X_Revision="f" * 40)
