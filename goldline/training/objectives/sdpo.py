"""Self-distillation (SDPO) on traces, which trains a model to recover from tool errors.

A recovery is an assistant turn that follows a tool error. The teacher, a copy of the model, reads the trace with a hint
before each recovery. The student reads it without the hint, and is trained to match the teacher's predictions.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.manifest import SPLITS
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import ToolError
from goldline.schemas.train import HELD_OUT
from goldline.store.dataset import Dataset
from goldline.tokenizing.windows import Window
from goldline.training.devices import mixed_precision
from goldline.training.models.logits import frozen_copy
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import draw_train_batches, group_by_length, sample_validation_rows
from goldline.training.objectives.hints import check_hints, make_hint_generator
from goldline.training.objectives.protocol import Batch, MicroBatch
from goldline.training.objectives.sdpo_batches import EMPTY_WINDOW, SdpoCollator
from goldline.training.objectives.sdpo_loss import compute_divergences

MAX_VALIDATION_TRACES = 16


class Sdpo(BaseObjective):
    """The `sdpo` objective."""

    def _setup(self, model: PreTrainedModel) -> None:
        dataset, settings, progress = self._dataset, self._settings, self._progress
        assert settings.sdpo
        self.loss_module = DistillationLoss(model, settings.sdpo)
        self._collator = make_collator(dataset, settings.sdpo)
        self._rows = load_traces_with_recoveries(dataset, "train")
        self._warned_about_skipping = False
        if not len(self._rows):
            raise InputError(
                f"{dataset.address}: no train trace has a reply that follows a tool error, so sdpo has nothing to "
                "learn. Check `traces.error_pattern`, `traces.min_reward` and `split`."
            )
        _warn_about_splits_without_recoveries(dataset, progress)
        check_hints(settings.sdpo, self._iterate_errors(), progress)

    def batches(self, steps_done: int) -> Iterator[Batch]:
        train_rows = np.flatnonzero(self._dataset.rows("train", ["recoveries"]).column(0).to_numpy())
        for rows in draw_train_batches(self._dataset, train_rows, self._settings, steps_done, self._progress):
            yield self._make_batch(self._rows.take(rows))

    def validation(self) -> Batch | None:
        traces = load_traces_with_recoveries(self._dataset, "validation")
        batch = self._make_batch(traces.take(sample_validation_rows(len(traces), MAX_VALIDATION_TRACES)))
        return batch if batch.token_count else None

    def _make_batch(self, traces: pa.Table) -> Batch:
        """Cut the traces into windows that fit the context, and collate this rank's share of the windows."""
        windows = make_windows(traces, self._collator)
        recovery_count = count_recoveries(windows)
        skipped_count = sum(traces["recoveries"].to_pylist()) - recovery_count
        if skipped_count and not self._warned_about_skipping:
            self._warned_about_skipping = True
            self._progress.warn(
                "Some recoveries are skipped, because they have no hint or don't fit the context with it. "
                "The `left_out` metric counts them."
            )
        rank_windows = windows[self._distributed.rank :: self._distributed.size] or [EMPTY_WINDOW]
        return Batch(
            make_micro_batches(rank_windows, self._collator, self._max_tokens, self._distributed.device),
            target_count=max(count_target_tokens(windows), 1),
            token_count=sum(len(window.ids) for window in windows),
            metrics={"recoveries": float(recovery_count), "left_out": float(skipped_count)},
        )

    def _iterate_errors(self) -> Iterator[ToolError]:
        """Yield every error that a recovery responds to, in all splits."""
        for split in SPLITS:
            for traces in load_traces_with_recoveries(self._dataset, split).to_batches(1000):
                for record in traces.to_pylist():
                    turns, _ = self._collator.parse_trace(record)
                    yield from (error for turn in turns if turn.is_recovery for error in turn.errors)


class DistillationLoss(torch.nn.Module):
    """The loss module for `sdpo`: the divergence of the student from the teacher, summed over recovery tokens."""

    def __init__(self, model: PreTrainedModel, settings: SdpoSettings) -> None:
        super().__init__()
        self.model = model
        self._settings = settings
        # The tuple stops PyTorch from registering the teacher as a submodule, which DDP and `train()` would act on.
        self._teacher = (frozen_copy(model) if settings.teacher == "start" else model,)

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        settings, (teacher,) = self._settings, self._teacher
        with mixed_precision(self.model.device):
            divergences = compute_divergences(
                self.model, teacher, batch, settings.beta, settings.temperature, settings.clip
            )
        return {"loss": settings.alpha * divergences.sum(), "divergence": divergences.sum()}


def make_collator(dataset: Dataset, settings: SdpoSettings) -> SdpoCollator:
    return SdpoCollator(dataset, make_hint_generator(settings), placeholder=settings.placeholder)


def load_traces_with_recoveries(dataset: Dataset, split: str) -> pa.Table:
    traces = dataset.rows(split, ["row_id", "turns", "tools", "recoveries"])
    return traces.filter(pc.greater(traces["recoveries"], 0))


def make_windows(traces: pa.Table, collator: SdpoCollator) -> list[Window]:
    """Tokenize the traces with their hints, as windows that fit the context. The recoveries are the targets."""
    windows = []
    for record in traces.to_pylist():
        turns, tools = collator.parse_trace(record)
        windows += collator.make_windows(turns, tools).windows
    return windows


def make_micro_batches(
    windows: Sequence[Window], collator: SdpoCollator, max_tokens: int, device: torch.device
) -> list[MicroBatch]:
    """Group windows of similar length, and collate each group."""
    if not windows:
        return []
    micro_batches: list[MicroBatch] = []
    for group in group_by_length(np.array([len(window.ids) for window in windows]), max_tokens, device):
        tensors = collator.collate([windows[index] for index in group])
        micro_batches.append({name: tensor.numpy() for name, tensor in tensors.items()})
    return micro_batches


def count_recoveries(windows: Sequence[Window]) -> int:
    return sum(len(window.targets) for window in windows)


def count_target_tokens(windows: Sequence[Window]) -> int:
    return sum(stop - start for window in windows for start, stop in window.targets)


def _warn_about_splits_without_recoveries(dataset: Dataset, progress: Progress) -> None:
    for split in HELD_OUT:
        if dataset.manifest.rows[split] and not pc.sum(dataset.rows(split, ["recoveries"]).column(0)).as_py():
            progress.warn(
                f"The {split} split has no recovery from a tool error, so the divergence can't be measured on it. "
                f"Raise `split.{split}`, or change `split.seed`."
            )
