"""Temperature scaling for a `decide` model.

After training, one temperature for each type of question is fitted on the validation split and saved in the model's
config.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel

from goldline.progress import Progress
from goldline.schemas.decisions import QUESTION_TYPES
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit
from goldline.training.objectives.batching import sample_validation_rows
from goldline.training.objectives.decide import predict_logits

FloatArray: TypeAlias = NDArray[np.float64]

MIN_TEMPERATURE = 0.2
"""With no mistake on validation the best fit is 0, which would make every later mistake fully confident."""
MAX_TEMPERATURE = 20.0
MAX_CALIBRATION_SEQUENCES = 20_000
_BISECTION_STEPS = 40


def calibrate(model: PreTrainedModel, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    """Fit a temperature for each type of question that has gold in validation, and store them in `model.config`."""
    validation, tokenizer = dataset.decisions("validation"), dataset.manifest.tokenizer
    sequences = [validation[index] for index in sample_validation_rows(len(validation), MAX_CALIBRATION_SEQUENCES)]
    batch_size = max(micro_batch_token_limit(settings, model.device) // tokenizer.context, 1)
    all_logits = predict_logits(model, sequences, tokenizer.pad_id, batch_size, progress, "calibrate")

    logits_by_type, targets_by_type = defaultdict(list), defaultdict(list)
    for sequence, sequence_logits in zip(sequences, all_logits, strict=True):
        for question, logits in zip(sequence.questions, sequence_logits, strict=True):
            if question.target:
                logits_by_type[question.type].append(logits)
                targets_by_type[question.type].append(question.target)

    temperatures, summaries = {}, []
    for question_type in QUESTION_TYPES:
        if targets := targets_by_type[question_type]:
            temperatures[question_type] = fit_temperature(logits_by_type[question_type], targets)
            summaries.append(f"{question_type} {temperatures[question_type]:.2f} on {len(targets):,} questions")
    message = f"Fitted temperatures: {', '.join(summaries) or 'none'}."
    if len(temperatures) < len(QUESTION_TYPES):
        message += " Other question types are not calibrated, because the validation split has no gold for them."
    progress.log(message)
    model.config.decision_temperatures = temperatures


def get_temperatures(model: PreTrainedModel) -> dict[str, float]:
    """Return the temperature of each question type that was calibrated."""
    return dict(model.config.decision_temperatures)


def fit_temperature(logits: Sequence[FloatArray], targets: Sequence[Sequence[float]]) -> float:
    """Find the temperature that minimizes cross-entropy, given each question's logits and gold distribution.

    Cross-entropy is convex in 1/T, so bisection on the sign of its derivative finds the minimum. That derivative is
    the expected logit under the model's distribution minus the expected logit under the gold's.
    """
    flat_logits = np.concatenate([question_logits - question_logits.max() for question_logits in logits])
    question_starts = np.cumsum([0, *map(len, logits[:-1])])
    expected_under_gold = np.concatenate(targets) @ flat_logits
    low, high = MIN_TEMPERATURE, MAX_TEMPERATURE
    for _ in range(_BISECTION_STEPS):
        middle = (low * high) ** 0.5
        weights = np.exp(flat_logits / middle)
        normalizers = np.add.reduceat(weights, question_starts)
        expected_under_model = (np.add.reduceat(weights * flat_logits, question_starts) / normalizers).sum()
        if expected_under_model > expected_under_gold:  # The model is still overconfident.
            low = middle
        else:
            high = middle
    return float(low)


def softmax(logits: FloatArray, temperature: float = 1.0) -> FloatArray:
    weights: FloatArray = np.exp((logits - logits.max()) / temperature)
    return weights / float(weights.sum())
