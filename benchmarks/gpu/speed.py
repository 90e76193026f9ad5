"""Measure pretraining, packed `sft` and sampling, each beside plain transformers on the same device."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu.context import TINY_MODEL, CheckContext, Finding, describe_model
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training import devices
from goldline.training.generation import Generator, Request

GPT2_SIZED_MODEL = describe_model(768, 12, 12, 2048, 50_304)
"""A Llama with 124 million parameters. Its three MLP matrices of width 2,048 equal GPT-2's two of width 3,072."""
SAMPLED_MODEL = describe_model(1024, 28, 16, 3072, 151_936, model_type="qwen3", num_key_value_heads=8, head_dim=128)
"""The shape of Qwen3-0.6B."""

PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989, "A100": 312}
"""Each card's dense bfloat16 peak. The first key that occurs in the card's name applies."""
TARGET_CARDS = ("H100", "H200")
TARGET_MFU = 0.4
TARGET_SFT_RATIO = 1.5
TARGET_SAMPLING_RATIO = 3.0


def measure_pretraining(context: CheckContext) -> Finding:
    """Measure the model FLOPs utilization (MFU) of `pretrain`."""
    fields, length = context.choose((GPT2_SIZED_MODEL, 1024), (TINY_MODEL, 16))
    batch_size, warm_up_steps, step_count = context.choose((128, 20, 50), (4, 1, 2))
    dataset = context.write_dataset("pretrain", length, context.choose(2000, 40))
    settings = TrainSettings(fields, steps=step_count, batch_size=batch_size)
    speed, parameter_count = _time_goldline(
        context, dataset, settings, [batch_size * length] * step_count, warm_up_steps
    )

    # The plain loop holds all its logits in float32, so it takes each step in four micro-batches.
    blocks = [
        torch.from_numpy(ids) for ids, _ in islice(dataset.loader("train", batch_size=batch_size, epochs=None), 6)
    ]
    plain_steps = [[{"input_ids": ids, "labels": ids} for ids in step_blocks.chunk(4)] for step_blocks in blocks]
    plain_speed = _time_plain_loop(context, fields, plain_steps, [batch_size * length] * len(blocks), warm_up_steps=2)

    # This is the estimate that the PaLM paper and nanoGPT use.
    flops_per_token = 6 * parameter_count + 12 * fields["num_hidden_layers"] * fields["hidden_size"] * length
    figures = {"tokens_per_second": speed, "plain_tokens_per_second": plain_speed}
    figures["tflops"] = speed * flops_per_token / 1e12
    summary = f"{_describe_speeds(speed, plain_speed, 'a plain loop')}, {figures['tflops']:.0f} TFLOPS"
    card = devices.describe_device(context.device)
    peak = next((peak for name, peak in PEAK_TFLOPS.items() if name in card), None)
    if peak is None:
        return Finding("measured", f"{summary}; this device's peak isn't known, so there is no MFU", figures)
    figures["mfu"] = figures["tflops"] / peak
    summary += f", MFU {figures['mfu']:.1%} (target {TARGET_MFU:.0%})"
    return _judge_speed(context, figures["mfu"] >= TARGET_MFU, summary, figures)


def measure_sft(context: CheckContext) -> Finding:
    """Compare packed `sft` with a plain loop over the same rows, padded. Padding isn't counted as tokens."""
    fields, length = context.choose((GPT2_SIZED_MODEL, 1024), (TINY_MODEL, 16))
    batch_size, warm_up_steps, step_count = context.choose((32, 10, 40), (4, 1, 2))
    dataset = context.write_dataset("sft", length, batch_size * step_count)
    settings = TrainSettings(fields, steps=step_count, batch_size=batch_size)
    batches = list(dataset.loader("train", batch_size=batch_size, seed=settings.seed))
    tokens_by_step = [int(batch["attention_mask"].sum()) for batch in batches]

    speed, _ = _time_goldline(context, dataset, settings, tokens_by_step, warm_up_steps)
    plain_steps = [[{name: torch.from_numpy(array) for name, array in batch.items()}] for batch in batches]
    plain_speed = _time_plain_loop(context, fields, plain_steps, tokens_by_step, warm_up_steps)
    return _judge_ratio(context, speed, plain_speed, "a plain loop", TARGET_SFT_RATIO)


def measure_sampling(context: CheckContext) -> Finding:
    """Compare sampling with transformers' `generate`, on one bfloat16 model. No sample ends early in either."""
    prompt_count, group_size, length = context.choose((8, 8, 256), (2, 2, 4))
    model = context.make_model(context.choose(SAMPLED_MODEL, TINY_MODEL), torch.bfloat16)
    prompts = np.random.default_rng(0).integers(256, size=(prompt_count, length)).repeat(group_size, 0)

    def sample(new_tokens: int) -> None:
        requests = [Request(prompt, np.random.default_rng(seed)) for seed, prompt in enumerate(prompts.tolist())]
        completions = Generator(None, [], new_tokens).generate(model, requests, len(requests), context.progress)
        assert np.shape(completions) == (len(prompts), new_tokens)

    def generate(new_tokens: int) -> None:
        ids = torch.from_numpy(prompts).to(context.device)
        options = {"do_sample": True, "top_k": 0, "max_new_tokens": new_tokens, "pad_token_id": 0}
        output = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
        assert output.shape == (len(prompts), length + new_tokens)

    speeds = []
    with context.gpu_paths():
        for sampler in (sample, generate):
            sampler(4)
            speeds.append(len(prompts) * length / context.time(partial(sampler, length)))
    return _judge_ratio(context, speeds[0], speeds[1], "`generate`", TARGET_SAMPLING_RATIO)


def _time_goldline(
    context: CheckContext, dataset: Dataset, settings: TrainSettings, tokens_by_step: list[int], warm_up_steps: int
) -> tuple[float, int]:
    """Train, and return the tokens per second after the warm-up, and the number of parameters."""
    run = context.train(dataset, settings)
    assert run.record.tokens == sum(tokens_by_step)
    timed = list(zip(tokens_by_step, run.metrics(), strict=True))[warm_up_steps:]
    seconds = sum(tokens / metrics.tokens_per_second for tokens, metrics in timed)
    devices.release_memory()
    return sum(tokens_by_step[warm_up_steps:]) / seconds, run.record.parameters


def _time_plain_loop(
    context: CheckContext,
    fields: dict[str, object],
    steps: Sequence[Sequence[dict[str, Tensor]]],
    tokens_by_step: list[int],
    warm_up_steps: int,
) -> float:
    """Return the tokens per second of transformers' model and loss, with bfloat16 autocast and fused AdamW."""
    model = context.make_model(fields).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def take(some_steps: Sequence[Sequence[dict[str, Tensor]]]) -> None:
        for micro_batches in some_steps:
            for micro_batch in micro_batches:
                inputs = {name: tensor.to(context.device) for name, tensor in micro_batch.items()}
                with torch.autocast(context.device.type, torch.bfloat16):
                    loss = model(**inputs, use_cache=False).loss
                (loss / len(micro_batches)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    take(steps[:warm_up_steps])
    return sum(tokens_by_step[warm_up_steps:]) / context.time(partial(take, steps[warm_up_steps:]))


def _describe_speeds(speed: float, plain_speed: float, peer: str) -> str:
    return f"{speed:,.0f} tokens/s, {speed / plain_speed:.2f} times {peer}"


def _judge_ratio(context: CheckContext, speed: float, plain_speed: float, peer: str, target: float) -> Finding:
    figures = {"tokens_per_second": speed, "plain_tokens_per_second": plain_speed, "ratio": speed / plain_speed}
    summary = f"{_describe_speeds(speed, plain_speed, peer)} (target {target:g})"
    return _judge_speed(context, figures["ratio"] >= target, summary, figures)


def _judge_speed(context: CheckContext, reached: bool, summary: str, figures: dict[str, float]) -> Finding:
    if not any(name in devices.describe_device(context.device) for name in TARGET_CARDS):
        return Finding("measured", f"{summary}; the target is for an H100 or H200", figures)
    return Finding("ok" if reached else "MISSED", summary, figures)
