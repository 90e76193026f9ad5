"""The scores of `sft` and `sdpo` runs on the `traces` kind."""

from dataclasses import dataclass

from goldline.schemas.evaluations.base import Evaluation, TableRow, describe_sample, format_cell
from goldline.schemas.run import FORMAT


@dataclass(frozen=True)
class TraceScores:
    """One model's scores on traces."""

    loss: float | None
    """The mean cross-entropy in nats per token, or None if there was no reply or recovery to score."""
    divergence: float | None
    """For `sdpo` only: the mean divergence per token, unclipped, with the starting model as the teacher."""

    def format_cells(self) -> TableRow:
        return format_cell(self.loss, ".3f"), format_cell(self.divergence, ".5f")


@dataclass(frozen=True)
class TraceEvaluation(Evaluation):
    """The evaluation of a run on a `traces` dataset."""

    tokens: int
    recoveries: int | None
    """For `sdpo`, the number of replies that follow a tool error. Only these are scored. For `sft` it is None."""
    left_out: int
    """The number of recoveries that were skipped, because they have no hint or don't fit the context with it."""
    before: TraceScores
    after: TraceScores
    format: int = FORMAT

    def caption(self) -> str:
        traces = f"{describe_sample(self)} traces"
        if self.recoveries is None:
            caption = f"Scores on the assistant's replies in {traces} ({self.tokens:,} tokens)"
        elif self.recoveries:
            caption = f"Scores on {self.recoveries:,} recoveries from tool errors in {traces} ({self.tokens:,} tokens)"
        else:
            caption = f"There is no recovery from a tool error to score in {traces}"
        if self.left_out:
            caption += f", after skipping {self.left_out:,} recoveries that have no hint or don't fit the context"
        return caption

    def format_table(self) -> list[TableRow]:
        table = [
            ("model", "loss", "divergence from the teacher"),
            ("before training", *self.before.format_cells()),
            ("after training", *self.after.format_cells()),
        ]
        has_divergence = self.recoveries is not None
        return table if has_divergence else [row[:2] for row in table]
