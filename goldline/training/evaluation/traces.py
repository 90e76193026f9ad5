"""The evaluator for `traces` datasets.

An `sft` run is scored by its loss on the assistant's replies. An `sdpo` run is scored only on the recoveries from tool
errors: by its loss, and by its divergence from the teacher, which here is always the starting model with hints. A
`dpo` run is scored in `preferences`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional

from goldline.arrays import Indices
from goldline.loaders.examples import pad_examples
from goldline.loaders.tokens import IGNORE_INDEX, Examples
from goldline.schemas.evaluations import MODEL_STAGES, PreferenceEvaluation, TraceEvaluation, TraceScores
from goldline.schemas.evaluations.rows import Tally
from goldline.schemas.objectives import SdpoSettings
from goldline.tokenizing.windows import Window
from goldline.training.devices import default_micro_batch_tokens, explain_out_of_memory, mixed_precision
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.evaluation.preferences import evaluate_preferences
from goldline.training.evaluation.token_losses import TokenLosses
from goldline.training.objectives import sdpo
from goldline.training.objectives.batching import group_by_length
from goldline.training.objectives.sdpo_batches import SdpoCollator
from goldline.training.objectives.sdpo_loss import compute_response_logits, generalized_jsd


class _RowLosses:
    """Sums one model's loss, and counts its target tokens, for each row of the split."""

    def __init__(self, context: EvaluationContext) -> None:
        self._totals = np.zeros(context.dataset.manifest.rows[context.split])
        self._counts = np.zeros(len(self._totals), np.int64)

    def add(self, rows: Indices, losses: NDArray[np.float64]) -> None:
        """Add the losses of some tokens. `rows` has each token's row."""
        np.add.at(self._totals, rows, losses)
        np.add.at(self._counts, rows, 1)

    @property
    def token_count(self) -> int:
        return int(self._counts.sum())

    @property
    def mean(self) -> float | None:
        return float(self._totals.sum()) / self.token_count if self.token_count else None

    def tally(self, name: str) -> dict[int, dict[str, Tally]]:
        """Return the loss of each row that has a target, as the score of this name."""
        rows = np.flatnonzero(self._counts).tolist()
        return {row: {name: Tally(float(self._totals[row]), int(self._counts[row]))} for row in rows}


@torch.no_grad()
def evaluate_traces(context: EvaluationContext) -> TraceEvaluation | PreferenceEvaluation:
    """Score both models on the held-out traces, in the way that suits the run's objective."""
    sdpo_settings, dpo_settings = context.run.record.settings.sdpo, context.run.record.settings.dpo
    with explain_out_of_memory("evaluate.batch_size"):
        if dpo_settings:
            return evaluate_preferences(context, dpo_settings)
        return _evaluate_recoveries(context, sdpo_settings) if sdpo_settings else _evaluate_replies(context)


def _evaluate_replies(context: EvaluationContext) -> TraceEvaluation:
    sample, examples = context.sample_split(), context.dataset.examples(context.split)
    example_indices = np.flatnonzero(np.isin(examples.rows, sample.rows))  # A long trace is several examples.
    before, after = (_compute_reply_losses(context, stage, examples, example_indices) for stage in MODEL_STAGES)
    context.save_row_scores(after.tally("loss"))
    return TraceEvaluation(
        split=context.split,
        records=sample.total,
        sample=sample.size_if_partial,
        tokens=after.token_count,
        recoveries=None,
        left_out=0,
        before=TraceScores(before.mean, divergence=None),
        after=TraceScores(after.mean, divergence=None),
    )


def _compute_reply_losses(
    context: EvaluationContext, stage: str, examples: Examples, example_indices: Indices
) -> _RowLosses:
    """Return one model's SFT loss on the examples."""
    losses = _RowLosses(context)
    if not len(example_indices):  # A row that is labelled false has no example.
        return losses
    compute_losses, lengths = TokenLosses(context.load_model(stage)), examples.lengths[example_indices]
    max_tokens = min(default_micro_batch_tokens(context.device), context.settings.batch_size * int(lengths.max()))
    with context.progress.bar(f"evaluate {stage} training", len(example_indices)) as advance:
        for group in group_by_length(lengths, max_tokens, context.device):
            indices = example_indices[group]
            padded = pad_examples([examples[index] for index in indices.tolist()], pad_id=0)
            inputs, labels = np.ascontiguousarray(padded["input_ids"][:, :-1]), padded["labels"][:, 1:]
            targets = np.flatnonzero(labels != IGNORE_INDEX)
            token_rows = examples.rows[indices][targets // labels.shape[1]]
            losses.add(token_rows, compute_losses(inputs, labels.ravel()[targets], targets))
            advance(len(indices))
    return losses


def _evaluate_recoveries(context: EvaluationContext, sdpo_settings: SdpoSettings) -> TraceEvaluation:
    all_traces = context.dataset.rows(context.split, ["row_id", "turns", "tools", "recoveries"])
    candidates = np.flatnonzero(pc.greater(all_traces["recoveries"], 0).fill_null(False).to_numpy())
    sample = context.sample_rows(all_traces["row_id"].take(candidates).to_pylist())
    rows = candidates[sample.rows]
    collator = sdpo.make_collator(context.dataset, sdpo_settings)
    windows_by_row = [sdpo.make_windows(all_traces.slice(row, 1), collator) for row in rows.tolist()]
    windows = [window for row_windows in windows_by_row for window in row_windows]
    recovery_count = sdpo.count_recoveries(windows)

    before = after = TraceScores(loss=None, divergence=None)
    if windows:
        window_rows = np.repeat(rows, list(map(len, windows_by_row)))
        before, after = _score_recoveries(context, sdpo_settings, collator, windows, window_rows)
    return TraceEvaluation(
        split=context.split,
        records=context.dataset.manifest.rows[context.split],
        sample=sample.size_if_partial,
        tokens=sdpo.count_target_tokens(windows),
        recoveries=recovery_count,
        left_out=sum(all_traces["recoveries"].take(rows).to_pylist()) - recovery_count,
        before=before,
        after=after,
    )


def _score_recoveries(
    context: EvaluationContext,
    settings: SdpoSettings,
    collator: SdpoCollator,
    windows: Sequence[Window],
    window_rows: Indices,
) -> list[TraceScores]:
    """Score the starting and the final model as students. Both are in memory, because the first is also the teacher."""
    models = {stage: context.load_model(stage).eval() for stage in MODEL_STAGES}
    losses, divergences = {stage: _RowLosses(context) for stage in models}, dict.fromkeys(models, 0.0)
    lengths = np.array([len(window.ids) for window in windows])
    with context.progress.bar("evaluate", len(windows)) as advance, mixed_precision(context.device):
        for group in group_by_length(lengths, default_micro_batch_tokens(context.device), context.device):
            collated = collator.collate([windows[index] for index in group])
            token_rows = np.repeat(window_rows[group], collated["student_response_valid"].sum(1).numpy())
            batch = {name: tensor.to(context.device) for name, tensor in collated.items()}
            teacher_logits = compute_response_logits(models["before"], batch, "teacher")
            padded_targets = batch["input_ids"].gather(1, batch["student_response_idx"].clamp(min=0))
            targets = padded_targets[batch["student_response_valid"]]
            for stage, student in models.items():
                logits = compute_response_logits(student, batch, "student").float()
                token_losses = functional.cross_entropy(logits, targets, reduction="none")
                losses[stage].add(token_rows, token_losses.cpu().double().numpy())
                divergence = generalized_jsd(
                    logits, teacher_logits, beta=settings.beta, temperature=settings.temperature
                )
                divergences[stage] += float(divergence.sum())
            advance(len(group))
    context.save_row_scores(losses["after"].tally("recovery_loss"))
    return [TraceScores(losses[stage].mean, divergences[stage] / losses[stage].token_count) for stage in models]
