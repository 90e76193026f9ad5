"""What all evaluations share: the rows that a model has seen, and accuracies with their intervals."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Self, TypeAlias

MODEL_STAGES = ("before", "after")
"""The names of the two models that an evaluation compares: the one before training and the one after it."""

TableRow: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Evaluation:
    """What every kind of evaluation says about the rows that it scored, and those that it left out."""

    seen: int | None = field(default=None, kw_only=True)
    """How many of the split's records are left out, because the model was trained on their content.

    It is None in a stored evaluation of an earlier release, which didn't look for such records.
    """
    lineage: list[str] = field(default_factory=list, kw_only=True)
    """The versions that the model was trained on, oldest first, as `NAME@VERSION`."""
    lineage_gaps: list[str] = field(default_factory=list, kw_only=True)
    """A sentence for each part of the model's training that could not be searched for the split's records."""
    split: str
    records: int
    """The size of the split. For `sql` it includes the questions that the build dropped."""
    sample: int | None
    """The number of records that were scored, or None if `evaluate.limit` excluded none."""

    def describe_seen(self) -> list[str]:
        """Return what to show with the scores: the number of rows left out, and any reason why it may be too low."""
        if self.seen is None:
            return [
                "An earlier release stored these scores, so they may include rows that the model was trained on. "
                "`goldline evaluate` leaves those out."
            ]
        notes = [f"Rows left out, because the model has seen them in training: {self.seen:,}."] if self.seen else []
        return notes + [f"The scores may include rows that the model has seen. {gap}" for gap in self.lineage_gaps]


@dataclass(frozen=True)
class Score:
    """An accuracy, with its 95% Wilson confidence interval from `low` to `high`."""

    correct: int
    questions: int
    accuracy: float | None
    """A fraction from 0 to 1, or None if there were no questions."""
    low: float
    high: float

    @classmethod
    def from_counts(cls, correct: int, questions: int) -> Self:
        if not questions:
            return cls(correct=0, questions=0, accuracy=None, low=0.0, high=1.0)
        z = NormalDist().inv_cdf(0.975)
        center = (correct + z * z / 2) / (questions + z * z)
        half_width = z * math.sqrt(correct * (questions - correct) / questions + z * z / 4) / (questions + z * z)
        accuracy = correct / questions
        low, high = max(center - half_width, 0.0), min(center + half_width, 1.0)
        # At 0% or 100%, rounding can leave the accuracy just outside the interval.
        return cls(correct, questions, accuracy, min(low, accuracy), max(high, accuracy))

    def __str__(self) -> str:
        if self.accuracy is None:
            return "no questions"
        interval = f"95% interval {self.low:.1%} to {self.high:.1%}"
        return f"{self.accuracy:.1%} ({self.correct:,} of {self.questions:,}; {interval})"


def describe_sample(evaluation: Evaluation) -> str:
    """Describe what was scored, for a noun to follow: "1,034 test" or "a sample of 260 of 1,034 test"."""
    whole_split = f"{evaluation.records:,} {evaluation.split}"
    if evaluation.sample:
        return f"a sample of {evaluation.sample:,} of {whole_split}"
    return f"{evaluation.records - evaluation.seen:,} of {whole_split}" if evaluation.seen else whole_split


def format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
