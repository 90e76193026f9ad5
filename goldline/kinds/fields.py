"""Find a kind's fields among the columns of a user's file, and convert them to text.

Nothing here rejects a record. What is wrong with a value is recorded in fact columns, which the kind's pandera schema
then checks (see `goldline.schemas.rows.checks`).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous
from goldline.errors import InputError
from goldline.sources.cells import as_id, as_text, is_invalid_utf8, is_nested
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, log_warning
from goldline.sources.readers.records import Records, read_records

BLANK_PATTERN = r"^[\s\p{Z}\p{Cf}]*$"
"""Matches text that has only whitespace and invisible format characters."""


@dataclass(frozen=True)
class Field:
    """One value that a kind reads from each record, such as a question or its gold query."""

    name: str
    aliases: tuple[str, ...] = ()
    """Other names that the field's column may have, in lower case."""
    required: bool = False
    """Whether a file must have this column. By default a record must also have a value in it."""
    alternative: str | tuple[str, ...] | None = None
    """The name of another field, or of several, whose column is accepted in place of this required one."""
    may_be_blank: bool = False
    """Whether a blank value is kept. Otherwise it counts as missing."""
    stored: bool = True
    """Whether the published rows have this field."""
    trimmed: bool = False
    """Whether whitespace around the value is removed, as suits a name or a label."""
    nested: bool = False
    """Whether the value may be a list or an object, which is then kept as JSON text."""
    text_only_aliases: tuple[str, ...] = ()
    """Aliases that mean something else when they hold a list or an object, as `sql` does in Spider."""
    column: str | None = None
    """The column that the recipe chose for this field. It replaces the field's name and aliases."""
    fallbacks: tuple[str, ...] = ()
    """Names that may mean something else. The first that is present is read, unless the name or an alias is."""
    may_be_list: bool = False
    """Whether the value may be a list of texts, which is then kept as JSON text."""
    default: str | None = None
    """The value for a record that has none."""
    missing_message: str = "{}"
    """What to say about a file that lacks this field's column. `{}` stands for the usual message."""
    identifying: bool = True
    """Whether the value is part of the hash that serves as the id of a record without one."""
    part_of: str | None = None
    """The field that the kind assembles from this one and others.

    Such a field's column also stays one of the user's own, and it identifies only records that lack the other field.
    """
    nested_pattern: str | None = None
    """A regular expression. Even without `nested`, the value may be a list or an object whose JSON text matches it."""

    @property
    def column_names(self) -> tuple[str, ...]:
        """The normalized names of the columns that can hold this field."""
        return (normalize_name(self.column),) if self.column else (self.name, *self.aliases, *self.fallbacks)


@dataclass(frozen=True)
class SelectedFields:
    """A batch of consecutive records from one file, divided into the kind's fields and the user's other columns."""

    table: pa.Table
    """`position`, each field as text (null where blank), and `problem`, which says why a record could not be read.

    A batch with bad values also has fact columns, so concatenate batches with `promote_options="default"`.
    """
    user_columns: dict[str, pa.Array]
    """The columns that hold no field."""


def normalize_name(column: str) -> str:
    """Return a column's name without case or surrounding spaces, which is how names are compared."""
    return column.strip().casefold()


def read_fields(
    path: Path,
    name: str,
    fields: Sequence[Field],
    columns: Mapping[str, str],
    options: ReadOptions = DEFAULT_OPTIONS,
    warn: Warn = log_warning,
) -> Iterator[SelectedFields]:
    """Read a file in batches. `columns` maps a field to its column, where the field's own names don't find it."""
    seen: dict[str, None] = {}
    for records in read_records(path, name, options, warn):
        seen |= dict.fromkeys(records.table.column_names)
        yield select_fields(records, name, fields, columns)
    check_columns(list(seen), name, fields, columns)


def check_columns(seen: Sequence[str], name: str, fields: Sequence[Field], columns: Mapping[str, str]) -> None:
    """Raise an error if the file `name` has no column for a required field. `seen` lists all the file's columns."""
    if not seen:
        return
    file_columns = set(map(normalize_name, seen))
    present = {field.name for field in fields if file_columns.intersection(_accepted_names(field, columns))}
    for field in fields:
        alternatives = field.alternative if isinstance(field.alternative, tuple) else (field.alternative,)
        is_needed = (field.required and present.isdisjoint(alternatives)) or field.name in columns
        if is_needed and field.name not in present:
            accepted = " or ".join(_accepted_names(field, columns))
            if isinstance(field.alternative, tuple) and field.name not in columns:
                accepted += f", and none {' or '.join(field.alternative)}"
            message = (
                f"no column holds the {field.name}: none is called {accepted}. "
                f"The file has: {', '.join(seen)}. Rename a column, or name it in the recipe's source, as in "
                f"`columns: {{{field.name}: COLUMN}}` (for an audit, --column {field.name}=COLUMN)."
            )
            raise InputError(f"{name}: {field.missing_message.format(message)}")


def select_fields(records: Records, file: str, fields: Sequence[Field], columns: Mapping[str, str]) -> SelectedFields:
    """Pick each field's column out of a batch of records, and convert it to text.

    `file` is the file's name for messages. `columns` maps a field to its column, where its own names don't find it.
    """
    source_columns = {
        name: contiguous(column) for name, column in zip(records.table.column_names, records.table.columns, strict=True)
    }
    user_columns = dict(source_columns)
    selected = {"position": pa.arange(records.first_position, records.first_position + len(records.problems))}
    facts: dict[str, pa.Array] = {}
    for field in fields:
        accepted_names = _choose_names(field, columns, source_columns)
        # Several columns can hold one field, as when some records say `query` and others say `sql`.
        candidates: dict[str, pa.Array] = {}
        kept_blanks: list[pa.Array] = []
        for name, column in source_columns.items():
            if normalize_name(name) not in accepted_names:
                continue
            if not field.part_of:
                user_columns.pop(name, None)
            text = as_id(column) if field.name in ("id", "task_id") else as_text(column)
            if field.name != "id" and (is_binary := is_invalid_utf8(column)) is not None:
                _record_fact(facts, f"{field.name}:binary_column", is_binary, name)
            if not field.nested and pc.any(nested := _find_unwanted_nesting(field, column, text)).as_py():
                if normalize_name(name) in field.text_only_aliases and field.name not in columns:
                    user_columns[name] = pc.if_else(nested, text, None)
                else:
                    _record_fact(facts, f"{field.name}:nested_column", nested, name)
                text = pc.if_else(nested, None, text)
            if field.trimmed:
                text = pc.utf8_trim_whitespace(text)
            is_blank = pc.match_substring_regex(text, BLANK_PATTERN)
            if pc.any(is_blank).as_py():
                if field.may_be_blank:
                    kept_blanks.append(text)
                text = pc.if_else(is_blank, None, text)
            candidates[name] = text
        values = _merge_candidates(field, candidates, records, file)
        if field.default is not None:
            values = values.fill_null(field.default)
        selected[field.name] = pc.coalesce(values, *kept_blanks) if kept_blanks else values
    return SelectedFields(pa.table(selected | {"problem": records.problems} | facts), user_columns)


def find_copied_columns(names: Iterable[str], fields: Sequence[Field], columns: Mapping[str, str]) -> dict[str, str]:
    """Map each field that is `part_of` another to the user's column among `names` that it is read from."""
    field_by_column = {
        name: field.name for field in fields if field.part_of for name in _accepted_names(field, columns)
    }
    return {field_by_column[normalize_name(name)]: name for name in names if normalize_name(name) in field_by_column}


def _choose_names(field: Field, columns: Mapping[str, str], present: Iterable[str]) -> tuple[str, ...]:
    """Return the names of the columns to read a field from: its own names, or else its first fallback."""
    accepted = _accepted_names(field, columns)
    if not field.fallbacks:
        return accepted
    present_names = set(map(normalize_name, present))
    names = tuple(name for name in accepted if name in present_names)
    return tuple(name for name in names if name not in field.fallbacks) or names[:1]


def _find_unwanted_nesting(field: Field, column: pa.Array, text: pa.Array) -> pa.Array:
    """Return which cells hold an object, or a list that the field doesn't take."""
    nested = is_nested(column)
    if pattern := r'^\[\s*["\]]' if field.may_be_list else field.nested_pattern:
        return pc.and_not(nested, pc.match_substring_regex(text, pattern).fill_null(False))
    return nested


def _record_fact(facts: dict[str, pa.Array], fact: str, is_affected: pa.Array, source_column: str) -> None:
    """Set a fact to the source column's name for the affected records, unless an earlier column has set it."""
    names = pc.if_else(is_affected, source_column, None)
    facts[fact] = pc.coalesce(facts[fact], names) if fact in facts else names


def _merge_candidates(field: Field, candidates: Mapping[str, pa.Array], records: Records, file: str) -> pa.Array:
    """Take each record's value from whichever column has one. Raises an error if two columns disagree."""
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    merged = pa.nulls(len(records.problems), pa.string())
    for name, values in candidates.items():
        conflict = pc.index(pc.not_equal(merged, values), True).as_py()
        if conflict >= 0:
            first_name = next(other for other, column in candidates.items() if column[conflict].is_valid)
            raise InputError(
                f'{file}: "{first_name}" and "{name}" could each be the {field.name}, and they differ at position '
                f"{records.first_position + conflict}. Remove one, or choose in the recipe's source, as in "
                f"`columns: {{{field.name}: {first_name}}}`."
            )
        merged = pc.coalesce(merged, values)
    return merged


def _accepted_names(field: Field, columns: Mapping[str, str]) -> tuple[str, ...]:
    """Return the column names to look for. A column that `columns` gives to another field is not among them."""
    if field.name in columns:
        return (normalize_name(columns[field.name]),)
    taken = set(map(normalize_name, columns.values()))
    return tuple(name for name in field.column_names if name not in taken) or (field.name,)
