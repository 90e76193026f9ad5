"""Gather a corpus for the text benchmarks from the prose, source code and documentation on this machine."""

import gzip
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

SUFFIXES = {".py", ".pyi", ".pyx", ".h", ".hpp", ".c", ".cpp", ".cuh", ".rs", ".js", ".ts", ".pm", ".pod", ".tcl"}
SUFFIXES |= {".txt", ".md", ".rst", ".tex", ".html", ".cmake", ".vim", ".gz", ".jsonl"}
MIN_DOCUMENT_CHARS = 200
MAX_DOCUMENT_CHARS = 200_000


def gather_lines(folders: Sequence[Path], size: int) -> list[bytes]:
    """Return at least `size` bytes of JSON lines, shuffled so that any slice of them is a fair sample."""
    lines = []
    total_bytes = 0
    for number, text in enumerate(_distinct_documents(folders)):
        line = _json_line(f"d{number}", text)
        lines.append(line)
        total_bytes += len(line)
        if total_bytes >= size:
            return sorted(lines, key=lambda line: hashlib.sha256(line[:64]).digest())
    raise SystemExit(
        f"These folders hold {total_bytes:,} bytes of distinct text, but {size:,} are needed. "
        "Add more folders, or lower CORPUS_BYTES."
    )


def cut_snippets(lines: Iterable[bytes], count: int, length: int) -> Iterator[bytes]:
    """Cut the documents in `lines` into up to `count` distinct ASCII documents of `length` characters each."""
    seen = set[str]()
    for line in lines:
        text = " ".join(json.loads(line)["text"].split())
        for start in range(0, len(text) - length, length):
            snippet = text[start : start + length]
            if snippet.isascii() and snippet.lower() not in seen:
                seen.add(snippet.lower())
                yield _json_line(f"s{len(seen)}", snippet)
                if len(seen) == count:
                    return


def _distinct_documents(folders: Sequence[Path]) -> Iterator[str]:
    """Yield each document in the folders once, ignoring case and spacing. HTML files come after all the others."""
    paths = [
        Path(root, name) for folder in folders for root, _, names in sorted(os.walk(folder)) for name in sorted(names)
    ]
    text_paths = [path for path in paths if path.suffix in SUFFIXES]
    seen = set()
    for path in sorted(text_paths, key=lambda path: path.suffix == ".html"):
        for text in _read_documents(path):
            digest = hashlib.sha256(" ".join(text.lower().split()).encode()).digest()
            if len(text.strip()) >= MIN_DOCUMENT_CHARS and digest not in seen:
                seen.add(digest)
                yield text


def _read_documents(path: Path) -> list[str]:
    """Return the texts in a file, with long ones cut into several. An unreadable or binary file gives none."""
    try:
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        if path.suffix == ".jsonl":
            texts = [json.loads(line)["text"] for line in content.decode().split("\n") if line]
        else:
            texts = [content.decode()]
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return []
    return [
        text[start : start + MAX_DOCUMENT_CHARS]
        for text in texts
        if "\0" not in text
        for start in range(0, len(text), MAX_DOCUMENT_CHARS)
    ]


def _json_line(document_id: str, text: str) -> bytes:
    return json.dumps({"id": document_id, "text": text}, ensure_ascii=False).encode() + b"\n"
