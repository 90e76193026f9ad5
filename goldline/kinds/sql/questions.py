"""The fields of a text-to-SQL question, and how to read a file of questions without a recipe."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from goldline.errors import InputError, MissingFileError
from goldline.kinds.fields import Field
from goldline.kinds.validation import read_and_validate
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, log_warning

FIELDS = (
    Field("id", ("question_id",)),
    Field("question", ("question_text",), required=True),
    Field("database", ("db_id", "database_name", "db"), required=True, trimmed=True, fallbacks=("db_name",)),
    Field("gold_sql", ("query", "sql"), required=True, text_only_aliases=("sql",), may_be_list=True),
    Field("evidence", fallbacks=("instructions",)),
    Field("difficulty", ("hardness",), trimmed=True),
    Field("gold_answer", nested=True),
)


def read_question_file(
    path: Path,
    columns: Mapping[str, str] | None = None,
    optional: Collection[str] = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    warn: Warn = log_warning,
) -> pa.Table:
    """Read and validate a file of questions. Returns each record's `position`, its fields, and its `problem` or null.

    `columns` maps a field to its column, and `optional` names required fields that the caller can do without.
    """
    from goldline.schemas.rows.sql import record_schema

    if not path.exists():
        raise MissingFileError(f"{path}: there is no such file. Check the path.")
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name one file of questions.")
    fields = [replace(field, required=False) if field.name in optional else field for field in FIELDS]
    return read_and_validate(path, str(path), fields, record_schema(optional), columns, options, warn).combine_chunks()
