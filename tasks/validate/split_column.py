"""Pin rows to the splits that a column of their file names, and notice such a column if the recipe ignores it."""

from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.kinds.fields import normalize_name
from goldline.schemas.recipe import BY_HASH, SPLIT_SPELLINGS
from goldline.sources.cells import as_id
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.records import Records
from goldline.tasks.results import SplitColumn

MIN_SPLIT_NAME_SHARE = 0.8
"""A column with any name is taken to name splits if this share of its values do."""
_MAX_SPLIT_NAME_BYTES = 40


def read_split_values(records: Records, column_name: str) -> pa.Array:
    """Return each record's value in the split column, trimmed and in lower case. A missing value is empty text."""
    columns = [
        as_id(records.table[name])
        for name in records.table.column_names
        if normalize_name(name) == normalize_name(column_name)
    ]
    values = pc.coalesce(*columns, pa.repeat("", len(records.problems)))
    # A record that can't be read has no value, not even a blank one.
    return pc.if_else(records.problems.is_null(), pc.utf8_lower(pc.utf8_trim_whitespace(values)), None)


def choose_pinned_splits(values: pa.Array, column: SplitColumn, file_name: str) -> pa.Array:
    """Return the split that each value pins its row to, or null for a row that is split by hash."""
    meanings = {"": BY_HASH} | SPLIT_SPELLINGS | dict(column.values)
    if unknown := [value for value in marks.count_values(values) if value not in meanings]:
        quoted = [f'"{value[:_MAX_SPLIT_NAME_BYTES]}"' for value in unknown]
        raise InputError(
            f'{file_name}: no split is known to be meant by {format_names(quoted)} in the column "{column.name}". '
            f"Map each value to train, validation, test or {BY_HASH}, as in `split_values: {{{quoted[0]}: test}}`."
        )
    splits = strings([None if split == BY_HASH else split for split in meanings.values()])
    return splits.take(pc.index_in(values, strings(list(meanings))))


def count_split_names(columns: Mapping[str, pa.Array]) -> dict[str, dict[str, int]]:
    """Count the rows that name each split, in every text column that seems to say which split a row belongs to."""
    counts_by_column = {}
    for name, texts in columns.items():
        is_called_split = "split" in name.lower()
        if not is_called_split and (pc.max(pc.binary_length(texts)).as_py() or 0) > _MAX_SPLIT_NAME_BYTES:
            continue
        values = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
        counts = marks.count_values(values.filter(pc.is_in(values, strings(list(SPLIT_SPELLINGS)))))
        filled_count = pc.sum(pc.not_equal(values, "")).as_py() or 0
        if counts and (is_called_split or sum(counts.values()) >= MIN_SPLIT_NAME_SHARE * filled_count):
            counts_by_column[name] = counts
    return counts_by_column


def names_splits(column_name: str, values: Iterable[str]) -> bool:
    """Return whether a column that `count_split_names` found does name splits, given its values in all records.

    A column that only ever says "valid" or "test" may well mean something else, unless it is called `split`.
    """
    return "split" in column_name.lower() or len({SPLIT_SPELLINGS.get(value) for value in values} - {None}) > 1


def describe_ignored_column(name: str, counts: Counter[str], pinned: str | None, file_names: list[str]) -> str | None:
    """Return the warning for a column that names splits, or None if the source's rows go where the column says."""
    splits = {SPLIT_SPELLINGS[value] for value in counts}
    if not names_splits(name, counts) or splits == {"train"} or (pinned not in (None, "train") and len(splits) == 1):
        return None
    outcome = f"all rows are pinned to {pinned}" if pinned else "rows are split by hash"
    return (
        f'{format_names(file_names, 3)}: the column "{name}" names splits: {marks.format_counts(counts)}. It is '
        f"ignored, and {outcome}. To follow it, give the source `split_column: {name}`."
    )
