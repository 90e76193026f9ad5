"""The parts of a training step: batches as tensors, gradient accumulation and the learning rate.

Nothing here waits for the GPU, so the CPU can queue the next step while the GPU works on this one.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from goldline.schemas.train import TrainSettings
from goldline.training.distributed import Distributed
from goldline.training.objectives.protocol import Batch
from goldline.training.parallel.sharding import ShardedLoss

FINAL_LEARNING_RATE_FRACTION = 0.1
"""The learning rate decays to this fraction of its peak."""


@dataclass(frozen=True)
class TensorBatch:
    """A batch together with its micro-batches as CPU tensors."""

    batch: Batch
    micro_batches: list[dict[str, Tensor]]


def to_tensors(batch: Batch, device: torch.device) -> TensorBatch:
    """Convert a batch's arrays to tensors that are ready to be copied to the device.

    For CUDA they go into pinned memory, from which the GPU can copy them while it computes.
    """
    micro_batches = [
        {name: _to_tensor(array, device) for name, array in arrays.items()} for arrays in batch.micro_batches
    ]
    return TensorBatch(batch, micro_batches)


def _to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def prefetch(batches: Iterator[Batch], device: torch.device, on_policy: bool) -> Iterator[TensorBatch]:
    """Yield the batches as tensors. On CUDA, a background thread prepares each batch one step ahead.

    On the CPU that thread would only take a core from the model. An on-policy batch depends on the current weights,
    so it can't be prepared ahead.
    """
    tensor_batches = (to_tensors(batch, device) for batch in batches)
    if device.type != "cuda" or on_policy:
        yield from tensor_batches
        return
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(torch.cuda.current_device(),)) as executor:
        upcoming = executor.submit(next, tensor_batches, None)
        while (tensor_batch := upcoming.result()) is not None:
            upcoming = executor.submit(next, tensor_batches, None)
            yield tensor_batch


def accumulate_metrics(loss_module: torch.nn.Module, batch: TensorBatch, distributed: Distributed) -> dict[str, Tensor]:
    """Run the loss module on each micro-batch, accumulating the gradient of the loss if gradients are enabled.

    Returns this rank's share of each metric. Summed over the ranks, that is the mean over all the step's targets.
    """
    totals: dict[str, Tensor] = {}
    weighted = _weigh_micro_batches(loss_module, batch, distributed)
    for number, (micro_batch, weight) in enumerate(weighted, 1):
        # DDP needs to exchange gradients only once, after the last micro-batch.
        is_last = number == len(weighted)
        with (
            loss_module.no_sync() if isinstance(loss_module, DistributedDataParallel) and not is_last else nullcontext()
        ):
            inputs = {name: tensor.to(distributed.device, non_blocking=True) for name, tensor in micro_batch.items()}
            sums = loss_module(**inputs)
            if torch.is_grad_enabled():
                # Gradients are averaged over the ranks. Scaling by their number turns that average into a sum.
                (sums["loss"] * (weight * distributed.size)).backward()
        for name, value in sums.items():
            totals[name] = value.detach() * weight + totals.get(name, 0)
    return totals


def _weigh_micro_batches(
    loss_module: torch.nn.Module, batch: TensorBatch, distributed: Distributed
) -> list[tuple[dict[str, Tensor], float]]:
    """Return the micro-batches that this rank runs, each with the weight of its loss.

    Every pass through a sharded model needs all the ranks, so one with fewer micro-batches repeats one with no weight.
    """
    weight = 0 if batch.batch.idle else 1 / batch.batch.target_count
    weighted = [(micro_batch, weight) for micro_batch in batch.micro_batches]
    if isinstance(loss_module, ShardedLoss):
        missing_count = max(distributed.all_gather([len(weighted)])) - len(weighted)
        weighted += [(batch.micro_batches[-1], 0)] * missing_count
    return weighted


def learning_rate(step: int, settings: TrainSettings) -> float:
    """Return the learning rate for a step, counting from 1: a linear warm-up, then `settings.decay`."""
    warmup_steps = max(1, round(settings.warmup * settings.steps))
    if step <= warmup_steps:
        return settings.peak_learning_rate * step / warmup_steps
    elapsed = (step - warmup_steps) / (settings.steps - warmup_steps)
    remaining = {"cosine": (1 + math.cos(math.pi * elapsed)) / 2, "linear": 1 - elapsed, "none": 1}[settings.decay]
    return settings.peak_learning_rate * (FINAL_LEARNING_RATE_FRACTION + (1 - FINAL_LEARNING_RATE_FRACTION) * remaining)
