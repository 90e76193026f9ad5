"""The fields of a question, and a file of questions read without a recipe."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.errors import InputError, MissingFileError
from goldline.kinds.fields import Field, read_fields

FIELDS = (
    Field("id", ("question_id",)),
    Field("question", ("question_text",), required=True),
    Field("database", ("db_id", "database_name", "db"), required=True, trimmed=True),
    Field("gold_sql", ("query", "sql"), required=True, unless_nested=("sql",)),
    Field("evidence"),
    Field("difficulty", ("hardness",), trimmed=True),
    Field("gold_answer", nested=True),
)

NEVER_BLANK = ("question", "database")
"""A record without one of these is invalid. One without gold gets the audit's `no-gold`."""


def read_questions(path: Path, columns: Mapping[str, str] | None = None, optional: Collection[str] = ()) -> pa.Table:
    """Every record's `position` and fields, and its `problem` if it is invalid.

    `optional` names required fields that this caller can do without.
    """
    if not path.exists():
        raise MissingFileError(f"{path}: there is no such file. Check the path.")
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name one file of questions.")
    fields = [replace(field, required=False) if field.name in optional else field for field in FIELDS]
    table = pa.concat_tables(picked.table for picked in read_fields(path, str(path), fields, columns or {}))
    blanks = [
        pc.if_else(pc.is_null(table[name]), f"{name} is missing or blank", None)
        for name in NEVER_BLANK
        if name not in optional
    ]
    problems = pc.coalesce(table["problem"], *blanks)
    return table.drop_columns("problem").append_column("problem", problems).combine_chunks()
