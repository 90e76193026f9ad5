"""Estimate the peak memory of one GPU in training, sampling and evaluation, by arithmetic on the model's sizes.

It counts the tensors of the plain, uncompiled code. `benchmarks/memory.py` compares it with measurements.
"""

import math
from dataclasses import dataclass, replace

from transformers import PreTrainedModel

from goldline.schemas.train import TrainSettings
from goldline.training.memory.sizes import ModelSizes, read_sizes
from goldline.training.models.logits import CHUNK_ROWS

USABLE_SHARE = 0.9
"""The share of a GPU's memory that tensors may take. The rest is for CUDA itself, NCCL and fragmentation."""
MAX_REPLICATED_SHARE = 0.5
"""The share of a GPU's memory that weights, gradients and optimizer state may take without being sharded."""
MICRO_BATCH_SIZES = range(256, 32_768 + 1, 256)
"""The numbers of tokens from which the default micro-batch is chosen. A larger one would be no faster."""
SAMPLING_BATCH_FACTOR = 16
"""Sampling keeps only a KV cache in memory, so a batch can have this many times the tokens of a micro-batch."""

_FLOAT32 = 4
_NF4 = 0.5 + _FLOAT32 / 64
"""Four bits, and a share of the scale of a block of 64 weights."""
_USUAL_CONTEXT = 2048


@dataclass(frozen=True)
class Placement:
    """How a model is placed on its GPUs."""

    count: int = 1
    sharded: bool = False
    """Whether several GPUs share the model with FSDP, rather than DDP."""
    bfloat16: bool = True


@dataclass(frozen=True)
class Memory:
    """The bytes on one GPU at one moment, by what they hold."""

    weights: float = 0
    gradients: float = 0
    optimizer: float = 0
    reference: float = 0
    """The frozen copy of the model that `dpo`, `sdpo` and `grpo.kl` compare with."""
    copies: float = 0
    """Temporary copies of weights and gradients: those cast to bfloat16, and those that FSDP gathers."""
    activations: float = 0
    logits: float = 0
    kv_cache: float = 0

    @property
    def total(self) -> int:
        return round(sum(vars(self).values()))


@dataclass(frozen=True)
class MicroBatchShape:
    """The size of one forward pass."""

    tokens: int
    length: int
    """The number of tokens in each sequence."""
    targets: int
    """The number of tokens in the loss mask."""
    accumulates: bool = True
    """Whether the gradients of earlier micro-batches are in memory."""


class MemoryEstimator:
    """Estimates what one GPU holds for a model with these settings, whose objective must have been chosen."""

    def __init__(self, sizes: ModelSizes, settings: TrainSettings, placement: Placement) -> None:
        self._sizes = sizes
        self._settings = settings
        self._placement = placement
        self._shard_count = placement.count if placement.sharded else 1
        self._compute_bytes = 2 if placement.bfloat16 else _FLOAT32
        # Autocast makes bfloat16 copies of float32 weights and inputs. FSDP gathers the weights in bfloat16 instead.
        self._casts = placement.bfloat16 and not placement.sharded
        self._residual_bytes = self._compute_bytes if settings.lora or placement.sharded else _FLOAT32

    def estimate_state(self) -> Memory:
        """Estimate what doesn't depend on the batch: the weights, their gradients, the optimizer and any reference."""
        settings, weights = self._settings, self._sizes.weights
        frozen_bytes = self._compute_bytes if settings.lora else _FLOAT32
        quantized = weights.quantizable if settings.lora and settings.lora.nf4 else 0
        trained = _FLOAT32 * weights.trained
        # AdamW keeps two moments of each weight, and Muon one.
        moments = 2 * weights.trained - (sum(weights.matrices) if settings.optimizer == "muon" else 0)
        reference = 0.0
        if self._has_reference():
            reference = self._compute_bytes * weights.total if self._placement.sharded else trained
        return Memory(
            weights=(trained + _NF4 * quantized + frozen_bytes * (weights.frozen - quantized)) / self._shard_count,
            gradients=trained / self._shard_count,
            optimizer=_FLOAT32 * moments / self._shard_count,
            reference=reference / self._shard_count,
        )

    def estimate_step(self, shape: MicroBatchShape) -> Memory:
        """Estimate the peak of a training step: at the loss, at either end of the backward pass, or in the update."""
        state, weights, sizes = self.estimate_state(), self._sizes.weights, self._sizes
        # DDP's buckets are a second copy of the gradients, except in the pass that fills them.
        buckets = state.gradients if self._placement.count > 1 and not self._placement.sharded else 0
        earlier_gradients = buckets + (state.gradients if shape.accumulates else 0)
        trained_head = 0 if self._settings.lora else weights.head
        trained_embeddings = 0 if self._settings.lora else weights.embeddings

        block = shape.tokens * self._count_block_bytes(shape.length)
        activations, recomputed = sizes.layers * block, 0.0
        cast = self._compute_bytes * sum(weights.matrices) if self._casts else 0.0
        if self._settings.activation_checkpointing:
            activations, recomputed = sizes.layers * shape.tokens * self._residual_bytes * sizes.widths.hidden, block
            cast /= sizes.layers
        activations += shape.tokens * sizes.widths.hidden * (_FLOAT32 + 3 * self._residual_bytes)  # The last norm.
        gathered = self._compute_bytes * weights.embeddings if self._placement.sharded else 0
        gathered *= 2 if self._has_reference() else 1

        logits, head_copies = self._count_loss_bytes(shape.targets, trained_head)
        forward = replace(state, gradients=earlier_gradients, activations=activations)
        at_loss = replace(forward, copies=cast + gathered + head_copies, logits=logits)
        in_last_block = replace(
            forward,
            copies=cast + gathered + self._residual_bytes * trained_head + self._count_block_copy_bytes(),
            activations=activations + recomputed + shape.tokens * 2 * self._compute_bytes * sizes.widths.mlp,
        )
        at_end = replace(state, gradients=max(state.gradients, earlier_gradients))
        if self._placement.sharded:  # The embeddings' whole gradients are copied to float32 to be summed.
            at_end = replace(at_end, copies=(self._compute_bytes + _FLOAT32) * trained_embeddings)
        elif earlier_gradients:
            at_end = replace(at_end, copies=_FLOAT32 * trained_head)
        in_update = state
        if self._settings.optimizer == "muon":  # It works on copies of one matrix, which FSDP must gather first.
            matrix_copies = 6 if self._placement.sharded else 2
            in_update = replace(state, copies=matrix_copies * _FLOAT32 * max(weights.matrices, default=0))
        return max(at_loss, in_last_block, at_end, in_update, key=lambda memory: memory.total)

    def estimate_sampling(self, micro_batch_tokens: int, prompt_length: int) -> Memory:
        """Estimate the peak while `grpo` samples the rollouts of a step."""
        grpo, weights = self._settings.grpo, self._sizes.weights
        assert grpo
        length = prompt_length + grpo.max_new_tokens
        rollouts = grpo.group_size * math.ceil(self._settings.batch_size / self._placement.count)
        rows = min(rollouts, max(SAMPLING_BATCH_FACTOR * micro_batch_tokens // length, 1))
        # After its first turn, each rollout has a prompt of its own.
        prompts = rows if self._settings.turns > 1 else math.ceil(rows / grpo.group_size)
        generation = self._estimate_prefill_and_decode(rows, prompts, prompt_length, length)

        state = self.estimate_state()
        copied = weights.total if self._placement.sharded else weights.trained if self._casts else 0
        return replace(
            generation,
            weights=state.weights,
            gradients=state.gradients if self._placement.count > 1 and not self._placement.sharded else 0,
            optimizer=state.optimizer,
            reference=state.reference,
            copies=self._compute_bytes * copied,
        )

    def estimate_generation(self, rows: int, prompt_length: int, new_tokens: int) -> Memory:
        """Estimate the peak while the final model, alone on one GPU, completes a batch of prompts."""
        generation = self._estimate_prefill_and_decode(rows, rows, prompt_length, prompt_length + new_tokens)
        return replace(generation, weights=self._compute_bytes * self._sizes.weights.total)

    def estimate_scoring(self, shape: MicroBatchShape) -> Memory:
        """Estimate the peak while the final model, alone on one GPU, computes its loss on a batch."""
        settings, sizes = self._settings, self._sizes
        value_bytes = _FLOAT32 if settings.dpo or settings.uses_encoder else self._compute_bytes
        models = 2 if settings.sdpo else 1  # The starting model is the teacher.
        loaded = Memory(
            weights=value_bytes * sizes.weights.total, reference=(models - 1) * value_bytes * sizes.weights.total
        )
        per_token = self._count_inference_bytes(shape.length, value_bytes)
        if settings.uses_encoder:  # It returns every layer's output.
            return replace(
                loaded, activations=shape.tokens * (per_token + _FLOAT32 * sizes.widths.hidden * sizes.layers)
            )

        chunk = min(shape.targets, CHUNK_ROWS["cuda"])
        if settings.sdpo:  # The teacher's logits, and six float32 tensors for the divergence.
            per_entry = (value_bytes + 7 * _FLOAT32) * shape.targets
        else:
            kept = shape.targets if settings.dpo or sizes.transforms_logits else chunk
            per_entry = value_bytes * kept + 2 * _FLOAT32 * chunk
        at_loss = replace(loaded, logits=per_entry * sizes.vocabulary)
        return max(at_loss, replace(loaded, activations=shape.tokens * per_token), key=lambda memory: memory.total)

    def fit_micro_batch_tokens(self, memory_bytes: float) -> int:
        """Return the largest of `MICRO_BATCH_SIZES` that fits a GPU, or the smallest if none does."""
        context = self._settings.context or _USUAL_CONTEXT

        def fits(tokens: int) -> bool:
            peaks = [self.estimate_step(MicroBatchShape(tokens, min(tokens, context), tokens))]
            if self._settings.grpo:
                peaks.append(self.estimate_sampling(tokens, context))
            return all(peak.total <= USABLE_SHARE * memory_bytes for peak in peaks)

        return max(filter(fits, MICRO_BATCH_SIZES), default=MICRO_BATCH_SIZES[0])

    def _has_reference(self) -> bool:
        dpo, grpo, sdpo = self._settings.dpo, self._settings.grpo, self._settings.sdpo
        return bool(dpo or (grpo and grpo.kl) or (sdpo and sdpo.teacher == "start"))

    def _count_block_bytes(self, length: int) -> float:
        """Count the activation bytes per token that one block keeps for the backward pass."""
        sizes, widths, lora = self._sizes, self._sizes.widths, self._settings.lora
        attention = 2 * widths.queries + 2 * widths.keys
        # Each layer that casts or drops out its input keeps a copy of its own.
        has_own_inputs = self._casts or (lora and lora.dropout)
        inputs = widths.linear_inputs if has_own_inputs else widths.distinct_linear_inputs
        experts = 2 * sizes.experts_per_token * widths.hidden + widths.mlp if sizes.experts_per_token else 0
        total = self._compute_bytes * (attention + sizes.mlp_tensors * widths.mlp + inputs + experts)
        # A norm keeps its input in float32, and its output too if its weight is trained.
        total += widths.norms * (_FLOAT32 + (0 if lora else self._residual_bytes))
        if lora and lora.dropout:
            total += widths.linear_inputs
        if sizes.stores_attention_scores:
            total += sizes.heads * length * (_FLOAT32 + self._compute_bytes)
        return total

    def _count_block_copy_bytes(self) -> float:
        """Count the temporary copies of weights and gradients in one block's backward pass."""
        weights = self._sizes.weights
        trained = sum(weights.matrices) / self._sizes.layers
        if not self._placement.sharded:
            return _FLOAT32 * max(weights.matrices, default=0)
        # This block's weights and the next one's are gathered, and its gradients are copied to float32 to be summed.
        block = (weights.total - weights.embeddings) / self._sizes.layers
        return 2 * self._compute_bytes * block + (self._compute_bytes + _FLOAT32) * trained

    def _count_loss_bytes(self, targets: int, trained_head: int) -> tuple[float, float]:
        """Count the logits of the objective's loss, and its copies of the head's weights and gradient."""
        if self._settings.uses_encoder:
            return 0, 0
        if not (self._settings.dpo or self._settings.grpo or self._settings.sdpo):
            return self._count_next_token_bytes(targets, trained_head)
        # All the logits and their gradient are kept, and one chunk at a time has several float32 copies.
        chunk = min(targets, CHUNK_ROWS["cuda"])
        whole_copies, chunk_copies = (2, 12) if self._settings.sdpo else (1, 3)
        per_entry = self._compute_bytes * ((whole_copies + 1) * targets - chunk) + _FLOAT32 * chunk_copies * chunk
        return per_entry * self._sizes.vocabulary, self._compute_bytes * trained_head if self._casts else 0

    def _count_next_token_bytes(self, targets: int, trained_head: int) -> tuple[float, float]:
        chunk = min(targets, CHUNK_ROWS["cuda"])
        if self._sizes.transforms_logits:
            per_entry = self._compute_bytes * (3 * targets - chunk) + 3 * _FLOAT32 * chunk
            return per_entry * self._sizes.vocabulary, self._compute_bytes * trained_head if self._casts else 0
        # A chunk's logits and gradient, their float32 copies, and the gradient of the chunk before.
        per_entry = 2 * (self._compute_bytes + _FLOAT32) * chunk + self._compute_bytes * min(targets - chunk, chunk)
        head_copies = self._compute_bytes * self._sizes.weights.head + _FLOAT32 * trained_head
        return per_entry * self._sizes.vocabulary, head_copies

    def _count_inference_bytes(self, length: int, value_bytes: int) -> float:
        """Count a block's peak activation bytes per token, when nothing is kept for a backward pass."""
        sizes = self._sizes
        scores = sizes.heads * length * (value_bytes + 2 * _FLOAT32) if sizes.stores_attention_scores else 0
        return value_bytes * 4 * sizes.widths.hidden + max(value_bytes * 3 * sizes.widths.mlp, scores)

    def _estimate_prefill_and_decode(self, rows: int, prompts: int, prompt_length: int, length: int) -> Memory:
        """Estimate the larger of the prefill of the distinct prompts and the last decoding step, without weights."""
        sizes = self._sizes
        cache_per_token = 2 * self._compute_bytes * sizes.widths.keys * sizes.layers
        prompt_tokens = prompts * prompt_length
        prefill = Memory(
            activations=prompt_tokens
            * (self._count_inference_bytes(prompt_length, self._compute_bytes) + prompt_length),
            kv_cache=prompt_tokens * cache_per_token,
        )
        decode = Memory(logits=3 * _FLOAT32 * rows * sizes.vocabulary, kv_cache=rows * length * cache_per_token)
        return max(prefill, decode, key=lambda memory: memory.total)


def is_too_large_to_replicate(sizes: ModelSizes, settings: TrainSettings, memory_bytes: float, bfloat16: bool) -> bool:
    """Return whether DDP would leave too little of a GPU's memory for activations, so that `auto` shards the model."""
    state = MemoryEstimator(sizes, settings, Placement(bfloat16=bfloat16)).estimate_state()
    return state.total > MAX_REPLICATED_SHARE * memory_bytes


def largest_micro_batch_tokens(
    model: PreTrainedModel,
    settings: TrainSettings,
    world_size: int,
    sharded: bool,
    memory_bytes: float,
    bfloat16: bool = True,
) -> int:
    """Return the default of `train.micro_batch_tokens` on GPUs with this much memory each."""
    estimator = MemoryEstimator(read_sizes(model), settings, Placement(world_size, sharded, bfloat16))
    return estimator.fit_micro_batch_tokens(memory_bytes)
