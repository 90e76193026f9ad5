"""The format of a column's values, and new values in that format."""

import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum, auto
from functools import cached_property
from random import Random

from goldline.gold.answers import Cell
from goldline.gold.catalog import Column

_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DIGITS = re.compile(r"[0-9]+")
_LETTERS = re.compile(r"[^\W\d_]+")
_MAX_VALUES = 60
_MAX_DECIMALS = 4
_INVENTED_VALUES = 12
_OPAQUE_EXAMPLES: dict[str, tuple[Cell, ...]] = {
    "interval": ("00:30:00", "02:00:00", "1 day", "3 days", "45 days"),
    "time": ("06:15:00", "09:00:00", "12:30:00", "17:45:00", "22:00:00"),
    "json": ("{}", '{"a": 1}', '{"a": 2}'),
    "jsonb": ("{}", '{"a": 1}', '{"a": 2}'),
    "money": ("1", "20", "300"),
    "bytea": ("\\x01", "\\x02", "\\x03"),
}
"""Values for a column that has none, by the first word of its type. Any other such column stays NULL."""


class Format(Enum):
    """What a column's values look like."""

    NUMBER = auto()
    NUMERAL = auto()
    """A number that is stored as text."""
    DATE = auto()
    """Text that starts with an ISO date."""
    CODE = auto()
    """Text in which digits have fixed places, such as a phone number or a date in another notation."""
    TEXT = auto()
    BLOB = auto()
    OPAQUE = auto()
    """The text of a PostgreSQL type in which no value can be invented, such as an enum, an interval or JSON."""


@dataclass(frozen=True)
class Domain:
    """The values that a column can plausibly hold."""

    format: Format
    values: tuple[Cell, ...]
    """Some distinct real values in that format, or invented ones if the column has none. There is at least one."""

    @property
    def is_quantity(self) -> bool:
        """Whether the values are amounts or times, which have neighbours."""
        return self.format in (Format.NUMBER, Format.NUMERAL, Format.DATE)

    @cached_property
    def decimals(self) -> int:
        """The number of decimal places that the column's numbers use."""
        fractions = (str(value).partition(".")[2].rstrip("0") for value in self.values)
        return min(max(map(len, fractions)), _MAX_DECIMALS)

    @cached_property
    def _numbers(self) -> list[float]:
        return [number for value in self.values if (number := to_number(value)) is not None]

    def fits(self, value: Cell) -> bool:
        """Return whether a value has the column's format."""
        if self.format is Format.CODE:
            return isinstance(value, str) and _get_shape(value) in self._shapes
        if self.format in (Format.TEXT, Format.OPAQUE):
            return isinstance(value, str)
        return _classify(value) is self.format

    def convert(self, literal: Cell) -> Cell:
        """Return a query's literal as the column would store it, or None if the column can't hold it."""
        if self.format in (Format.NUMBER, Format.NUMERAL):
            number = to_number(literal)
            if number is None or (not self.decimals and number % 1):
                return None
            if self.format is Format.NUMERAL:
                return str(literal)
            return int(number) if not number % 1 and abs(number) < 2**63 else number
        if self.format is Format.DATE:
            is_whole = self.fits(literal) and any(len(str(value)) == len(str(literal)) for value in self.values)
            return literal if is_whole else None
        return literal if self.format is Format.BLOB else str(literal)

    def shift(self, value: Cell, steps: float) -> Cell:
        """Return the value that is some units or days away, or None if it is not plausible for this column."""
        if self.format is Format.DATE:
            return self._shift_date(str(value), steps)
        number = to_number(value)
        if number is None or not self.is_quantity:
            return None
        moved = round(number + steps, self.decimals) if self.decimals else round(number + steps)
        lowest, highest = min(self._numbers), max(self._numbers)
        is_fraction = lowest >= 0 and highest <= 1 and 0 <= number <= 1 and len(self._numbers) > 1
        if abs(moved) >= 2**63 or moved < 0 <= min(lowest, number) or (is_fraction and moved > 1):
            return None
        if self.format is Format.NUMERAL:
            return f"{moved:.{self.decimals}f}" if moved % 1 or "." in str(value) else str(int(moved))
        return moved

    def invent(self, random: Random, spread: int) -> Cell:
        """Return a value that looks like the column's own. A larger `spread` makes a repeat less likely."""
        value = random.choice(self.values)
        if self.is_quantity:
            moved = self.shift(value, random.randint(1, spread))
            return value if moved is None else moved
        if self.format is Format.OPAQUE:
            return value
        if isinstance(value, bytes):
            return random.randbytes(max(len(value), 2))
        text, other = str(value), str(random.choice(self.values))
        if " " in text and " " in other and self.format is Format.TEXT and random.random() < 0.7:
            return f"{text.partition(' ')[0]} {other.partition(' ')[2]}"
        return _replace_characters(text, random, count=len(str(spread)))

    def embed(self, piece: str, random: Random) -> list[str]:
        """Return values that have `piece` at their start, in their middle and at their end, if the format allows."""
        if self.format is Format.OPAQUE:
            return []
        first, second = str(random.choice(self.values)), str(random.choice(self.values))
        if self.format is Format.TEXT:
            words = [word for value in self.values for word in str(value).split() if piece.lower() not in word.lower()]
            before, after = random.choices(words or ["x"], k=2)
            gap = " " if len(piece) > 2 and " " in first + second else ""
            return [f"{piece}{gap}{after}", f"{before}{gap}{piece}{gap}{after}", f"{before}{gap}{piece}"]
        overlays = (first[:start] + piece + first[start + len(piece) :] for start in range(len(first) - len(piece) + 1))
        return [text for text in overlays if self.fits(text) and self._is_near_real_years(text)]

    @cached_property
    def _shapes(self) -> frozenset[str]:
        return frozenset(_get_shape(str(value)) for value in self.values)

    def _is_near_real_years(self, text: str) -> bool:
        return self.format is not Format.DATE or any(abs(int(text[:4]) - int(str(v)[:4])) < 50 for v in self.values)

    def _shift_date(self, text: str, days: float) -> str | None:
        try:
            day = date.fromisoformat(text[:10]) + timedelta(days=round(days))
        except (ValueError, OverflowError):
            return None
        return day.isoformat() + (text if self.convert(text) else str(self.values[0]))[10:]


def infer_domain(column: Column, cells: Sequence[Cell]) -> Domain:
    """Return the domain of a column with these cells. Stray values in another format, such as 'n/a', are left out."""
    values = take_evenly([cell for cell in dict.fromkeys(cells) if cell is not None], _MAX_VALUES)
    values = [value for value in values if value != "" and value not in (math.inf, -math.inf)]
    if column.category and column.category != "S":
        return _choose_typed_domain(column, values)
    if not values:
        return _invent_domain(column)
    commonest, count = Counter(map(_classify, values)).most_common(1)[0]
    texts = [value for value in values if isinstance(value, str)]
    if commonest in (Format.NUMBER, Format.BLOB) or (commonest is not Format.TEXT and count >= 0.7 * len(texts)):
        return Domain(commonest, tuple(value for value in values if _classify(value) is commonest))
    shapes = set(map(_get_shape, texts))
    is_code = len(shapes) <= 2 and all("9" in shape for shape in shapes)
    return Domain(Format.CODE if is_code else Format.TEXT, tuple(texts))


def take_evenly(items: Sequence[Cell], count: int) -> list[Cell]:
    """Return up to `count` items, spread over the whole sequence."""
    return list(items[:: math.ceil(len(items) / count) or 1])


def shift_text(text: str, direction: int) -> str | None:
    """Return a text that sorts before (-1) or after (1) this one, by changing the first letter that allows it."""
    for index, character in enumerate(text):
        if character in string.ascii_letters and (moved := chr(ord(character) + direction)) in string.ascii_letters:
            return text[:index] + moved + text[index + 1 :]
    return None


def is_date(value: Cell) -> bool:
    """Return whether a value is text that starts with an ISO date."""
    return _classify(value) is Format.DATE


def to_number(value: Cell) -> int | float | None:
    """Return a finite number, or the number that a text spells, and None for anything else."""
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _classify(value: Cell) -> Format:
    if isinstance(value, int | float):
        return Format.NUMBER
    if not isinstance(value, str):
        return Format.BLOB
    if _NUMERAL.fullmatch(value):
        return Format.NUMERAL
    if _ISO_DATE.match(value):
        try:
            date.fromisoformat(value[:10])
        except ValueError:
            return Format.TEXT
        return Format.DATE
    return Format.TEXT


def _get_shape(text: str) -> str:
    """Return a text's pattern, in which each run of digits is 9 and each run of letters is a."""
    return _DIGITS.sub("9", _LETTERS.sub("a", text))


def _choose_typed_domain(column: Column, values: Sequence[Cell]) -> Domain:
    """Return the domain of a PostgreSQL column whose type, and not its values, decides the format."""
    type_name = re.split(r"[ (]", column.type)[0]
    if column.category in ("B", "E"):
        return Domain(Format.OPAQUE, column.enum_values or ("false", "true"))
    if column.category == "A":
        return Domain(Format.OPAQUE, tuple(values) or ("{}",))
    if type_name == "uuid":
        invented = (f"00000000-0000-4000-8000-{number:012}" for number in range(1, _INVENTED_VALUES + 1))
        return Domain(Format.CODE, tuple(values or invented))
    if type_name in ("date", "timestamp") or (column.category == "N" and type_name != "money"):
        wanted = Format.NUMBER if column.category == "N" else Format.DATE
        ordinary = tuple(value for value in values if _classify(value) is wanted)
        return Domain(wanted, ordinary) if ordinary else _invent_domain(column)
    return Domain(Format.OPAQUE, tuple(values) or _OPAQUE_EXAMPLES.get(type_name, (None,)))


def _invent_domain(column: Column) -> Domain:
    """Return a domain for a column that has no values, from its declared type."""
    declared = column.type.upper()
    numbers = range(1, _INVENTED_VALUES + 1)
    if "DATE" in declared or "TIME" in declared:
        return Domain(Format.DATE, tuple(date(2010 + number, number, 2 * number).isoformat() for number in numbers))
    if "BLOB" in declared:
        return Domain(Format.BLOB, tuple(bytes([number]) for number in numbers))
    if column.affinity == "number":
        return Domain(Format.NUMBER, (0, 1) if "BOOL" in declared else tuple(numbers))
    return Domain(Format.TEXT, tuple(f"{column.name} {string.ascii_uppercase[number - 1]}" for number in numbers))


def _replace_characters(text: str, random: Random, count: int) -> str:
    """Replace a text's last digits, or its last letters if it has no digits, with others of the same sort."""
    characters = list(text)
    places = [index for index, character in enumerate(text) if character in string.digits]
    places = places or [index for index, character in enumerate(text) if character.isalpha()]
    for index in places[-count:]:
        letters = string.ascii_uppercase if text[index].isupper() else string.ascii_lowercase
        characters[index] = random.choice(string.digits if text[index] in string.digits else letters)
    return "".join(characters) if places else text + random.choice(string.ascii_lowercase)
