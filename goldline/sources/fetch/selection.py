"""Decide by their names which files in a folder, glob or archive are data."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from goldline.errors import InputError
from goldline.sources.streams import COMPRESSION_SUFFIXES

WILDCARD = re.compile(r"[*?[]")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")
ONE_RECORD_A_LINE_SUFFIX = ".ndjson"
"""Goldline names its own JSON Lines so. A .jsonl file of one line could also be taken for a misnamed document."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
PAGE_SUFFIXES = (".html", ".htm", ".xhtml")
WEB_ARCHIVE_SUFFIXES = (".warc", ".wet")
_MAX_NOTES = 2
"""This many text files beside other data are taken to be notes about it."""
_TABLE_SUFFIXES = (
    *JSON_LINES_SUFFIXES,
    ".json",
    ".csv",
    ".tsv",
    ".parquet",
    ".arrow",
    ".feather",
    *WEB_ARCHIVE_SUFFIXES,
)
_NON_DATA_SUFFIX = re.compile(
    r"\.(duckdb|sql|py|pyc|ipynb|sh|ya?ml|toml|lock|log|bak|crc|md5|sha256"
    r"|html?|pdf|docx?|xlsb?|pptx?|od[stp]|png|jpe?g|gif|svg|webp)"
)
_PROJECT_FILE_NAME = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|makefile)\b|_success$")
_BOILERPLATE_NAME = re.compile(
    r"(readme|licen[cs]e|copying|changelog)(\.(md|txt|rst))?|notice|authors|makefile|_success|thumbs\.db"
    r"|citation\.cff|state\.json|.*\.(crc|md5|sha256|pyc|lock)"
)
_DATABASE_SUFFIX = re.compile(r"\.(sqlite3?|db)(-wal|-shm|-journal)?")
_SPLIT_WORDS = {
    "train": "train",
    "test": "test|eval|evaluation|heldout|holdout",
    "validation": "val|valid|validation|dev",
}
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


def is_boilerplate(name: str) -> bool:
    """Return whether a file is one that comes with many datasets and never holds records, such as a README."""
    base_name = PurePosixPath(name).name.lower()
    return base_name in _METADATA_FILE_NAMES or _BOILERPLATE_NAME.fullmatch(base_name) is not None


def is_table_name(name: str) -> bool:
    """Return whether a file is visible, has the extension of a table, and is not known to hold only metadata."""
    return not is_hidden(name) and get_format_suffix(name) in _TABLE_SUFFIXES and _may_be_data(name)


def is_web_file(name: str) -> bool:
    """Return whether a file is named like an HTML page or a web archive."""
    return get_format_suffix(name) in PAGE_SUFFIXES + WEB_ARCHIVE_SUFFIXES


def is_database(name: str | Path) -> bool:
    """Return whether a file is named like an SQLite database or its journal."""
    return _DATABASE_SUFFIX.fullmatch(get_format_suffix(str(name))) is not None


def guess_split(path: str) -> str | None:
    """Return the split that a file's name mentions, or else the one that its nearest parent folder mentions."""
    for name in reversed(path.split("/")):
        camel_case_separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        words = re.findall(r"[a-z]+", camel_case_separated.lower())
        for split, pattern in _SPLIT_WORDS.items():
            if any(re.fullmatch(f"({pattern})(s|ing)?(set|data)?", word) for word in words):
                return split
    return None


def select_data_files(names: Iterable[str]) -> FileSelection:
    """Separate data files from other files. If there are tables, text files are assumed to be notes about them."""
    visible = sorted(name for name in names if not is_hidden(name))
    # `datasets` saves a state.json beside each dataset_info.json. Anywhere else, a state.json may be data.
    state_files = {
        name.replace("dataset_info.json", "state.json") for name in visible if name.endswith("dataset_info.json")
    }
    data = [name for name in visible if _may_be_data(name) and name not in state_files]
    if any(get_format_suffix(name) in _TABLE_SUFFIXES + WORKBOOK_SUFFIXES for name in data):
        data = [name for name in data if get_format_suffix(name) not in DOCUMENT_SUFFIXES]
    return FileSelection(data, skipped=sorted(set(visible) - set(data)))


def select_documents(names: Iterable[str], source_name: str) -> list[str]:
    """Return the sorted names of the text files to read as documents.

    If there are also tables, the text files are assumed to be notes about them, and the result is empty. If there are
    too many text files for that to be likely, this raises an `InputError` that asks the user to choose.
    """
    visible = sorted(name for name in names if not is_hidden(name))
    documents = [name for name in visible if get_format_suffix(name) in DOCUMENT_SUFFIXES]
    tables = list(filter(is_table_name, visible))
    if not tables:
        has_workbook = any(get_format_suffix(name) in WORKBOOK_SUFFIXES for name in visible)
        return [] if has_workbook and all(map(is_boilerplate, documents)) else documents
    if sum(map(_may_be_data, documents)) > max(len(tables), _MAX_NOTES):
        raise InputError(
            f"{source_name}: there are both documents ({format_names(documents, 2)}) and tables "
            f"({format_names(tables, 2)}) here. Choose with a pattern such as **/*{get_format_suffix(documents[-1])} "
            f"or **/*{get_format_suffix(tables[0])}, or list both."
        )
    return []


def select_pages(names: Iterable[str], has_extractor: bool) -> list[str]:
    """Return the sorted names of the HTML files to read as documents.

    Beside tables or many text files, they are taken to be a rendering of those, unless the source names an extractor
    or has web archives too.
    """
    visible = sorted(name for name in names if not is_hidden(name))
    pages = [name for name in visible if get_format_suffix(name) in PAGE_SUFFIXES]
    if has_extractor or any(get_format_suffix(name) in WEB_ARCHIVE_SUFFIXES for name in visible):
        return pages
    text_count = sum(get_format_suffix(name) in DOCUMENT_SUFFIXES and _may_be_data(name) for name in visible)
    has_tables = any(is_table_name(name) or get_format_suffix(name) in WORKBOOK_SUFFIXES for name in visible)
    return [] if has_tables or text_count > min(_MAX_NOTES, len(pages) - 1) else pages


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
    return not _PROJECT_FILE_NAME.match(base_name) and not _NON_DATA_SUFFIX.fullmatch(suffix) and not is_database(name)
