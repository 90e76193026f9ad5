"""Write the values that a `map` function returned into a shard, as if they had been read from the source."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Indices, booleans, contiguous
from goldline.engine import marks, user_columns
from goldline.errors import InputError
from goldline.kinds.fields import Field, select_fields
from goldline.kinds.validation import find_problems
from goldline.sources.cells import as_text
from goldline.sources.readers.records import Records
from goldline.tasks.clean.editor import ShardEditor
from goldline.tasks.clean.user_calls import UserCalls


@dataclass(frozen=True)
class ColumnUpdate:
    """New values in one column, for the rows at some sorted indices. They may be of any type."""

    name: str
    indices: Indices
    values: pa.Array


@dataclass(frozen=True)
class UpdateOutcome:
    """What became of the updated rows, by their indices."""

    changed_columns: dict[int, list[str]]
    problems: dict[int, str]
    """Why each row would be invalid after its update. Such a row is left as it was."""


def apply_updates(
    editor: ShardEditor, calls: UserCalls, updates: Sequence[ColumnUpdate], function_name: str
) -> UpdateOutcome:
    """Convert the updates to text, validate the rows whose fields they change, and write those that are valid."""
    fields = {field.name: field for field in editor.kind.fields}
    updates_by_column = defaultdict[str, list[ColumnUpdate]](list)
    for update in updates:
        if update.name in ("id", calls.file_column):
            raise InputError(f"{function_name} changes `{update.name}`, which a row must keep. Leave it as it is.")
        own_column = calls.own_columns.get(update.name, update.name)
        updates_by_column[update.name if update.name in fields else editor.find_stored_name(own_column)].append(update)

    new_columns, is_changed = {}, {}
    for name, column_updates in updates_by_column.items():
        texts = [_to_cells(update.values, fields.get(name), function_name) for update in column_updates]
        is_set = _flag_rows(column_updates, len(editor.rows))
        old_column = editor.get_column(name)
        new_columns[name] = pc.replace_with_mask(old_column, booleans(is_set), pa.concat_arrays(texts))
        is_changed[name] = _find_differences(old_column, new_columns[name])

    field_changes = [flags for name, flags in is_changed.items() if name in fields]
    problems = _validate(editor, new_columns, np.any(field_changes, axis=0), function_name) if field_changes else {}
    is_valid = np.ones(len(editor.rows), bool)
    is_valid[list(problems)] = False
    changed_columns = defaultdict[int, list[str]](list)
    for name in sorted(new_columns):
        indices = np.flatnonzero(is_changed[name] & is_valid)
        editor.set_cells(name, indices, new_columns[name].take(indices))
        for index in indices.tolist():
            changed_columns[index].append(name.removeprefix(user_columns.PREFIX))
    copied = {editor.find_stored_name(column): updates_by_column[field] for field, column in editor.copies.items()}
    _update_column_types(editor, updates_by_column | copied, is_valid)
    return UpdateOutcome(changed_columns, problems)


def _to_cells(values: pa.Array, field: Field | None, function_name: str) -> pa.Array:
    """Convert values to text, and for a field also treat blanks and spaces as its reader does."""
    if field is None:
        return as_text(values)
    records = Records(0, pa.table({field.name: values}), pa.nulls(len(values), pa.string()))
    selected = select_fields(records, function_name, [field], {field.name: field.name}).table
    if f"{field.name}:nested_column" in selected.column_names:
        raise InputError(f"{function_name} returned a list or a dict for `{field.name}`. Return text instead.")
    return contiguous(selected[field.name])


def _flag_rows(updates: Sequence[ColumnUpdate], row_count: int) -> Flags:
    flags = np.zeros(row_count, bool)
    for update in updates:
        flags[update.indices] = True
    return flags


def _find_differences(old: pa.Array, new: pa.Array) -> Flags:
    differs = pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null()))
    return np.asarray(differs.to_numpy(zero_copy_only=False), bool)


def _validate(
    editor: ShardEditor, columns: dict[str, pa.Array], is_changed: Flags, function_name: str
) -> dict[int, str]:
    """Return the problem of each changed row that fails the kind's schema."""
    indices = np.flatnonzero(is_changed)
    if not len(indices):
        return {}
    records = marks.with_columns(editor.rows, **columns).select([field.name for field in editor.kind.fields])
    records = records.take(indices).append_column("problem", pa.nulls(len(indices), pa.string()))
    problems = zip(indices.tolist(), find_problems(records, editor.kind).to_pylist(), strict=True)
    return {index: f"After {function_name}, {problem}" for index, problem in problems if problem}


def _update_column_types(editor: ShardEditor, updates: dict[str, list[ColumnUpdate]], is_valid: Flags) -> None:
    """Set the types of the user's columns in this shard. A column's old type counts only if an old value is left."""
    old_types = {name.lower(): column_type for name, column_type in editor.column_types.items()}
    types: list[user_columns.ColumnTypes] = [dict.fromkeys(editor.column_types, "null")]
    for stored_name in editor.rows.column_names:
        if stored_name.startswith(user_columns.PREFIX):
            name, column_updates = stored_name.removeprefix(user_columns.PREFIX), updates.get(stored_name, [])
            types += [{name: user_columns.type_name(update.values)} for update in column_updates]
            is_replaced = _flag_rows(column_updates, len(editor.rows)) & is_valid
            if pc.any(editor.rows[stored_name].is_valid().filter(~is_replaced)).as_py():
                types.append({name: old_types[name.lower()]})
    editor.column_types = dict(user_columns.merge_types(types))
