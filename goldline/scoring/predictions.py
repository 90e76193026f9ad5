"""Systems' predicted queries, once they are lined up with the questions."""

from collections.abc import Sequence
from dataclasses import dataclass

BIRD_SEPARATOR = "\t----- bird -----"
"""What stands between a query and its database's name in BIRD's file of predictions."""


@dataclass(frozen=True)
class Prediction:
    """One predicted query."""

    sql: str
    is_line: bool = False
    """Whether it is a line of a file in Spider's form, of which Spider's scorer reads only up to the first tab."""


@dataclass(frozen=True)
class System:
    """A model, or any other program that writes SQL."""

    name: str
    predictions: Sequence[Prediction | None]
    """The prediction for each question, or None if there is none."""
