"""Rewrite a query to use a fixed time, so that "now" gives the same answer on every day and in every time zone."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from goldline.errors import InputError
from goldline.gold.sql_text import DialectName, TextEdit, Token, apply_edits, tokenize_sql

_DATE_FUNCTIONS = {"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"}
_FUNCTION_BY_KEYWORD = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_MAY_READ_CLOCK = re.compile(r"current_|(?:date|time|julianday|unixepoch|timediff)\W*\(", re.IGNORECASE)

_MAY_READ_POSTGRES_CLOCK = re.compile(r"current_|localtime|_timestamp|now|\bage\b|today|tomorrow|yesterday", re.I)
_TYPE_BY_KEYWORD = {
    "current_date": "date",
    "current_time": "timetz",
    "current_timestamp": "timestamptz",
    "localtime": "time",
    "localtimestamp": "timestamp",
}
_CLOCK_FUNCTIONS = {"now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"}
_DAYS_BY_WORD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_TIME_TYPES = {*_TYPE_BY_KEYWORD.values(), "zone"}


@dataclass(frozen=True)
class ClockTime:
    """A time and a time zone at which a query can be run."""

    utc: str
    utc_offset_hours: float = 0
    has_zone: bool = False
    """Whether the user named a time zone. If not, PostgreSQL reads the time in the server's own."""


SANDBOX_TIME = ClockTime("2026-01-01 00:00:00")
"""The time that queries see as "now", unless the user sets another."""


def parse_now(value: str | date | None) -> ClockTime | None:
    """Read the user's `now`, which is a date or a time in ISO 8601. A date means its midnight."""
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(str(value).strip())
        offset = time.utcoffset()
        utc = time if offset is None else time.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise InputError(
            f'now is "{value}", which is not a date or a time. Write it like 2026-03-31 or 2026-03-31T14:30:00.'
        ) from None
    return ClockTime(utc.isoformat(" "), offset / timedelta(hours=1) if offset else 0, has_zone=offset is not None)


class _OpenCall(NamedTuple):
    """A parenthesis that is not closed yet, with the word before it and its index among the tokens."""

    function: str
    paren_index: int


def freeze_clock(
    sql: str, time: ClockTime = SANDBOX_TIME, dialect: DialectName = "sqlite", time_columns: Collection[str] = ()
) -> str:
    """Return the query with `time` written in wherever it would read the clock, or on SQLite the time zone.

    PostgreSQL reads 'today' as a date if it is compared with one of `time_columns`.
    """
    if dialect == "postgres" and _MAY_READ_POSTGRES_CLOCK.search(sql):
        return apply_edits(sql, _find_postgres_edits(tokenize_sql(sql, dialect), time, time_columns))
    if dialect == "sqlite" and _MAY_READ_CLOCK.search(sql):
        return apply_edits(sql, _find_sqlite_edits(tokenize_sql(sql), time))
    return sql


def _find_sqlite_edits(tokens: Sequence[Token], time: ClockTime) -> Iterator[TextEdit]:
    now = f"'{time.utc}'"
    fixed_arguments = {
        "now": now,
        "localtime": f"'{time.utc_offset_hours:+g} hours'",
        "utc": f"'{-time.utc_offset_hours:+g} hours'",
    }
    open_calls: list[_OpenCall] = []
    for index, token in enumerate(tokens):
        previous = tokens[index - 1].lower if index else ""
        if token.text == "(":
            open_calls.append(_OpenCall(previous, index))
        elif token.text == ")" and open_calls:
            # A date function without a time argument, such as date() or strftime('%Y'), reads the clock.
            call = open_calls.pop()
            if call.function in _DATE_FUNCTIONS and previous == "(":
                yield TextEdit(token.start, token.start, now)
            elif call.function == "strftime":
                arguments = tokens[call.paren_index : index]
                if not any(inner.text == "," and inner.depth == token.depth + 1 for inner in arguments):
                    yield TextEdit(token.start, token.start, f", {now}")
        elif token.lower in _FUNCTION_BY_KEYWORD and previous not in (".", "as"):
            yield TextEdit(token.start, token.stop, f"{_FUNCTION_BY_KEYWORD[token.lower]}({now})")
        elif token.text[0] == "'" and token.unquoted.lower() in ("subsec", "subsecond") and open_calls:
            # Since SQLite 3.42, this modifier means "now" when it takes the place of the time argument.
            call = open_calls[-1]
            time_argument_index = call.paren_index + (3 if call.function == "strftime" else 1)
            if call.function in _DATE_FUNCTIONS and index == time_argument_index:
                yield TextEdit(token.start, token.start, f"{now}, ")
        elif token.text[0] in "'\"" and token.unquoted.lower() in fixed_arguments:
            in_date_function = any(call.function in _DATE_FUNCTIONS for call in open_calls)
            if in_date_function and previous in ("(", ","):
                yield TextEdit(token.start, token.stop, fixed_arguments[token.unquoted.lower()])


def _find_postgres_edits(tokens: Sequence[Token], time: ClockTime, time_columns: Collection[str]) -> Iterator[TextEdit]:
    now = f"TIMESTAMPTZ '{time.utc}{'+00' if time.has_zone else ''}'"
    today = f"CAST({now} AS date)"
    names = ["", "", *(token.name for token in tokens), "", "", ""]
    for index, token in enumerate(tokens):
        second_previous, previous, name, following, second_following, third_following = names[index : index + 6]
        if token.kind == "word" and name in _TYPE_BY_KEYWORD and previous not in (".", "as"):
            has_precision = following == "(" and third_following == ")"
            stop = tokens[index + 3].stop if has_precision else token.stop
            yield TextEdit(token.start, stop, f"CAST({now} AS {_TYPE_BY_KEYWORD[name]})")
        elif name in _CLOCK_FUNCTIONS and (following, second_following) == ("(", ")"):
            start = tokens[index - 2].start if previous == "." and second_previous else token.start
            yield TextEdit(start, tokens[index + 2].stop, f"CAST({now} AS timestamptz)")
        elif name == "age" and following == "(" and _has_one_argument(tokens[index + 1 :]):
            yield TextEdit(tokens[index + 1].start, tokens[index + 1].stop, f"({today}, ")
        elif token.kind == "string" and (word := token.unquoted.strip().lower()) in ("now", *_DAYS_BY_WORD):
            is_time = (
                previous in (*_TIME_TYPES, "<", "<=", ">", ">=", "between")
                or (previous == "(" and second_previous in _TIME_TYPES)
                or (following in ("::", "as") and second_following in _TIME_TYPES)
                or (previous in ("=", "<>", "!=", "-") and second_previous in time_columns)
                or (previous == "and" and "between" in names[max(index - 2, 0) : index + 1])
            )
            if is_time:
                yield TextEdit(token.start, token.stop, _write_time_word(word, time))


def _has_one_argument(tokens: Sequence[Token]) -> bool:
    """Return whether the parenthesis that these tokens start with holds no comma of its own."""
    depth = tokens[0].depth
    ends = (token.text for token in tokens[1:] if token.depth == depth or (token.text, token.depth) == (",", depth + 1))
    return next(ends, "") == ")"


def _write_time_word(word: str, time: ClockTime) -> str:
    """Write 'now' or a word such as 'today' as a literal, which takes its type from its surroundings as before."""
    local = datetime.fromisoformat(time.utc) + timedelta(hours=time.utc_offset_hours)
    if word != "now":
        return f"'{local.date() + timedelta(days=_DAYS_BY_WORD[word])}'"
    return f"'{time.utc}{'+00' if time.has_zone else ''}'"
