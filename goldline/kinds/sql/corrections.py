"""Read and apply a corrections file, in which a reviewer replaces gold queries and keeps or drops rows by id."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError, suggest
from goldline.kinds.fields import Field, read_fields
from goldline.kinds.validation import read_and_validate
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, ignore_warning

if TYPE_CHECKING:
    from goldline.store.dataset import Dataset

CORRECTIONS_ROLE = CORRECTIONS_LABEL = "corrections"
DECISIONS = ("keep", "drop")
FIELDS = (
    Field("id", ("row_id", "question_id"), required=True),
    Field("decision"),
    Field("gold_sql", ("query", "sql"), may_be_list=True),
    Field("note", ("comment",)),
)


@dataclass(frozen=True)
class Correction:
    """One record of a corrections file."""

    location: str
    """The record's file and position, for messages."""
    id: str
    """The id of the row to correct, or `SOURCE:ID`."""
    decision: str | None
    """`keep`, `drop`, or None to let the audit decide."""
    gold_sql: str | None
    note: str | None

    def to_record(self) -> dict[str, str]:
        """Return the correction as a record of a corrections file."""
        return {field.name: value for field in FIELDS if (value := getattr(self, field.name))}


def warn_about_corrections(path: Path, name: str, options: ReadOptions, warn: Warn) -> None:
    """Give the reader's warnings, and name the columns that have no effect, since a reviewer may have edited them."""
    batches = read_fields(path, name, FIELDS, {}, options, warn)
    if unused := sorted({column for batch in batches for column in batch.user_columns}):
        used = ", ".join(field.name for field in FIELDS)
        warn(f"{name}: these columns correct nothing: {format_names(unused)}. A correction consists of {used}.")


def read_corrections(path: Path, name: str, options: ReadOptions) -> list[Correction]:
    """Read a corrections file, which messages call `name`. Any invalid record is an error."""
    from goldline.schemas.rows.checks import default_record_schema

    schema = default_record_schema([field.name for field in FIELDS], required=["id"])
    corrections: dict[str, Correction] = {}
    for record in read_and_validate(path, name, FIELDS, schema, None, options, ignore_warning).to_pylist():
        location = f"{name}, position {record['position']}"
        row_id = record["id"]
        decision = (record["decision"] or "").strip().lower()
        if record["problem"]:
            raise InputError(f"{location}: {record['problem']}. Fix or remove this correction.")
        if decision and decision not in DECISIONS:
            raise InputError(f'{location}: the decision can\'t be "{decision}". {suggest(decision, DECISIONS)}')
        if not decision and not record["gold_sql"]:
            raise InputError(f"{location}: the correction changes nothing. Give it a `decision` or a `gold_sql`.")
        if row_id in corrections:
            raise InputError(f'{location}: "{row_id}" is corrected twice. Keep one of the two.')
        corrections[row_id] = Correction(location, row_id, decision or None, record["gold_sql"], record["note"])
    return list(corrections.values())


def read_stored_corrections(dataset: "Dataset") -> list[Correction]:
    """Read the corrections that a dataset version was built with."""
    paths = dataset.paths(CORRECTIONS_ROLE)
    return read_corrections(paths[0], str(paths[0]), DEFAULT_OPTIONS) if paths else []


def apply_corrections(rows: pa.Table, corrections: Sequence[Correction]) -> pa.Table:
    """Replace the corrected gold queries, and drop the rows that the reviewer dropped.

    The rows get two new columns: `original_gold_sql`, the original gold query, and the reviewer's `decision`.
    """
    by_id = {correction.id: correction for correction in corrections}
    matches = [by_id.get(qualified_id) or by_id.get(row_id) for row_id, qualified_id in _list_row_ids(rows)]
    new_gold = strings([match.gold_sql if match else None for match in matches])
    is_replaced = new_gold.is_valid()
    original_gold = rows["gold_sql"]
    rows = marks.with_columns(
        rows,
        original_gold_sql=original_gold,
        gold_sql=pc.coalesce(new_gold, original_gold),
        # A stored answer belongs to the query that was replaced, and so does the reasoning that led to it.
        gold_answer=pc.if_else(is_replaced, None, rows["gold_answer"]),
        reasoning=pc.if_else(is_replaced, None, rows["reasoning"]),
        decision=strings([match.decision if match else None for match in matches]),
    )
    rows = marks.drop(rows, "filter", "reviewed", strings([_explain_drop(match) for match in matches]))
    notes = strings([f"the gold was: {sql}" for sql in original_gold.to_pylist()])
    return marks.note(rows, "filter", "corrected", pc.if_else(is_replaced, notes, None))


def check_correction_ids(rows: pa.Table, corrections: Sequence[Correction]) -> None:
    """Raise an error unless each correction names exactly one of the dataset's rows, and no row has two."""
    if not corrections:
        return
    matched_rows: dict[str, list[str]] = {correction.id: [] for correction in corrections}
    for row_id, qualified_id in _list_row_ids(rows):
        if row_id in matched_rows and qualified_id in matched_rows:
            raise InputError(f'The corrections name one row twice, as "{row_id}" and "{qualified_id}". Keep one.')
        for name in (row_id, qualified_id):
            if name in matched_rows:
                matched_rows[name].append(qualified_id)
    for correction in corrections:
        matches = matched_rows[correction.id]
        if not matches:
            raise InputError(
                f'{correction.location}: no row has the id "{correction.id}". If the id is a hash of the record, it '
                "changes when the record does. Look it up with `goldline query`, or remove the correction."
            )
        if len(matches) > 1:
            raise InputError(
                f'{correction.location}: "{correction.id}" is in several sources. Write {" or ".join(matches)}.'
            )


def _explain_drop(correction: Correction | None) -> str | None:
    """Return the ledger detail for a correction that drops its row, or else None."""
    if correction and correction.decision == "drop":
        return correction.note or "Dropped in review."
    return None


def _list_row_ids(rows: pa.Table) -> Iterator[tuple[str, str]]:
    """Yield the two names by which a correction can refer to each row: its id, and `SOURCE:ID`."""
    for source, row_id in zip(rows["source"].to_pylist(), rows["row_id"].to_pylist(), strict=True):
        yield row_id, f"{source}:{row_id}"
