"""What an objective supplies to the loop, which is the same for all: batches, a loss and metrics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from goldline.arrays import Indices
from goldline.training.distributed import Distributed

PASS_COST = {"cuda": 24_000, "mps": 512, "cpu": 96}
"""About how many tokens take as long as one more pass through the model does."""

MicroBatch: TypeAlias = Mapping[str, NDArray[Any]]
"""The arrays for one pass through the model."""


@dataclass(frozen=True)
class Batch:
    """One process's part of a step."""

    passes: list[MicroBatch]
    targets: int
    """In the whole step. Each sum is divided by this, so the step is the same however it is parted."""
    tokens: int
    """Read in the whole step, without padding."""
    idle: bool = False
    """There were fewer rows than processes. Its passes only keep it in step with the others, and count for nothing."""
    updates: int = 1
    """How often it is learnt from."""
    measured: Mapping[str, float] = field(default_factory=dict)
    episodes: Sequence[Mapping[str, Any]] = ()
    """For the logs, of the whole step."""


class Objective(Protocol):
    scorer: torch.nn.Module
    """Called with a pass's tensors by name, it gives sums over the pass's targets: `loss`, and any other metrics."""
    on_policy: bool
    """The model itself writes each batch, so none can be made ahead."""

    def batches(self, done: int) -> Iterator[Batch]:
        """From the step after `done` on. They depend on the seed, the step and the weights alone."""

    def validation(self) -> Batch | float | None:
        """The same sample each time; or the figure itself, where it isn't a loss. Lower is better."""


def share_of(rows: Indices, distributed: Distributed) -> tuple[Indices, bool]:
    """This process's rows, and whether it is idle."""
    mine = np.array_split(rows, distributed.size)[distributed.rank]
    return (mine, False) if len(mine) else (rows[:1], True)


def like_lengths(lengths: Indices, most: int, device: torch.device) -> Iterator[Indices]:
    """Lines in groups of like length, each with at most `most` tokens once padded."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    for stop in range(1, len(order)):
        width = lengths[order[start]]
        saved = (width - lengths[order[stop]]) * (len(order) - stop)
        if width * (stop - start + 1) > most or saved > PASS_COST[device.type]:
            yield order[start:stop]
            start = stop
    yield order[start:]
