"""The pieces of SQL that the checks need, and that each engine spells in its own way."""

from abc import ABC, abstractmethod
from typing import ClassVar

from goldline.gold.catalog import Table
from goldline.gold.parsing.names import FromItem
from goldline.gold.sql_text import DialectName, quote_if_needed


class Phrasebook(ABC):
    """Writes SQL for one engine. The arguments that are strings are SQL too, except in `quote`."""

    dialect: ClassVar[DialectName]
    random_functions: ClassVar[frozenset[str]]
    random_values: ClassVar[tuple[float, ...]]
    """Some values that random() can return."""
    greatest: ClassVar[str]
    """The function that returns the largest of its arguments."""
    caseless_like: ClassVar[str]
    to_literal: ClassVar[str]
    """The function that writes any value as text, even NULL."""
    null_is_largest: ClassVar[bool]
    """Whether NULL comes last in an ascending sort, and first in a descending one."""

    def quote(self, name: str) -> str:
        """Quote a name if it needs that."""
        return quote_if_needed(name, self.dialect)

    def name_table(self, table: Table) -> str:
        """Write a table's name, with its schema if a query needs that."""
        return table.format_name(self.dialect)

    @abstractmethod
    def identify_row(self, item: FromItem) -> list[str]:
        """Return expressions whose values tell apart all the rows of a stored table."""

    @abstractmethod
    def select_one_per_group(self, columns: str, clauses: str, keys: str) -> str:
        """Write a SELECT that keeps any one row for each value of the keys. `clauses` are its FROM and WHERE."""

    @abstractmethod
    def is_text(self, column: str) -> str:
        """Write a test of whether a value is text, for a column that can hold text."""

    @abstractmethod
    def is_written_number(self, text: str) -> str:
        """Write a test of whether text is a decimal number with no leading zero."""

    @abstractmethod
    def keep_remainder(self, dividend: str) -> str:
        """Cast an integer so that dividing it gives a fraction."""

    @abstractmethod
    def round_float(self, value: str) -> str:
        """Round a float to 12 significant digits."""


class SqlitePhrasebook(Phrasebook):
    dialect = "sqlite"
    random_functions = frozenset({"random", "randomblob"})
    random_values = (1, -2, 6_917_529_027_641_081_857)
    greatest = "max"
    caseless_like = "LIKE"
    to_literal = "quote"
    null_is_largest = False

    def identify_row(self, item: FromItem) -> list[str]:
        primary_key = item.table.primary_key if item.table else ()
        return [item.qualify(primary_key[0] if len(primary_key) == 1 else "rowid")]

    def select_one_per_group(self, columns: str, clauses: str, keys: str) -> str:
        return f"SELECT {columns} {clauses} GROUP BY {keys}"

    def is_text(self, column: str) -> str:
        return f"typeof({column}) = 'text'"

    def is_written_number(self, text: str) -> str:
        return (
            f"{text} GLOB '*[0-9]*' AND ltrim({text}, '-+') NOT GLOB '*[^0-9.]*'"
            f" AND {text} NOT GLOB '0[0-9]*' AND {text} NOT GLOB '*.*.*'"
        )

    def keep_remainder(self, dividend: str) -> str:
        return f"CAST({dividend} AS REAL)"

    def round_float(self, value: str) -> str:
        return f"CASE typeof({value}) WHEN 'real' THEN printf('%.12g', {value}) + 0 ELSE {value} END"


class PostgresPhrasebook(Phrasebook):
    dialect = "postgres"
    random_functions = frozenset({"random", "random_normal", "gen_random_uuid", "array_sample", "array_shuffle"})
    random_values = (0.125, 0.5, 0.875)
    greatest = "greatest"
    caseless_like = "ILIKE"
    to_literal = "quote_nullable"
    null_is_largest = True

    def identify_row(self, item: FromItem) -> list[str]:
        # A row's ctid is its place in its file, and each partition of a table has a file of its own.
        return [item.qualify(name) for name in (item.table and item.table.primary_key) or ("tableoid", "ctid")]

    def select_one_per_group(self, columns: str, clauses: str, keys: str) -> str:
        return f"SELECT DISTINCT ON ({keys}) {columns} {clauses} ORDER BY {keys}, {columns}"

    def is_text(self, column: str) -> str:
        return f"{column} IS NOT NULL"

    def is_written_number(self, text: str) -> str:
        return f"{text} ~ '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)$' AND {text} !~ '^0[0-9]'"

    def keep_remainder(self, dividend: str) -> str:
        return f"CAST({dividend} AS numeric)"

    def round_float(self, value: str) -> str:
        return f"CAST(to_char({value}, '9.99999999999EEEE') AS double precision)"


PHRASEBOOKS: dict[DialectName, Phrasebook] = {"sqlite": SqlitePhrasebook(), "postgres": PostgresPhrasebook()}
