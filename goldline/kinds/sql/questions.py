"""The fields of a text-to-SQL question, and how to read a file of questions without a recipe."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError, MissingFileError
from goldline.gold.clock import ClockTime
from goldline.gold.databases import EXTENSIONS, is_database_file
from goldline.gold.engines.database import Database, Place
from goldline.gold.engines.postgres.address import ServerAddress
from goldline.gold.engines.scripts import SCRIPT_COLUMN, Script
from goldline.kinds.fields import Field
from goldline.kinds.validation import may_fail_default_schema, read_all_records, validate_records
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, log_warning

DATABASE_FIELD = Field(
    "database",
    ("db_id", "database_name", "db"),
    required=True,
    trimmed=True,
    fallbacks=("db_name",),
    missing_message="{} If all questions are about one database, give its file or its full address as the databases.",
)
SCRIPT_FIELD = Field(
    SCRIPT_COLUMN,
    required=True,
    fallbacks=("sql_context", "context", "schema", "db_schema", "ddl"),
    missing_message="`sql.databases` is missing. Give it, or --databases, the path of a folder or a SQLite file, or a "
    "PostgreSQL address.\nWithout that, each record needs its own CREATE TABLE statements, but {}",
)
FIELDS = (
    Field("id", ("question_id",)),
    Field("question", ("question_text",), required=True, fallbacks=("sql_prompt",)),
    DATABASE_FIELD,
    Field("gold_sql", ("query", "sql"), required=True, text_only_aliases=("sql",), may_be_list=True),
    Field("evidence", fallbacks=("instructions",)),
    Field("difficulty", ("hardness",), trimmed=True),
    Field("gold_answer", nested=True),
    Field("reasoning", nested=True, identifying=False),
)
"""The fields of a question that names its database."""


def choose_fields(places: Sequence[Place | str]) -> tuple[Field, ...]:
    """Return the fields of questions whose databases are in these places. A string is a URL.

    With one database, a record need not name it. With no place at all, each record carries a script instead.
    """
    if not places:
        return _replace_database_field(SCRIPT_FIELD)
    return make_fields_with_default(_name_database(places[0]) if len(places) == 1 else None)


def make_fields_with_default(database: str | None) -> tuple[Field, ...]:
    """Return the fields of questions that are about this database unless they name another."""
    return _replace_database_field(replace(DATABASE_FIELD, required=False, default=database)) if database else FIELDS


def _replace_database_field(replacement: Field) -> tuple[Field, ...]:
    return tuple(replacement if field is DATABASE_FIELD else field for field in FIELDS)


def _name_database(place: Place | str) -> str | None:
    """Return the name of the one database that a place is, or None for a folder, an archive or a whole server."""
    if isinstance(place, ServerAddress):
        return place.database or None
    if isinstance(place, Path):
        # A mistyped file counts too, so that the error is about its path and not about a missing column.
        return place.stem if is_database_file(place) or not place.exists() else None
    path = PurePosixPath(unquote(urlsplit(place).path))
    return path.stem if path.suffix.lower() in EXTENSIONS else None


def name_scripts(rows: pa.Table) -> pa.Table:
    """Give rows that carry scripts the column `database`, with a name that is the same for the same script."""
    if SCRIPT_COLUMN not in rows.column_names:
        return rows
    names = [Script(text).name if text else None for text in rows[SCRIPT_COLUMN].to_pylist()]
    return marks.with_columns(rows, database=strings(names))


def list_script_databases(rows: pa.Table, now: ClockTime | None) -> dict[str, Database]:
    """Return the database of each script that these rows carry, by its name."""
    pairs = zip(rows["database"].to_pylist(), rows[SCRIPT_COLUMN].to_pylist(), strict=True)
    return {name: Database(Script(text), now=now) for name, text in pairs if text}


def read_question_file(
    path: Path,
    columns: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    warn: Warn = log_warning,
    fields: Sequence[Field] = FIELDS,
) -> pa.Table:
    """Read and validate a file of questions. Returns each record's `position`, its fields, and its `problem` or null.

    `columns` maps a field to its column, and `optional` names required fields that the caller can do without.
    """
    if not path.exists():
        raise MissingFileError(f"{path}: there is no such file. Check the path.")
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name one file of questions.")
    fields = [replace(field, required=False) if field.name in optional else field for field in fields]
    records = read_all_records(path, str(path), fields, columns, options, warn)
    schema = None
    if may_fail_default_schema(records, fields):  # To import pandera would add a tenth to the time of a small audit.
        from goldline.schemas.rows.sql import record_schema

        schema = record_schema([field.name for field in fields], optional)
    return name_scripts(validate_records(records, fields, schema).combine_chunks())
