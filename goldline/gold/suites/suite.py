"""A test suite, and its stored form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from goldline.gold.answers import Answer, Cell, Row, have_same_rows
from goldline.gold.suites.guards import Guards, InclusionDependency

Tables: TypeAlias = Mapping[str, Sequence[Sequence[Cell]]]
"""The rows of a generated database, by table name. A row has no cells for generated columns."""


@dataclass(frozen=True)
class SuiteDatabase:
    """One generated database, and the gold's answer on it."""

    tables: Tables
    gold_rows: tuple[Row, ...]


@dataclass(frozen=True)
class Suite:
    """The generated databases for one gold query. They have the real database's schema, which is not stored here."""

    gold_sql: str
    databases: tuple[SuiteDatabase, ...] = ()
    mutant_count: int = 0
    """The number of mutants that the databases were chosen against."""
    survivors: tuple[str, ...] = ()
    """The mutants that pass on the real database and on the suite. Some are equivalent to the gold."""
    can_judge: bool = False
    """Whether the suite is enough to score a prediction if the gold's real answer is empty, NULL, zero or tied."""
    problem: str | None = None
    """A sentence that says why `can_judge` is false."""
    has_trivial_answer: bool = False
    """Whether the gold's real answer is empty, NULL or zero, so that matching it shows nothing."""
    ignores_repeats: bool = False
    """Whether answers are compared without their repeated rows, because the gold leaves that choice open."""
    guards: Guards = field(default_factory=Guards)
    references: tuple[InclusionDependency, ...] = ()
    """The rules between tables that must still hold when rows are removed to shorten a proof."""

    def is_same_answer(self, gold_rows: Sequence[Row], rows: Sequence[Row]) -> bool:
        """Return whether a prediction's rows are the gold's answer on one of the suite's databases."""
        if self.ignores_repeats:
            gold_rows, rows = list(dict.fromkeys(gold_rows)), list(dict.fromkeys(rows))
        if len(gold_rows) != len(rows):
            return False
        ties = (1,) * len(gold_rows) if self.guards.is_ordered else None
        return have_same_rows(Answer((), tuple(gold_rows), ties), Answer((), tuple(rows)))

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"), default=_encode)

    @classmethod
    def from_json(cls, text: str) -> Self:
        suite = cls(**json.loads(text, object_hook=_decode_blob))
        stored: Any = suite
        return replace(
            suite,
            databases=tuple(
                SuiteDatabase(database["tables"], tuple(map(tuple, database["gold_rows"])))
                for database in stored.databases
            ),
            survivors=tuple(suite.survivors),
            guards=Guards(**stored.guards),
            references=tuple(map(InclusionDependency._make, suite.references)),
        )


def _encode(value: object) -> object:
    return {"hex": value.hex()} if isinstance(value, bytes) else vars(value)


def _decode_blob(fields: dict[str, Any]) -> object:
    # A table may be named "hex" too, but its value is a list of rows.
    return bytes.fromhex(fields["hex"]) if isinstance(fields.get("hex"), str) else fields
