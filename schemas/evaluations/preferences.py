"""The scores of `dpo` runs: preference accuracy and margin."""

from dataclasses import dataclass
from typing import Any, Self

from goldline.schemas.evaluations.base import Evaluation, Score, TableRow, describe_sample
from goldline.schemas.run import FORMAT


@dataclass(frozen=True)
class PreferenceScores:
    """One model's scores on preference pairs.

    A reply's *reward* is `beta` times the log of how much likelier the model makes it than the starting model does.
    """

    accuracy: Score | None
    """How often the chosen reply has the higher reward. It is None for the starting model, whose rewards are all 0."""
    margin: float
    """The mean of the chosen reply's reward minus the rejected one's."""
    margin_error: float | None
    """The standard error of `margin`, or None for the starting model or a single pair."""
    likelihood_accuracy: Score
    """How often the chosen reply has the higher mean log-probability per token. It needs no second model."""
    chosen_loss: float
    """The mean cross-entropy of the chosen replies, in nats per token."""
    rejected_loss: float

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        data.update({name: Score(**data[name]) for name in ("accuracy", "likelihood_accuracy") if data[name]})
        return cls(**data)

    def format_cells(self) -> TableRow:
        error = "" if self.margin_error is None else f" (standard error {self.margin_error:.2g})"
        return (
            str(self.accuracy or "all ties"),
            f"{self.margin:.3g}{error}",
            f"{self.likelihood_accuracy.accuracy:.1%}",
            f"{self.chosen_loss:.3f}",
            f"{self.rejected_loss:.3f}",
        )


@dataclass(frozen=True)
class PreferenceEvaluation(Evaluation):
    """The evaluation of a `dpo` run."""

    pairs: int
    """The number of pairs that were scored."""
    unpaired: int
    """The number of the split's rows that can't be scored, because they are not pairs."""
    before: PreferenceScores | None
    after: PreferenceScores | None
    """Both are None if there is no pair to score."""
    format: int = FORMAT

    def caption(self) -> str:
        if not self.pairs:
            return f"There is no preference pair to score in {describe_sample(self)} rows"
        caption = f"Scores on {self.pairs:,} preference pairs in {describe_sample(self)} rows"
        return f"{caption}, after skipping {self.unpaired:,} that are not pairs" if self.unpaired else caption

    def format_table(self) -> list[TableRow]:
        """Return the table, with a row for each score because they are too wide to stand side by side."""
        if self.before is None or self.after is None:
            return [("score",)]
        labels = ("preference accuracy", "margin", "chosen is likelier per token", "loss on chosen", "loss on rejected")
        rows = zip(labels, self.before.format_cells(), self.after.format_cells(), strict=True)
        return [("score", "before training", "after training"), *rows]
