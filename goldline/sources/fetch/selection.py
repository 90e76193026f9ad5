"""Decide by their names which files in a folder, glob or archive are data."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from goldline.errors import InputError
from goldline.sources.streams import COMPRESSION_SUFFIXES

WILDCARD = re.compile(r"[*?[]")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
_TABLE_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_NON_DATA_SUFFIX = re.compile(
    r"\.((sqlite3?|db)(-wal|-shm|-journal)?|duckdb|sql|py|pyc|ipynb|sh|ya?ml|toml|lock|log|bak|crc|md5|sha256"
    r"|html?|pdf|docx?|xlsx?|pptx?|od[stp]|png|jpe?g|gif|svg|webp)"
)
_PROJECT_FILE_NAME = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|makefile)\b|_success$")
_METADATA_FILE_NAMES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "desktop.ini")


class FileSelection(NamedTuple):
    """The sorted names of the data files, and of the files that were skipped. Hidden files are in neither list."""

    data: list[str]
    skipped: list[str]


def get_format_suffix(name: str) -> str:
    """Return a file's extension in lower case, ignoring compression. For `Data.CSV.gz` it is ".csv"."""
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in COMPRESSION_SUFFIXES else path.suffix


def is_hidden(name: str) -> bool:
    """Return whether any part of a path is a dot file, an Office lock file or macOS's archive metadata."""
    return any(part.startswith((".", "~$")) or part == "__MACOSX" for part in PurePosixPath(name).parts)


def select_data_files(names: Iterable[str]) -> FileSelection:
    """Separate data files from other files. If there are tables, text files are assumed to be notes about them."""
    visible = sorted(name for name in names if not is_hidden(name))
    # `datasets` saves a state.json beside each dataset_info.json. Anywhere else, a state.json may be data.
    state_files = {
        name.replace("dataset_info.json", "state.json") for name in visible if name.endswith("dataset_info.json")
    }
    data = [name for name in visible if _may_be_data(name) and name not in state_files]
    if any(get_format_suffix(name) in _TABLE_SUFFIXES for name in data):
        data = [name for name in data if get_format_suffix(name) not in DOCUMENT_SUFFIXES]
    return FileSelection(data, skipped=sorted(set(visible) - set(data)))


def select_documents(names: Iterable[str], source_name: str) -> list[str]:
    """Return the sorted names of the text files to read as documents.

    If there are also tables, the text files are assumed to be notes about them, and the result is empty. If there are
    too many text files for that to be likely, this raises an `InputError` that asks the user to choose.
    """
    visible = sorted(name for name in names if not is_hidden(name))
    documents = [name for name in visible if get_format_suffix(name) in DOCUMENT_SUFFIXES]
    tables = [name for name in visible if get_format_suffix(name) in _TABLE_SUFFIXES and _may_be_data(name)]
    if not tables:
        return documents
    if sum(map(_may_be_data, documents)) > max(len(tables), 2):
        raise InputError(
            f"{source_name}: there are both documents ({format_names(documents, 2)}) and tables "
            f"({format_names(tables, 2)}) here. Choose with a pattern such as **/*{get_format_suffix(documents[-1])} "
            f"or **/*{get_format_suffix(tables[0])}, or list both."
        )
    return []


def format_names(names: list[str], max_names: int = 8) -> str:
    """Join names for a message, as in "a, b and 3 more"."""
    listed = ", ".join(names[:max_names])
    if len(names) <= max_names:
        return listed
    return f"{listed} and {len(names) - max_names:,} more"


def _may_be_data(name: str) -> bool:
    """Return False for files that are known not to be data. A file with an unknown extension may be data."""
    base_name = PurePosixPath(name).name.lower()
    if base_name in _METADATA_FILE_NAMES:
        return False
    suffix = get_format_suffix(name)
    if suffix in _TABLE_SUFFIXES:
        return True
    return not _PROJECT_FILE_NAME.match(base_name) and not _NON_DATA_SUFFIX.fullmatch(suffix)
