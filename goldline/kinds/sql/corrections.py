"""A file of reviewed corrections and keep-or-drop decisions, by row id."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from goldline.engine import marks
from goldline.errors import InputError, suggest
from goldline.kinds.fields import Field, read_fields

DECISIONS = ("keep", "drop")
FIELDS = (
    Field("id", ("row_id", "question_id"), required=True),
    Field("decision"),
    Field("gold_sql", ("query", "sql")),
    Field("note", ("comment",)),
)


@dataclass(frozen=True)
class Correction:
    where: str
    id: str
    """A row's id, or `SOURCE:ID`."""
    decision: str | None
    gold_sql: str | None
    note: str | None


def read_corrections(path: Path, name: str) -> list[Correction]:
    found: dict[str, Correction] = {}
    for record in (record for picked in read_fields(path, name, FIELDS, {}) for record in picked.table.to_pylist()):
        where, decision = f"{name}, position {record['position']}", (record["decision"] or "").strip().lower()
        if problem := record["problem"] or (None if record["id"] else "it has no id"):
            raise InputError(f"{where}: {problem}. Mend or remove this correction.")
        if decision and decision not in DECISIONS:
            raise InputError(f'{where}: the decision can\'t be "{decision}". {suggest(decision, DECISIONS)}')
        if not decision and not record["gold_sql"]:
            raise InputError(f"{where}: the correction changes nothing. Give it a `decision` or a `gold_sql`.")
        if record["id"] in found:
            raise InputError(f'{where}: "{record["id"]}" is corrected twice. Keep one of the two.')
        found[record["id"]] = Correction(where, record["id"], decision or None, record["gold_sql"], record["note"])
    return list(found.values())


def apply(rows: pa.Table, corrections: Sequence[Correction]) -> pa.Table:
    """Put corrected gold in place, and drop what the review dropped. `first_sql` keeps the gold as it came."""
    found = list(_for_rows(rows, corrections))
    before = rows["gold_sql"].to_pylist()
    changed = [bool(one and one.gold_sql) for one in found]

    def texts(values: Iterator[str | None]) -> pa.Array:
        return pa.array(list(values), pa.string())

    rows = marks.with_columns(
        rows,
        first_sql=rows["gold_sql"],
        gold_sql=texts((one and one.gold_sql) or sql for one, sql in zip(found, before, strict=True)),
        # A stored answer belongs to the gold that was replaced.
        gold_answer=texts(
            None if new else old for new, old in zip(changed, rows["gold_answer"].to_pylist(), strict=True)
        ),
        decision=texts(one.decision if one else None for one in found),
    )
    dropped = texts((one.note or "Dropped in review.") if one and one.decision == "drop" else None for one in found)
    rows = marks.drop(rows, "filter", "reviewed", dropped)
    was = texts(f"the gold was: {sql}" if new else None for new, sql in zip(changed, before, strict=True))
    return marks.note(rows, "filter", "corrected", was)


def check_ids(rows: pa.Table, corrections: Sequence[Correction]) -> None:
    """Each correction must name exactly one of all the rows, and no row may have two."""
    named: dict[str, list[str]] = {one.id: [] for one in corrections}
    for source, row_id in _origins(rows) if corrections else ():
        names = [name for name in (row_id, f"{source}:{row_id}") if name in named]
        if len(names) > 1:
            raise InputError(f'The corrections name one row twice, as "{names[0]}" and "{names[1]}". Keep one.')
        for name in names:
            named[name].append(f"{source}:{row_id}")
    for one in corrections:
        if not named[one.id]:
            raise InputError(
                f'{one.where}: no row has the id "{one.id}". An id that is a hash changes with its record. '
                "Look it up with `goldline query`, or remove the correction."
            )
        if len(named[one.id]) > 1:
            raise InputError(f'{one.where}: "{one.id}" is in several sources. Write {" or ".join(named[one.id])}.')


def _for_rows(rows: pa.Table, corrections: Sequence[Correction]) -> Iterator[Correction | None]:
    by_id = {one.id: one for one in corrections}
    return (by_id.get(f"{source}:{row_id}") or by_id.get(row_id) for source, row_id in _origins(rows))


def _origins(rows: pa.Table) -> Iterator[tuple[str, str]]:
    return zip(rows["source"].to_pylist(), rows["row_id"].to_pylist(), strict=True)
