"""Recognize a file of text-to-SQL questions, and find its databases, for `goldline init`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.alternatives import list_gold_queries
from goldline.gold.clock import freeze_clock
from goldline.gold.databases import EXTENSIONS
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import QueryError
from goldline.kinds.guessing import Fit, Guess, Sample, Suggestion
from goldline.kinds.sql.describing.guessing import suggest_descriptions
from goldline.kinds.sql.questions import FIELDS, SCRIPT_FIELD

_COMMENTS = r"\s|--[^\n]*\n|/\*.*?\*/"
# A SELECT or WITH query, after any whitespace, comments and opening parentheses. It may be the first in a list.
_QUERY_PATTERN = rf"""(\[\s*["'])?({_COMMENTS}|\()*(select[\s\\].*(\b|\\n)from\b|with\s.*\bas\s*\(|select\s+[\d'(])"""
_SCRIPT_PATTERN = rf"({_COMMENTS})*((pragma|begin|drop)\b.*?;\s*)?create\s+(table|schema|view|database)\s"
_MAX_SEARCH_DEPTH = 4
_MAX_SEARCH_FOLDERS = 5000
_MAX_FILES_TO_TRY = 50
_MAX_QUERIES_TO_TRY = 20


@dataclass(frozen=True)
class _Databases:
    """Where the questions' databases seem to be."""

    setting: object = None
    """The value of `sql.databases`, or None if the records carry scripts."""
    column: str | None = None
    """The column that holds each record's database name or script."""
    remark: str = ""


def guess_questions(sample: Sample) -> Guess | None:
    """Propose how to read the sample as questions, or return None if it doesn't look like any.

    Each field is found by its usual names if possible, and otherwise by what the columns hold.
    """
    by_name = {field.name: sample.find_field(field) for field in (*FIELDS, SCRIPT_FIELD)}
    query_columns, script_columns = sample.matching(_QUERY_PATTERN), sample.matching(_SCRIPT_PATTERN)
    gold = by_name["gold_sql"]
    if query_columns and gold not in query_columns:
        gold = query_columns[0]
    has_database = by_name["database"] or script_columns or "databases" in sample.settings
    if not gold or not (query_columns or (by_name["question"] and has_database)):
        return None

    queries = [sql for text in sample.values[gold] for sql in list_gold_queries(text)[:1]]
    script = by_name[SCRIPT_FIELD.name] if by_name[SCRIPT_FIELD.name] in script_columns else None
    name_column = None if by_name["database"] in script_columns else by_name["database"]
    databases = _find_databases(sample, name_column, script or next(iter(script_columns), None), queries)
    question = by_name["question"]
    if not question:
        taken = [*query_columns, *script_columns, databases.column, by_name["evidence"]]
        question = next(iter(sample.find_prose_columns(exclude=taken)), None)
    if not question:
        return None

    has_scripts = databases.setting is None
    database_field = SCRIPT_FIELD.name if has_scripts else "database"
    chosen = {"question": question, database_field: databases.column, "gold_sql": gold}
    group_column = "" if has_scripts else databases.column or ""
    suggestions = [] if "now" in sample.settings else _suggest_now(queries)
    if not has_scripts:
        names = {name.strip() for name in sample.values.get(databases.column or "", ())}
        suggestions += suggest_descriptions(sample.near, databases.setting, names)
    return Guess(
        Fit.STRONG,
        columns={name: column for name, column in chosen.items() if column and column != by_name[name]},
        settings={**({} if has_scripts else {"databases": databases.setting}), **sample.settings},
        group=lambda record: (record.get(group_column), record.get(gold)),
        remark=databases.remark,
        suggestions=suggestions,
    )


def _find_databases(sample: Sample, column: str | None, script: str | None, queries: Sequence[str]) -> _Databases:
    """Look for the files that `column` names, then for one file that the queries fit, and then take the `script`."""
    files = [path for folder in sample.near for path in _find_database_files(folder)]
    column = column or _find_database_column(sample, files)
    if "databases" in sample.settings:
        return _Databases(sample.settings["databases"], column)
    if column and (folder := _choose_database_folder(files, sample.values[column])):
        return _Databases(folder, column)
    if not column or len({name.strip() for name in sample.values[column]}) <= 1:
        fits = {file: _count_fitting_queries(file, queries) for file in files[:_MAX_FILES_TO_TRY]}
        best = [file for file, count in fits.items() if count == max(fits.values())]
        if len(best) > 1 and fits[best[0]]:
            remark = f"The queries fit both {best[0].name} and {best[1].name}. Check `sql.databases`."
            return _Databases(best[0], column, remark)
        if len(best) == 1 and (fits[best[0]] or not script):
            return _Databases(best[0], column)
    if script:
        return _Databases(column=script)
    remark = (
        "The questions' databases were not found. Set `sql.databases` to a SQLite file, a folder of them or a "
        "postgresql:// address, or give that to `goldline init` with --databases."
    )
    return _Databases(sample.near[0] / "databases" if sample.near else "databases", column, remark)


def _count_fitting_queries(file: Path, queries: Sequence[str]) -> int:
    """Count how many of the first queries SQLite can compile for a database. None of them is run."""
    count = 0
    with suppress(InputError), SqliteSandbox(file) as sandbox:
        for sql in queries[:_MAX_QUERIES_TO_TRY]:
            with suppress(QueryError):
                count += bool(sandbox.tables_read(sql))
    return count


def _suggest_now(queries: Sequence[str]) -> list[Suggestion]:
    """Suggest today as the clock if a query reads it, since such questions would otherwise be dropped."""
    if all(freeze_clock(sql) == sql == freeze_clock(sql, dialect="postgres") for sql in queries):
        return []
    remark = "Some queries read the clock, so `sql.now` fixes it at today. Change it if the data is from another day."
    return [Suggestion("now", date.today().isoformat(), remark)]


def _find_database_files(root: Path) -> Iterator[Path]:
    """Yield the SQLite files below a folder. The search is bounded, and skips hidden folders."""
    for folder, subfolders, names in islice(os.walk(root, followlinks=True), _MAX_SEARCH_FOLDERS):
        is_deepest = len(Path(folder).relative_to(root).parts) >= _MAX_SEARCH_DEPTH
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(EXTENSIONS))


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
