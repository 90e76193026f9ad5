"""The scores of the `decisions` kind: accuracy and calibration."""

from dataclasses import astuple, dataclass

from goldline.schemas.evaluations.base import Evaluation, TableRow, describe_sample, format_cell
from goldline.schemas.run import FORMAT


@dataclass(frozen=True)
class DecisionScores:
    """The final model's scores on one group of questions. All except `ece_before` use calibrated probabilities."""

    workflow: str | None
    """The group's workflow, or None for all workflows."""
    type: str | None
    """The group's type of question, or None for all types."""
    questions: int
    chance: float
    """The accuracy of guessing at random."""
    accuracy: float
    log_loss: float
    brier: float
    ece_before: float
    """The expected calibration error without temperature scaling."""
    ece_after: float
    mean_error: float | None
    """For `score` questions: the mean distance between the model's expected value and the gold's."""
    flips: float | None
    """For the other types: the fraction of answers that change when the labels are shown in reverse order."""

    def format_cells(self) -> TableRow:
        return (
            self.workflow or "all",
            self.type or "all",
            f"{self.questions:,}",
            f"{self.chance:.1%}",
            f"{self.accuracy:.1%}",
            f"{self.log_loss:.3f}",
            f"{self.brier:.3f}",
            f"{self.ece_before:.3f}",
            f"{self.ece_after:.3f}",
            format_cell(self.mean_error, ".3f"),
            format_cell(self.flips, ".1%"),
        )


@dataclass(frozen=True)
class CalibrationBin:
    """One point of a reliability diagram: the mean confidence and accuracy of answers with a similar confidence."""

    questions: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class DecisionEvaluation(Evaluation):
    """The evaluation of a run on a `decisions` dataset."""

    temperatures: dict[str, float]
    """The fitted temperature for each type of question."""
    scores: list[DecisionScores]
    """The scores for each workflow and type. The first entry covers all questions."""
    reliability: dict[str, list[CalibrationBin]]
    """The reliability diagram's bins, `before` and `after` calibration."""
    format: int = FORMAT

    def caption(self) -> str:
        caption = f"Scores on {describe_sample(self)} rows"
        if self.split == "validation":
            caption += ", which were also used to fit the temperatures"
        return caption

    def format_table(self) -> list[TableRow]:
        """Return the table. A total that only repeats the figures of its single group is left out."""
        header = ("workflow", "type", "questions", "chance", "accuracy", "log loss", "Brier")
        header_end = ("uncalibrated ECE", "calibrated ECE", "score error", "label-order flips")
        # The key is the figures without the workflow and type. A total comes before its group, which replaces it.
        distinct_scores = {astuple(scores)[2:]: scores for scores in self.scores}
        return [(*header, *header_end), *(scores.format_cells() for scores in distinct_scores.values())]
