"""Accumulate a step's gradient, and start again with smaller micro-batches if memory runs out.

A process can start again only if it hasn't begun to exchange gradients, since the others would wait for the rest.

- With DDP, a step that is larger than any so far therefore runs without the exchange. One more pass, on a single
  example with no weight, then makes the same exchange as an ordinary step. The other ranks need not know.
- With FSDP every pass exchanges weights, so running out of memory is an error.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.training import devices, steps
from goldline.training.distributed import Distributed
from goldline.training.fast_paths.splitting import count_tokens, halve, split_to_fit
from goldline.training.objectives.protocol import Batch
from goldline.training.parallel.sharding import ShardedLoss


class Accumulator:
    """Runs `steps.accumulate_metrics` on this rank, and remembers what has fitted in its memory and what hasn't."""

    def __init__(self, distributed: Distributed, progress: Progress) -> None:
        self._distributed = distributed
        self._progress = progress
        self._max_tokens: int | None = None
        """Half the size of the last micro-batch that ran out of memory."""
        self._fitted_size: np.ndarray | None = None
        """The largest of each of `_measure`'s figures in a DDP step that fitted beside the optimizer's state."""

    def accumulate(self, loss_module: torch.nn.Module, batch: steps.TensorBatch) -> dict[str, Tensor]:
        """Return the batch's metrics. If gradients are enabled, they must be empty, and get the batch's gradient."""
        if isinstance(loss_module, ShardedLoss):
            return self._run_once(loss_module, batch)
        if not isinstance(loss_module, DistributedDataParallel):
            return self._run_until_it_fits(loss_module, batch)

        batch = self._split(batch)
        if self._fitted_size is not None and (_measure(batch.batch) <= self._fitted_size).all():
            return self._run_once(loss_module, batch)
        metrics = self._run_until_it_fits(loss_module.module, batch)
        self._exchange_gradients(loss_module, batch.batch)
        # The first step proves nothing, because the optimizer allocates its state after it.
        size = _measure(self._split(batch).batch)
        self._fitted_size = np.zeros_like(size) if self._fitted_size is None else np.maximum(self._fitted_size, size)
        return metrics

    def _run_until_it_fits(self, loss_module: torch.nn.Module, batch: steps.TensorBatch) -> dict[str, Tensor]:
        while True:
            batch = self._split(batch)
            try:
                return steps.accumulate_metrics(loss_module, batch, self._distributed)
            except RuntimeError as error:
                if not devices.is_out_of_memory(error):
                    raise
                sizes = [count_tokens(arrays) for arrays in batch.batch.micro_batches if halve(arrays)]
                if not sizes:
                    raise
            # A backward pass that stopped halfway has added to only some of the gradients.
            loss_module.zero_grad()
            devices.release_memory()
            self._max_tokens = max(sizes) // 2
            self._fitted_size = None
            self._progress.warn(
                f"The device ran out of memory, so micro-batches now have at most {self._max_tokens:,} tokens. To "
                "start with that, set `train.micro_batch_tokens`."
            )

    def _run_once(self, loss_module: torch.nn.Module, batch: steps.TensorBatch) -> dict[str, Tensor]:
        try:
            return steps.accumulate_metrics(loss_module, batch, self._distributed)
        except RuntimeError as error:
            if not devices.is_out_of_memory(error) or not any(map(halve, batch.batch.micro_batches)):
                raise
            half = max(map(count_tokens, batch.batch.micro_batches)) // 2
            raise InputError(
                f"Rank {self._distributed.rank} ran out of memory in a pass that all the processes share, so it can't "
                f"try again alone. Set `train.micro_batch_tokens` to {half}, and run again to resume."
            ) from error

    def _exchange_gradients(self, loss_module: DistributedDataParallel, batch: Batch) -> None:
        example = min(batch.micro_batches, key=count_tokens)
        while halves := halve(example):
            example = min(halves, key=count_tokens)
        weightless = steps.to_tensors(replace(batch, micro_batches=[example], idle=True), self._distributed.device)
        with torch.random.fork_rng(devices=[]):  # On the CPU, later passes must draw the same dropout as without it.
            steps.accumulate_metrics(loss_module, weightless, self._distributed)

    def _split(self, batch: steps.TensorBatch) -> steps.TensorBatch:
        if self._max_tokens is None:
            return batch
        micro_batches = split_to_fit(batch.batch.micro_batches, self._max_tokens)
        if len(micro_batches) == len(batch.micro_batches):
            return batch
        return steps.to_tensors(replace(batch.batch, micro_batches=micro_batches), self._distributed.device)


def _measure(batch: Batch) -> np.ndarray:
    """Return what a step's peak memory depends on: a pass's tokens and targets, and whether gradients accumulate."""
    tokens = max(map(count_tokens, batch.micro_batches))
    targets = max(np.size(arrays.get("targets", ())) for arrays in batch.micro_batches)
    return np.array([tokens, targets, len(batch.micro_batches) > 1])
