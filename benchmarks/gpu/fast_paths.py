"""Check each fast path against the plain one on the same device, with sequences that span many of a kernel's tiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from benchmarks.gpu.context import TINY_MODEL, CheckContext, Finding, describe_model, judge
from goldline.progress import SILENT, WarningRecorder
from goldline.schemas.objectives import GrpoSettings
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.tokenizing.windows import Window
from goldline.training import devices, steps
from goldline.training.decoding.choice import choose_decoder
from goldline.training.decoding.decoders import UncachedDecoder
from goldline.training.decoding.static import GraphDecoder
from goldline.training.distributed import Distributed
from goldline.training.fast_paths import varlen
from goldline.training.fast_paths.out_of_memory import Accumulator
from goldline.training.fast_paths.sizing import size_micro_batches
from goldline.training.objectives import grpo_loss
from goldline.training.objectives.pretrain import Pretrain
from goldline.training.objectives.sft import Sft

MODEL = describe_model(256, 2, 4, 512, 50_257, num_key_value_heads=2, initializer_range=0.05)
TOLERANCE = 0.05
"""The relative difference allowed between two bfloat16 gradients, or two rows of logits."""
PLAIN_SFT = TrainSettings("unused", objective="sft", batch_size=32, pack=False, compile=False)


def check_packed_rows(context: CheckContext) -> Finding:
    return _compare_sft(context, replace(PLAIN_SFT, pack=True), "unpacked rows")


def check_compiled_loss(context: CheckContext) -> Finding:
    return _compare_sft(context, replace(PLAIN_SFT, compile=None), "the plain loss")


def check_shared_prompts(context: CheckContext) -> Finding:
    """Compare the gradient of rollouts that share a prompt with that of each rollout in a sequence of its own."""
    model, rng, scale = _make_model(context), np.random.default_rng(0), context.choose(100, 4)
    groups = []
    for prompt_length in (3 * scale, 5 * scale + 1):
        prompt = rng.integers(256, size=prompt_length).tolist()
        rollouts = [prompt + rng.integers(256, size=length).tolist() for length in rng.integers(1, 3 * scale, 4)]
        groups.append([Window(ids, [(prompt_length, len(ids))], []) for ids in rollouts])

    def compute_gradient(max_length: int) -> Tensor:
        sequences = [
            sequence
            for group in groups
            for sequence in grpo_loss.pack_group(group, [1, 0, 0, 1], GrpoSettings(), 8, max_length)
        ]
        for arrays in grpo_loss.make_micro_batches(sequences, 10**5, context.device):
            batch = {name: torch.from_numpy(array).to(context.device) for name, array in arrays.items()}
            log_probs = grpo_loss.compute_log_probs(model, batch, 1.0)
            grpo_loss.compute_policy_loss(log_probs, batch, GrpoSettings())["loss"].backward()
        return _take_gradient(model)

    with context.gpu_paths():
        expected = compute_gradient(max_length=0)
        varlen.enable(model, context.progress)
        return _judge_gradient(compute_gradient(max_length=10**5), expected, "separate rollouts")


@torch.no_grad()
def check_static_cache(context: CheckContext) -> Finding:
    """Feed the same tokens to the chosen decoder and to one with no cache, while rows finish at random."""
    model, rng = _make_model(context), np.random.default_rng(0)
    prompts = [rng.integers(256, size=length).tolist() for length in rng.integers(1, context.choose(400, 9), 12)] * 4
    step_count, row_count, error = 12, len(prompts), 0.0
    with context.gpu_paths():
        decoder_class = choose_decoder(model, 512, context.progress)
        with devices.mixed_precision(context.device):
            decoders = [chosen(model, prompts, step_count + 1) for chosen in (decoder_class, UncachedDecoder)]
            for decoder in decoders:
                decoder.prefill()
            for _ in range(step_count):
                kept = sorted(rng.permutation(row_count)[: max(row_count * 7 // 8, 1)].tolist())
                row_count, tokens = len(kept), rng.integers(256, size=len(kept)).tolist()
                actual, expected = (decoder.step(kept, tokens).float() for decoder in decoders)
                error = max(error, float(((actual - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num(1).max()))
    summary = f"{decoder_class.__name__}'s logits are within {error:.2%} of those without a cache"
    return judge(decoder_class is GraphDecoder and error < TOLERANCE, summary, error=error)


def check_halving(context: CheckContext) -> Finding:
    """Run a step again with too little memory for its micro-batch, and compare the gradients."""
    dataset, model = context.write_dataset("sft", context.choose(1024, 32), 64), _make_model(context)
    settings, halvings = replace(PLAIN_SFT, pack=True, micro_batch_tokens=10**5), WarningRecorder(SILENT)
    with context.gpu_paths():
        objective = Sft(model, dataset, settings, Distributed(context.device), context.progress)
        batch = steps.to_tensors(next(objective.batches(0)), context.device)
        accumulator = Accumulator(Distributed(context.device), halvings)
        accumulator.accumulate(objective.loss_module, batch)
        expected = _take_gradient(model)
        with _restrict_memory(context, model, batch.batch.token_count):
            accumulator.accumulate(objective.loss_module, batch)
    if not halvings.warnings:
        return judge(False, "memory didn't run out, so nothing was halved")
    return _judge_gradient(_take_gradient(model), expected, "the whole micro-batch")


def check_default_size(context: CheckContext) -> Finding:
    """Take two steps at the default micro-batch size with a large model, which has 1.5B parameters on 80 GB."""
    memory_bytes = devices.get_gpu_memory(context.device) or 5 * 10**6
    layers = min(max(round(28 * memory_bytes / 80e9), 1), 28)
    large_model = describe_model(1536, layers, 12, 8960, 151_936, num_key_value_heads=2)
    model, distributed = context.make_model(context.choose(large_model, TINY_MODEL)), Distributed(context.device)
    length = context.choose(2048, 64)
    dataset = context.write_dataset("pretrain", length, 200)
    settings = TrainSettings("unused", objective="pretrain", compile=False)
    with context.gpu_paths(), patch.object(devices, "get_gpu_memory", lambda device: memory_bytes):
        settings = size_micro_batches(model, dataset, settings, distributed, SILENT)
        tokens = settings.micro_batch_tokens
        assert tokens
        settings = replace(settings, batch_size=2 * max(tokens // length, 1))
        objective = Pretrain(model, dataset, settings, distributed, context.progress)
        optimizer, accumulator = (
            torch.optim.AdamW(model.parameters(), fused=True),
            Accumulator(distributed, context.progress),
        )
        for batch in islice(objective.batches(0), 2):
            accumulator.accumulate(objective.loss_module.train(), steps.to_tensors(batch, context.device))
            optimizer.step()
            optimizer.zero_grad()
    summary = f"{model.num_parameters():,} parameters take micro-batches of {tokens:,} tokens"
    figures = {"micro_batch_tokens": float(tokens)}
    if context.is_gpu:
        figures["peak_share"] = torch.cuda.max_memory_allocated() / memory_bytes
        summary += f", and {figures['peak_share']:.0%} of the memory"
    return judge(not context.progress.warnings, summary, **figures)


def _make_model(context: CheckContext) -> PreTrainedModel:
    return context.make_model(context.choose(MODEL, TINY_MODEL | {"initializer_range": 0.15}))


def _compare_sft(context: CheckContext, settings: TrainSettings, plain_name: str) -> Finding:
    dataset, model = context.write_dataset("sft", context.choose(1024, 32), 64), _make_model(context)
    with context.gpu_paths():
        expected = _compute_sft_gradient(context, model, dataset, PLAIN_SFT)
        return _judge_gradient(_compute_sft_gradient(context, model, dataset, settings), expected, plain_name)


def _compute_sft_gradient(
    context: CheckContext, model: PreTrainedModel, dataset: Dataset, settings: TrainSettings
) -> Tensor:
    distributed = Distributed(context.device)
    objective = Sft(model, dataset, settings, distributed, context.progress)
    batch = steps.to_tensors(next(objective.batches(0)), context.device)
    steps.accumulate_metrics(objective.loss_module.train(), batch, distributed)
    return _take_gradient(model)


def _take_gradient(model: PreTrainedModel) -> Tensor:
    gradient = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])
    model.zero_grad()
    return gradient


def _judge_gradient(actual: Tensor, expected: Tensor, plain_name: str) -> Finding:
    error = float((actual - expected).norm() / expected.norm())
    return judge(error < TOLERANCE, f"the gradient is within {error:.2%} of that with {plain_name}", error=error)


@contextmanager
def _restrict_memory(context: CheckContext, model: PreTrainedModel, token_count: int) -> Iterator[None]:
    """Allow half of what the last step took. A CPU has no such limit, so there a large pass asks for too much."""
    if not context.is_gpu:

        def allocate(module: torch.nn.Module, arguments: tuple[Tensor, ...]) -> None:
            torch.empty(2**60 if arguments[0].numel() > token_count / 2 else 0, dtype=torch.uint8)

        with model.get_input_embeddings().register_forward_pre_hook(allocate):
            yield
        return
    devices.release_memory()
    limit = (torch.cuda.memory_reserved() + torch.cuda.max_memory_allocated()) / 2
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(context.device).total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
