"""The interface between an objective and the trainer: batches, a loss module and a validation figure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import torch
from numpy.typing import NDArray

MicroBatch: TypeAlias = Mapping[str, NDArray[Any]]
"""The arrays for one forward pass, keyed by the argument names of the objective's loss module."""


@dataclass(frozen=True)
class Batch:
    """One rank's part of a training step."""

    micro_batches: list[MicroBatch]
    """This rank's micro-batches. Their gradients are accumulated before the optimizer steps."""
    target_count: int
    """The number of targets across all ranks.

    Each micro-batch's summed loss is divided by this, so the gradient doesn't depend on how the step is divided up.
    """
    token_count: int
    """The number of tokens across all ranks, without padding."""
    idle: bool = False
    """Whether this rank got no rows, because there were fewer rows than ranks.

    An idle rank still runs a micro-batch, with a weight of zero, because every rank must join the gradient sync.
    """
    updates: int = 1
    """How many optimizer updates to make with this batch."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Metrics that were measured while the batch was made, such as the mean reward."""
    rollouts: Sequence[Mapping[str, Any]] = ()
    """The rollouts to append to `episodes.jsonl`, from all ranks."""


class Objective(Protocol):
    """What the trainer needs from a training objective."""

    loss_module: torch.nn.Module
    """The loss module, which is called with a micro-batch's tensors as keyword arguments.

    It returns `loss` and any other metrics, each summed over the micro-batch's targets.
    """
    on_policy: bool
    """Whether batches are sampled from the model in training, in which case they can't be prefetched."""

    def batches(self, steps_done: int) -> Iterator[Batch]:
        """Yield a batch for each step after `steps_done`.

        A batch may depend only on the seed, the step and the weights, so that a resumed run gets the same batches.
        """

    def validation(self) -> Batch | float | None:
        """Return a validation batch, which is the same at every call, or None if there is no validation data.

        An objective whose validation figure is not a loss returns the figure itself. Lower is better.
        """
