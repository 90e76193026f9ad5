"""Pretraining: cross-entropy on every token of contiguous blocks."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.loaders.blocks import BlockLoader
from goldline.progress import SILENT, Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit
from goldline.training.distributed import Distributed
from goldline.training.objectives.next_token import NextToken
from goldline.training.objectives.protocol import Batch, MicroBatch, share_of

VALIDATION_BLOCKS = 64
_PLANNED_STEPS = 64


class Pretrain:
    on_policy = False

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        compiled = (
            distributed.device.type == "cuda" and not settings.lora if settings.compile is None else settings.compile
        )
        self.scorer: torch.nn.Module = NextToken(model, compiled, steady=True)
        self._dataset, self._settings, self._team = dataset, settings, distributed
        self._context = settings.context_on(dataset.manifest)
        self._most_blocks = max(micro_batch_token_limit(settings, distributed.device) // self._context, 1)
        self._train = self._loader("train", settings.seed)

    def batches(self, done: int) -> Iterator[Batch]:
        size = self._settings.batch_size
        for first in count(done * size, _PLANNED_STEPS * size):
            for starts in self._train.starts(np.arange(first, first + _PLANNED_STEPS * size)).reshape(-1, size):
                yield self._batch(self._train, starts)

    def validation(self) -> Batch | None:
        if self._dataset.manifest.tokens["validation"] <= self._context:
            return None
        loader = self._loader("validation", 0)
        return self._batch(loader, loader.starts(np.arange(min(loader.blocks_per_epoch, VALIDATION_BLOCKS))))

    def _loader(self, split: str, seed: int) -> BlockLoader:
        loader = self._dataset.loader(split, context=self._context, seed=seed)
        assert isinstance(loader, BlockLoader)
        return loader

    def _batch(self, loader: BlockLoader, starts: Indices) -> Batch:
        mine, idle = share_of(starts, self._team)
        blocks = [loader.read(part.tolist()) for part in np.array_split(mine, -(-len(mine) // self._most_blocks))]
        passes: list[MicroBatch] = [{"inputs": x, "targets": y} for x, y in blocks]
        return Batch(passes, len(starts) * self._context, len(starts) * self._context, idle)
