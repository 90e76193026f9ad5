"""Each objective on CUDA against the CPU, and then the speed of a model of GPT-2's size.

    python -m benchmarks.gpu_check [DEVICE]

It needs the training libraries alone, and no network. Exits 1 if the device's results differ from the CPU's.
"""

import shutil
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.made_up import made_up
from goldline.errors import InputError
from goldline.schemas.objectives import GrpoSettings, SdpoSettings
from goldline.schemas.train import OBJECTIVES, ONLY_FOR, LoraSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import choose_device, describe_device
from goldline.training.loop import train

SMALL = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 128}
GPT2_SIZE = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "intermediate_size": 2048,
    "vocab_size": 50304,
}
"""As a Llama, whose three matrices of 2,048 equal GPT-2's two of 3,072: 124 million parameters."""
CONTEXT, BLOCKS, STEPS, WARM_UP = 1024, 128, 50, 20
LOSS_TOLERANCE, NORM_TOLERANCE = 0.02, 0.15
"""At every step. bfloat16 has under three digits, and the runs drift apart."""
LATER = {
    "grpo": {"grpo": GrpoSettings(max_new_tokens=12, updates=2, kl=0.01), "batch_size": 4, "learning_rate": 0.002},
    "sdpo": {"sdpo": SdpoSettings(hints={"default": "Add one."}), "learning_rate": 0.0005},
}
"""The objectives that start from an `sft` run."""
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989, "A100": 312}
"""Dense bfloat16, by the first of these that is in the card's name."""


def agrees(name: str, dataset: Dataset, settings: TrainSettings, device: str) -> bool:
    """The device's run is also resumed halfway."""
    run = train(dataset, replace(settings, device="cpu"))
    expected = run.metrics()
    shutil.rmtree(run.path)
    train(dataset, replace(settings, device=device))
    for last in (run.model, max(run.checkpoints.iterdir())):
        shutil.rmtree(last)
    pairs = list(zip(train(dataset, replace(settings, device=device)).metrics(), expected, strict=True))
    loss = max(abs(ours.loss / cpu.loss - 1) for ours, cpu in pairs)
    norm = max(abs(ours.gradient_norm / cpu.gradient_norm - 1) for ours, cpu in pairs)
    good = loss < LOSS_TOLERANCE and norm < NORM_TOLERANCE
    print(
        f"{name}: gradient norm within {norm:.2%} and loss within {loss:.2%} of the CPU's: {'ok' if good else 'WRONG'}"
    )
    return good


def improves(name: str, dataset: Dataset, settings: TrainSettings, device: str) -> bool:
    """Devices round differently, and so soon draw other samples. What must hold is that the reward rises."""
    rewards = [line.objective["reward"] for line in train(dataset, replace(settings, device=device)).metrics()]
    first, last = rewards[0], statistics.fmean(rewards[-4:])
    print(f"{name}: the reward goes from {first:.2f} to {last:.2f}: {'ok' if last > first + 0.15 else 'WRONG'}")
    return last > first + 0.15


def speed(dataset: Dataset, name: str) -> None:
    torch.compiler.reset()
    run = train(dataset, TrainSettings(GPT2_SIZE, steps=STEPS, batch_size=BLOCKS, device="cuda"))
    rate = statistics.harmonic_mean([line.tokens_per_second for line in run.metrics()[WARM_UP:]])
    # As in the PaLM paper, and in nanoGPT.
    flops = 6 * run.record.parameters + 12 * GPT2_SIZE["num_hidden_layers"] * GPT2_SIZE["hidden_size"] * CONTEXT
    peak = next((peak for card, peak in PEAK_TFLOPS.items() if card in name), None)
    used = f"MFU {rate * flops / (peak * 1e12):.1%} of {peak} TFLOPS" if peak else "MFU unknown for this card"
    print(f"{run.record.parameters:,} parameters: {rate:,.0f} tokens/s, {rate * flops / 1e12:.0f} TFLOPS, {used}")


def main(device: str = "cuda") -> bool:
    name, good = describe_device(choose_device(device)), []
    print(f"{name}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for objective in OBJECTIVES:
            dataset = made_up(Path(folder, objective), objective, 64, 200)
            settings = TrainSettings(SMALL, steps=16, checkpoint_every=8, learning_rate=0.005)
            if objective in ONLY_FOR:
                # With the usual small weights, a head that LoRA leaves frozen can barely tell two digits apart.
                first = replace(settings, steps=80, device="cpu", overrides={"initializer_range": 0.1})
                base = str(train(dataset, replace(first, checkpoint_every=80)).model)
                settings = replace(settings, model=base, objective=objective, **LATER[objective])
            if objective == "decide":  # Devices draw dropout differently, and it takes no LoRA.
                good.append(agrees(objective, dataset, replace(settings, overrides=NO_DROPOUT), device))
                continue
            check = improves if objective == "grpo" else agrees
            good.append(check(objective, dataset, settings, device))
            if settings.from_scratch:
                settings = replace(settings, model=str(train(dataset, replace(settings, device=device)).model))
            good.append(check(f"{objective} with LoRA", dataset, replace(settings, lora=LoraSettings()), device))
        if device == "cuda":
            speed(made_up(Path(folder, "GPT-2's size"), "pretrain", CONTEXT, 4000), name)
    return all(good)


if __name__ == "__main__":
    try:
        sys.exit(not main(*sys.argv[1:]))
    except InputError as error:
        sys.exit(str(error))
