"""Check that each objective trains on CUDA as it does on the CPU, then measure the speed of a GPT-2-sized model.

    python -m benchmarks.gpu_check [DEVICE]

It needs only the training libraries, and no network. It exits with 1 if a check fails.
"""

import shutil
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.synthetic import write_synthetic_dataset
from goldline.errors import InputError
from goldline.schemas.objectives import OBJECTIVES, GrpoSettings, SdpoSettings
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import choose_device, describe_device
from goldline.training.loop import train

SMALL_MODEL = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 128}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SETTINGS_AFTER_SFT = {
    "grpo": {"grpo": GrpoSettings(max_new_tokens=12, updates=2, kl=0.01), "batch_size": 4, "learning_rate": 0.002},
    "sdpo": {"sdpo": SdpoSettings(hints={"default": "Add one."}), "learning_rate": 0.0005},
    # A low rate keeps the loss away from 0, where any rounding would be a large relative difference.
    "dpo": {"learning_rate": 0.0001},
}
"""The settings of the objectives that start from an `sft` run."""

# The largest relative differences allowed at any step. bfloat16 has under three digits, and the runs drift apart.
LOSS_TOLERANCE = 0.02
GRADIENT_NORM_TOLERANCE = 0.15
MIN_REWARD_GAIN = 0.15

GPT2_SIZED_MODEL = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "intermediate_size": 2048,
    "vocab_size": 50304,
}
"""A Llama with 124 million parameters. Its three MLP matrices of width 2,048 equal GPT-2's two of width 3,072."""
SPEED_CONTEXT = 1024
SPEED_BATCH_SIZE = 128
SPEED_STEPS = 50
SPEED_WARM_UP_STEPS = 20
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989, "A100": 312}
"""Each card's dense bfloat16 peak. The first key that occurs in the card's name applies."""


def check_matches_cpu(title: str, dataset: Dataset, settings: TrainSettings, device: str) -> bool:
    """Check that losses and gradient norms on the device match the CPU's, in a run that is also resumed halfway."""
    run = train(dataset, replace(settings, device="cpu"))
    cpu_metrics = run.metrics()
    shutil.rmtree(run.path)

    train(dataset, replace(settings, device=device))
    shutil.rmtree(run.model)
    shutil.rmtree(max(run.checkpoints.iterdir()))
    device_metrics = train(dataset, replace(settings, device=device)).metrics()

    pairs = list(zip(device_metrics, cpu_metrics, strict=True))
    loss_error = max(abs(actual.loss / expected.loss - 1) for actual, expected in pairs)
    norm_error = max(abs(actual.gradient_norm / expected.gradient_norm - 1) for actual, expected in pairs)
    passed = loss_error < LOSS_TOLERANCE and norm_error < GRADIENT_NORM_TOLERANCE
    verdict = "ok" if passed else "WRONG"
    print(f"{title}: gradient norm within {norm_error:.2%} and loss within {loss_error:.2%} of the CPU's: {verdict}")
    return passed


def check_reward_rises(title: str, dataset: Dataset, settings: TrainSettings, device: str) -> bool:
    """Check only that the reward rises, because devices round differently and so soon draw different samples."""
    run = train(dataset, replace(settings, device=device))
    rewards = [metrics.objective["reward"] for metrics in run.metrics()]
    first_reward = rewards[0]
    final_reward = statistics.fmean(rewards[-4:])
    passed = final_reward > first_reward + MIN_REWARD_GAIN
    print(f"{title}: the reward goes from {first_reward:.2f} to {final_reward:.2f}: {'ok' if passed else 'WRONG'}")
    return passed


def check_objective(objective: str, folder: Path, device: str) -> bool:
    """Check one objective on a synthetic dataset, with and without LoRA."""
    dataset = write_synthetic_dataset(folder, objective, 64, 200)
    settings = TrainSettings(SMALL_MODEL, steps=16, checkpoint_every=8, learning_rate=0.005)
    if OBJECTIVES[objective].uses_encoder:
        # An encoder can't use LoRA. Its dropout is on by default, and each device would draw different masks.
        return check_matches_cpu(objective, dataset, replace(settings, overrides=NO_DROPOUT), device)

    if objective in SETTINGS_AFTER_SFT:
        # With the default small weights, a head that LoRA leaves frozen can barely tell two digits apart.
        overrides = {"initializer_range": 0.1}
        sft_run = train(dataset, replace(settings, steps=80, checkpoint_every=80, device="cpu", overrides=overrides))
        settings = replace(settings, model=str(sft_run.model), objective=objective, **SETTINGS_AFTER_SFT[objective])
    check = check_reward_rises if objective == "grpo" else check_matches_cpu
    passed = check(objective, dataset, settings, device)

    if settings.from_scratch:  # LoRA needs trained weights to start from.
        settings = replace(settings, model=str(train(dataset, replace(settings, device=device)).model))
    passed_with_lora = check(f"{objective} with LoRA", dataset, replace(settings, lora=LoraSettings()), device)
    return passed and passed_with_lora


def measure_speed(dataset: Dataset, device_name: str) -> None:
    """Print the tokens per second and the model FLOPs utilization (MFU) of pretraining on CUDA."""
    torch.compiler.reset()
    run = train(dataset, TrainSettings(GPT2_SIZED_MODEL, steps=SPEED_STEPS, batch_size=SPEED_BATCH_SIZE, device="cuda"))
    timed_steps = run.metrics()[SPEED_WARM_UP_STEPS:]
    tokens_per_second = statistics.harmonic_mean([metrics.tokens_per_second for metrics in timed_steps])

    # This is the estimate that the PaLM paper and nanoGPT use.
    attention_flops = 12 * GPT2_SIZED_MODEL["num_hidden_layers"] * GPT2_SIZED_MODEL["hidden_size"] * SPEED_CONTEXT
    tflops = tokens_per_second * (6 * run.record.parameters + attention_flops) / 1e12
    peak = next((peak for card, peak in PEAK_TFLOPS.items() if card in device_name), None)
    utilization = f"MFU {tflops / peak:.1%} of {peak} TFLOPS" if peak else "MFU unknown for this card"
    print(
        f"{run.record.parameters:,} parameters: {tokens_per_second:,.0f} tokens/s, {tflops:.0f} TFLOPS, {utilization}"
    )


def main(device: str = "cuda") -> bool:
    """Run every check, and return whether all of them passed."""
    device_name = describe_device(choose_device(device))
    print(f"{device_name}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        results = [check_objective(objective, Path(folder, objective), device) for objective in OBJECTIVES]
        if device == "cuda":
            measure_speed(
                write_synthetic_dataset(Path(folder, "GPT-2's size"), "pretrain", SPEED_CONTEXT, 4000), device_name
            )
    return all(results)


if __name__ == "__main__":
    try:
        sys.exit(0 if main(*sys.argv[1:]) else 1)
    except InputError as error:
        sys.exit(str(error))
