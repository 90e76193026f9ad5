"""The scores of the `sql` kind: execution accuracy."""

from dataclasses import dataclass
from typing import Any, Self

from goldline.schemas.evaluations.base import Evaluation, Score, TableRow, describe_sample
from goldline.schemas.run import FORMAT

_SQL_SCORE_LABELS = {
    "test_suite": "test suite",
    "audited": "audited questions",
    "whole_file": "whole file",
    "spider": "Spider's scorer",
    "bird": "BIRD's scorer",
    "new_templates": "audited, template not in train",
}


@dataclass(frozen=True)
class SqlScores:
    """One model's execution accuracy on SQL questions."""

    audited: Score
    """The accuracy on the questions that the build kept, by a strict comparison on the real database."""
    whole_file: Score
    """The accuracy on kept and dropped questions together, by a looser comparison. It is no official score."""
    by_difficulty: dict[str, Score]
    """The audited accuracy for each difficulty."""
    errors: int
    """The number of answers that could not be run."""
    cut_off: int
    """The number of answers that were unfinished at `max_new_tokens`, or at the end of the model's context."""
    new_templates: Score | None = None
    """The audited accuracy without the questions whose gold differs from one in train only in its literals. It is None
    if the ledger notes no such question."""
    test_suite: Score | None = None
    """The audited accuracy if an answer must also pass its test suite, or None for a dataset without suites."""
    spider: Score | None = None
    """What Spider's own scorer gives for the kept and dropped questions, or None in an earlier release's file."""
    bird: Score | None = None
    """The same for BIRD's own scorer."""

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(
            by_difficulty={label: Score(**score) for label, score in data["by_difficulty"].items()},
            errors=data["errors"],
            cut_off=data["cut_off"],
            **{name: Score(**data[name]) for name in _SQL_SCORE_LABELS if data.get(name)},
        )


@dataclass(frozen=True)
class SqlEvaluation(Evaluation):
    """The evaluation of a run on a `sql` dataset."""

    unscorable: int
    """The number of sampled records that have no gold answer to compare with. Only BIRD's scorer counts them."""
    max_new_tokens: int
    before: SqlScores
    after: SqlScores
    format: int = FORMAT
    samples: int = 1
    """The number of answers to each question that voted by their results. A single answer is greedy."""
    temperature: float | None = None
    seed: int | None = None

    def describe_scores(self) -> str:
        """Say what the scores measure, on which records, and how the answers were chosen."""
        return f"Execution accuracy on {describe_sample(self)} records{self.describe_voting()}"

    def describe_voting(self) -> str:
        """Return the end of a caption that says how the answers were chosen. It is empty if they are greedy."""
        if self.samples == 1:
            return ""
        return f", by a vote of {self.samples:,} answers sampled at temperature {self.temperature:g}"

    def list_scores(self) -> list[tuple[str, Score, Score]]:
        """Return the label of each score that this evaluation has, with its value before and after training."""
        return [
            (label, getattr(self.before, name), getattr(self.after, name))
            for name, label in _SQL_SCORE_LABELS.items()
            if getattr(self.after, name)
        ]

    def format_table(self) -> list[TableRow]:
        labels, before, after = zip(*self.list_scores(), strict=True)
        return [("model", *labels), ("before training", *map(str, before)), ("after training", *map(str, after))]
