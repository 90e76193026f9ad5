"""Load and check text-to-SQL questions without a recipe, for people who use their own trainer.

Nothing here imports torch or Prefect.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine.marks import format_value_counts, with_columns
from goldline.errors import InputError
from goldline.gold.alternatives import list_gold_queries
from goldline.gold.canonical import list_question_keys
from goldline.gold.engines.database import Database, locate_databases, parse_places
from goldline.gold.examine import difficulty_label
from goldline.gold.sandbox import Limits
from goldline.kinds.fields import Field
from goldline.kinds.sql.golds import audit_golds
from goldline.kinds.sql.questions import FIELDS, choose_fields, read_question_file
from goldline.schemas.folding import fold_keeping_numbers
from goldline.schemas.leaks import LeakKey, Rule

Record = TypeVar("Record", bound=Mapping[str, Any])

_SQL_FIELDS = ("database", "gold_sql")
"""The fields that are only needed to run the gold queries."""


def filter_questions_by_difficulty(questions: Iterable[Record], allowed: Collection[str] | None) -> list[Record]:
    """Return the questions whose difficulty is in `allowed`, ignoring case. `None` or `[]` keeps them all.

    A question without a difficulty label is rated from its gold query, by the Spider benchmark's rules.
    """
    if not allowed:
        return list(questions)
    labels = [allowed] if isinstance(allowed, str) else allowed
    wanted = {label.strip().lower() for label in labels}
    return [question for question in questions if _get_difficulty(question) in wanted]


def load_question_prompts(
    questions_path: str | Path, allowed: Collection[str] | None = None, db_dir: str | Path | None = None
) -> list[dict[str, str]]:
    """Read a file of questions as `[{"prompt": question}, ...]`.

    `allowed` lists the difficulties to keep. If `db_dir` is given, the gold queries are run on its databases, and the
    questions whose gold is unusable are left out with a warning.
    """
    path = Path(questions_path)
    if db_dir is None:
        table = _read_questions_with_text(path, _SQL_FIELDS)
    else:
        table = _read_questions_with_text(path, (), choose_fields(parse_places(db_dir)))
    records = filter_questions_by_difficulty(table.to_pylist(), allowed)
    if not records:
        labels = pa.array([_get_difficulty(record) or "none" for record in table.to_pylist()])
        raise InputError(
            f"{path}: no question matches the difficulty filter {allowed}. It has: {format_value_counts(labels)}."
        )
    if db_dir is not None:
        records = _remove_unusable(path, pa.Table.from_pylist(records, table.schema), db_dir)
    return [{"prompt": record["question"]} for record in records]


def validate_no_data_leak(train_path: str | Path, eval_path: str | Path, *, exact: bool = False) -> None:
    """Raise a ValueError if a question in the train file gives away one in the evaluation file, by a build's rules.

    It does so if it is worded the same apart from case, spacing, Unicode form and punctuation, or if it has the same
    database and gold query. With `exact`, only wording counts, and its punctuation must be the same.
    """
    train_records = _read_questions_with_text(Path(train_path), _SQL_FIELDS).to_pylist()
    eval_records = _read_questions_with_text(Path(eval_path), _SQL_FIELDS).to_pylist()
    in_train = {key: record["question"] for record in train_records for key in _list_leak_keys(record, exact)}
    leaks = {}
    for record in eval_records:
        if shared := next((key for key in _list_leak_keys(record, exact) if key in in_train), None):
            cause = f" (the same gold as: {in_train[shared]})" if shared.rule is Rule.GOLD else ""
            leaks[fold_keeping_numbers(record["question"])] = record["question"] + cause
    if leaks:
        examples = "".join(f"\n  {example}" for example in list(leaks.values())[:3])
        raise InputError(
            f"Data leak: {len(leaks):,} of the questions in {eval_path} also occur in {train_path}. "
            f"Remove them from the train file. For example:{examples}"
        )


def _list_leak_keys(record: Mapping[str, Any], exact: bool) -> list[LeakKey]:
    if exact:
        return [LeakKey(Rule.WORDING, fold_keeping_numbers(record["question"]))]
    return list_question_keys(record["question"], record["database"], list_gold_queries(record["gold_sql"]))


def _get_difficulty(record: Mapping[str, Any]) -> str | None:
    """Return a record's own difficulty label in lower case, or else the one that its gold query earns."""
    values = {str(key).strip().lower(): value for key, value in record.items() if value not in (None, "")}
    for key in ("difficulty", "hardness"):
        if key in values:
            return str(values[key]).strip().lower()
    for key in ("gold_sql", "query", "sql"):
        gold = values.get(key)
        golds = list_gold_queries(gold) if isinstance(gold, str) else gold
        if isinstance(golds, list) and golds and isinstance(golds[0], str):
            return difficulty_label(golds[0])
    return None


def _read_questions_with_text(path: Path, optional: Collection[str], fields: Sequence[Field] = FIELDS) -> pa.Table:
    """Read the records that have a question, and warn if there are others."""
    table = read_question_file(path, optional=[*optional, "question"], fields=fields)
    usable = table.filter(pc.is_valid(table["question"]))
    if not len(usable):
        cause = next(filter(None, table["problem"].to_pylist()), "no record has a `question` or `question_text`")
        raise InputError(f"{path}: there is no usable question text: {cause}. Check that it is the right file.")
    if skipped := len(table) - len(usable):
        warnings.warn(
            f"{path}: left out {skipped:,} of {len(table):,} records, which have no question text.", stacklevel=3
        )
    return usable


def _remove_unusable(path: Path, table: pa.Table, database_folder: str | Path) -> list[dict[str, Any]]:
    """Audit the questions, and return those whose gold is usable. Warns if there are others."""
    names = pc.fill_null(table["database"], "")
    locations = locate_databases(parse_places(database_folder), names.to_pylist())
    databases = {name: Database(location) for name, location in locations.items()}
    audited = audit_golds(with_columns(table, database=names), [True] * len(table), databases, Limits())
    findings = audited.findings.filter(pc.field("verdict") == "unusable")
    failed_checks = dict(zip(findings["row"].to_pylist(), findings["check"].to_pylist(), strict=True))
    causes = format_value_counts(pa.array(list(failed_checks.values()), pa.string()))
    if len(failed_checks) == len(table):
        raise InputError(
            f"{path}: all {len(table):,} questions have broken gold: {causes}. "
            f"Check that {database_folder} has their databases."
        )
    if failed_checks:
        warnings.warn(
            f"{path}: left out {len(failed_checks):,} of {len(table):,} questions, whose gold is unusable: {causes}.",
            stacklevel=3,
        )
    return [record for row, record in enumerate(table.to_pylist()) if row not in failed_checks]
