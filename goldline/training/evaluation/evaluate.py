"""Scoring a run's model on a held-out split, before and after training."""

from collections.abc import Callable
from typing import TypeAlias

from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.locations.checked import atomic_folder
from goldline.progress import SILENT, Progress
from goldline.schemas.evaluations import AnyEvaluation, evaluation_to_json
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import EVALUATION_FILE, Run
from goldline.training.devices import choose_device
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.evaluation.decisions import evaluate_decisions
from goldline.training.evaluation.sql import evaluate_sql
from goldline.training.evaluation.text import evaluate_text
from goldline.training.evaluation.traces import evaluate_traces
from goldline.training.models.loading import load_final_model

Evaluator: TypeAlias = Callable[[EvaluationContext], AnyEvaluation]

EVALUATORS: dict[str, Evaluator] = {
    "sql": evaluate_sql,
    "text": evaluate_text,
    "traces": evaluate_traces,
    "decisions": evaluate_decisions,
}
"""The evaluator for each kind of dataset."""


def evaluate(run: Run, settings: EvaluateSettings, progress: Progress = SILENT, device: str = "auto") -> AnyEvaluation:
    """Score a finished run, and store the result with it. If that evaluation is stored already, return it instead."""
    if stored := run.evaluation(settings):
        return stored
    _check_finished(run)
    dataset = run.dataset()
    kind = dataset.manifest.kind
    if kind not in EVALUATORS:
        raise InputError(
            f"{run}: the kind {kind} has no scores to compute. The validation loss is in the run's metrics.jsonl."
        )
    split = settings.choose_split(dataset.manifest.rows)
    assert split, "`run.evaluation` has already raised if there is no split to score"
    with atomic_folder(run.evaluation_folder(settings)) as folder:
        context = EvaluationContext(run, dataset, split, settings, choose_device(device), folder, progress)
        evaluation = EVALUATORS[kind](context)
        (folder / EVALUATION_FILE).write_text(evaluation_to_json(evaluation))
    return evaluation


def load_run_model(run: Run) -> PreTrainedModel:
    """Load the run's trained model. Raises `InputError` if training has not finished."""
    _check_finished(run)
    return load_final_model(run)


def _check_finished(run: Run) -> None:
    if not run.finished:
        record = run.record
        raise InputError(
            f"{run}: the run has no final model yet. It has done {record.steps_done:,} of "
            f"{record.settings.steps:,} steps. Run `goldline train RECIPE` to finish it."
        )
