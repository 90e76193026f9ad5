"""Which files of a folder, glob or archive are data."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from goldline.errors import InputError
from goldline.sources.streams import COMPRESSED

LINES = (".jsonl", ".ndjson", ".jsonlines")
_DATA = (*LINES, ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
WILDCARD = re.compile(r"[*?[]")
PROSE = (".txt", ".md", ".markdown", ".rst")
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|makefile)\b|_success$")
_BOOKKEEPING = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "desktop.ini")
_OTHER = re.compile(
    r"\.((sqlite3?|db)(-wal|-shm|-journal)?|duckdb|sql|py|pyc|ipynb|sh|ya?ml|toml|lock|log|bak|crc|md5|sha256"
    r"|html?|pdf|docx?|xlsx?|pptx?|od[stp]|png|jpe?g|gif|svg|webp)"
)


def suffix_of(name: str) -> str:
    """The extension, in lower case, below that of a compression."""
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in COMPRESSED else path.suffix


def is_hidden(name: str) -> bool:
    return any(part.startswith((".", "~$")) or part == "__MACOSX" for part in PurePosixPath(name).parts)


def _may_be_data(name: str) -> bool:
    base, suffix = PurePosixPath(name).name.lower(), suffix_of(name)
    if suffix in _DATA:
        return base not in _BOOKKEEPING
    return not (_PAPERWORK.match(base) or _OTHER.fullmatch(suffix) or base in _BOOKKEEPING)


def choose(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The data files, and the others that aren't hidden. Prose beside tables is taken for notes on them."""
    visible = sorted(name for name in names if not is_hidden(name))
    # The state that `datasets` saves beside its own notes.
    states = {name.replace("dataset_info.json", "state.json") for name in visible if name.endswith("dataset_info.json")}
    data = [name for name in visible if _may_be_data(name) and name not in states]
    if any(suffix_of(name) in _DATA for name in data):
        data = [name for name in data if suffix_of(name) not in PROSE]
    return data, sorted(set(visible) - set(data))


def prose_among(names: Iterable[str], where: str) -> list[str]:
    """The files that are documents: all the prose, unless there are tables, on which it is then taken for notes."""
    visible = sorted(name for name in names if not is_hidden(name))
    prose = [name for name in visible if suffix_of(name) in PROSE]
    tables = [name for name in visible if suffix_of(name) in _DATA and _may_be_data(name)]
    if tables and sum(map(_may_be_data, prose)) > max(len(tables), 2):
        raise InputError(
            f"{where}: there are both documents ({format_names(prose, 2)}) and tables ({format_names(tables, 2)}) here. "
            f"Choose with a pattern such as **/*{suffix_of(prose[-1])} or **/*{suffix_of(tables[0])}, or list both."
        )
    return [] if tables else prose


def format_names(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
