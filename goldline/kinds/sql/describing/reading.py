"""Read a file of descriptions, in any of its forms, as a flat list of entries."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import yaml

from goldline.errors import InputError
from goldline.kinds.fields import Field, read_fields
from goldline.kinds.sql.describing.files import NESTED_SUFFIXES, DescriptionFile
from goldline.sources.readers.options import DEFAULT_OPTIONS, Warn

MAX_BYTES = 32 << 20
MAX_VALUES = 1_000_000
"""This stops a small YAML file whose aliases expand without end."""

DESCRIPTION_KEYS = ("description", "column_description", "table_description", "comment")
GLOSSARY_KEY = "glossary"
_NAME_FIELDS = (
    Field("database", ("db_id", "database_name", "db_name", "db")),
    Field("schema", ("table_schema", "schema_name")),
    Field("table", ("table_name",)),
    Field("column", ("column_name",)),
    Field("name"),
)
_TABLE_FIELDS = (*_NAME_FIELDS[:-1], Field("description", DESCRIPTION_KEYS[1:], required=True))
_CONTAINER_KEYS = ("table_metadata", "databases", "tables", "columns", "models", "seeds", "snapshots")
"""The keys whose lists or mappings hold the described things. The last three are dbt's."""
_BIRD_NAME = "original_column_name"


class Entry(NamedTuple):
    """One description, with the names that lead to it, such as a table's and a column's."""

    names: tuple[str, ...]
    text: str


def read_entries(file: DescriptionFile, warn: Warn) -> list[Entry]:
    """Return the file's descriptions that aren't blank."""
    path = file.path
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: this is over {MAX_BYTES >> 20} MiB, too much for descriptions. Check the path.")
    if file.table is not None:
        entries = list(_read_bird_file(path, file.table, warn))
    elif path.suffix.lower() in NESTED_SUFFIXES:
        entries = _read_nested(path)
    else:
        entries = list(_read_table(path, warn))
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    return [Entry(names, text.encode(errors="replace").decode()) for names, text in entries if text.strip()]


def _read_bird_file(path: Path, table: str, warn: Warn) -> Iterator[Entry]:
    """Join each column's full name, description and description of values, apart from those that say nothing new."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        # BIRD's own folders mix the two encodings, so no one setting could read them.
        warn(f"{path}: this is not UTF-8, so it was read as Windows-1252.")
        text = content.removeprefix(b"\xef\xbb\xbf").decode("windows-1252", errors="replace")
    rows = csv.reader(io.StringIO(text, newline=""))
    header = [name.strip().lower() for name in next(rows, [])]
    if _BIRD_NAME not in header:
        raise InputError(f"{path}: the first line has no {_BIRD_NAME}. Save it as BIRD's files are, with commas.")
    for row in rows:
        record = {name: cell.strip() for name, cell in zip(header, row, strict=False)}
        name = record.get(_BIRD_NAME, "")
        parts = {_normalize_text(name): "", "": ""}
        for key in ("column_name", "column_description", "value_description"):
            parts.setdefault(_normalize_text(record.get(key, "")), record.get(key, ""))
        yield Entry((table, name), "; ".join(filter(None, parts.values())))


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _read_table(path: Path, warn: Warn) -> Iterator[Entry]:
    """Read a file in any source format that has one record for each description."""
    for batch in read_fields(path, str(path), _TABLE_FIELDS, {}, DEFAULT_OPTIONS, warn):
        for record in batch.table.to_pylist():
            if record["problem"]:
                raise InputError(f"{path}, position {record['position']}: {record['problem']}. Fix this description.")
            names = (record[field.name] for field in _TABLE_FIELDS[:-1])
            yield Entry(tuple(filter(None, names)), record["description"] or "")


def _read_nested(path: Path) -> list[Entry]:
    content = path.read_bytes()
    try:
        # YAML's base loader keeps names and texts such as `no` and `007` as they are written.
        value = json.loads(content) if path.suffix.lower() == ".json" else yaml.load(content, yaml.BaseLoader)
        entries = list(islice(_flatten(value, ()), MAX_VALUES + 1))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise InputError(f"{path}: this can't be read as {path.suffix[1:].upper()}: {problem}. Fix it.") from None
    if len(entries) > MAX_VALUES:
        raise InputError(f"{path}: this has over {MAX_VALUES:,} values, too many for descriptions. Check the path.")
    return entries


def _flatten(value: object, names: tuple[str, ...], is_record: bool = False) -> Iterator[Entry]:
    """Yield the texts in a nested value, and a blank entry for every other value, so that all of them are counted.

    A mapping's keys are names, unless it is a record: an item of a list, or a mapping with one of `_CONTAINER_KEYS`.
    """
    yield Entry(names, value if isinstance(value, str) and value not in ("null", "~") else "")
    if isinstance(value, list):
        for item in value:
            yield from _flatten(item, (*names, *_list_own_names(item)), is_record=bool(_list_own_names(item)))
    elif isinstance(value, dict):
        containers = {key: value[key] for key in _CONTAINER_KEYS if isinstance(value.get(key), list | dict)}
        if isinstance(value.get("sources"), list) and not names:
            # The name of one of dbt's sources need not be that of a schema.
            sources = [source for source in value["sources"] if isinstance(source, dict) and "tables" in source]
            containers |= {f"source {number}": source["tables"] for number, source in enumerate(sources)}
        for content in containers.values():
            yield from _flatten(content, names)
        for key, content in value.items():
            if not (is_record or containers) or key == GLOSSARY_KEY:
                yield from _flatten(content, (*names, str(key)))
            elif key in DESCRIPTION_KEYS:
                yield from _flatten(content, names)
            elif not is_record and key not in containers and isinstance(content, dict):
                yield from _flatten(content, (*names, str(key)))


def _list_own_names(item: object) -> list[str]:
    """Return the names that a record gives itself, from the outermost to the innermost."""
    if not isinstance(item, dict):
        return []
    values = (next((item[key] for key in field.column_names if item.get(key)), None) for field in _NAME_FIELDS)
    return [str(value) for value in values if isinstance(value, str | int)]
