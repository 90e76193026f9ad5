"""Change some values of a record while a file is copied, in the file's own format."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeAlias

import pyarrow as pa

from goldline.sources.readers.entries import Entry, TextLayout
from goldline.sources.readers.json_values import encode_json
from goldline.sources.readers.xlsx import SheetRow


@dataclass(frozen=True)
class Replacement:
    """A new value for one field of a record."""

    column_names: Sequence[str]
    """The names that the field's column may have, in lower case."""
    value: str | None


Changes: TypeAlias = Mapping[int, Sequence[Replacement]]
"""The replacements to make in a file's records, by position."""


def replace_in_record(record: Mapping[str, object], replacements: Sequence[Replacement]) -> dict[str, object]:
    """Return the record with the new values. Each goes to the columns that hold its field, or else to a blank one."""
    changed = dict(record)
    for replacement in replacements:
        names = [name for name in record if name.strip().casefold() in replacement.column_names]
        if replacement.value is not None:
            # An object is something other than a text field, as the parse tree in Spider's `sql` column is.
            names = [name for name in names if not isinstance(record[name], dict)]
            names = [name for name in names if record[name]] or names[:1] or [replacement.column_names[0]]
        changed |= dict.fromkeys(names, replacement.value)
    return changed


def replace_in_text(entry: Entry, layout: TextLayout, replacements: Sequence[Replacement]) -> str:
    """Return the text of a JSON, CSV or TSV record with the new values."""
    if not isinstance(entry.value, dict):
        return entry.text
    record = replace_in_record(entry.value, replacements)
    line_ending = entry.text[len(entry.text.rstrip("\r\n")) :]
    if not layout.delimiter:
        return encode_json(record) + line_ending
    cells = [record.get(name or f"column_{number}") for number, name in enumerate(layout.columns, 1)]
    text = io.StringIO()
    csv.writer(text, delimiter=layout.delimiter).writerow(cells)
    return text.getvalue().removesuffix("\r\n") + line_ending


def replace_in_sheet_row(row: SheetRow, names: Sequence[str], replacements: Sequence[Replacement]) -> SheetRow:
    """Return a sheet's row with the new values as text cells. `names` are the names of its columns."""
    old = dict.fromkeys(names) | dict(zip(names, row.values, strict=False))
    new = replace_in_record(old, replacements)
    cells = [*row.cells, *[SimpleNamespace(value=None)] * (len(names) - len(row.cells))]
    for index, name in enumerate(names):
        if new[name] != old[name]:
            cells[index] = SimpleNamespace(value=new[name], number_format="General", data_type="s")
    return row._replace(cells=cells)


def replace_in_batch(batch: pa.RecordBatch, start: int, changes: Changes) -> pa.RecordBatch:
    """Return a batch, whose first row is at position `start`, with the new values."""
    positions = range(start, start + batch.num_rows)
    if not any(position in changes for position in positions):
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    names = {name for position in positions for change in changes.get(position, ()) for name in change.column_names}
    affected = batch.select([name for name in columns if name.strip().casefold() in names])
    records = [
        replace_in_record(record, changes.get(position, ()))
        for position, record in zip(positions, affected.to_pylist(), strict=True)
    ]
    for field in affected.schema:
        values = [record[field.name] for record in records]
        if pa.types.is_list(field.type):
            values = [[value] if isinstance(value, str) else value for value in values]
        columns[field.name] = pa.array(values, field.type)
    return pa.record_batch(list(columns.values()), batch.schema)
