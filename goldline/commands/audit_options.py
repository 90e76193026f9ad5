"""Check the options that `audit` and `score` share, as functions and as commands."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Integral
from pathlib import Path

from goldline.cores import available_cores
from goldline.errors import InputError, suggest
from goldline.files import user_cache
from goldline.gold.clock import ClockTime, parse_now
from goldline.gold.sandbox import Limits
from goldline.kinds.sql.questions import FIELDS, SCRIPT_FIELD
from goldline.schemas.findings import CHECKS, DEFAULT_DROP, Verdict
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions


@dataclass(frozen=True)
class AuditOptions:
    """The options of `audit`, validated and with their defaults filled in."""

    columns: dict[str, str]
    drop: list[str]
    limits: Limits
    workers: int
    cache_folder: Path | None
    read_options: ReadOptions
    now: ClockTime | None


def make_options(
    columns: Mapping[str, str] | None,
    drop: str | Iterable[str] | None,
    limits: Limits,
    workers: int | None,
    cache: bool,
    read_options: ReadOptions = DEFAULT_OPTIONS,
    now: str | date | None = None,
) -> AuditOptions:
    """Validate the options that the function and the command share. `goldline.audit` describes them."""
    return AuditOptions(
        columns=_check_columns({} if columns is None else columns),
        drop=_check_drop(DEFAULT_DROP if drop is None else drop),
        limits=Limits(
            _check_positive("max_steps", limits.steps),
            _check_positive("max_rows", limits.rows),
            _check_positive("max_bytes", limits.bytes),
        ),
        workers=available_cores() if workers is None else _check_positive("workers", workers),
        cache_folder=user_cache() / "verdicts" if cache else None,
        read_options=read_options,
        now=parse_now(now),
    )


def _check_positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
    return int(value)


def _check_columns(columns: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(columns, Mapping):
        raise InputError('`columns` must map fields to column names, as in {"gold_sql": "answer"}.')
    field_names = [field.name for field in (*FIELDS, SCRIPT_FIELD)]
    for field, column in columns.items():
        if field not in field_names:
            raise InputError(
                f'A question has no field "{field}" to read a column into. {suggest(str(field), field_names)}'
            )
        if not isinstance(column, str) or not column:
            raise InputError(f'The column for the field "{field}" is {column!r}. Give the name of a column.')
    return dict(columns)


def _check_drop(drop: str | Iterable[str]) -> list[str]:
    """Return the verdicts and checks in `drop`, each of whose entries may be a comma-separated list."""
    entries = [drop] if isinstance(drop, str) or not isinstance(drop, Iterable) else drop
    names = [name.strip() for entry in entries for name in str(entry).split(",")]
    known = [*(verdict.value for verdict in Verdict if verdict != Verdict.OK), *CHECKS]
    for name in names:
        if name not in known:
            raise InputError(f'Can\'t drop "{name}": it is not a failing verdict or a check. {suggest(name, known)}')
    return names
