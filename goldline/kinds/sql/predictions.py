"""Read systems' predicted queries, and line each one up with its question.

A file that doesn't line up is an error, because a prediction that is off by one line gives a wrong score and no sign.
"""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from goldline.errors import InputError
from goldline.gold.engines.database import Place
from goldline.gold.extraction import extract_sql
from goldline.gold.query_end import QUERY_START, take_first_statement
from goldline.gold.sql_text import DialectName
from goldline.kinds.fields import Field, normalize_name, read_fields
from goldline.progress import Progress
from goldline.scoring.predictions import BIRD_SEPARATOR, Prediction, System
from goldline.sources.readers.formats import choose_error_handler, open_content
from goldline.sources.readers.parquet import is_columnar
from goldline.sources.tables import is_table, write_table_source

_FIELDS = (
    Field("id", ("question_id",)),
    Field("question_position", ("position",), trimmed=True),
    Field("database", ("db_id", "database_name", "db"), trimmed=True, fallbacks=("db_name",)),
    # `query` is no alias, because predictions are often written beside the gold, which has that name.
    Field("sql", ("predicted_sql", "prediction")),
    Field("reply", ("completion", "response")),
)
_COLUMN_NAMES = {name for field in _FIELDS for name in field.column_names}
_MAX_NAME_LENGTH = 60
"""Longer text that holds a query is not looked for on disk, where its length could be an error."""
_JSON_LINE = re.compile(r'^[ \t]*(?:\{? *"[^"\n]*" *:|[{}\[\]],?\r?$)', re.MULTILINE)
_HAS_QUERY = re.compile(rf"(?<![\w/.-])(?:{QUERY_START})(?![./_-])", re.IGNORECASE)


@dataclass(frozen=True)
class _Entry:
    """One prediction of a file."""

    location: str
    """Its location for messages, as in "line 3"."""
    prediction: Prediction | None
    database: str | None = None
    """The database that the file says it is for."""


def read_systems(
    predictions: object, questions: pa.Table, progress: Progress, places: Sequence[Place] = ()
) -> list[System]:
    """Read the `predictions` argument of `score` or `audit`. `questions` has the columns `id` and `database`.

    If any of `places` is a server, queries are taken out of replies by PostgreSQL's rules, which accept more.
    """
    dialect: DialectName = "sqlite" if all(isinstance(location, Path) for location in places) else "postgres"
    systems = []
    for name, source in _name_sources(predictions):
        system = System(name, _Reader(name, questions, progress, dialect).read(source))
        if unanswered := [position for position, prediction in enumerate(system.predictions) if prediction is None]:
            progress.warn(
                f"{name} has no prediction for {len(unanswered):,} of the {len(questions):,} questions, which count "
                f"as wrong. The first is at position {unanswered[0]}."
            )
        systems.append(system)
    return systems


def _name_sources(predictions: object) -> list[tuple[str, object]]:
    """List each system's name with its path, its list of queries or its table."""
    if isinstance(predictions, Mapping):
        sources = [(str(name), source) for name, source in predictions.items()]
    elif isinstance(predictions, str | os.PathLike):
        sources = [(os.fspath(predictions), predictions)]
    elif isinstance(predictions, list | tuple) and all(map(_is_path, predictions)):
        sources = [(os.fspath(path), path) for path in predictions]
    else:
        sources = [("predictions", predictions)]
    if not sources:
        raise InputError("There are no predictions. Give at least one file.")
    for name, count in Counter(name for name, _ in sources).items():
        if count > 1:
            raise InputError(f"{name} is given {count} times. Give each system's predictions once.")
    return sources


def _is_path(value: object) -> bool:
    if isinstance(value, str):
        return not _HAS_QUERY.search(value) or (len(value) < _MAX_NAME_LENGTH and Path(value).exists())
    return isinstance(value, os.PathLike)


class _Reader:
    """Reads one system's predictions."""

    def __init__(self, name: str, questions: pa.Table, progress: Progress, dialect: DialectName) -> None:
        self._name = name
        self._dialect = dialect
        self._ids: list[str | None] = questions["id"].to_pylist()
        self._databases: list[str | None] = questions["database"].to_pylist()
        self._known_databases = set(self._databases)
        self._positions = {str(position): position for position in range(len(questions))}
        self._progress = progress

    def read(self, source: object) -> list[Prediction | None]:
        """Return the prediction for each question, or None where there is none."""
        if isinstance(source, str | os.PathLike):
            entries = self._read_file(Path(source).expanduser())
        elif is_table(source):
            with tempfile.TemporaryDirectory(prefix="goldline-") as folder:
                entries = self._read_records(write_table_source(source, Path(folder)))
        elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
            entries = self._read_list(list(source))
        else:
            raise InputError(f"{self._name}: give a path, a list of queries or a table, not {type(source).__name__}.")
        for position, entry in sorted(entries.items()):
            if entry.database and self._databases[position] not in (entry.database, None):
                raise InputError(
                    f'{self._name}: {entry.location} is for the database "{entry.database}", but the question at '
                    f'position {position} is about "{self._databases[position]}".\n'
                    "Check that the predictions were made for these questions, in this order."
                )
        return [entries[position].prediction if position in entries else None for position in range(len(self._ids))]

    def _read_file(self, path: Path) -> dict[int, _Entry]:
        with open_content(path, self._name) as content:
            if is_columnar(content.head) or content.head.startswith(b"PK\x03\x04"):
                return self._read_records(path)
            encoding = json.detect_encoding(content.head)
            text = content.stream.read().decode(encoding, choose_error_handler(encoding))
        if "\0" in text[:256]:
            raise InputError(f"{self._name}: the file is not text. Give a file of predicted queries.")
        try:
            # An object becomes a tuple of pairs, so that a repeated key is seen.
            document = json.loads(text, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            document = None
        if isinstance(document, list) and not any(isinstance(item, tuple) for item in document):
            return self._read_list(document)
        if isinstance(document, tuple) and _is_keyed_by_question(document):
            return self._read_bird(document)
        if document is not None or _has_records(text, content.suffix):
            return self._read_records(path)
        return self._read_lines(text)

    def _read_lines(self, text: str) -> dict[int, _Entry]:
        """Read Spider's form. A blank line is an unanswered question, unless the other lines answer them all."""
        lines = list(enumerate(text.removesuffix("\n").split("\n") if "\n" in text else text.split("\r"), 1))
        while len(lines) > len(self._ids) and not lines[-1][1].strip():
            lines.pop()
        filled = [(number, line) for number, line in lines if line.strip()]
        if len(filled) == len(self._ids) < len(lines):
            self._progress.warn(f"{self._name} has a query for every question, so its blank lines were skipped.")
            lines = filled
        if not filled:
            raise InputError(f"{self._name}: the file has no predictions. Check that it was written completely.")
        entries = [self._split_line(f"line {number}", line) for number, line in lines]
        return self._match_in_order(entries, "lines" if filled == lines else f"lines ({len(filled):,} not blank)")

    def _split_line(self, location: str, line: str) -> _Entry:
        if re.search("[\ud800-\udfff]", line):
            raise InputError(f"{self._name}: {location} has bytes that aren't UTF-8. Save the file as UTF-8.")
        if BIRD_SEPARATOR in line:
            return self._split_bird_value(location, line)
        sql, tab, database = line.rstrip().rpartition("\t")
        if not tab or database.strip() not in self._known_databases:
            sql, database = line, ""
        return _Entry(location, Prediction(sql.strip(), is_line=True) if sql.strip() else None, database.strip())

    def _read_list(self, values: Sequence[object]) -> dict[int, _Entry]:
        entries = [self._split_bird_value(f"item {index}", value) for index, value in enumerate(values)]
        return self._match_in_order(entries, "items")

    def _read_bird(self, pairs: Sequence[tuple[str, object]]) -> dict[int, _Entry]:
        """Read BIRD's JSON, whose keys are positions. Some systems write the questions' ids instead."""
        keys = [key for key, _ in pairs]
        entries = [self._split_bird_value(f'the key "{key}"', value) for key, value in pairs]
        are_positions, are_ids = set(keys) <= self._positions.keys(), set(keys) <= set(self._ids)
        is_ambiguous = are_positions and are_ids and set(keys) != self._positions.keys()
        if is_ambiguous and any(self._ids[self._positions[key]] != key for key in keys):
            raise InputError(
                f"{self._name}: its keys could be the questions' positions or their ids, which differ. "
                "Give a key for every position, or use JSON Lines with `id` and `sql`."
            )
        if are_positions or not set(keys) & (set(self._ids) - self._positions.keys()):
            return self._match_by_key(keys, entries, self._positions, "position")
        return self._match_by_key(keys, entries, self._index_ids(), "id")

    def _split_bird_value(self, location: str, value: object) -> _Entry:
        if value is None:
            return _Entry(location, None)
        if not isinstance(value, str):
            raise InputError(
                f"{self._name}: {location} is not a query, but {str(value)[:40]}. Give one query, as text."
            )
        sql, _, database = value.partition(BIRD_SEPARATOR)
        return _Entry(location, Prediction(sql.strip()), database.strip())

    def _read_records(self, path: Path) -> dict[int, _Entry]:
        records, other_columns = [], set[str]()
        for selected in read_fields(path, self._name, _FIELDS, {}, warn=self._progress.warn):
            records += selected.table.to_pylist()
            other_columns.update(selected.user_columns)
        entries = list(map(self._to_entry, records))
        if not any(entry.prediction for entry in entries):
            others = f" Its other columns are: {', '.join(sorted(other_columns))}." if other_columns else ""
            raise InputError(f"{self._name}: no record has a `sql` or a `reply`. Put the predictions there.{others}")
        both = [(record["sql"], record["reply"]) for record in records if record["sql"] and record["reply"]]
        dialect = self._dialect
        if differing := sum(take_first_statement(sql, dialect) != extract_sql(reply, dialect) for sql, reply in both):
            self._progress.warn(
                f"In {differing:,} records of {self._name}, `sql` is not the query in `reply`. It is `sql` that is "
                "scored, so remove that column if it holds the gold."
            )
        ids, positions = ([record[field] for record in records] for field in ("id", "question_position"))
        if any(ids) and (any(self._ids) or not any(positions)):
            return self._match_by_key(ids, entries, self._index_ids(), "id")
        if any(positions):
            return self._match_by_key(positions, entries, self._positions, "position")
        if unread := sorted(name for name in other_columns if re.search(r"(?:^|_| )(?:id|idx|index)$", name.lower())):
            self._progress.warn(f"{self._name} is read in order. To match it by `{unread[0]}`, call that column `id`.")
        return self._match_in_order(entries, "records")

    def _to_entry(self, record: Mapping[str, str | None]) -> _Entry:
        location = f"the record at position {record['position']}"
        problem = record["problem"]
        for field in ("sql", "reply"):
            if record.get(f"{field}:nested_column") or record.get(f"{field}:binary_column"):
                problem = f"its `{field}` is not text"
        if problem:
            raise InputError(f"{self._name}: {location} can't be read: {problem}. Fix it or remove it.")
        if record["sql"]:
            entry = self._split_bird_value(location, record["sql"])
        else:
            entry = _Entry(
                location, Prediction(extract_sql(record["reply"], self._dialect)) if record["reply"] else None
            )
        return replace(entry, database=record["database"] or entry.database)

    def _index_ids(self) -> Mapping[str, int]:
        """Map each question's id to its position. In a file without ids, such as Spider's, that is its id."""
        for question_id, count in Counter(filter(None, self._ids)).items():
            if count > 1:
                raise InputError(
                    f'{self._name} is matched to the questions by id, but {count} questions have the id "{question_id}"'
                    ". Give each question its own id, or the predictions one a line."
                )
        positions = {question_id: position for position, question_id in enumerate(self._ids) if question_id}
        return positions or self._positions

    def _match_in_order(self, entries: Sequence[_Entry], unit: str) -> dict[int, _Entry]:
        if len(entries) != len(self._ids):
            raise InputError(
                f"{self._name}: it has {len(entries):,} {unit}, but there are {len(self._ids):,} questions.\n"
                "Give one whole query for each question, in order, and leave a blank where there is none. "
                "Or give records with `id` and `sql`."
            )
        return dict(enumerate(entries))

    def _match_by_key(
        self, keys: Sequence[str | None], entries: Sequence[_Entry], positions: Mapping[str, int], noun: str
    ) -> dict[int, _Entry]:
        matched: dict[int, _Entry] = {}
        for key, entry in zip(keys, entries, strict=True):
            if key is None:
                raise InputError(f"{self._name}: {entry.location} has no {noun}, though others do. Give it one.")
            if key not in positions:
                known = f'run from "{next(iter(positions))}" to "{list(positions)[-1]}"'
                raise InputError(
                    f'{self._name}: no question has the {noun} "{key}". The questions\' {noun}s {known}.\n'
                    "Check that the predictions were made for these questions."
                )
            if positions[key] in matched:
                raise InputError(f'{self._name}: the {noun} "{key}" has more than one prediction. Keep one of them.')
            matched[positions[key]] = entry
        return matched


def _is_keyed_by_question(pairs: Sequence[tuple[str, object]]) -> bool:
    """Return whether a JSON object maps questions to queries. It may instead be one record, or hold a list of them."""
    is_record = any(normalize_name(key) in _COLUMN_NAMES for key, _ in pairs)
    return not is_record and any(isinstance(value, str) and _HAS_QUERY.search(value) for _, value in pairs)


def _has_records(text: str, suffix: str) -> bool:
    """Return whether text that is not one JSON document is a file of records, and not one query a line."""
    first_line = re.split("[\r\n]", text.lstrip(), maxsplit=1)[0]
    if re.match(r'\{\s*(?:"|$)|\[\s*(?:[{"]|$)', first_line):
        return True
    if 2 * len(_JSON_LINE.findall(text)) > text.count("\n"):  # This is JSON, with a comment or a fence around it.
        return True
    if _HAS_QUERY.search(first_line):
        return False
    cells = {normalize_name(cell.strip('"')) for cell in re.split("[,;\t|]", first_line)}
    return bool(cells & _COLUMN_NAMES) or suffix == ".csv"
