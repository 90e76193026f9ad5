"""Prompts for people who have their own trainer. Nothing here imports torch or Prefect."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine.marks import format_value_counts
from goldline.errors import InputError
from goldline.gold.audit import Database, audit_questions
from goldline.gold.databases import find_databases
from goldline.gold.examine import difficulty_label
from goldline.gold.sandbox import Limits
from goldline.kinds.sql.questions import read_questions
from goldline.schemas.folding import fold

Record = TypeVar("Record", bound=Mapping[str, Any])


def filter_questions_by_difficulty(questions: Iterable[Record], allowed: Collection[str] | None) -> list[Record]:
    """The questions whose difficulty is allowed, whatever its case. `None` or `[]` keeps all.

    A record with no label of its own gets Spider's, from its gold SQL.
    """
    if not allowed:
        return list(questions)
    wanted = {name.strip().lower() for name in ([allowed] if isinstance(allowed, str) else allowed)}
    return [question for question in questions if _difficulty(question) in wanted]


def load_question_prompts(
    questions_path: str | Path, allowed: Collection[str] | None = None, db_dir: str | Path | None = None
) -> list[dict[str, str]]:
    """`[{"prompt": question}, ...]`. With `db_dir`, questions whose gold is unusable are left out."""
    path = Path(questions_path)
    table = _with_text(path, optional=() if db_dir is not None else ("database", "gold_sql"))
    records = filter_questions_by_difficulty(table.to_pylist(), allowed)
    if not records:
        labels = pa.array([_difficulty(record) or "none" for record in table.to_pylist()])
        raise InputError(
            f"{path}: no question matches the difficulty filter {allowed}. It has: {format_value_counts(labels)}."
        )
    if db_dir is not None:
        records = _without_unusable(path, pa.Table.from_pylist(records, table.schema), Path(db_dir))
    return [{"prompt": record["question"]} for record in records]


def validate_no_data_leak(train_path: str | Path, eval_path: str | Path) -> None:
    """Raise ValueError if a question stands in both files, whatever its case, spacing and Unicode form."""
    train, held_out = (
        _with_text(Path(path), ("database", "gold_sql"))["question"].to_pylist() for path in (train_path, eval_path)
    )
    seen = set(map(fold, train))
    if leaks := list({fold(question): question for question in held_out if fold(question) in seen}.values()):
        examples = "".join(f"\n  {question}" for question in leaks[:3])
        raise InputError(
            f"Data leak: {len(leaks):,} of the questions in {eval_path} also stand in {train_path}. "
            f"Remove them from the train file. For example:{examples}"
        )


def _difficulty(record: Mapping[str, Any]) -> str | None:
    values = {str(key).strip().lower(): value for key, value in record.items() if value not in (None, "")}
    if own := [values[key] for key in ("difficulty", "hardness") if key in values]:
        return str(own[0]).strip().lower()
    queries = (values.get(key) for key in ("gold_sql", "query", "sql"))
    return next((difficulty_label(sql) for sql in queries if isinstance(sql, str)), None)


def _with_text(path: Path, optional: Collection[str]) -> pa.Table:
    table = read_questions(path, optional=[*optional, "question"])
    usable = table.filter(pc.is_valid(table["question"]))
    if not len(usable):
        cause = next(filter(None, table["problem"].to_pylist()), "no record has a `question` or `question_text`")
        raise InputError(f"{path}: there is no usable question text: {cause}. Check that it is the right file.")
    if lost := len(table) - len(usable):
        warnings.warn(
            f"{path}: left out {lost:,} of {len(table):,} records, which have no question text.", stacklevel=3
        )
    return usable


def _without_unusable(path: Path, table: pa.Table, folder: Path) -> list[dict[str, Any]]:
    names = pc.fill_null(table["database"], "")
    databases = {name: Database(file) for name, file in find_databases(folder, names.to_pylist()).items()}
    asked = pa.table({"database": names, "gold_sql": table["gold_sql"], "gold_answer": table["gold_answer"]})
    findings = audit_questions(asked, databases, Limits()).findings.filter(pc.field("verdict") == "unusable")
    broken = dict(zip(findings["row"].to_pylist(), findings["check"].to_pylist(), strict=True))
    causes = format_value_counts(pa.array(list(broken.values()), pa.string()))
    if len(broken) == len(table):
        raise InputError(
            f"{path}: all {len(table):,} questions have broken gold: {causes}. Check that {folder} has their databases."
        )
    if broken:
        warnings.warn(
            f"{path}: left out {len(broken):,} of {len(table):,} questions, whose gold is unusable: {causes}.",
            stacklevel=3,
        )
    return [record for row, record in enumerate(table.to_pylist()) if row not in broken]
