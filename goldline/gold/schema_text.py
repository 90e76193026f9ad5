"""Format a database's schema for a prompt, and rank its tables by their relevance to a question."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from goldline.gold.answers import Cell, to_literal
from goldline.gold.catalog import Column, ForeignKey, Table
from goldline.gold.engines.database import Database
from goldline.gold.prompting.comments import read_comments
from goldline.gold.prompting.descriptions import TABLE_ITSELF, Descriptions
from goldline.gold.prompting.values import CellValue
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import DialectName, quote_if_needed

_MAX_VALUE_CHARACTERS = 40
_TABLE_NAME_WEIGHT = 3
"""A word in a table's name counts this many times as much as a word in a column's name."""
_DESCRIPTION_WEIGHT = 0.5


class SchemaText:
    """A database's CREATE statements as a prompt shows them, with up to `samples` example values for each column."""

    def __init__(self, database: Database, samples: int, descriptions: Descriptions | None = None) -> None:
        """If `descriptions` is given, even an empty one, it is shown together with the database's own comments."""
        self.dialect = database.dialect
        self.descriptions = Descriptions()
        with database.open() as sandbox:
            self.catalog = sandbox.catalog
            if descriptions is not None:
                self.descriptions = read_comments(sandbox)
                self.descriptions.update(descriptions)
            self._statements: dict[str, str] = {}
            self._described_statements: dict[str, str] = {}
            self._weights_by_word: dict[str, dict[str, float]] = {}
            for table in self.catalog.tables:
                described = self.descriptions.tables.get(table.name, {})
                values = {column.name: _format_samples(table, column, sandbox, samples) for column in table.columns}
                self._statements[table.name] = _format_table(table, sandbox, values, {})
                if described:
                    self._described_statements[table.name] = _format_table(table, sandbox, values, described)
                for word, weight in _weigh_words(table, described).items():
                    self._weights_by_word.setdefault(word, {})[table.name] = weight
        self._positions = {name: position for position, name in enumerate(self._statements)}

    @property
    def names(self) -> list[str]:
        """The names of all tables and views, in schema order."""
        return list(self._statements)

    def get_statement(self, name: str) -> str:
        """Return one table's statement, without its descriptions."""
        return self._statements[name]

    def text(self, names: Collection[str], described: Collection[str] | None = None) -> str:
        """Return the statements of these tables. They are in schema order, so the order gives the model no hint.

        Those in `described` have their descriptions, and by default all do.
        """
        shown = sorted(self._positions.keys() & names, key=self._positions.__getitem__)
        with_descriptions = self._described_statements.keys() & (names if described is None else described)
        return "\n".join(
            self._described_statements[name] if name in with_descriptions else self._statements[name] for name in shown
        )

    def rank_tables(self, question: str, with_values: Collection[str] = ()) -> list[str]:
        """Return all table names, with the most relevant to the question first.

        A table scores for each word that it shares with the question, and more for words that few tables have.
        One of `with_values`, which holds a value that the question mentions, scores as if the question named it.
        It also gets a quarter of the scores of its two best neighbours by foreign key, since a join may need it.
        """
        word_scores = dict.fromkeys(self._statements, 0.0)
        for word in sorted(_split_words(question)):
            weights = self._weights_by_word.get(word, {})
            for name, weight in weights.items():
                word_scores[name] += weight / len(weights)
        for name in word_scores.keys() & with_values:
            word_scores[name] += _TABLE_NAME_WEIGHT
        scores = {
            name: word_scores[name] + sum(sorted(map(word_scores.__getitem__, neighbours))[-2:]) / 4
            for name, neighbours in self._neighbours.items()
        }
        return sorted(scores, key=scores.__getitem__, reverse=True)

    @cached_property
    def _neighbours(self) -> dict[str, set[str]]:
        """Map each table to the other tables that a foreign key links it to, in either direction."""
        neighbours: dict[str, set[str]] = {name: set() for name in self._statements}
        for table in self.catalog.tables:
            for key in table.foreign_keys:
                if key.parent_table in neighbours and key.parent_table != table.name:
                    neighbours[table.name].add(key.parent_table)
                    neighbours[key.parent_table].add(table.name)
        return neighbours


def format_value(value: Cell) -> str:
    """Format a value for a model to read: as an SQL literal on one line, truncated if it is long."""
    if isinstance(value, bytes):
        return "a blob"
    if isinstance(value, str):
        # Sample values are shown inside /* comments */, which they must not close.
        value = value.encode(errors="replace").decode().replace("*/", "* /").replace("\0", " ")
        value = " ".join(value.split())
        if len(value) > _MAX_VALUE_CHARACTERS:
            value = value[:_MAX_VALUE_CHARACTERS] + "…"
    return to_literal(value)


def format_cell_value(value: CellValue, dialect: DialectName) -> str:
    """Write a value as a condition that a query can use. Unlike a sample, it is spelled exactly as it is stored."""
    column = f"{value.table.format_name(dialect)}.{quote_if_needed(value.column.name, dialect)}"
    return f"{column} = {to_literal(value.text, dialect)}".encode(errors="replace").decode()


def _format_samples(table: Table, column: Column, sandbox: Sandbox, count: int) -> str:
    return ", ".join(map(format_value, sandbox.sample_values(table.name, column.name, count))) if count else ""


def _format_comment(description: str, samples: str = "") -> str:
    """Write a comment with a description and sample values, or nothing if there are neither."""
    # PostgreSQL's comments nest, so a description must neither close one nor open one.
    description = description.replace("*/", "* /").replace("/*", "/ *")
    text = f"{description} (e.g. {samples})" if description and samples else description or samples
    return f"/* {text} */" if text else ""


def _format_table(table: Table, sandbox: Sandbox, samples: Mapping[str, str], described: Mapping[str, str]) -> str:
    """Write a table as a one-line CREATE statement with its keys, and each column's samples and description."""
    single_column_keys = {key.columns[0].lower(): key for key in table.foreign_keys if len(key.columns) == 1}
    definitions = []
    dialect = sandbox.dialect
    for column in table.columns:
        parts = [quote_if_needed(column.name, dialect), _format_type(column.type, dialect)]
        if table.primary_key == (column.name,):
            parts.append("PRIMARY KEY")
        if key := single_column_keys.get(column.name.lower()):
            parts.append(_format_references(key, sandbox))
        parts.append(_format_comment(described.get(column.name, ""), samples[column.name]))
        definitions.append(" ".join(part for part in parts if part))
    if len(table.primary_key) > 1:
        definitions.append(f"PRIMARY KEY {_format_names(table.primary_key, dialect)}")
    for key in table.foreign_keys:
        if len(key.columns) > 1:
            definitions.append(f"FOREIGN KEY {_format_names(key.columns, dialect)} {_format_references(key, sandbox)}")
    keyword = "VIEW" if table.is_view else "TABLE"
    heading = f"CREATE {keyword} {table.format_name(dialect)} {_format_comment(described.get(TABLE_ITSELF, ''))}"
    statement = f"{heading.rstrip()} ({', '.join(definitions)});"
    return statement.encode(errors="replace").decode()


def _format_type(declared: str, dialect: DialectName) -> str:
    """Write a type without its size, and by its short name."""
    if dialect == "sqlite":
        return declared.partition("(")[0].strip().lower()
    name = re.sub(r"\([0-9,]+\)| without time zone", "", declared)
    return name.replace("character varying", "varchar").replace(" with time zone", "tz")


def _format_references(key: ForeignKey, sandbox: Sandbox) -> str:
    parent = sandbox.catalog.find_table(key.parent_table)
    name = parent.format_name(sandbox.dialect) if parent else quote_if_needed(key.parent_table)
    columns = _format_names(key.parent_columns, sandbox.dialect) if key.parent_columns else ""
    return f"REFERENCES {name}{columns}"


def _format_names(names: Sequence[str], dialect: DialectName) -> str:
    return f"({', '.join(quote_if_needed(name, dialect) for name in names)})"


def _weigh_words(table: Table, described: Mapping[str, str]) -> dict[str, float]:
    weights = dict.fromkeys(_split_words(" ".join(described.values())), _DESCRIPTION_WEIGHT)
    weights |= dict.fromkeys(_split_words(" ".join(column.name for column in table.columns)), 1)
    return weights | dict.fromkeys(_split_words(table.name), _TABLE_NAME_WEIGHT)


def _split_words(text: str) -> set[str]:
    """Split prose, snake_case or camelCase into lowercase words, stemmed so that singular and plural match."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return {re.sub(r"(?<=..)(ies|es|s|e|y)$", "", word) for word in re.findall(r"[^\W_]+", spaced)}
