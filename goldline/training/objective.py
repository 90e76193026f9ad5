"""What an objective supplies to the loop, which is the same for all: batches, a loss and metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import torch

from goldline.arrays import Indices
from goldline.training.team import Team

Pass: TypeAlias = Mapping[str, Indices]
"""The arrays for one pass through the model."""


@dataclass(frozen=True)
class Batch:
    """One process's part of a step."""

    passes: list[Pass]
    targets: int
    """In the whole step. Each sum is divided by this, so the step is the same however it is parted."""
    tokens: int
    """Read in the whole step, without padding."""
    idle: bool = False
    """There were fewer rows than processes. Its passes only keep it in step with the others, and count for nothing."""


class Objective(Protocol):
    scorer: torch.nn.Module
    """Called with a pass's tensors by name, it gives sums over the pass's targets: `loss`, and any other metrics."""

    def batches(self, done: int) -> Iterator[Batch]:
        """From the step after `done` on. They depend on the seed and the step alone."""

    def validation(self) -> Batch | None:
        """The same sample each time."""


def share_of(rows: Indices, team: Team) -> tuple[Indices, bool]:
    """This process's rows, and whether it is idle."""
    mine = np.array_split(rows, team.size)[team.rank]
    return (mine, False) if len(mine) else (rows[:1], True)
