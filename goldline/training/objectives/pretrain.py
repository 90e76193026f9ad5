"""Pretraining: next-token cross-entropy on every token of fixed-length blocks from a token stream."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.loaders.blocks import BlockLoader
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import select_rank_rows
from goldline.training.objectives.next_token import NextTokenLoss
from goldline.training.objectives.protocol import Batch, MicroBatch

MAX_VALIDATION_BLOCKS = 64
_STEPS_PER_LOOKUP = 64
"""The blocks of this many steps are located in one vectorized call."""


class Pretrain(BaseObjective):
    """The `pretrain` objective."""

    def _setup(self, model: PreTrainedModel) -> None:
        dataset, settings, progress = self._dataset, self._settings, self._progress
        # With LoRA, the decoder is compiled only on request.
        static_shapes = bool(settings.compile) or not settings.lora
        self.loss_module = NextTokenLoss(model, settings.compile, static_shapes, progress)
        self._context = settings.context_for(dataset.manifest)
        self._max_blocks = max(self._max_tokens // self._context, 1)
        self._train_loader = self._make_loader("train", settings.seed)
        if 0 < dataset.manifest.tokens["validation"] <= self._context:
            progress.warn("There is no validation loss, because the validation split is shorter than the context.")

    def batches(self, steps_done: int) -> Iterator[Batch]:
        batch_size = self._settings.batch_size
        blocks_per_lookup = _STEPS_PER_LOOKUP * batch_size
        for first_block in count(steps_done * batch_size, blocks_per_lookup):
            block_starts = self._train_loader.starts(np.arange(first_block, first_block + blocks_per_lookup))
            for step_starts in block_starts.reshape(-1, batch_size):
                yield self._make_batch(self._train_loader, step_starts)

    def validation(self) -> Batch | None:
        """Return a fixed sample of validation blocks, or None if the split is too short to fill one block."""
        if self._dataset.manifest.tokens["validation"] <= self._context:
            return None
        loader = self._make_loader("validation", seed=0)
        block_count = min(loader.blocks_per_epoch, MAX_VALIDATION_BLOCKS)
        return self._make_batch(loader, loader.starts(np.arange(block_count)))

    def _make_loader(self, split: str, seed: int) -> BlockLoader:
        loader = self._dataset.loader(split, context=self._context, seed=seed)
        assert isinstance(loader, BlockLoader)
        return loader

    def _make_batch(self, loader: BlockLoader, block_starts: Indices) -> Batch:
        """Read this rank's share of the blocks that start at these token offsets, in micro-batches of even size."""
        rank_starts, idle = select_rank_rows(block_starts, self._distributed)
        micro_batches: list[MicroBatch] = []
        for starts in np.array_split(rank_starts, math.ceil(len(rank_starts) / self._max_blocks)):
            inputs, targets = loader.read(starts.tolist())
            micro_batches.append({"inputs": inputs, "targets": targets})
        token_count = len(block_starts) * self._context
        return Batch(micro_batches, token_count, token_count, idle=idle)
