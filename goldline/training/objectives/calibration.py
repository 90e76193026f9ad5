"""A temperature for each type of question, fitted on validation and saved in the model's configuration."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel

from goldline.progress import Progress
from goldline.schemas.decisions import TYPES
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit
from goldline.training.objectives.decide import logits_of

Numbers: TypeAlias = NDArray[np.float64]

COLDEST, HOTTEST = 0.2, 20.0
"""Where validation has no wrong answer, the best fit is 0, which would make every later mistake a certain one."""
MOST_SEQUENCES = 20_000


def softmax(logits: Numbers, temperature: float = 1.0) -> Numbers:
    raised: Numbers = np.exp((logits - logits.max()) / temperature)
    return raised / float(raised.sum())


def fit_temperature(logits: Sequence[Numbers], targets: Sequence[Sequence[float]]) -> float:
    """The one with the least cross-entropy. That is convex in 1/T, so the sign of its slope says where to go."""
    flat, gold = np.concatenate([one - one.max() for one in logits]), np.concatenate(targets)
    starts, low, high = np.cumsum([0, *map(len, logits[:-1])]), COLDEST, HOTTEST
    for _ in range(40):
        raised = np.exp(flat / (middle := (low * high) ** 0.5))
        too_sure = (np.add.reduceat(raised * flat, starts) / np.add.reduceat(raised, starts)).sum() > gold @ flat
        low, high = (middle, high) if too_sure else (low, middle)
    return float(low)


def calibrate(model: PreTrainedModel, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    stored, by_type = dataset.decisions("validation"), defaultdict(list)
    sequences = [stored[n] for n in np.random.default_rng(0).permutation(len(stored))[:MOST_SEQUENCES]]
    batch_size = max(micro_batch_token_limit(settings, model.device) // dataset.manifest.tokenizer.context, 1)
    pad_id = dataset.manifest.tokenizer.pad_id
    for one, logits in zip(
        sequences, logits_of(model, sequences, pad_id, batch_size, progress, "calibrate"), strict=True
    ):
        for question, own in zip(one.questions, logits, strict=True):
            if question.target:
                by_type[question.type].append((own, question.target))
    fitted = {kind: fit_temperature(*zip(*by_type[kind], strict=True)) for kind in TYPES if kind in by_type}
    said = ", ".join(f"{kind} {one:.2f} on {len(by_type[kind]):,} questions" for kind, one in fitted.items())
    rest = " Other types are not calibrated, for want of validation gold." * (len(fitted) < len(TYPES))
    progress.log(f"Temperatures: {said or 'none'}.{rest}")
    model.config.decision_temperatures = fitted


def temperatures_of(model: PreTrainedModel) -> dict[str, float]:
    """Of the types that were calibrated."""
    return dict(model.config.decision_temperatures)
