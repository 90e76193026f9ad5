"""How a run's model did on a held-out split, before its training and after it."""

import json
import math
from dataclasses import asdict, astuple, dataclass
from statistics import NormalDist
from typing import Any, Self, TypeAlias

from goldline.schemas.run import FORMAT, reading

MOMENTS = ("before", "after")
"""The starting model, and the final one."""


@dataclass(frozen=True)
class Score:
    correct: int
    questions: int
    accuracy: float | None
    """From 0 to 1. None where there were no questions."""
    low: float
    high: float
    """With `low`, the 95% Wilson interval of the accuracy."""

    @classmethod
    def of(cls, correct: int, questions: int) -> Self:
        if not questions:
            return cls(0, 0, None, 0.0, 1.0)
        z = NormalDist().inv_cdf(0.975)
        middle = (correct + z * z / 2) / (questions + z * z)
        reach = z * math.sqrt(correct * (questions - correct) / questions + z * z / 4) / (questions + z * z)
        accuracy = correct / questions
        low, high = max(middle - reach, 0.0), min(middle + reach, 1.0)
        return cls(correct, questions, accuracy, min(low, accuracy), max(high, accuracy))

    def __str__(self) -> str:
        if self.accuracy is None:
            return "no questions"
        interval = f"95% interval {self.low:.1%} to {self.high:.1%}"
        return f"{self.accuracy:.1%} ({self.correct:,} of {self.questions:,}; {interval})"


@dataclass(frozen=True)
class Scores:
    """How one model did."""

    audited: Score
    """On the rows that the build kept."""
    whole_file: Score
    """On the dropped rows too, compared plainly, as benchmarks report it."""
    by_difficulty: dict[str, Score]
    """The audited score, by the rows' difficulty."""
    errors: int
    """Answers that could not be run."""
    cut_off: int
    """Answers that had not ended at `max_new_tokens`, or at the end of the model's context."""

    @classmethod
    def from_fields(cls, data: dict[str, Any]) -> Self:
        by_difficulty = {label: Score(**score) for label, score in data["by_difficulty"].items()}
        audited, whole_file = Score(**data["audited"]), Score(**data["whole_file"])
        return cls(audited, whole_file, by_difficulty, data["errors"], data["cut_off"])


@dataclass(frozen=True)
class Evaluation:
    """`evaluation.json`: the starting model and the final one, on the same held-out records."""

    split: str
    records: int
    """All that the split was given, kept or dropped."""
    sample: int | None
    """How many of them were taken, where a limit left some out."""
    unscorable: int
    """Records taken that have no gold answer to compare with. They are in no score."""
    max_new_tokens: int
    before: Scores
    after: Scores
    format: int = FORMAT

    def lines(self) -> list[tuple[str, ...]]:
        """A table with its heading."""
        moments = zip(MOMENTS, (self.before, self.after), strict=True)
        return [
            ("model", "audited questions", "whole file"),
            *((n, str(s.audited), str(s.whole_file)) for n, s in moments),
        ]


@dataclass(frozen=True)
class TextScores:
    """How one model did."""

    loss: float
    """In nats for each token."""
    perplexity: float
    bits_per_byte: float
    """Of the documents' UTF-8, which compares models with different tokenizers."""
    bleu: float | None
    """From 0 to 100. None where sacrebleu is not installed, or no passage is long enough."""


@dataclass(frozen=True)
class TextEvaluation:
    """`evaluation.json` of a run on a stream."""

    split: str
    records: int
    sample: int | None
    """How many of the documents were taken, where a limit left some out."""
    tokens: int
    prompts: int
    unigram_loss: float
    """Of a model that knows only how often each token occurs in train, plus one."""
    before: TextScores
    after: TextScores
    format: int = FORMAT

    def caption(self) -> str:
        documents = f"{self.sample or self.records:,} of {self.records:,} {self.split} documents"
        return f"On {documents} ({self.tokens:,} tokens; BLEU on {self.prompts:,} continuations)"

    def lines(self) -> list[tuple[str, ...]]:
        """A table with its heading."""
        shown = [
            (
                name,
                f"{s.loss:.3f}",
                f"{s.perplexity:,.1f}",
                f"{s.bits_per_byte:.3f}",
                "" if s.bleu is None else f"{s.bleu:.2f}",
            )
            for name, s in zip(MOMENTS, (self.before, self.after), strict=True)
        ]
        unigram = ("unigram", f"{self.unigram_loss:.3f}", f"{math.exp(self.unigram_loss):,.1f}", "", "")
        return [("model", "loss", "perplexity", "bits per byte", "BLEU"), unigram, *shown]


@dataclass(frozen=True)
class TraceScores:
    loss: float | None
    """In nats for each token. None where there was no recovery."""
    divergence: float | None
    """For `sdpo`: from the starting model as the teacher, for each token, and without a clip."""


@dataclass(frozen=True)
class TraceEvaluation:
    """`evaluation.json` of a run on traces."""

    split: str
    records: int
    sample: int | None
    """How many of the traces were taken, where a limit left some out."""
    tokens: int
    recoveries: int | None
    """For `sdpo`, which is scored on these alone."""
    left_out: int
    """Recoveries that have no hint, or with it pass the context."""
    before: TraceScores
    after: TraceScores
    format: int = FORMAT

    def caption(self) -> str:
        traces = f"{describe_sample(self)} traces"
        traces += f", but for {self.left_out:,} with no hint or no room for it" * bool(self.left_out)
        if self.recoveries == 0:
            return f"There is no recovery in {traces}, so nothing is measured"
        what = "the replies" if self.recoveries is None else f"the {self.recoveries:,} recoveries"
        return f"On {what} of {traces} ({self.tokens:,} tokens)"

    def lines(self) -> list[tuple[str, ...]]:
        """A table with its heading."""
        shown = [
            (name, "" if s.loss is None else f"{s.loss:.3f}", "" if s.divergence is None else f"{s.divergence:.5f}")
            for name, s in zip(MOMENTS, (self.before, self.after), strict=True)
        ]
        table = [("model", "loss", "divergence from the starting teacher"), *shown]
        return [line[:2] if self.recoveries is None else line for line in table]


@dataclass(frozen=True)
class DecisionScores:
    """All but `ece_before` are of the calibrated model."""

    workflow: str | None
    type: str | None
    """None stands for all."""
    questions: int
    chance: float
    accuracy: float
    log_loss: float
    brier: float
    ece_before: float
    ece_after: float
    mean_error: float | None
    """For `score`: how far the expected value is from the gold's."""
    flips: float | None
    """For the others: the share of answers that change when the labels are reversed."""


@dataclass(frozen=True)
class Bin:
    questions: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class DecisionEvaluation:
    """`evaluation.json` of a run on decisions."""

    split: str
    records: int
    sample: int | None
    """How many of the rows were taken, where a limit left some out."""
    temperatures: dict[str, float]
    scores: list[DecisionScores]
    """The first is of all questions."""
    reliability: dict[str, list[Bin]]
    """`before` calibration, and `after`."""
    format: int = FORMAT

    def caption(self) -> str:
        rows = f"{describe_sample(self)} rows"
        return f"On {rows}" + ", on which the temperatures were fitted" * (self.split == "validation")

    def lines(self) -> list[tuple[str, ...]]:
        """A table with its heading. A total that only repeats its one part is left out."""
        heading = "workflow", "type", "questions", "chance", "accuracy", "log loss", "Brier"
        lines = {astuple(one)[2:]: one for one in self.scores}.values()
        return [
            (*heading, "ECE before", "ECE after", "mean error", "flips"),
            *(
                (
                    *(s.workflow or "all", s.type or "all", f"{s.questions:,}", f"{s.chance:.1%}", f"{s.accuracy:.1%}"),
                    *(
                        "" if one is None else f"{one:.3f}"
                        for one in (s.log_loss, s.brier, s.ece_before, s.ece_after, s.mean_error)
                    ),
                    "" if s.flips is None else f"{s.flips:.1%}",
                )
                for s in lines
            ),
        ]


AnyEvaluation: TypeAlias = Evaluation | TextEvaluation | TraceEvaluation | DecisionEvaluation


def evaluation_to_json(evaluation: AnyEvaluation) -> str:
    return json.dumps(asdict(evaluation), indent=1) + "\n"


def evaluation_from_json(text: str, where: str) -> AnyEvaluation:
    with reading(text, where) as data:
        if "unigram_loss" in data:
            data.update({moment: TextScores(**data[moment]) for moment in MOMENTS})
            return TextEvaluation(**data)
        if "temperatures" in data:
            data["scores"] = [DecisionScores(**one) for one in data["scores"]]
            data["reliability"] = {key: [Bin(**one) for one in bins] for key, bins in data["reliability"].items()}
            return DecisionEvaluation(**data)
        if "recoveries" in data:
            data.update({moment: TraceScores(**data[moment]) for moment in MOMENTS})
            return TraceEvaluation(**data)
        data.update({moment: Scores.from_fields(data[moment]) for moment in MOMENTS})
        return Evaluation(**data)


def describe_sample(evaluation: AnyEvaluation) -> str:
    """Such as `a sample of 260 of 1,034 test`."""
    sample = f"a sample of {evaluation.sample:,} of " if evaluation.sample else ""
    return f"{sample}{evaluation.records:,} {evaluation.split}"
