"""Convert PostgreSQL's text output to cells, so that values which PostgreSQL calls equal give equal cells.

Numbers, booleans and `bytea` become Python's own values. Everything else becomes text in one canonical spelling,
which is still a valid literal of its type. So a date equals a timestamp at its midnight, and 1 day equals 24 hours.
"""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import partial
from typing import TypeAlias

from goldline.gold.answers import Cell
from goldline.gold.engines.postgres.connection import psycopg
from goldline.gold.floats import read_decimal

Converter: TypeAlias = Callable[[str], Cell]

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d [\d:.]+)([+-][\d:]+)")
_INTERVAL = re.compile(
    r"(?:([+-]?\d+) years? ?)?(?:([+-]?\d+) mons? ?)?(?:([+-]?\d+) days? ?)?(?:([+-]?)(\d+):(\d+):([\d.]+))?"
)
_ARRAY_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*+)"|([^{},]+)', re.DOTALL)
_SECONDS_PER_DAY = 86_400


class Converters:
    """The converter for each type of one database."""

    def __init__(self, element_types: Mapping[int, int], zone: tzinfo) -> None:
        """`element_types` maps each array type to its element's. `zone` is the session's time zone."""
        self._element_types = element_types
        by_name: dict[str, Converter] = {
            "bool": lambda text: text == "t",
            "bytea": lambda text: bytes.fromhex(text[2:]),
            **dict.fromkeys(("int2", "int4", "int8", "oid"), int),
            **dict.fromkeys(("json", "jsonb"), _convert_json),
            **dict.fromkeys(("float4", "float8"), _convert_float),
            "bpchar": lambda text: text.rstrip(" "),  # The padding of char(n) doesn't count in comparisons.
            "timestamp": _convert_timestamp,
            "timestamptz": partial(_convert_zoned_timestamp, zone=zone),
            "interval": _convert_interval,
            "numeric": _convert_numeric,
        }
        self._by_type = {psycopg.postgres.types[name].oid: converter for name, converter in by_name.items()}

    def get(self, type_oid: int) -> Converter:
        if type_oid in self._element_types:
            return partial(_convert_array, convert=self.get(self._element_types[type_oid]))
        return self._by_type.get(type_oid, str)


def _convert_float(text: str) -> Cell:
    """Return a float. NaN stays text, because PostgreSQL's equals itself and Python's does not."""
    return text if text == "NaN" else float(text)


def _convert_numeric(text: str) -> Cell:
    return _convert_float(text) if text[-1].isalpha() else read_decimal(text)


def _convert_timestamp(text: str) -> str:
    return re.sub(r" 00:00:00(?![.+-])", "", text)


def _convert_zoned_timestamp(text: str, zone: tzinfo) -> str:
    """Return the local time, as PostgreSQL compares it with a timestamp. The repeated hour of autumn keeps its zone."""
    if not (parts := _TIMESTAMP.fullmatch(text)):
        return text
    is_default_offset = zone.utcoffset(datetime.fromisoformat(parts[1]).replace(fold=1)) == (
        datetime.fromisoformat(text).utcoffset()
    )
    return _convert_timestamp(parts[1]) if is_default_offset else text


def _convert_interval(text: str) -> str:
    """Write an interval in days and a time. PostgreSQL compares a month as 30 days, and a day as 24 hours."""
    if not (parts := _INTERVAL.fullmatch(text)):
        return text
    years, months, days, _, hours, minutes, seconds = (
        Decimal(part if part and part[-1].isdigit() else 0) for part in parts.groups()
    )
    time = (hours * 3600 + minutes * 60 + seconds) * (-1 if parts[4] == "-" else 1)
    total = ((years * 12 + months) * 30 + days) * _SECONDS_PER_DAY + time
    sign = "-" if total < 0 else ""
    days, time = divmod(abs(total), _SECONDS_PER_DAY)
    fraction = f"{(time % 1).normalize():f}".lstrip("0")
    clock = f"{sign}{int(time // 3600):02}:{int(time // 60 % 60):02}:{int(time % 60):02}{fraction}"
    if not days:
        return clock
    return f"{sign}{days} {'day' if days == 1 else 'days'}" + (f" {clock}" if time else "")


def _convert_json(text: str) -> str:
    """Write JSON with sorted keys, the usual spacing, and 1 for 1.0."""
    try:
        return _write_json(json.loads(text, parse_float=Decimal, parse_int=Decimal))
    except (RecursionError, ArithmeticError):  # It is too deep for Python, or has a number with a huge exponent.
        return text


def _write_json(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_write_json(key)}: {_write_json(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_write_json, value)) + "]"
    if isinstance(value, Decimal):
        digits = f"{value:f}" if abs(value.adjusted()) < 400 else str(value)
        return digits.rstrip("0").rstrip(".") if "." in digits and "E" not in digits else digits
    return json.dumps(value, ensure_ascii=False)


def _convert_array(text: str, convert: Converter) -> str:
    """Rewrite each element of an array in its canonical spelling."""

    def rewrite(element: re.Match[str]) -> str:
        if element[2] == "NULL":
            return "NULL"
        value = convert(element[2] or re.sub(r"\\(.)", r"\1", element[1], flags=re.DOTALL))
        if isinstance(value, float):  # Text is compared exactly, so the noise of rounding is cut off here.
            return f"{value:.15g}"
        written = "\\x" + value.hex() if isinstance(value, bytes) else str(value)
        if isinstance(value, bool):
            return written.lower()
        needs_quotes = not written or written.upper() == "NULL" or re.search(r'[\s{},"\\]', written)
        return '"' + re.sub(r'(["\\])', r"\\\1", written) + '"' if needs_quotes else written

    if convert is str or convert is int:
        return text
    start = text.find("{")  # Bounds such as [0:1]= may come first.
    return text[:start] + _ARRAY_ELEMENT.sub(rewrite, text[start:])
