"""What a run's folder holds: its record, its metrics and its evaluations.

Plain dataclasses, so that the command line and the report read a run without torch.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from statistics import NormalDist
from typing import Any, Self, TypeAlias

from goldline.errors import InputError
from goldline.schemas.train import TrainSettings

FORMAT = 1

MOMENTS = ("before", "after")
"""The starting model, and the final one."""


@dataclass(frozen=True)
class RunRecord:
    """`run.json`, written at the start, at each checkpoint and at the end."""

    dataset: str
    dataset_version: str
    settings: TrainSettings
    model_commit: str | None
    """The starting model: its Hub commit, or the hash of its files. None from scratch."""
    parameters: int
    """Those that are trained."""
    device: str
    """In words, such as `cpu` or `cuda (NVIDIA H100)`."""
    steps_done: int = 0
    finished: bool = False
    """The final model is whole."""
    seconds: float = 0.0
    """Spent in the steps done, over all sittings; without loading, validation and checkpoints."""
    tokens: int = 0
    """Read in the steps done, prompts included and padding not."""
    resumed_from: str | None = None
    """The checkpoint of another run that this one went on from."""
    validation_loss: float | None = None
    """At `steps_done`, if it was measured."""
    format: int = FORMAT

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"tokens_per_second": self.tokens_per_second}, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        with _reading(text, where) as data:
            del data["tokens_per_second"]
            data["settings"] = TrainSettings.from_fields(data["settings"])
            return cls(**data)


@dataclass(frozen=True)
class StepMetrics:
    """One line of `metrics.jsonl`."""

    step: int
    """From 1."""
    loss: float
    learning_rate: float
    tokens_per_second: float
    gradient_norm: float
    """Before clipping."""
    validation_loss: float | None = None
    """Measured after this step, on some steps only."""
    objective: dict[str, float] = field(default_factory=dict)
    """What the objective measures besides its loss."""
    loader_seconds: float = 0.0
    """How long the step waited for its batch."""

    def to_json(self) -> str:
        return json.dumps(asdict(self)) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        with _reading(text, where) as data:
            return cls(**data)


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

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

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

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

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


AnyEvaluation: TypeAlias = Evaluation | TextEvaluation


def evaluation_from_json(text: str, where: str) -> AnyEvaluation:
    with _reading(text, where) as data:
        if "unigram_loss" in data:
            data.update({moment: TextScores(**data[moment]) for moment in MOMENTS})
            return TextEvaluation(**data)
        data.update({moment: Scores.from_fields(data[moment]) for moment in MOMENTS})
        return Evaluation(**data)


@contextmanager
def _reading(text: str, where: str) -> Iterator[dict[str, Any]]:
    try:
        data = json.loads(text)
        if data.get("format", FORMAT) <= FORMAT:
            yield data
            return
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{where}: the file is damaged ({error}). Copy it again, or remove it and run again."
        ) from error
    raise InputError(
        f"{where}: the file has format {data['format']}, and this Goldline reads up to format {FORMAT}. "
        "Upgrade Goldline."
    )
