"""How right and how well calibrated a model's decisions are, by workflow and type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from transformers import PreTrainedModel

from goldline.loaders.order import sample_by_id
from goldline.progress import Progress
from goldline.schemas.decisions import SCORE, Question
from goldline.schemas.evaluations import Bin, DecisionEvaluation, DecisionScores
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run
from goldline.training.devices import explain_out_of_memory
from goldline.training.objectives.calibration import Numbers, softmax, temperatures_of
from goldline.training.objectives.decide import logits_of

BINS = 15
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Answered:
    question: Question
    before: Numbers
    after: Numbers
    """The model's probabilities, without calibration and with it."""
    flipped: bool

    @property
    def gold(self) -> Numbers:
        return np.array(self.question.target)

    @property
    def right(self) -> Numbers:
        """1 for the gold's label; or where it names none, for each of its likeliest."""
        named = [label == self.question.label for label in self.question.labels]
        return np.array(named if any(named) else self.gold == self.gold.max(), float)


def evaluate_decisions(
    run: Run,
    split: str,
    models: Iterator[PreTrainedModel],
    settings: EvaluateSettings,
    folder: Path,
    progress: Progress,
) -> DecisionEvaluation:
    """The starting model's head is random, so chance stands in its place."""
    dataset, (_, model) = run.dataset(), models
    rows, stored = dataset.rows(split, ["row_id", "workflow"]).to_pydict(), dataset.decisions(split)
    sample, temperatures = sample_by_id(rows["row_id"], settings.limit), temperatures_of(model)
    numbers = np.flatnonzero(np.isin(stored.examples.rows, sample))
    sequences = [stored[number] for number in numbers.tolist()]
    given = dataset.manifest.tokenizer.pad_id, settings.batch_size
    with explain_out_of_memory("evaluate.batch_size"):
        forwards = logits_of(model, sequences, *given, progress, "evaluate")
        backwards = logits_of(model, sequences, *given, progress, "evaluate with labels reversed", True)
    groups = defaultdict[tuple[str | None, str | None], list[Answered]](list)
    for row, one, *both in zip(stored.examples.rows[numbers], sequences, forwards, backwards, strict=True):
        for question, logits, other in zip(one.questions, *both, strict=True):
            if question.target:
                calibrated = softmax(logits, temperatures.get(question.type, 1))
                answered = Answered(question, softmax(logits), calibrated, logits.argmax() != other.argmax())
                for key in {(w, t) for w in (None, rows["workflow"][row]) for t in (None, question.type)}:
                    groups[key].append(answered)
    scores = [scores_of(*key, groups[key]) for key in sorted(groups, key=lambda key: (key[0] or "", key[1] or ""))]
    curves = {moment: reliability(groups[None, None], moment) for moment in ("before", "after")}
    count = len(rows["row_id"])
    return DecisionEvaluation(split, count, len(sample) if len(sample) < count else None, temperatures, scores, curves)


def scores_of(workflow: str | None, kind: str | None, answers: Sequence[Answered]) -> DecisionScores:
    def error(moment: str) -> float:
        return sum(abs(one.confidence - one.accuracy) * one.questions for one in reliability(answers, moment)) / len(
            answers
        )

    scales = [abs((one.after - one.gold) @ np.arange(len(one.gold))) for one in answers if one.question.type == SCORE]
    flips = [one.flipped for one in answers if one.question.type != SCORE]
    return DecisionScores(
        workflow,
        kind,
        len(answers),
        chance=fmean(one.right.mean() for one in answers),
        accuracy=fmean(one.right[one.after.argmax()] for one in answers),
        log_loss=fmean(-one.gold @ np.log(np.maximum(one.after, _LEAST_PROBABILITY)) for one in answers),
        brier=fmean(((one.after - one.gold) ** 2).sum() for one in answers),
        ece_before=error("before"),
        ece_after=error("after"),
        mean_error=fmean(scales) if scales else None,
        flips=fmean(flips) if flips else None,
    )


def reliability(answers: Sequence[Answered], moment: str) -> list[Bin]:
    """The model's confidence in its answer, against the probability that the gold gives that answer."""
    bins = defaultdict(list)
    for one in answers:
        chances = getattr(one, moment)
        bins[min(int(chances.max() * BINS), BINS - 1)].append((chances.max(), one.gold[chances.argmax()]))
    return [Bin(len(pairs), *np.mean(pairs, axis=0).tolist()) for _, pairs in sorted(bins.items())]
