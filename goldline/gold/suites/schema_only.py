"""Guess from the gold what a database without rows would hold."""

from dataclasses import replace

from sqlglot import exp

from goldline.gold.suites.profile import Profile
from goldline.gold.suites.tables import ColumnProfile
from goldline.gold.suites.values import Domain, Format

_ARITHMETIC = (exp.Sum, exp.Avg, exp.Add, exp.Sub, exp.Mul, exp.Div)
_NUMERALS = Domain(Format.NUMERAL, tuple(map(str, range(11, 99, 7))))
"""They have the same length, so they sort alike as text and as numbers."""


def assume_numerals(profile: Profile, gold: exp.Expr) -> Profile:
    """Return the profile with numbers in each text column that the gold calculates with or compares with a number.

    Files that have only schemas often declare every column as VARCHAR.
    """
    names = {column.name.lower() for column in gold.find_all(exp.Column) if _is_used_as_number(column)}

    def convert(column: ColumnProfile) -> ColumnProfile:
        is_numeral = column.name.lower() in names and column.domain.format is Format.TEXT
        return replace(column, domain=_NUMERALS) if is_numeral else column

    tables = {
        name: replace(table, columns=tuple(map(convert, table.columns))) for name, table in profile.tables.items()
    }
    return replace(profile, tables=tables)


def _is_used_as_number(column: exp.Column) -> bool:
    parent = column.parent
    if isinstance(parent, exp.Predicate):
        return any(operand.is_number for operand in parent.iter_expressions())
    return isinstance(parent, _ARITHMETIC)
