"""A corpus for the text benchmarks, gathered from the prose, source code and documentation on a machine."""

import gzip
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

SUFFIXES = {".py", ".pyi", ".pyx", ".h", ".hpp", ".c", ".cpp", ".cuh", ".rs", ".js", ".ts", ".pm", ".pod", ".tcl"}
SUFFIXES |= {".txt", ".md", ".rst", ".tex", ".html", ".cmake", ".vim", ".gz", ".jsonl"}
LONGEST = 200_000


def _texts(path: Path) -> list[str]:
    try:
        content = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        texts = (
            [json.loads(line)["text"] for line in content.split("\n") if line] if path.suffix == ".jsonl" else [content]
        )
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return []
    return [text[at : at + LONGEST] for text in texts if "\0" not in text for at in range(0, len(text), LONGEST)]


def documents(folders: Sequence[Path]) -> Iterator[str]:
    """Each text once, the folders' HTML after all the rest."""
    paths = [
        Path(root, name) for folder in folders for root, _, names in sorted(os.walk(folder)) for name in sorted(names)
    ]
    seen = set()
    for path in sorted((path for path in paths if path.suffix in SUFFIXES), key=lambda path: path.suffix == ".html"):
        for text in _texts(path):
            key = hashlib.sha256(" ".join(text.lower().split()).encode()).digest()
            if len(text.strip()) >= 200 and key not in seen:
                seen.add(key)
                yield text


def gather(folders: Sequence[Path], size: int) -> list[bytes]:
    """Lines of JSON that take `size` bytes, in an order that makes any part of them a fair sample."""
    lines, total = [], 0
    for number, text in enumerate(documents(folders)):
        lines.append(line_of(f"d{number}", text))
        if (total := total + len(lines[-1])) >= size:
            return sorted(lines, key=lambda line: hashlib.sha256(line[:64]).digest())
    raise SystemExit(f"These folders hold {total:,} bytes of distinct text, and {size:,} are needed. Name more.")


def line_of(name: str, text: str) -> bytes:
    return json.dumps({"id": name, "text": text}, ensure_ascii=False).encode() + b"\n"


def snippets(lines: Iterable[bytes], count: int, size: int) -> Iterator[bytes]:
    """`count` distinct documents of `size` characters, cut from the lines' texts."""
    seen = set[str]()
    for line in lines:
        text = " ".join(json.loads(line)["text"].split())
        for piece in (text[at : at + size] for at in range(0, len(text) - size, size)):
            if piece.isascii() and piece.lower() not in seen:
                seen.add(piece.lower())
                yield line_of(f"s{len(seen)}", piece)
                if len(seen) == count:
                    return
