"""The GRPO policy loss, and the packing of rollouts into micro-batches for it.

The prompt makes up most of a rollout's tokens, and all the rollouts of a group have the same prompt. So they are packed
after one copy of it, with attention that hides them from each other:

    tokens     [ prompt ][ rollout A ][ rollout B ]
    positions    0  1  2   3  4  5  6   3  4  5
    branches     0  0  0   1  1  1  1   2  2  2

Identical rollouts are packed once, and weighted by how often they were sampled.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from goldline.schemas.objectives import GrpoSettings
from goldline.tokenizing.windows import Window
from goldline.training.devices import mixed_precision
from goldline.training.fast_paths.varlen import make_packed_inputs
from goldline.training.models.logits import gather_log_probs, logits_at
from goldline.training.objectives.batching import group_by_length
from goldline.training.objectives.protocol import MicroBatch

_STD_EPSILON = 1e-4


class TargetToken(NamedTuple):
    """A sampled token that is in the loss mask."""

    logit_index: int
    """The index in the packed sequence whose logits predict this token."""
    token_id: int
    advantage: float
    weight: float
    """The token's weight in the step's loss, over all its copies."""
    copies: int
    """How many identical rollouts the token stands for."""


@dataclass
class PackedSequence:
    """One prompt, followed by rollouts that each continue from it. The module's docstring shows the layout."""

    prompt_length: int
    inputs: list[int]
    positions: list[int]
    branches: list[int]
    targets: list[TargetToken] = field(default_factory=list)

    @classmethod
    def from_prompt(cls, prompt: Sequence[int]) -> Self:
        return cls(len(prompt), list(prompt), list(range(len(prompt))), [0] * len(prompt))

    def add_rollout(self, rollout: Window, advantage: float, weight: float, copies: int) -> None:
        """Append what follows the prompt in `rollout`, as a new branch. `weight` is that of one token of one copy."""
        offset = len(self.inputs) - self.prompt_length
        for start, stop in rollout.targets:
            for position in range(start, stop):
                # The prompt's last token predicts the first token of every branch.
                logit_index = position - 1 + offset if position > self.prompt_length else position - 1
                self.targets.append(TargetToken(logit_index, rollout.ids[position], advantage, weight * copies, copies))
        new_inputs = rollout.ids[self.prompt_length : -1]  # The last token is a target, but never an input.
        self.branches += [self.branches[-1] + 1] * len(new_inputs)
        self.positions += range(self.prompt_length, self.prompt_length + len(new_inputs))
        self.inputs += new_inputs


def compute_advantages(rewards: Sequence[float], settings: GrpoSettings) -> NDArray[np.float64]:
    """Subtract the group's mean from each reward. The `grpo` loss also divides by the standard deviation."""
    centered: NDArray[np.float64] = np.array(rewards) - np.mean(rewards)
    return centered / (centered.std(ddof=1) + _STD_EPSILON) if settings.loss == "grpo" else centered


def pack_group(
    rollouts: Sequence[Window], rewards: Sequence[float], settings: GrpoSettings, rollouts_in_step: int, max_length: int
) -> Iterator[PackedSequence]:
    """Pack one group's rollouts into sequences of up to `max_length` tokens, with at least one rollout in each.

    A rollout that can give no gradient is skipped: one with no targets, or with neither an advantage nor a KL penalty.
    """
    unpacked_copies = Counter(tuple(rollout.ids) for rollout in rollouts)
    sequence = None
    for rollout, advantage in zip(rollouts, compute_advantages(rewards, settings), strict=True):
        copies = unpacked_copies.pop(tuple(rollout.ids), 0)
        if not copies or not rollout.targets or not (advantage or settings.kl):
            continue
        prompt_length = rollout.targets[0][0]
        if sequence is not None and len(sequence.inputs) + len(rollout.ids) - prompt_length > max_length:
            yield sequence
            sequence = None
        if sequence is None:
            sequence = PackedSequence.from_prompt(rollout.ids[:prompt_length])
        # GRPO averages over each rollout's own tokens. Dr. GRPO divides by a constant, so length doesn't matter.
        target_count = sum(stop - start for start, stop in rollout.targets)
        normalizer = target_count if settings.loss == "grpo" else settings.max_new_tokens
        sequence.add_rollout(rollout, advantage, 1 / rollouts_in_step / normalizer, copies)
    if sequence is not None:
        yield sequence


def make_micro_batches(
    sequences: Sequence[PackedSequence], max_tokens: int, device: torch.device
) -> Iterator[MicroBatch]:
    """Group packed sequences of similar length, and collate each group."""
    lengths = np.array([len(sequence.inputs) for sequence in sequences])
    for group in group_by_length(lengths, max_tokens, device):
        yield _collate([sequences[index] for index in group])


def _collate(sequences: Sequence[PackedSequence]) -> MicroBatch:
    """Pad the sequences on the right, where no real token attends, and list their targets in flat arrays."""
    width = max(len(sequence.inputs) for sequence in sequences)
    targets = [target for sequence in sequences for target in sequence.targets]
    target_indices = [
        row * width + target.logit_index for row, sequence in enumerate(sequences) for target in sequence.targets
    ]
    micro_batch: dict[str, NDArray[Any]] = {
        "inputs": _pad([sequence.inputs for sequence in sequences], width),
        "target_indices": np.array(target_indices, np.int64),
        "targets": np.array([target.token_id for target in targets], np.int64),
        "advantages": np.array([target.advantage for target in targets], np.float32),
        "weights": np.array([target.weight for target in targets], np.float32),
        "copies": np.array([target.copies for target in targets], np.float32),
    }
    # If no sequence has a second branch, plain causal attention is enough.
    if any(sequence.branches[-1] > 1 for sequence in sequences):
        micro_batch["positions"] = _pad([sequence.positions for sequence in sequences], width)
        micro_batch["branches"] = _pad([sequence.branches for sequence in sequences], width)
    return micro_batch


def _pad(rows: Sequence[list[int]], width: int) -> NDArray[np.int64]:
    return np.array([np.pad(row, (0, width - len(row))) for row in rows])


def compute_log_probs(model: torch.nn.Module, batch: dict[str, Tensor], temperature: float) -> Tensor:
    """Return the log-probability that `model` gives each target of a micro-batch, at the sampling temperature."""
    assert isinstance(model, PreTrainedModel)
    packing = make_packed_inputs(model, batch["positions"], batch["branches"]) if "branches" in batch else {}
    with mixed_precision(model.device):
        logits = logits_at(model, batch["target_indices"], input_ids=batch["inputs"], **packing)
        return gather_log_probs(logits, batch["targets"], temperature)


def compute_policy_loss(log_probs: Tensor, batch: dict[str, Tensor], settings: GrpoSettings) -> dict[str, Tensor]:
    """Return the weighted `loss`, the summed `kl` from the reference model, and the number of `clipped` tokens.

    `batch` may hold `old_log_probs`, from the weights that sampled the rollouts, and `reference_log_probs`. Both
    default to the current log-probabilities, which gives a ratio of 1 and a KL divergence of 0.
    """
    ratio = (log_probs - batch.get("old_log_probs", log_probs.detach())).exp()
    unclipped = ratio * batch["advantages"]
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip) * batch["advantages"]
    reference_log_ratio = batch.get("reference_log_probs", log_probs.detach()) - log_probs
    kl = reference_log_ratio.exp() - reference_log_ratio - 1
    # Multiplying by the ratio gives the gradient of the KL divergence itself, not of its estimate on fixed samples.
    token_losses = settings.kl * kl * ratio - torch.minimum(unclipped, clipped)
    return {
        "loss": (token_losses * batch["weights"]).sum(),
        "kl": (kl * batch["copies"]).sum(),
        "clipped": ((clipped < unclipped) * batch["copies"]).sum(),
    }
