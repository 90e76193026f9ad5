"""The final model's score on each row, which lets two runs be compared on the rows that they share."""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from goldline.schemas.run import parse_run_file

ROW_SCORES_FILE = "rows.jsonl"
"""The file in an evaluation's folder. `sql` has none, because its `answers.jsonl` has each row's marks."""


class Tally(NamedTuple):
    """A row's share of a score. The score of several rows is the sum of their totals over the sum of their weights."""

    total: float
    weight: int
    """The number of tokens, bytes or questions that `total` is summed over."""


@dataclass(frozen=True)
class RowScores:
    """One line of `ROW_SCORES_FILE`."""

    source: str
    row_id: str
    scores: dict[str, Tally]

    def to_json(self) -> str:
        return json.dumps(asdict(self)) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        with parse_run_file(text, where) as data:
            return cls(data["source"], data["row_id"], {name: Tally(*pair) for name, pair in data["scores"].items()})
