"""Finding a kind's fields among the columns of a user's file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous
from goldline.errors import InputError
from goldline.sources.cells import as_id, as_text, is_nested, is_not_text
from goldline.sources.readers.records import BAD_TEXT, Records, read_records

BLANK = r"^[\s\p{Z}\p{Cf}]*$"


@dataclass(frozen=True)
class Field:
    name: str
    aliases: tuple[str, ...] = ()
    """In lower case."""
    required: bool = False
    """A file with no such column is an error."""
    instead: str | None = None
    """Another field whose column will do in place of a required one."""
    may_be_blank: bool = False
    """A blank value stays as it is, where it would otherwise count as missing."""
    stored: bool = True
    """The dataset's rows have it."""
    trimmed: bool = False
    """A name or a label: spaces around it are no part of it."""
    nested: bool = False
    """May hold a list or an object, which is kept as JSON text."""
    unless_nested: tuple[str, ...] = ()
    """Aliases that mean something else where they hold a list or an object."""
    column: str | None = None
    """Where the recipe says that it is, in place of its names."""

    @property
    def known_as(self) -> tuple[str, ...]:
        return (_key(self.column),) if self.column else (self.name, *self.aliases)


@dataclass(frozen=True)
class SelectedFields:
    """Consecutive records of one file."""

    table: pa.Table
    """`position`, each field as text (null where blank), and `problem`: why the record can't be used."""
    extras: dict[str, pa.Array]
    """The columns that no field took."""


def read_fields(path: Path, name: str, fields: Sequence[Field], columns: Mapping[str, str]) -> Iterator[SelectedFields]:
    """Read a file in batches. `columns` names the column of a field that its aliases don't find."""
    seen: dict[str, None] = {}
    for records in read_records(path, name):
        seen |= dict.fromkeys(records.table.column_names)
        yield select_fields(records, name, fields, columns)
    check_columns(list(seen), name, fields, columns)


def check_columns(seen: Sequence[str], name: str, fields: Sequence[Field], columns: Mapping[str, str]) -> None:
    """`seen` are the columns of a whole file."""
    found = {field.name for field in fields if set(_names(field, columns)) & set(map(_key, seen))}
    for field in fields:
        wanted = _names(field, columns)
        needed = (field.required and field.instead not in found) or field.name in columns
        if seen and needed and field.name not in found:
            raise InputError(
                f"{name}: no column holds the {field.name}: none is called {' or '.join(wanted)}. "
                f"The file has: {', '.join(seen)}. Rename one, or name it in the recipe's source, as in "
                f"`columns: {{{field.name}: COLUMN}}` (for an audit, --column {field.name}=COLUMN)."
            )


def select_fields(records: Records, file: str, fields: Sequence[Field], columns: Mapping[str, str]) -> SelectedFields:
    table = records.table
    given = {name: contiguous(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    extras, problems = dict(given), records.problems
    picked = {"position": pa.arange(records.first, records.first + len(problems))}
    for field in fields:
        candidates, blanks = {}, []
        for name in (name for name in given if _key(name) in _names(field, columns)):
            text, nested = (as_id if field.name in ("id", "task_id") else as_text)(given[name]), is_nested(given[name])
            extras.pop(name, None)
            if field.name != "id" and (undecoded := is_not_text(given[name])) is not None:
                problems = pc.coalesce(problems, pc.if_else(undecoded, f'"{name}" {BAD_TEXT}', None))
            if not field.nested and pc.any(nested).as_py():
                if _key(name) in field.unless_nested and field.name not in columns:
                    extras[name] = pc.if_else(nested, text, None)
                else:
                    problem = f'"{name}" holds a list or an object, not text'
                    problems = pc.coalesce(problems, pc.if_else(nested, problem, None))
                text = pc.if_else(nested, None, text)
            text = pc.utf8_trim_whitespace(text) if field.trimmed else text
            candidates[name] = text
            if pc.any(blank := pc.match_substring_regex(text, BLANK)).as_py():
                candidates[name] = pc.if_else(blank, None, text)
                blanks += [text] if field.may_be_blank else []
        agreed = _agreed(field, candidates, records, file)
        picked[field.name] = pc.coalesce(agreed, *blanks) if blanks else agreed
    return SelectedFields(pa.table(picked | {"problem": problems}), extras)


def _agreed(field: Field, candidates: Mapping[str, pa.Array], records: Records, file: str) -> pa.Array:
    """Each record's value from whichever column has one."""
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    merged = pa.nulls(len(records.problems), pa.string())
    for name, values in candidates.items():
        if (row := pc.index(pc.not_equal(merged, values), True).as_py()) >= 0:
            other = next(other for other, column in candidates.items() if column[row].is_valid)
            raise InputError(
                f'{file}: "{other}" and "{name}" could each be the {field.name}, and they differ at position '
                f"{records.first + row}. Remove one, or choose in the recipe's source, as in "
                f"`columns: {{{field.name}: {other}}}`."
            )
        merged = pc.coalesce(merged, values)
    return merged


def _names(field: Field, columns: Mapping[str, str]) -> tuple[str, ...]:
    if field.name in columns:
        return (_key(columns[field.name]),)
    taken = set(map(_key, columns.values()))
    return tuple(name for name in field.known_as if name not in taken) or (field.name,)


def _key(name: str) -> str:
    return name.strip().casefold()
