"""The descriptions of one database's tables and columns."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

DESCRIPTIONS_ROLE = "descriptions"
"""The role of a dataset's files that hold one database's descriptions each, as JSON."""
TABLE_ITSELF = ""
"""The name under which a table's own description is stored among those of its columns."""


@dataclass
class Descriptions:
    """What a database's tables and columns mean, under the names that its catalog has for them."""

    tables: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each table, the description of each of its columns and of `TABLE_ITSELF`."""
    glossary: str = ""
    """Notes on the database as a whole."""

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    def add(self, table: str, column: str, text: str | None) -> None:
        """Set a description, on one line. A blank one changes nothing."""
        if one_line := " ".join((text or "").split()):
            self.tables.setdefault(table, {})[column] = one_line

    def update(self, other: Self) -> None:
        """Add the other's descriptions, which win where both have one."""
        for table, columns in other.tables.items():
            self.tables.setdefault(table, {}).update(columns)
        self.glossary = other.glossary or self.glossary
