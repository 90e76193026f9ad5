"""The result of scoring systems' predictions. The field names are the keys of `goldline score --json`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any, Literal, Self, TypeAlias

from goldline.schemas.evaluations import Score
from goldline.schemas.evaluations.paired import compare_marks
from goldline.schemas.findings import RowPreview

MarkVerdict: TypeAlias = Literal["right", "wrong", "lucky", "unscorable"]

SCORE_MEANINGS = {
    "test_suite": "The prediction gives the gold's answer on the real database and on generated ones.",
    "audited": "It gives the gold's answer on the real database.",
    "spider": "Spider's own scorer would accept it.",
    "bird": "BIRD's own scorer would accept it.",
}


@dataclass(frozen=True)
class Mark:
    """The judgement of one system's prediction for one question."""

    position: int
    """The question's position in its file, counting from 0."""
    verdict: MarkVerdict
    """A `lucky` prediction matches the gold on the real database, and fails the test suite."""
    reason: str
    proof: str | None = None
    """For `lucky`, a script for sqlite3 that creates a few rows on which the gold and the prediction differ."""
    spider: bool | None = None
    """Whether Spider's scorer accepts the prediction, or None if it can't score the question."""
    bird: bool | None = None
    sql: str | None = None
    """The prediction, or None if the system gave none."""
    shows: tuple[RowPreview, ...] = ()
    """The first rows of the two answers that differ."""


@dataclass(frozen=True)
class SystemScores:
    """One system's scores and marks."""

    name: str
    scores: dict[str, Score]
    """Each score of `SCORE_MEANINGS`. The first two leave out the `unscorable` questions."""
    by_difficulty: dict[str, dict[str, Score]]
    """The same scores for each difficulty."""
    marks: list[Mark]
    """One mark for each question, in order."""

    def count(self, verdict: MarkVerdict) -> int:
        return sum(mark.verdict == verdict for mark in self.marks)


@dataclass(frozen=True)
class Comparison:
    """A paired test of two systems' `test_suite` scores, on the same questions."""

    first: str
    second: str
    only_first: int
    """The number of questions on which only the first system is right."""
    only_second: int
    difference: float
    """The first system's accuracy minus the second's. Its 95% interval, by Bonett and Price, is `low` to `high`."""
    low: float
    high: float
    p_value: float
    """By McNemar's exact test, the chance of a difference this large, in either direction, between equal systems."""
    adjusted_p_value: float
    """The p-value after Holm's correction for the number of pairs compared."""

    @classmethod
    def from_systems(cls, first: SystemScores, second: SystemScores) -> Self:
        pairs = [(a.verdict == "right", b.verdict == "right") for a, b in zip(first.marks, second.marks, strict=True)]
        wins, losses = pairs.count((True, False)), pairs.count((False, True))
        questions = first.scores["test_suite"].questions
        low, high, p_value = compare_marks(wins, losses, questions)
        difference = (wins - losses) / max(questions, 1)
        return cls(first.name, second.name, wins, losses, difference, low, high, p_value, p_value)


@dataclass(frozen=True, repr=False)
class ScoreResult:
    """The scores of one or more systems on one file of questions."""

    systems: list[SystemScores]
    """The systems, in the order in which they were given."""
    comparisons: list[Comparison]
    """A comparison for each pair of systems."""

    def to_dict(self) -> dict[str, Any]:
        """Return what `goldline score --json` writes."""
        return asdict(self)

    def rank(self) -> list[SystemScores]:
        """Return the systems from the highest `test_suite` score to the lowest."""
        return sorted(self.systems, key=lambda system: -system.count("right"))

    def compare_neighbours(self) -> list[Comparison]:
        """Return the comparison of each system with the next one down, with the better system first."""
        adjusted = {frozenset((pair.first, pair.second)): pair.adjusted_p_value for pair in self.comparisons}
        ranked = self.rank()
        pairs = map(Comparison.from_systems, ranked, ranked[1:])
        return [replace(pair, adjusted_p_value=adjusted[frozenset((pair.first, pair.second))]) for pair in pairs]

    def __repr__(self) -> str:
        scores = "; ".join(f"{system.name} {system.scores['test_suite']}" for system in self.rank())
        return f"<ScoreResult by test suite: {scores}>"


def compute_scores(marks: Sequence[Mark]) -> dict[str, Score]:
    """Compute each score of `SCORE_MEANINGS` from some of a system's marks."""
    verdicts = [mark.verdict for mark in marks if mark.verdict != "unscorable"]
    results = {
        "test_suite": [verdict == "right" for verdict in verdicts],
        "audited": [verdict != "wrong" for verdict in verdicts],
        "spider": [mark.spider for mark in marks if mark.spider is not None],
        "bird": [mark.bird for mark in marks if mark.bird is not None],
    }
    return {name: Score.from_counts(sum(values), len(values)) for name, values in results.items()}


def compare_systems(systems: Sequence[SystemScores]) -> list[Comparison]:
    """Compare each pair of systems, and correct the p-values for the number of pairs."""
    comparisons = [Comparison.from_systems(first, second) for first, second in combinations(systems, 2)]
    adjusted = 0.0
    for rank, index in enumerate(sorted(range(len(comparisons)), key=lambda index: comparisons[index].p_value)):
        adjusted = max(adjusted, min(1.0, (len(comparisons) - rank) * comparisons[index].p_value))
        comparisons[index] = replace(comparisons[index], adjusted_p_value=adjusted)
    return comparisons
