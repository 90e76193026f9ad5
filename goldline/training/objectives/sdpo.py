"""Self-distillation on traces: the model learns to recover from an error as it would with a hint."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.loaders.examples import row_numbers
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import SPLITS
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import ToolError
from goldline.schemas.train import HELD_OUT, TrainSettings
from goldline.store.dataset import Dataset
from goldline.tokenizing.windows import Window
from goldline.training.devices import micro_batch_token_limit, mixed_precision
from goldline.training.distributed import Distributed
from goldline.training.models.logits import frozen_copy
from goldline.training.objectives.hints import hint_generator, try_hints
from goldline.training.objectives.protocol import Batch, MicroBatch, like_lengths
from goldline.training.objectives.sdpo_batches import NOTHING, SdpoCollator
from goldline.training.objectives.sdpo_loss import divergences

VALIDATION_TRACES = 16


class Distiller(torch.nn.Module):
    def __init__(self, model: PreTrainedModel, settings: SdpoSettings) -> None:
        super().__init__()
        self.model, self._settings = model, settings
        # In a tuple, so that it is no part of this module, and is neither trained nor sent to the distributed.
        self._teacher = (frozen_copy(model) if settings.teacher == "start" else model,)

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        settings = self._settings
        with mixed_precision(self.model.device):
            each = divergences(self.model, *self._teacher, batch, settings.beta, settings.temperature, settings.clip)
        return {"loss": settings.alpha * each.sum(), "divergence": each.sum()}


def collator_for(dataset: Dataset, settings: SdpoSettings) -> SdpoCollator:
    return SdpoCollator(dataset, hint_generator(settings), placeholder=settings.placeholder)


def with_recoveries(dataset: Dataset, split: str) -> pa.Table:
    rows = dataset.rows(split, ["row_id", "turns", "tools", "recoveries"])
    return rows.filter(pc.greater(rows["recoveries"], 0))


def passes_of(
    windows: Sequence[Window], collator: SdpoCollator, most_tokens: int, device: torch.device
) -> list[MicroBatch]:
    groups = like_lengths(np.array([len(one.ids) for one in windows]), most_tokens, device) if windows else ()
    batches = (collator.collate([windows[number] for number in group]) for group in groups)
    return [{name: tensor.numpy() for name, tensor in batch.items()} for batch in batches]


def windows_of(rows: pa.Table, collator: SdpoCollator) -> list[Window]:
    return [one for record in rows.to_pylist() for one in collator.windows(*collator.read(record)).windows]


def recoveries_in(windows: Sequence[Window]) -> int:
    return sum(len(one.targets) for one in windows)


def targets_in(windows: Sequence[Window]) -> int:
    return sum(stop - start for one in windows for start, stop in one.targets)


class Sdpo:
    on_policy = False

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        assert settings.sdpo
        self.scorer: torch.nn.Module = Distiller(model, settings.sdpo)
        self._dataset, self._settings, self._team, self._progress = dataset, settings, distributed, progress
        self._collator, self._rows = collator_for(dataset, settings.sdpo), with_recoveries(dataset, "train")
        self._most_tokens = micro_batch_token_limit(settings, distributed.device)
        self._told = False
        if not len(self._rows):
            raise InputError(
                f"{dataset.address}: no train trace has a reply that follows a tool error, so sdpo has nothing to "
                "learn. Check `traces.error_pattern`, `traces.min_reward` and `split`."
            )
        for split in (split for split in HELD_OUT if dataset.manifest.rows[split]):
            if not pc.sum(dataset.rows(split, ["recoveries"]).column(0)).as_py():
                progress.log(
                    f"The {split} split has no recovery, so no divergence is measured on it. Raise `split.{split}`, "
                    "or change `split.seed`."
                )
        try_hints(settings.sdpo, self._errors(), progress)

    def batches(self, done: int) -> Iterator[Batch]:
        settings = self._settings
        for rows in row_numbers(len(self._rows), settings.batch_size, settings.seed, range(done, settings.steps)):
            yield self._batch(self._rows.take(rows))

    def validation(self) -> Batch | None:
        rows = with_recoveries(self._dataset, "validation")
        batch = self._batch(rows.take(np.random.default_rng(0).permutation(len(rows))[:VALIDATION_TRACES]))
        return batch if batch.tokens else None

    def _batch(self, rows: pa.Table) -> Batch:
        windows = windows_of(rows, self._collator)
        if (left_out := sum(rows["recoveries"].to_pylist()) - recoveries_in(windows)) and not self._told:
            self._told = True
            self._progress.log("Some recoveries have no hint, or with it pass the context. `left_out` counts them.")
        mine = windows[self._team.rank :: self._team.size] or [NOTHING]
        passes = passes_of(mine, self._collator, self._most_tokens, self._team.device)
        measured = {"recoveries": float(recoveries_in(windows)), "left_out": float(left_out)}
        return Batch(passes, max(targets_in(windows), 1), sum(len(one.ids) for one in windows), measured=measured)

    def _errors(self) -> Iterator[ToolError]:
        for split in SPLITS:
            for some in with_recoveries(self._dataset, split).to_batches(1000):
                turns = (turn for record in some.to_pylist() for turn in self._collator.read(record)[0])
                yield from (error for turn in turns if turn.is_recovery for error in turn.errors)
