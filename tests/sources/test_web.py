"""Reading HTML pages, and WARC and WET archives."""

import gzip
import json
import zlib

import pytest

import goldline
from goldline.commands.init.command import write_first_recipe
from goldline.errors import InputError
from goldline.progress import SILENT
from goldline.sources.readers.options import ReadOptions
from goldline.sources.readers.records import read_records

ARTICLE = (
    "The café by the ferry – the oldest on the island – opens at six, and serves coffee until the last boat leaves."
)
PAGE = f"""<!doctype html><html><head><title>Ferry</title><link rel="canonical" href="https://a.example/ferry">
<meta property="article:published_time" content="2024-05-01"><script>var x = 1;</script></head>
<body><nav><a href="/">Home</a></nav><article><p>{ARTICLE}</p></article><footer>Imprint</footer></body></html>"""


def warc_record(record_type, url, block, content_type="application/http; msgtype=response"):
    headers = f"WARC-Type: {record_type}\r\nWARC-Target-URI: {url}\r\nWARC-Date: 2024-06-01T00:00:00Z\r\n"
    headers += f"Content-Type: {content_type}\r\nContent-Length: {len(block)}\r\n"
    return f"WARC/1.0\r\n{headers}\r\n".encode() + block + b"\r\n\r\n"


def response(url, body, *headers, status="200 OK", content_type="text/html; charset=utf-8"):
    head = "\r\n".join([f"HTTP/1.1 {status}", f"Content-Type: {content_type}", *headers, "", ""])
    return warc_record("response", url, head.encode() + body)


def read_texts(path):
    return [text for records in read_records(path) for text in records.table["text"].to_pylist()]


def test_a_page_is_read_however_the_server_encoded_it(tmp_path):
    packed = gzip.compress(PAGE.encode())
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)
    records = [
        response("a", PAGE.encode()),
        response("a", PAGE.encode("cp1252"), content_type="TEXT/HTML; charset=ISO-8859-1"),
        response("a", PAGE.encode(), content_type="text/html; charset=none"),
        response("a", PAGE.encode(), content_type="application/xhtml+xml"),
        response("a", PAGE.encode() + "é".encode()[:1]).replace(b"</html>", b"<!--   "),
        response("a", packed, "Content-Encoding: gzip"),
        response("a", zlib.compress(PAGE.encode()), "Content-Encoding: deflate"),
        response("a", chunked, "Content-Encoding: gzip", "Transfer-Encoding: chunked"),
        # Some crawlers store the decoded body under the original headers.
        response("a", PAGE.encode(), "Content-Encoding: gzip", "Transfer-Encoding: chunked"),
        warc_record("resource", "a", PAGE.encode(), "text/html"),
        warc_record("conversion", "a", ARTICLE.encode(), "text/plain"),
    ]
    (tmp_path / "plain.warc").write_bytes(b"".join(records))
    (tmp_path / "packed.warc.gz").write_bytes(b"".join(map(gzip.compress, records)))
    assert read_texts(tmp_path / "plain.warc") == read_texts(tmp_path / "packed.warc.gz") == [ARTICLE] * len(records)


@pytest.mark.parametrize(
    ("head", "encoding", "content_type"),
    [
        ("", "utf-8", "text/html"),
        ("", "utf-8", "text/html; charset=ISO-8859-1"),
        ('<meta charset="iso-8859-2">', "iso-8859-2", "text/html"),
        ('<?xml version="1.0"?><head><title/><script src="a.js"/></head>', "utf-8", "application/xhtml+xml"),
    ],
)
def test_a_page_with_one_accent_is_not_left_to_a_guess(tmp_path, head, encoding, content_type):
    text = "The café opens at six." if encoding == "utf-8" else "He is called Łukasz."
    (tmp_path / "a.warc").write_bytes(response("a", f"{head}<p>{text}</p>".encode(encoding), content_type=content_type))
    assert read_texts(tmp_path / "a.warc") == [text]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, pack):
    (tmp_path / "cut.warc").write_bytes(pack(b"".join(response(str(n), PAGE.encode() * n) for n in range(40)))[:-200])
    with pytest.raises(InputError, match=r"cut\.warc: the file is damaged or cut short"):
        read_texts(tmp_path / "cut.warc")


@pytest.mark.parametrize("extractor", ["resiliparse", "trafilatura"])
def test_every_response_and_page_of_a_folder_has_a_ledger_line(corpus, extractor):
    crawl = corpus.folder / "crawl"
    crawl.mkdir()
    records = [
        warc_record(
            "request", "https://b.example/@ann", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"
        ),
        response("<https://b.example/@ann>", PAGE.replace(ARTICLE, ARTICLE[::-1]).encode()),
        *(response(f"gone{n}", PAGE.encode(), status="404 Not Found") for n in range(20)),
        response("logo", b"\x89PNG", content_type="image/png"),
        warc_record("revisit", "again", b""),
    ]
    (crawl / "crawl.warc").write_bytes(b"".join(records))
    (crawl / "ferry.html").write_text(PAGE, encoding="cp1252")
    (crawl / "app.HTM.gz").write_bytes(gzip.compress(b"<html><script>start()</script></html>"))
    dataset = corpus.build(sources=[{"path": "crawl", "extractor": extractor}])

    assert dataset.rows("train", ["id", "text", "url", "date"]).to_pylist() == [
        {"id": "ferry.html", "text": ARTICLE, "url": "https://a.example/ferry", "date": "2024-05-01"},
        {
            "id": "https://b.example/%40ann",
            "text": ARTICLE[::-1],
            "url": "https://b.example/@ann",
            "date": "2024-06-01T00:00:00Z",
        },
    ]
    details = {
        line["row_id"]: line["detail"] for line in dataset.ledger().to_pylist() if line["reason"] == "not-a-page"
    }
    assert len(details) == 23
    assert details["app.HTM.gz"] == f"{extractor} finds no main text in the page."
    assert details["gone0"] == "The server answered with status 404."
    assert details["logo"] == "It is not a web page, but image/png."


def test_pages_beside_many_text_files_are_still_skipped_with_a_warning(corpus):
    (corpus.folder / "notes").mkdir()
    for n in range(3):
        (corpus.folder / f"notes/{n}.md").write_text(f"Note number {n}.")
        (corpus.folder / f"notes/{n}.html").write_text(PAGE)
    dataset = corpus.build(sources="notes")
    assert dataset.ledger()["row_id"].to_pylist() == ["0.md", "1.md", "2.md"]
    assert "0.html" in dataset.warnings[0]


def test_real_pages_go_from_init_to_an_english_corpus_and_a_new_threshold_extracts_nothing(
    shared_data, tmp_path, monkeypatch
):
    recipe = tmp_path / "recipe.yaml"
    write_first_recipe(str(shared_data / "web"), recipe, None, SILENT, ReadOptions())
    overrides = {"tokenizer.train": 300}
    dataset = goldline.build(recipe, workers=1, overrides=overrides)
    assert {source.name: source.records for source in dataset.manifest.sources} == {
        "html": 50,
        "c4_demo.jsonl": 300,
        "warcfile.warc.gz": 16,
        "whirlwind.warc.gz": 1,
        "whirlwind.warc.wet.gz": 1,
    }
    assert [step.name for step in dataset.cleaning()] == ["language", "quality: gopher", "quality: fineweb", "mask"]
    assert "Escopete" not in json.dumps(dataset.rows("train")["text"].to_pylist())  # That page is in Aragonese.

    monkeypatch.setattr("goldline.tasks.validate.chunks.ValidateChunks.run", lambda *_: pytest.fail("read again"))
    stricter = goldline.build(
        recipe, workers=1, overrides=overrides | {"clean.1.quality": {"gopher": {"min_words": 300}}}
    )
    assert stricter.manifest.reasons["quality"] > dataset.manifest.reasons["quality"]
