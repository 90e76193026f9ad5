"""Direct preference optimization (DPO), on pairs of a chosen and a rejected reply to one prompt.

A reply's *reward* is `beta` times the log of how much likelier the model makes it than the *reference* does, which is
the model as it was before training. A pair's *margin* is its chosen reward minus its rejected reward, and its loss is
`-log(sigmoid(margin))`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.pairs import Pair, Pairs, collate_pairs
from goldline.loaders.tokens import IGNORE_INDEX
from goldline.progress import Progress
from goldline.schemas.train import HELD_OUT
from goldline.store.dataset import Dataset
from goldline.training.devices import mixed_precision
from goldline.training.models.logits import frozen_copy, gather_log_probs, logits_at
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import (
    draw_train_batches,
    group_by_length,
    sample_validation_rows,
    select_rank_rows,
)
from goldline.training.objectives.protocol import Batch, MicroBatch

MAX_VALIDATION_PAIRS = 64


class Dpo(BaseObjective):
    """The `dpo` objective."""

    def _setup(self, model: PreTrainedModel) -> None:
        settings = self._settings
        assert settings.dpo
        _disable_model_dropout(model)
        self.loss_module = DpoLoss(model, settings.dpo.beta)
        _warn_about_rows_without_pairs(self._dataset, self._progress)

    def batches(self, steps_done: int) -> Iterator[Batch]:
        pairs = self._dataset.pairs("train")
        for indices in draw_train_batches(self._dataset, pairs.rows, self._settings, steps_done, self._progress):
            yield self._make_batch(pairs, indices)

    def validation(self) -> Batch | None:
        pairs = self._dataset.pairs("validation")
        return self._make_batch(pairs, sample_validation_rows(len(pairs), MAX_VALIDATION_PAIRS)) if pairs else None

    def _make_batch(self, pairs: Pairs, indices: Indices) -> Batch:
        """Collate this rank's share of the pairs. The loss is a mean over pairs, whatever their lengths."""
        step_pairs = [pairs[index] for index in indices]
        rank_indices, idle = select_rank_rows(np.arange(len(step_pairs)), self._distributed)
        rank_pairs = [step_pairs[index] for index in rank_indices]
        micro_batches = [
            make_micro_batch([rank_pairs[index] for index in group])
            for group in group_pairs(rank_pairs, self._max_tokens, self._distributed.device)
        ]
        return Batch(micro_batches, len(step_pairs), sum(sum(pair.lengths) for pair in step_pairs), idle=idle)


class DpoLoss(torch.nn.Module):
    """The loss module for `dpo`. The loss and the other metrics are summed over the pairs."""

    def __init__(self, model: PreTrainedModel, beta: float) -> None:
        super().__init__()
        self.model = model
        self._beta = beta
        # The tuple stops PyTorch from registering the reference as a submodule, which DDP and `train()` would act on.
        self._reference = (frozen_copy(model),)

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        (reference,) = self._reference
        # The reference reads the same micro-batch as the model, so that their rounding errors cancel.
        with mixed_precision(self.model.device):
            with torch.no_grad():
                reference_log_probs = compute_token_log_probs(reference, batch)
            log_ratios = compute_token_log_probs(self.model, batch) - reference_log_probs
        chosen_rewards, rejected_rewards = self._beta * sum_by_reply(log_ratios, batch)
        margins = chosen_rewards - rejected_rewards
        return {
            "loss": -functional.logsigmoid(margins).sum(),
            "margin": margins.sum(),
            "accuracy": (margins > 0).float().sum(),
            "chosen_reward": chosen_rewards.sum(),
            "rejected_reward": rejected_rewards.sum(),
        }


def group_pairs(pairs: Sequence[Pair], max_tokens: int, device: torch.device) -> Iterator[Indices]:
    """Group pairs of similar length into micro-batches. A pair is never divided, since its loss needs both sides."""
    padded_sizes = np.array([len(pair.lengths) * max(pair.lengths) for pair in pairs])
    return group_by_length(padded_sizes, max_tokens, device)


def make_micro_batch(pairs: Sequence[Pair]) -> MicroBatch:
    """Pad the pairs on the right, where no real token attends, and list their targets in flat arrays.

    `target_replies` numbers each target's reply: first the pairs' chosen replies, and then their rejected ones.
    """
    padded = collate_pairs(pairs, pad_id=0)
    labels = padded["labels"][:, 1:]
    is_target = labels != IGNORE_INDEX
    sequence_replies = padded["pair"] + len(pairs) * (1 - padded["is_chosen"])
    target_replies = np.repeat(sequence_replies, is_target.sum(1))
    return {
        "inputs": np.ascontiguousarray(padded["input_ids"][:, :-1]),
        "targets": labels[is_target],
        "target_indices": np.flatnonzero(is_target),
        "target_replies": target_replies,
        "reply_lengths": np.bincount(target_replies, minlength=2 * len(pairs)).reshape(2, -1),
    }


def compute_token_log_probs(model: torch.nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """Return the log-probability that the model gives each target of a micro-batch."""
    return gather_log_probs(logits_at(model, batch["target_indices"], input_ids=batch["inputs"]), batch["targets"])


def sum_by_reply(token_values: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Sum a value over each reply's targets. The result has a row for the chosen replies and one for the rejected."""
    sums = token_values.new_zeros(batch["reply_lengths"].numel())
    return sums.index_add(0, batch["target_replies"], token_values).view(2, -1)


def check_has_pairs(dataset: Dataset) -> None:
    """Raise unless the train split has a preference pair."""
    if not dataset.count_pairs("train"):
        raise InputError(
            f"{dataset.address}: none of the {dataset.manifest.rows['train']:,} train rows is a preference pair, so "
            "dpo has nothing to learn. Give each record a `chosen` and a `rejected` reply, or name those columns with "
            "the source's `columns`, and build again. To learn from single replies, use `objective: sft`."
        )


def _warn_about_rows_without_pairs(dataset: Dataset, progress: Progress) -> None:
    row_counts = dataset.manifest.rows
    if unpaired := row_counts["train"] - dataset.count_pairs("train"):
        progress.warn(
            f"dpo leaves out {unpaired:,} of the {row_counts['train']:,} train rows, because they are not preference "
            "pairs. With `train.sft_first`, the sft run learns from them."
        )
    for split in HELD_OUT:
        if row_counts[split] and not dataset.count_pairs(split):
            progress.warn(
                f"The {split} split has no preference pair, so dpo can't be scored on it. Raise `split.{split}`, or "
                "pin some pairs to it."
            )


def _disable_model_dropout(model: torch.nn.Module) -> None:
    """Turn off the model's dropout layers, whose noise would count as reward. `train.lora.dropout` stays as it is."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
