"""The results of evaluating a run on a held-out split, and the captions and tables that show them.

Each kind of dataset has its own evaluation class. All are stored as `evaluation.json`, so their field names are a file
format. In each, `records` is the size of the split, and `sample` is the number of records that were scored, or None if
`evaluate.limit` excluded none. Their `format_table` method returns a table of strings whose first row is the header.
"""

import json
import math
from dataclasses import asdict, astuple, dataclass, field
from statistics import NormalDist
from typing import Any, Self, TypeAlias

from goldline.schemas.run import FORMAT, parse_run_file

MODEL_STAGES = ("before", "after")
"""The names of the two models that an evaluation compares: the one before training and the one after it."""

TableRow: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class _Evaluation:
    """What every kind of evaluation says about the rows that the model had seen in training."""

    seen: int | None = None
    """How many of the split's records are left out, because the model was trained on their content.

    It is None in a stored evaluation of an earlier release, which didn't look for such records.
    """
    lineage: list[str] = field(default_factory=list)
    """The versions that the model was trained on, oldest first, as `NAME@VERSION`."""
    lineage_gaps: list[str] = field(default_factory=list)
    """A sentence for each part of the model's training that could not be searched for the split's records."""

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
class SqlEvaluation(_Evaluation):
    """The evaluation of a run on a `sql` dataset."""

    split: str
    records: int
    """The number of records that were assigned to the split, whether the build kept or dropped them."""
    sample: int | None
    unscorable: int
    """The number of sampled records that have no gold answer to compare with. Only BIRD's scorer counts them."""
    max_new_tokens: int
    before: SqlScores
    after: SqlScores
    format: int = FORMAT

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


@dataclass(frozen=True)
class TextScores:
    """One model's scores on documents."""

    loss: float
    """The mean cross-entropy, in nats per token."""
    perplexity: float
    bits_per_byte: float
    """The loss per byte of UTF-8 text, which is comparable between models that have different tokenizers."""
    bleu: float | None
    """A score from 0 to 100, or None if sacrebleu is not installed or no passage is long enough."""

    def format_cells(self) -> TableRow:
        return (
            f"{self.loss:.3f}",
            f"{self.perplexity:,.1f}",
            f"{self.bits_per_byte:.3f}",
            _format_cell(self.bleu, ".2f"),
        )


@dataclass(frozen=True)
class TextEvaluation(_Evaluation):
    """The evaluation of a run on a `text` dataset."""

    split: str
    records: int
    sample: int | None
    tokens: int
    prompts: int
    """The number of continuations that BLEU was computed on."""
    unigram_loss: float
    """The loss of a baseline that predicts the train split's token frequencies, with add-one smoothing."""
    before: TextScores
    after: TextScores
    format: int = FORMAT

    def caption(self) -> str:
        scored = self.sample or self.records - (self.seen or 0)
        documents = f"{scored:,} of {self.records:,} {self.split} documents"
        return f"Scores on {documents} ({self.tokens:,} tokens; BLEU on {self.prompts:,} continuations)"

    def format_table(self) -> list[TableRow]:
        return [
            ("model", "loss", "perplexity", "bits per byte", "BLEU"),
            ("unigram baseline", f"{self.unigram_loss:.3f}", f"{math.exp(self.unigram_loss):,.1f}", "", ""),
            ("before training", *self.before.format_cells()),
            ("after training", *self.after.format_cells()),
        ]


@dataclass(frozen=True)
class TraceScores:
    """One model's scores on traces."""

    loss: float | None
    """The mean cross-entropy in nats per token, or None if there was no reply or recovery to score."""
    divergence: float | None
    """For `sdpo` only: the mean divergence per token, unclipped, with the starting model as the teacher."""

    def format_cells(self) -> TableRow:
        return _format_cell(self.loss, ".3f"), _format_cell(self.divergence, ".5f")


@dataclass(frozen=True)
class TraceEvaluation(_Evaluation):
    """The evaluation of a run on a `traces` dataset."""

    split: str
    records: int
    sample: int | None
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
        scores = {name: Score(**data[name]) for name in ("accuracy", "likelihood_accuracy") if data[name]}
        return cls(**data | scores)

    def format_cells(self) -> TableRow:
        error = "" if self.margin_error is None else f" (standard error {self.margin_error:.3f})"
        return (
            str(self.accuracy or "all ties"),
            f"{self.margin:.3f}{error}",
            f"{self.likelihood_accuracy.accuracy:.1%}",
            f"{self.chosen_loss:.3f}",
            f"{self.rejected_loss:.3f}",
        )


@dataclass(frozen=True)
class PreferenceEvaluation(_Evaluation):
    """The evaluation of a `dpo` run."""

    split: str
    records: int
    sample: int | None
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
            _format_cell(self.mean_error, ".3f"),
            _format_cell(self.flips, ".1%"),
        )


@dataclass(frozen=True)
class CalibrationBin:
    """One point of a reliability diagram: the mean confidence and accuracy of answers with a similar confidence."""

    questions: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class DecisionEvaluation(_Evaluation):
    """The evaluation of a run on a `decisions` dataset."""

    split: str
    records: int
    sample: int | None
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


AnyEvaluation: TypeAlias = SqlEvaluation | TextEvaluation | TraceEvaluation | PreferenceEvaluation | DecisionEvaluation


def evaluation_to_json(evaluation: AnyEvaluation) -> str:
    return json.dumps(asdict(evaluation), indent=1) + "\n"


def evaluation_from_json(text: str, location: str) -> AnyEvaluation:
    """Parse an `evaluation.json`, whose keys show which kind it is. `location` names the file in error messages."""
    with parse_run_file(text, location) as data:
        if "unigram_loss" in data:
            data.update({moment: TextScores(**data[moment]) for moment in MODEL_STAGES})
            return TextEvaluation(**data)
        if "temperatures" in data:
            data["scores"] = [DecisionScores(**fields) for fields in data["scores"]]
            data["reliability"] = {
                moment: [CalibrationBin(**fields) for fields in bins] for moment, bins in data["reliability"].items()
            }
            return DecisionEvaluation(**data)
        if "unpaired" in data:
            data.update({moment: PreferenceScores.from_dict(data[moment]) for moment in MODEL_STAGES if data[moment]})
            return PreferenceEvaluation(**data)
        if "recoveries" in data:
            data.update({moment: TraceScores(**data[moment]) for moment in MODEL_STAGES})
            return TraceEvaluation(**data)
        data.update({moment: SqlScores.from_dict(data[moment]) for moment in MODEL_STAGES})
        return SqlEvaluation(**data)


def describe_sample(evaluation: AnyEvaluation) -> str:
    """Describe what was scored, for a noun to follow: "1,034 test" or "a sample of 260 of 1,034 test"."""
    whole_split = f"{evaluation.records:,} {evaluation.split}"
    if evaluation.sample:
        return f"a sample of {evaluation.sample:,} of {whole_split}"
    return f"{evaluation.records - evaluation.seen:,} of {whole_split}" if evaluation.seen else whole_split


def _format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
