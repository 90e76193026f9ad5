"""The evaluator for `traces` datasets.

An `sft` run is scored by its loss on the assistant's replies. An `sdpo` run is scored only on the recoveries from tool
errors: by its loss, and by its divergence from the teacher, which here is always the starting model with hints. A
`dpo` run is scored in `preferences`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from goldline.arrays import Indices
from goldline.loaders.tokens import Examples
from goldline.schemas.evaluations import PreferenceEvaluation, TraceEvaluation, TraceScores
from goldline.schemas.objectives import SdpoSettings
from goldline.training import steps
from goldline.training.devices import default_micro_batch_tokens, explain_out_of_memory, mixed_precision
from goldline.training.distributed import Distributed
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.evaluation.preferences import evaluate_preferences
from goldline.training.objectives import sdpo
from goldline.training.objectives.protocol import MicroBatch
from goldline.training.objectives.sdpo_loss import compute_response_logits, generalized_jsd
from goldline.training.objectives.sft import Sft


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
    loss_before, token_count = _compute_reply_loss(context, "before", examples, example_indices)
    loss_after, _ = _compute_reply_loss(context, "after", examples, example_indices)
    return TraceEvaluation(
        split=context.split,
        records=sample.total,
        sample=sample.size_if_partial,
        tokens=token_count,
        recoveries=None,
        left_out=0,
        before=TraceScores(loss_before, divergence=None),
        after=TraceScores(loss_after, divergence=None),
    )


def _compute_reply_loss(
    context: EvaluationContext, moment: str, examples: Examples, example_indices: Indices
) -> tuple[float | None, int]:
    """Return one model's mean SFT loss on the examples, and the number of target tokens."""
    if not len(example_indices):  # A row that is labelled false has no example.
        return None, 0
    model = context.load_model(moment)
    distributed = Distributed(model.device)
    objective = Sft(model, context.dataset, context.run.record.settings, distributed)
    batch_count = math.ceil(len(example_indices) / context.settings.batch_size)
    total_loss, token_count = 0.0, 0
    with context.progress.bar(f"evaluate {moment} training", len(example_indices)) as advance:
        for indices in np.array_split(example_indices, batch_count):
            batch = objective.make_batch(examples, indices)
            metrics = steps.accumulate_metrics(
                objective.loss_module.eval(), steps.to_tensors(batch, model.device), distributed
            )
            total_loss += float(metrics["loss"]) * batch.target_count
            token_count += batch.target_count
            advance(len(indices))
    return total_loss / token_count, token_count


def _evaluate_recoveries(context: EvaluationContext, sdpo_settings: SdpoSettings) -> TraceEvaluation:
    all_traces = sdpo.load_traces_with_recoveries(context.dataset, context.split)
    sample = context.sample_rows(all_traces["row_id"].to_pylist())
    traces = all_traces.take(np.array(sample.rows, np.int64))
    collator = sdpo.make_collator(context.dataset, sdpo_settings)
    windows = sdpo.make_windows(traces, collator)
    token_count, recovery_count = sdpo.count_target_tokens(windows), sdpo.count_recoveries(windows)

    before = after = TraceScores(loss=None, divergence=None)
    if windows:
        max_tokens = default_micro_batch_tokens(context.device)
        micro_batches = sdpo.make_micro_batches(windows, collator, max_tokens, context.device)
        before, after = _score_recoveries(context, sdpo_settings, micro_batches, token_count)
    return TraceEvaluation(
        split=context.split,
        records=context.dataset.manifest.rows[context.split],
        sample=sample.size_if_partial,
        tokens=token_count,
        recoveries=recovery_count,
        left_out=sum(traces["recoveries"].to_pylist()) - recovery_count,
        before=before,
        after=after,
    )


def _score_recoveries(
    context: EvaluationContext, settings: SdpoSettings, micro_batches: Sequence[MicroBatch], token_count: int
) -> list[TraceScores]:
    """Score the starting and the final model as students. Both are in memory, because the first is also the teacher."""
    starting_model, final_model = context.load_model("before").eval(), context.load_model("after").eval()
    totals = torch.zeros(2, 2, dtype=torch.float64)  # Each model has a row, with its loss and its divergence.
    with context.progress.bar("evaluate", len(micro_batches)) as advance, mixed_precision(context.device):
        for micro_batch in micro_batches:
            batch = {name: torch.from_numpy(array).to(context.device) for name, array in micro_batch.items()}
            teacher_logits = compute_response_logits(starting_model, batch, "teacher")
            padded_targets = batch["input_ids"].gather(1, batch["student_response_idx"].clamp(min=0))
            targets = padded_targets[batch["student_response_valid"]]
            for row, student in enumerate((starting_model, final_model)):
                logits = compute_response_logits(student, batch, "student").float()
                loss = functional.cross_entropy(logits, targets) * len(targets)
                divergence = generalized_jsd(
                    logits, teacher_logits, beta=settings.beta, temperature=settings.temperature
                )
                totals[row] += torch.stack([loss, divergence.sum()]).cpu()
            advance()
    return [TraceScores(*means) for means in (totals / token_count).tolist()]
