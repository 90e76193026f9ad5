"""The policy's loss on sampled episodes.

A group's episodes branch from one copy of their prompt, which is most of their tokens. Equal episodes are read once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from goldline.schemas.objectives import GrpoSettings
from goldline.tokenizing.windows import Window
from goldline.training.devices import mixed_precision
from goldline.training.models.attention import shared_prompt_mask
from goldline.training.models.logits import logits_at, map_in_chunks
from goldline.training.objectives.protocol import MicroBatch, like_lengths

_LEAST_DEVIATION = 1e-4


def advantages_of(rewards: Sequence[float], settings: GrpoSettings) -> NDArray[np.float64]:
    centred: NDArray[np.float64] = np.array(rewards) - np.mean(rewards)
    return centred / (centred.std(ddof=1) + _LEAST_DEVIATION) if settings.loss == "grpo" else centred


@dataclass
class Line:
    """A prompt, and some episodes that go on from it."""

    inputs: list[int]
    positions: list[int]
    branches: list[int]
    learnt: list[tuple[int, int, float, float, float]] = field(default_factory=list)
    """For each target: its prediction's place, the token, its advantage, its weight, and how often it was sampled."""

    @classmethod
    def of(cls, prompt: Sequence[int]) -> "Line":
        return cls(list(prompt), list(range(len(prompt))), [0] * len(prompt))

    def add(self, window: Window, trunk: int, advantage: float, weight: float, count: int) -> None:
        shift, own = len(self.inputs) - trunk, window.ids[trunk:-1]
        for place in (place for start, stop in window.targets for place in range(start, stop)):
            self.learnt.append(
                (place - 1 + shift * (place > trunk), window.ids[place], advantage, weight * count, count)
            )
        self.branches += [self.branches[-1] + 1] * len(own)
        self.positions += range(trunk, trunk + len(own))
        self.inputs += own


def lines_of(
    windows: Sequence[Window], rewards: Sequence[float], settings: GrpoSettings, episodes: int, width: int
) -> Iterator[Line]:
    """Of one group, of which a line holds as many as fit `width`. `episodes` counts all in the step."""
    counts, line = Counter(tuple(window.ids) for window in windows), None
    for window, advantage in zip(windows, advantages_of(rewards, settings), strict=True):
        if not (count := counts.pop(tuple(window.ids), 0)) or not window.targets or not (advantage or settings.kl):
            continue
        trunk, length = window.targets[0][0], sum(stop - start for start, stop in window.targets)
        if line and len(line.inputs) + len(window.ids) - trunk > width:
            yield line
            line = None
        line = line or Line.of(window.ids[:trunk])
        weight = 1 / episodes / (length if settings.loss == "grpo" else settings.max_new_tokens)
        line.add(window, trunk, advantage, weight, count)
    if line:
        yield line


def passes_of(lines: Sequence[Line], most_tokens: int, device: torch.device) -> Iterator[MicroBatch]:
    for group in like_lengths(np.array([len(line.inputs) for line in lines]), most_tokens, device):
        some = [lines[number] for number in group]
        width = max(len(line.inputs) for line in some)
        names = ("inputs", "positions", "branches") if any(line.branches[-1] > 1 for line in some) else ("inputs",)
        arrays = {n: np.array([np.pad(getattr(one, n), (0, width - len(one.inputs))) for one in some]) for n in names}
        learnt = [(row * width + at, *rest) for row, line in enumerate(some) for at, *rest in line.learnt]
        columns = np.array(learnt, np.float64).reshape(-1, 5).T
        yield {
            **arrays,
            **dict(zip(("at", "targets"), columns[:2].astype(np.int64), strict=True)),
            **dict(zip(("advantages", "weights", "counts"), columns[2:].astype(np.float32), strict=True)),
        }


def log_probabilities(model: torch.nn.Module, given: dict[str, Tensor], temperature: float) -> Tensor:
    """Of a pass's targets. Padding is on the right, where no real token attends to it."""

    def of_targets(logits: Tensor, targets: Tensor) -> Tensor:
        return (logits.float() / temperature).log_softmax(1).gather(1, targets[:, None])[:, 0]

    assert isinstance(model, PreTrainedModel)
    mask = shared_prompt_mask(given["positions"], given["branches"], model.dtype) if "branches" in given else {}
    with mixed_precision(model.device):
        return map_in_chunks(
            of_targets, logits_at(model, given["at"], input_ids=given["inputs"], **mask), given["targets"]
        )


def policy_sums(now: Tensor, given: dict[str, Tensor], settings: GrpoSettings) -> dict[str, Tensor]:
    """`given` may have the log-probabilities under the `old` weights that sampled, and under the `reference`."""
    ratio, advantages = (now - given.get("old", now.detach())).exp(), given["advantages"]
    free, held = ratio * advantages, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantages
    gap = given.get("reference", now.detach()) - now
    divergence = gap.exp() - gap - 1
    # The ratio makes this the gradient of the divergence itself, and not only of its estimate on these samples.
    losses = settings.kl * divergence * ratio - torch.minimum(free, held)
    return {
        "loss": (losses * given["weights"]).sum(),
        "kl": (divergence * given["counts"]).sum(),
        "clipped": ((held < free) * given["counts"]).sum(),
    }
