"""Estimate the peak memory of each phase of a recipe, from the model's configuration alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training import devices
from goldline.training.memory.estimate import (
    USABLE_SHARE,
    Memory,
    MemoryEstimator,
    MicroBatchShape,
    Placement,
    is_too_large_to_replicate,
)
from goldline.training.memory.gpus import Gpu
from goldline.training.memory.lengths import Lengths
from goldline.training.memory.sizes import ModelSizes
from goldline.training.parallel import strategy

EVALUATION = "evaluation"


def find_local_gpu() -> Gpu | None:
    """Describe this machine's first CUDA GPU, if it has one."""
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(0)
    return Gpu(properties.name, properties.total_memory, devices.supports_bfloat16(torch.device("cuda")))


@dataclass(frozen=True)
class Phase:
    """The peak of one part of a run: `sft_first`, `training`, `sampling` or `evaluation`."""

    name: str
    memory: Memory
    fits: bool
    micro_batch_tokens: int | None = None
    distributed: str | None = None
    """`ddp` or `fsdp`, or None on one GPU."""


@dataclass(frozen=True)
class DryRun:
    """A recipe on some GPUs. Its settings must have their objective and context filled in."""

    settings: TrainSettings
    evaluation: EvaluateSettings | None
    kind: str
    lengths: Lengths
    gpu: Gpu
    gpu_count: int
    read_sizes: Callable[[TrainSettings], ModelSizes]
    """Returns the sizes of the model with the adapters that these settings give it."""

    @property
    def usable_bytes(self) -> int:
        return round(USABLE_SHARE * self.gpu.memory_bytes)

    def estimate_phases(self) -> list[Phase]:
        """Estimate the phases in the order in which they run."""
        phases = self._estimate_training("sft_first", self.settings.first_stage()) if self.settings.sft_first else []
        phases += self._estimate_training("training", self.settings)
        if self.evaluation:
            memory = self._estimate_evaluation(self.evaluation)
            phases.append(Phase(EVALUATION, memory, memory.total <= self.usable_bytes))
        return phases

    def _estimate_training(self, name: str, settings: TrainSettings) -> list[Phase]:
        sizes = self.read_sizes(settings)
        sharded = self.gpu_count > 1 and self._would_shard(sizes, settings)
        estimator = MemoryEstimator(sizes, settings, Placement(self.gpu_count, sharded, self.gpu.bfloat16))
        max_tokens = settings.micro_batch_tokens or estimator.fit_micro_batch_tokens(self.gpu.memory_bytes)
        peaks = {name: estimator.estimate_step(self._shape_micro_batch(settings, max_tokens))}
        if settings.grpo:
            peaks["sampling"] = estimator.estimate_sampling(max_tokens, self.lengths.train)
        distributed = None if self.gpu_count == 1 else "fsdp" if sharded else "ddp"
        return [
            Phase(phase, memory, memory.total <= self.usable_bytes, max_tokens, distributed)
            for phase, memory in peaks.items()
        ]

    def _would_shard(self, sizes: ModelSizes, settings: TrainSettings) -> bool:
        if settings.distributed == "ddp" or strategy.find_sharding_obstacle(settings):
            return False
        return settings.distributed == "fsdp" or is_too_large_to_replicate(
            sizes, settings, self.gpu.memory_bytes, self.gpu.bfloat16
        )

    def _shape_micro_batch(self, settings: TrainSettings, max_tokens: int) -> MicroBatchShape:
        """Return the largest micro-batch that the dataset's rows can make."""
        rows = math.ceil(settings.batch_size / self.gpu_count)
        length, targets = self.lengths.train, self.lengths.targets
        if settings.grpo:
            # A group's rollouts share their prompt only while they fit in one sequence, of two full rollouts at most.
            grpo = settings.grpo
            targets = grpo.max_new_tokens if settings.turns == 1 else length
            length += grpo.max_new_tokens
            room = min(max_tokens, 2 * ((settings.context or length) + grpo.max_new_tokens)) - length
            branches = min(1 + max(room, 0) // targets, grpo.group_size) if settings.pack else 1
            rows *= math.ceil(grpo.group_size / branches)
            length, targets = length + (branches - 1) * targets, branches * targets

        row_tokens = 2 * length if settings.dpo else length  # Both sides of a pair are in one micro-batch.
        long_rows = min(rows, max(max_tokens // row_tokens, 1))
        if settings.objective == "pretrain":  # Its micro-batches are of even size.
            most_rows = long_rows = math.ceil(rows / math.ceil(rows / long_rows))
        else:  # More rows fit if they are short, and they can fill a micro-batch to its limit.
            shortest = self.lengths.shortest * (2 if settings.dpo else 1)
            most_rows = min(rows, max(max_tokens // max(shortest - 1, 1), 1))
        tokens = max(long_rows * row_tokens, min(most_rows * row_tokens, max_tokens))
        most_targets = min(tokens, most_rows * targets * row_tokens // length)
        return MicroBatchShape(tokens, length, most_targets, accumulates=rows > long_rows)

    def _estimate_evaluation(self, evaluation: EvaluateSettings) -> Memory:
        """Estimate the evaluator of the dataset's kind. It runs on one GPU, with any adapters merged."""
        settings = replace(self.settings, lora=None)
        estimator = MemoryEstimator(self.read_sizes(settings), settings, Placement(bfloat16=self.gpu.bfloat16))
        rows, length = evaluation.batch_size, self.lengths.held_out
        if self.kind == "sql":
            return estimator.estimate_generation(rows, length, evaluation.max_new_tokens)
        if settings.uses_encoder:
            return estimator.estimate_scoring(MicroBatchShape(rows * length, length, 0))

        row_tokens = 2 * length if settings.dpo else length
        tokens = max(devices.count_evaluation_tokens(self.gpu.memory_bytes) // row_tokens, 1) * row_tokens
        if not settings.sdpo:
            tokens = min(tokens, rows * row_tokens)
        targets = tokens * self.lengths.targets // self.lengths.train
        peaks = [estimator.estimate_scoring(MicroBatchShape(tokens, length, targets))]
        if self.kind == "text":
            peaks.append(estimator.estimate_generation(rows, evaluation.prompt_tokens, evaluation.continuation_tokens))
        return max(peaks, key=lambda memory: memory.total)
