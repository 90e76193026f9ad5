"""One step of training: a batch's passes, their summed gradient, and the update. Nothing here waits for the device."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goldline.schemas.train import TrainSettings
from goldline.training.distributed import Distributed
from goldline.training.objectives.protocol import Batch

LAST_RATE_SHARE = 0.1


@dataclass(frozen=True)
class Ready:
    """A batch as tensors, which a GPU can fetch while it works."""

    batch: Batch
    passes: list[dict[str, Tensor]]


def to_device(batch: Batch, device: torch.device) -> Ready:
    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).pin_memory() if device.type == "cuda" else torch.from_numpy(array)

    return Ready(batch, [{name: tensor(array) for name, array in one.items()} for one in batch.passes])


def prefetched(batches: Iterator[Batch], device: torch.device, on_policy: bool) -> Iterator[Ready]:
    """Beside a GPU, a thread prepares the next batch. On the CPU it would only take a core from the model."""
    prepared = (to_device(batch, device) for batch in batches)
    if device.type != "cuda" or on_policy:
        yield from prepared
        return
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(torch.cuda.current_device(),)) as thread:
        coming = thread.submit(next, prepared, None)
        while (one := coming.result()) is not None:
            coming = thread.submit(next, prepared, None)
            yield one


def mean_metrics(scorer: torch.nn.Module, given: Ready, distributed: Distributed) -> dict[str, Tensor]:
    """This process's part of each mean over the step's targets. Adds the loss's gradient, if gradients are on."""
    weight, totals = 0 if given.batch.idle else 1 / given.batch.targets, dict[str, Tensor]()
    for tensors in given.passes:
        alone: Any = getattr(scorer, "no_sync", nullcontext) if tensors is not given.passes[-1] else nullcontext
        with alone():
            sums = scorer(
                **{name: tensor.to(distributed.device, non_blocking=True) for name, tensor in tensors.items()}
            )
            if torch.is_grad_enabled():
                (sums["loss"] * (weight * distributed.size)).backward()  # The team averages gradients.
        totals |= {name: value.detach() * weight + totals.get(name, 0) for name, value in sums.items()}
    return totals


def learning_rate(step: int, settings: TrainSettings) -> float:
    """A linear rise, then a fall to a tenth. `step` counts from 1."""
    warm = max(1, round(settings.warmup * settings.steps))
    if step <= warm:
        return settings.peak_learning_rate * step / warm
    gone = (step - warm) / (settings.steps - warm)
    left = {"cosine": (1 + math.cos(math.pi * gone)) / 2, "linear": 1 - gone, "none": 1}[settings.decay]
    return settings.peak_learning_rate * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * left)


def make_optimizer(parameters: Iterable[torch.nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
    trained = [weights for weights in parameters if weights.requires_grad]
    matrices = {"params": [one for one in trained if one.ndim > 1], "weight_decay": settings.weight_decay}
    others = {"params": [one for one in trained if one.ndim <= 1], "weight_decay": 0.0}
    return torch.optim.AdamW([matrices, others], betas=(0.9, 0.95), fused=True)


def take_step(
    step: int,
    scorer: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    given: Ready,
    settings: TrainSettings,
    distributed: Distributed,
) -> dict[str, Tensor]:
    """This process's part of each metric, `gradient_norm` among them, at the batch's last update."""
    # Dropout depends on the step alone, so the step is all the random state that a checkpoint needs.
    seed = int(np.random.default_rng([settings.seed, step, 1 + distributed.rank]).integers(2**63))
    (torch.default_generator if distributed.device.type == "cpu" else torch).manual_seed(seed)
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(step, settings)
    trained = [weights for group in optimizer.param_groups for weights in group["params"]]
    for _ in range(given.batch.updates):
        metrics = mean_metrics(scorer, given, distributed)
        norm = torch.nn.utils.clip_grad_norm_(trained, settings.gradient_clip)
        optimizer.step()
        optimizer.zero_grad()
    return metrics | {"gradient_norm": norm / distributed.size}
