"""A database's tables as a prompt shows them, and which of them a question is likeliest to need."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from goldline.gold.answers import Cell, literal
from goldline.gold.catalog import Table, read_catalog, sample_values
from goldline.gold.sandbox import Sandbox
from goldline.gold.spelling import name_sql

_SAMPLE_CHARACTERS = 40
_NAME_WEIGHT = 3
"""A word of a table's name counts for this many words of its columns."""


class SchemaText:
    def __init__(self, path: Path, samples: int) -> None:
        with Sandbox(path) as sandbox:
            self.catalog = read_catalog(sandbox)
            self._tables = self.catalog.tables
            self._texts = {table.name: _statement(table, sandbox, samples) for table in self._tables}
        self._words = {
            table.name: dict.fromkeys(_words(" ".join(column.name for column in table.columns)), 1)
            | dict.fromkeys(_words(table.name), _NAME_WEIGHT)
            for table in self._tables
        }
        self._spread = Counter(word for words in self._words.values() for word in words)

    @property
    def names(self) -> list[str]:
        return list(self._texts)

    def text(self, names: Sequence[str]) -> str:
        """These tables in the database's order, which gives nothing away."""
        return "\n".join(text for name, text in self._texts.items() if name in names)

    def by_relevance(self, asked: str) -> list[str]:
        """By the words shared with the question. A table also gains from its neighbours, which joins need."""
        wanted = sorted(_words(asked))
        own = {
            name: sum(words[word] / self._spread[word] for word in wanted if word in words)
            for name, words in self._words.items()
        }
        neighbours: dict[str, set[str]] = {name: set() for name in own}
        for table in self._tables:
            for parent in {key.table for key in table.foreign_keys} & own.keys() - {table.name}:
                neighbours[table.name].add(parent)
                neighbours[parent].add(table.name)

        def score(name: str) -> float:
            return own[name] + sum(sorted((own[other] for other in neighbours[name]), reverse=True)[:2]) / 4

        return sorted(own, key=lambda name: -score(name))


def _statement(table: Table, sandbox: Sandbox, samples: int) -> str:
    links = {key.columns[0].lower(): key for key in table.foreign_keys if len(key.columns) == 1}
    parts = []
    for column in table.columns:
        words = [name_sql(column.name), column.type.partition("(")[0].strip().lower()]
        if table.primary_key == (column.name,):
            words.append("PRIMARY KEY")
        if key := links.get(column.name.lower()):
            words.append(_references(key.table, key.references))
        if samples and (values := sample_values(sandbox, table.name, column.name, samples)):
            words.append(f"/* {', '.join(map(shown, values))} */")
        parts.append(" ".join(filter(None, words)))
    if len(table.primary_key) > 1:
        parts.append(f"PRIMARY KEY {_listed(table.primary_key)}")
    for key in (key for key in table.foreign_keys if len(key.columns) > 1):
        parts.append(f"FOREIGN KEY {_listed(key.columns)} {_references(key.table, key.references)}")
    statement = f"CREATE {'VIEW' if table.is_view else 'TABLE'} {name_sql(table.name)} ({', '.join(parts)});"
    return statement.encode(errors="replace").decode()


def _references(table: str, columns: Sequence[str]) -> str:
    return f"REFERENCES {name_sql(table)}{_listed(columns) if columns else ''}"


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(map(name_sql, names))})"


def shown(value: Cell) -> str:
    """A value as a model sees it: on one line, and cut if it is long."""
    if isinstance(value, bytes):
        return "a blob"
    if isinstance(value, str):
        value = " ".join(value.encode(errors="replace").decode().replace("*/", "* /").replace("\0", " ").split())
        value = value if len(value) <= _SAMPLE_CHARACTERS else value[:_SAMPLE_CHARACTERS] + "…"
    return literal(value)


def _words(text: str) -> set[str]:
    """Words of prose, snake_case and camelCase, without the usual plural endings."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return {re.sub(r"(?<=..)(ies|es|s|e|y)$", "", word) for word in re.findall(r"[^\W_]+", spaced)}
