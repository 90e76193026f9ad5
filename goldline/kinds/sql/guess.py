"""Recognize a file of text-to-SQL questions, and find its databases, for `goldline init`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from goldline.gold.databases import EXTENSIONS
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.sql.questions import FIELDS

# A SELECT or WITH query, after any whitespace, comments and opening parentheses.
_QUERY_PATTERN = r"(\s|--[^\n]*\n|/\*.*?\*/|\()*(select\s.*\bfrom\b|with\s.*\bas\s*\(|select\s+[\d'(])"
_MAX_SEARCH_DEPTH = 4
_MAX_SEARCH_FOLDERS = 5000


def guess_questions(sample: Sample) -> Guess | None:
    """Propose how to read the sample as questions, or return None if it doesn't look like any.

    Each field is found by its usual names if possible, and otherwise by what the columns hold.
    """
    by_name = {field.name: sample.find_field(field) for field in FIELDS}
    query_columns = sample.matching(_QUERY_PATTERN)
    gold = by_name["gold_sql"]
    if query_columns and gold not in query_columns:
        gold = query_columns[0]
    if not gold or not (query_columns or (by_name["question"] and by_name["database"])):
        return None

    database_files = [path for folder in sample.near for path in _find_database_files(folder)]
    database = by_name["database"] or _find_database_column(sample, database_files)
    question = by_name["question"]
    if not question:
        prose_columns = sample.find_prose_columns(exclude=[*query_columns, database, by_name["evidence"]])
        question = prose_columns[0] if prose_columns else None
    if not question:
        return None

    chosen = {"question": question, "database": database, "gold_sql": gold}
    folder = _choose_database_folder(database_files, sample.values[database]) if database else None
    remark = ""
    if not database:
        remark = "No column names a database. Add one called db_id, with the SQLite file's name without its extension."
    elif not folder:
        remark = "The SQLite files of the questions were not found. Put them where `sql.databases` says."
    default_folder = sample.near[0] / "databases" if sample.near else "databases"
    return Guess(
        Fit.STRONG,
        columns={name: column for name, column in chosen.items() if column and column != by_name[name]},
        settings={"databases": folder or default_folder},
        group=lambda record: (record.get(database or ""), record.get(gold)),
        remark=remark,
    )


def _find_database_files(root: Path) -> Iterator[Path]:
    """Yield the SQLite files below a folder. The search is bounded, and skips hidden folders."""
    for folder, subfolders, names in islice(os.walk(root, followlinks=True), _MAX_SEARCH_FOLDERS):
        is_deepest = len(Path(folder).relative_to(root).parts) >= _MAX_SEARCH_DEPTH
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(EXTENSIONS))


def _find_database_column(sample: Sample, database_files: Sequence[Path]) -> str | None:
    """Return the first column in which some value is the name of one of the files."""
    database_names = {path.stem for path in database_files}
    for column, values in sample.values.items():
        if any(value.strip() in database_names for value in values):
            return column
    return None


def _choose_database_folder(database_files: Sequence[Path], names: Sequence[str]) -> Path | None:
    """Return the folder that holds the most of the named databases, as `NAME.sqlite` or `NAME/NAME.sqlite`."""
    wanted = {name.strip() for name in names}
    folders = Counter(
        path.parent.parent if path.parent.name == path.stem else path.parent
        for path in database_files
        if path.stem in wanted
    )
    return folders.most_common(1)[0][0] if folders else None
