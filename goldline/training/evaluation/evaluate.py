"""Scoring a run's model on a held-out split, before and after training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.lineage.history import read_lineage
from goldline.lineage.seen import find_seen_rows, find_stored_evaluation, list_scored_fates
from goldline.lineage.unseen import without_rows
from goldline.locations.checked import atomic_folder
from goldline.progress import SILENT, Progress
from goldline.schemas.evaluations import AnyEvaluation, evaluation_to_json
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import EVALUATION_FILE, Run
from goldline.training.devices import choose_device
from goldline.training.evaluation.context import EvaluationContext, choose_inference_dtype, move_to_device
from goldline.training.evaluation.decisions import evaluate_decisions
from goldline.training.evaluation.sql import evaluate_sql
from goldline.training.evaluation.text import evaluate_text
from goldline.training.evaluation.traces import evaluate_traces
from goldline.training.models.loading import load_final_model
from goldline.training.reporting.card import write_card
from goldline.training.reporting.trackers import report_scores

SEEN_FILE = "seen.jsonl"
"""The file in an evaluation's folder that lists the rows which were left out, if there are any."""

Evaluator: TypeAlias = Callable[[EvaluationContext], AnyEvaluation]

EVALUATORS: dict[str, Evaluator] = {
    "sql": evaluate_sql,
    "text": evaluate_text,
    "traces": evaluate_traces,
    "decisions": evaluate_decisions,
}
"""The evaluator for each kind of dataset."""


def evaluate(
    run: Run,
    settings: EvaluateSettings,
    progress: Progress = SILENT,
    device: str = "auto",
    report_to: Sequence[str] = (),
) -> AnyEvaluation:
    """Score a finished run on the held-out rows that it has not seen in training, and store the result with it.

    If that evaluation is stored already, return it instead. Otherwise the scores also go to the model's card, and to
    the trackers in `report_to`.
    """
    if stored := find_stored_evaluation(run, settings):
        return stored
    _check_finished(run)
    dataset = run.dataset()
    kind = dataset.manifest.kind
    if kind not in EVALUATORS:
        raise InputError(
            f"{run}: the kind {kind} has no scores to compute. The validation loss is in the run's metrics.jsonl."
        )
    split = settings.choose_split(dataset.manifest.rows)
    assert split, "looking for a stored evaluation has already raised if there is no split to score"
    lineage = read_lineage(run)
    seen = find_seen_rows(lineage, dataset, split, list_scored_fates(dataset, split))
    if seen.flags[split].all():
        raise InputError(
            f"{run}: there is nothing to score, because the model has seen all {dataset.manifest.rows[split]:,} "
            f"{split} rows in training. It was trained on {', '.join(seen.versions)}. Add {split} rows that are new, "
            "or train a model that doesn't start from the earlier run."
        )
    with atomic_folder(run.evaluation_folder(settings)) as folder, without_rows(dataset, seen.flags) as unseen:
        context = EvaluationContext(run, unseen, split, settings, choose_device(device), folder, progress)
        scored = EVALUATORS[kind](context)
        evaluation = replace(
            scored, records=scored.records + seen.count, seen=seen.count, lineage=seen.versions, lineage_gaps=seen.gaps
        )
        if seen.count:
            seen.write(dataset, folder / SEEN_FILE)
        (folder / EVALUATION_FILE).write_text(evaluation_to_json(evaluation))
    write_card(run, run.record, lineage)
    report_scores(run, evaluation, report_to, progress)
    return evaluation


def load_run_model(run: Run, device: str = "cpu") -> PreTrainedModel:
    """Load the run's trained model onto a device. Raises `InputError` if training has not finished."""
    _check_finished(run)
    chosen_device = choose_device(device)
    model = load_final_model(run, choose_inference_dtype(run.record.settings, chosen_device))
    return move_to_device(model, chosen_device)


def _check_finished(run: Run) -> None:
    if not run.finished:
        record = run.record
        raise InputError(
            f"{run}: the run has no final model yet. It has done {record.steps_done:,} of "
            f"{record.settings.steps:,} steps. Run `goldline train RECIPE` to finish it."
        )
