"""Scoring a run on a held-out split, before its training and after it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.locations.checked import atomic_folder
from goldline.progress import SILENT, Progress
from goldline.schemas.evaluations import AnyEvaluation, evaluation_to_json
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import EVALUATION, Run
from goldline.training.devices import choose_device
from goldline.training.evaluation.decisions import evaluate_decisions
from goldline.training.evaluation.sql import evaluate_questions
from goldline.training.evaluation.text import evaluate_text
from goldline.training.evaluation.traces import evaluate_traces
from goldline.training.models.loading import load_saved, starting_model

Evaluator = Callable[[Run, str, Iterator[PreTrainedModel], EvaluateSettings, Path, Progress], AnyEvaluation]
"""Takes the split, the two models in turn, and a folder for what they write."""

EVALUATORS: dict[str, Evaluator] = {
    "sql": evaluate_questions,
    "text": evaluate_text,
    "traces": evaluate_traces,
    "decisions": evaluate_decisions,
}


def evaluate(run: Run, settings: EvaluateSettings, progress: Progress = SILENT, device: str = "auto") -> AnyEvaluation:
    if stored := run.evaluation(settings):
        return stored
    _check_finished(run)
    manifest = run.dataset().manifest
    if manifest.kind not in EVALUATORS:
        raise InputError(f"{run}: the kind {manifest.kind} has no scores. Its metrics.jsonl has the validation loss.")
    split = settings.split_among(manifest.rows)
    assert split, "asking for the stored evaluation refuses a dataset with nothing to score"
    with atomic_folder(run.evaluation_folder(settings)) as folder:
        evaluation = EVALUATORS[manifest.kind](
            run, split, _models(run, choose_device(device)), settings, folder, progress
        )
        (folder / EVALUATION).write_text(evaluation_to_json(evaluation))
    return evaluation


def _models(run: Run, device: torch.device) -> Iterator[PreTrainedModel]:
    """One at a time, so that both are never in memory."""
    yield _moved(starting_model(run.record.settings, run.dataset(), run.record.model_commit).model, device)
    yield _moved(final_model(run), device)


def _moved(model: PreTrainedModel, device: torch.device) -> PreTrainedModel:
    try:
        torch.nn.Module.to(model, device)
    except torch.OutOfMemoryError as error:
        raise InputError("The model doesn't fit the device in float32. Evaluate it with `--device cpu`.") from error
    return model


def final_model(run: Run) -> PreTrainedModel:
    _check_finished(run)
    return load_saved(run)


def _check_finished(run: Run) -> None:
    if not run.finished:
        record = run.record
        raise InputError(
            f"{run}: the run has no final model; it stands at step {record.steps_done:,} of "
            f"{record.settings.steps:,}. `goldline train RECIPE` finishes it."
        )
