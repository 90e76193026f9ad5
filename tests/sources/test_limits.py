"""Input that exceeds a limit is rejected, without using much memory, disk or time."""

import gzip
import io
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

from goldline import InputError
from goldline.progress import SILENT
from goldline.sources.fetch.http import download
from goldline.sources.fetch.locate import locate
from goldline.sources.readers.records import read_records
from tests.corpus import documents
from tests.shop import start_python

BUILD_WITH_RESOURCE_LIMITS = """
import resource, sys, goldline
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
resource.setrlimit(resource.RLIMIT_FSIZE, (400 << 20,) * 2)
for path in sys.argv[1:]:
    try:
        recipe = path if path.endswith("yaml") else {"name": "n", "kind": "text", "sources": path}
        goldline.build(recipe, store="store", workers=1)
    except goldline.InputError as error:
        print(error)
"""


def write_sparse_file(path, start):
    """Write a file of 3 GB that begins with `start`, and takes only a few blocks of disk."""
    with path.open("wb") as file:
        file.write(start + b"x" * 5000)
        file.truncate(3 << 30)


@pytest.mark.slow
def test_decompression_bombs_and_huge_lines_are_rejected_at_the_default_limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mebibyte = gzip.compress(b"x" * (1 << 20))
    (tmp_path / "bomb.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a"}\n' * 20) + mebibyte * 10_000)
    (tmp_path / "bomb.txt.gz").write_bytes(mebibyte * 10_000)
    (tmp_path / "bomb.csv.zst").write_bytes(pa.compress(b"text\n" + b"x" * (1 << 24), "zstd", asbytes=True) * 600)
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", bytes(100 << 20))
    aliases = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]\n" for n in range(1, 12))
    (tmp_path / "aliases.yaml").write_text(f"k0: &k0 x\n{aliases}")
    (tmp_path / "deep.yaml").write_text("name: " + "[" * 3000)
    (tmp_path / "deep.json").write_text("[" * 100_000)
    write_sparse_file(tmp_path / "huge.yaml", b"name: ")
    expected = dict.fromkeys(
        ("bomb.jsonl.gz", "bomb.txt.gz", "bomb.csv.zst", "bomb.zip"), "more than 200 times its size"
    )
    expected |= {"aliases.yaml": "200,000 values", "deep.yaml": "nested too deeply", "huge.yaml": "4,194,304 bytes"}
    expected |= {"deep.json": "nested more than 200 deep"}
    for name, start in {"line.jsonl": b'{"text": "a"}\n{"text": "', "cell.csv": b"id,text\n1,"}.items():
        write_sparse_file(tmp_path / name, start)
        expected[name] = "more than 268,435,456 bytes"
    output_lines = start_python(BUILD_WITH_RESOURCE_LIMITS, *expected).communicate()[0].splitlines()
    for (name, message), line in zip(expected.items(), output_lines, strict=True):
        assert name in line
        assert message in line


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("a.jsonl", '{"text": "a"}\n' * 20 + '{"text": "%s"}\n', "RECORD_BYTES"),
        ("a.csv", "id,text\n1,%s\n", "RECORD_BYTES"),
        ("a.json", '[{"text": "%s"}]', "RECORD_BYTES"),
        ("a.json", '{"data": [{"text": "%s"}]}', "DOCUMENT_BYTES"),
    ],
)
def test_a_limit_error_names_the_variable_that_raises_the_limit(tmp_path, monkeypatch, name, text, limit):
    (path := tmp_path / name).write_text(text % ("x" * 3_000_000))
    monkeypatch.setenv(f"GOLDLINE_MOST_{limit}", "1000000")
    with pytest.raises(InputError, match=f"{name}: .* more than 1,000,000 bytes.*GOLDLINE_MOST_{limit}"):
        list(read_records(path))
    monkeypatch.setenv(f"GOLDLINE_MOST_{limit}", "4000000")
    assert "x" * 3_000_000 in next(iter(read_records(path))).table["text"].to_pylist()


def test_a_record_that_is_nested_too_deeply_invalidates_only_its_own_row(corpus):
    nested = (f'{{"id": "{n}", "text": "Deep {n}.", "more": {"[" * n}{"]" * n}}}' for n in (200, 201, 50_000))
    lines = corpus.build([*documents([1]), *nested]).ledger().to_pylist()
    assert [line["detail"] for line in lines] == [None, None, *["values are nested more than 200 deep"] * 2]


@pytest.mark.parametrize("member", ["../out.json", "/tmp/out.json", "a/../../out.json", "..\\out.json", "link"])
def test_a_tar_cannot_write_outside_its_folder(tmp_path, member):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        info = tarfile.TarInfo(member)
        if member == "link":
            info.type, info.linkname = tarfile.SYMTYPE, str(tmp_path)
        for header in (info, tarfile.TarInfo("link/out.json")):
            archive.addfile(header, io.BytesIO())
    with pytest.raises(InputError, match=r"outside the archive|is a link"):
        locate("a.tar", tmp_path, tmp_path / "cache")
    assert not [*tmp_path.rglob("out.json")]


@pytest.mark.parametrize("content_length", [None, 10**13])
def test_an_endless_or_huge_download_is_stopped_and_deleted(tmp_path, monkeypatch, content_length):
    class EndlessHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if content_length:
                self.send_header("Content-Length", content_length)
            self.end_headers()
            with suppress(OSError):
                while self.wfile.write(bytes(1 << 16)):
                    pass

    if not content_length:
        monkeypatch.setenv("GOLDLINE_MOST_DOWNLOAD_BYTES", "1000000")
    with ThreadingHTTPServer(("127.0.0.1", 0), EndlessHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match=r"/all.json: the download has more than"):
            download(f"http://127.0.0.1:{server.server_port}/all.json", tmp_path, None, SILENT)
        server.shutdown()
    assert not [*tmp_path.rglob("part")]
