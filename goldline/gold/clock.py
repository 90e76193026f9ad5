"""Rewrite a query to use a fixed time, so that "now" gives the same answer on every day and in every time zone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from goldline.gold.sql_text import TextEdit, Token, apply_edits, tokenize_sql

_DATE_FUNCTIONS = {"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"}
_FUNCTION_BY_KEYWORD = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_MAY_READ_CLOCK = re.compile(r"current_|(?:date|time|julianday|unixepoch|timediff)\W*\(", re.IGNORECASE)


@dataclass(frozen=True)
class ClockTime:
    """A time and a time zone at which a query can be run."""

    utc: str
    utc_offset_hours: int = 0


SANDBOX_TIME = ClockTime("2026-01-01 00:00:00")
"""The time that every query in the sandbox sees as "now"."""


class _OpenCall(NamedTuple):
    """A parenthesis that is not closed yet, with the word before it and its index among the tokens."""

    function: str
    paren_index: int


def freeze_clock(sql: str, time: ClockTime = SANDBOX_TIME) -> str:
    """Return the query with `time` written in wherever it would read the clock or the time zone."""
    if not _MAY_READ_CLOCK.search(sql):
        return sql
    return apply_edits(sql, _find_clock_edits(tokenize_sql(sql), time))


def _find_clock_edits(tokens: Sequence[Token], time: ClockTime) -> Iterator[TextEdit]:
    now = f"'{time.utc}'"
    fixed_arguments = {
        "now": now,
        "localtime": f"'{time.utc_offset_hours:+} hours'",
        "utc": f"'{-time.utc_offset_hours:+} hours'",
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
