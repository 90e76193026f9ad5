"""The evaluator for `dpo` runs: how often, and by how much, training favoured the chosen reply of held-out pairs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from goldline.arrays import Indices
from goldline.loaders.pairs import Pair
from goldline.schemas.evaluations import PreferenceEvaluation, PreferenceScores, Score
from goldline.schemas.evaluations.rows import Tally
from goldline.schemas.objectives import DpoSettings
from goldline.training.devices import default_micro_batch_tokens, get_compute_dtype
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.models import lora
from goldline.training.objectives import dpo
from goldline.training.objectives.batching import to_device

PAIRS_FILE = "pairs.jsonl"


@dataclass(frozen=True)
class _ReplyLikelihoods:
    """Each reply's log-probability and length. Both have a row for the chosen replies and one for the rejected."""

    log_probs: NDArray[np.float64]
    lengths: Indices


def evaluate_preferences(context: EvaluationContext, settings: DpoSettings) -> PreferenceEvaluation:
    """Score both models on the held-out pairs, and write each pair's rewards to `PAIRS_FILE`."""
    all_pairs = context.dataset.pairs(context.split)
    origins = context.dataset.rows(context.split, ["source", "row_id"]).take(all_pairs.rows)
    sample = context.sample_rows(origins["row_id"].to_pylist())
    indices = sorted(sample.rows)
    pairs = [all_pairs[index] for index in indices]

    scores_before = scores_after = None
    if pairs:
        before, after = _compute_likelihoods(context, "before", pairs), _compute_likelihoods(context, "after", pairs)
        rewards = settings.beta * (after.log_probs - before.log_probs)
        scores_before, scores_after = _summarize(before, margins=None), _summarize(after, rewards[0] - rewards[1])
        _write_rewards(origins.take(indices), rewards, context.folder / PAIRS_FILE)
        tallies = _tally_pairs(after, rewards[0] - rewards[1])
        context.save_row_scores(dict(zip(all_pairs.rows[indices].tolist(), tallies, strict=True)))
    row_count = context.dataset.manifest.rows[context.split]
    return PreferenceEvaluation(
        split=context.split,
        records=row_count,
        sample=sample.size_if_partial,
        pairs=len(pairs),
        unpaired=row_count - len(all_pairs),
        before=scores_before,
        after=scores_after,
    )


@torch.no_grad()
def _compute_likelihoods(context: EvaluationContext, stage: str, pairs: Sequence[Pair]) -> _ReplyLikelihoods:
    """Compute each reply's log-probability under the model "before" or "after" training.

    The arithmetic is float32, because bfloat16's rounding over a long reply can be as large as a margin.
    """
    model = context.load_model(stage).eval()
    lora_settings = context.run.record.settings.lora
    if stage == "before" and lora_settings and lora_settings.nf4:
        # The final model has this rounding too, and it must not count as something that training did.
        lora.check_installed(lora_settings)
        lora.round_to_nf4(model, get_compute_dtype(context.device))
    log_probs, lengths = np.zeros((2, len(pairs))), np.zeros((2, len(pairs)), np.int64)
    longest = max(sum(pair.lengths) for pair in pairs)
    max_tokens = min(default_micro_batch_tokens(context.device), context.settings.batch_size * longest)
    with context.progress.bar(f"evaluate {stage} training", len(pairs)) as advance:
        for group in dpo.group_pairs(pairs, max_tokens, context.device):
            arrays = dpo.make_micro_batch([pairs[index] for index in group])
            batch = to_device(arrays, context.device)
            log_probs[:, group] = dpo.sum_by_reply(dpo.compute_token_log_probs(model, batch), batch).cpu().numpy()
            lengths[:, group] = arrays["reply_lengths"]
            advance(len(group))
    return _ReplyLikelihoods(log_probs, lengths)


def _summarize(likelihoods: _ReplyLikelihoods, margins: NDArray[np.float64] | None) -> PreferenceScores:
    """Turn one model's figures into scores. The starting model has no `margins`, because it is the reference."""
    chosen_means, rejected_means = likelihoods.log_probs / likelihoods.lengths
    chosen_loss, rejected_loss = (-likelihoods.log_probs.sum(1) / likelihoods.lengths.sum(1)).tolist()
    count = len(chosen_means)
    return PreferenceScores(
        accuracy=None if margins is None else Score.from_counts(int((margins > 0).sum()), count),
        margin=0.0 if margins is None else float(margins.mean()),
        margin_error=None if margins is None or count < 2 else float(margins.std(ddof=1) / np.sqrt(count)),
        likelihood_accuracy=Score.from_counts(int((chosen_means > rejected_means).sum()), count),
        chosen_loss=chosen_loss,
        rejected_loss=rejected_loss,
    )


def _tally_pairs(likelihoods: _ReplyLikelihoods, margins: NDArray[np.float64]) -> list[dict[str, Tally]]:
    """Return each pair's share of the scores that `_summarize` gives."""
    chosen_losses, rejected_losses = (
        list(map(Tally, losses, lengths))
        for losses, lengths in zip((-likelihoods.log_probs).tolist(), likelihoods.lengths.tolist(), strict=True)
    )
    return [
        {
            "accuracy": Tally(int(margin > 0), 1),
            "margin": Tally(margin, 1),
            "likelihood_accuracy": Tally(int(chosen.total / chosen.weight < rejected.total / rejected.weight), 1),
            "chosen_loss": chosen,
            "rejected_loss": rejected,
        }
        for margin, chosen, rejected in zip(margins.tolist(), chosen_losses, rejected_losses, strict=True)
    ]


def _write_rewards(origins: pa.Table, rewards: NDArray[np.float64], path: Path) -> None:
    lines = [
        json.dumps(origin | {"chosen_reward": chosen, "rejected_reward": rejected, "margin": chosen - rejected}) + "\n"
        for origin, (chosen, rejected) in zip(origins.to_pylist(), rewards.T.tolist(), strict=True)
    ]
    path.write_text("".join(lines))
