"""Compare training speed with transformers' Trainer and TRL's SFTTrainer, on the same model, rows, device and threads.

    python -m benchmarks.trainers TEXT_DATASET SQL_DATASET

The trainers take turns. Each is timed from the end of its second step to the end of its last, and padding isn't
counted as tokens. The other trainers keep their defaults, except that bfloat16 is off on a CPU, where it is slower.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
import trl

from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model

MODEL = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 4, "intermediate_size": 688}
STEPS = 10
WARM_UP_STEPS = 2
BATCH_SIZE = 8
CONTEXT = 256
ROUNDS = 3
QUIET_OPTIONS = {"report_to": "none", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}


class StepClock(transformers.TrainerCallback):
    """Records the time at which each of a transformers Trainer's steps ends."""

    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self.step_ends.append(time.perf_counter())


def time_goldline(dataset: Dataset, settings: TrainSettings, tokens_by_step: list[int]) -> float:
    """Train with Goldline, and return its tokens per second after the warm-up."""
    run = train(dataset, settings)
    timed_steps = run.metrics()[WARM_UP_STEPS:]
    timed_tokens = tokens_by_step[WARM_UP_STEPS:]
    shutil.rmtree(run.path)
    seconds = sum(tokens / metrics.tokens_per_second for tokens, metrics in zip(timed_tokens, timed_steps, strict=True))
    loader_seconds = sum(metrics.loader_seconds for metrics in timed_steps)
    print(f"  the loader took {loader_seconds / seconds:.2%} of the steps (target under 2%)")
    return sum(timed_tokens) / seconds


def time_transformers_trainer(trainer: transformers.Trainer) -> float:
    """Train with a transformers or TRL trainer, and return its tokens per second after the warm-up."""
    tokens_by_step = []
    training_step = trainer.training_step

    def counting_step(model: object, batch: dict[str, torch.Tensor], *args: object) -> torch.Tensor:
        tokens = int(batch["attention_mask"].sum()) if "attention_mask" in batch else batch["input_ids"].numel()
        tokens_by_step.append(tokens)
        return training_step(model, batch, *args)

    clock = StepClock()
    trainer.training_step = counting_step
    trainer.add_callback(clock)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return sum(tokens_by_step[WARM_UP_STEPS:]) / (clock.step_ends[-1] - clock.step_ends[WARM_UP_STEPS - 1])


def print_comparison(title: str, timers: dict[str, Callable[[], float]]) -> None:
    """Run the timers in turn for several rounds, and print each one's median speed beside that of `goldline`."""
    speeds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            speeds[name].append(timer())
    medians = {name: statistics.median(values) for name, values in speeds.items()}
    goldline_speed = medians.pop("goldline")
    print(f"{title}: goldline {goldline_speed:,.0f} tokens/s")
    for name, speed in medians.items():
        print(f"  {name} {speed:,.0f} tokens/s: {goldline_speed / speed:.2f} times")


def compare_pretraining(dataset: Dataset, options: dict[str, object]) -> None:
    """Compare `pretrain` with transformers' Trainer, on the same blocks of text."""
    settings = TrainSettings(MODEL, steps=STEPS, batch_size=BATCH_SIZE, context=CONTEXT)
    loader = dataset.loader("train", batch_size=BATCH_SIZE, context=CONTEXT)
    blocks = np.concatenate([inputs for inputs, _ in islice(loader, STEPS)])
    rows = [{"input_ids": block, "labels": block} for block in torch.from_numpy(blocks)]

    def time_trainer() -> float:
        model = load_starting_model(settings, dataset).model
        arguments = transformers.TrainingArguments(**options)
        return time_transformers_trainer(transformers.Trainer(model, arguments, train_dataset=rows))

    timers = {
        "goldline": partial(time_goldline, dataset, settings, [BATCH_SIZE * CONTEXT] * STEPS),
        "Trainer (target 1)": time_trainer,
    }
    print_comparison("pretrain", timers)


def compare_fine_tuning(dataset: Dataset, options: dict[str, object]) -> None:
    """Compare `sft` with TRL's SFTTrainer, with and without its packing, on the same examples."""
    settings = TrainSettings(MODEL, steps=STEPS, batch_size=BATCH_SIZE)
    loader = dataset.loader("train", batch_size=BATCH_SIZE)
    batches = list(islice(loader.row_numbers(), STEPS))
    tokens_by_step = [int(loader.examples.lengths[batch].sum()) for batch in batches]
    examples = [loader.examples[row] for row in np.concatenate(batches).tolist()]
    rows = datasets.Dataset.from_list(
        [{"input_ids": example.ids.tolist(), "labels": example.labels().tolist()} for example in examples]
    )
    dataset.save_tokenizer(dataset.folder / "tokenizer")
    tokenizer = transformers.AutoTokenizer.from_pretrained(dataset.folder / "tokenizer")

    def time_sft_trainer(**extra_options: object) -> float:
        model = load_starting_model(settings, dataset).model
        config = trl.SFTConfig(**options | extra_options)
        return time_transformers_trainer(trl.SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer))

    timers = {
        "goldline": partial(time_goldline, dataset, settings, tokens_by_step),
        "SFTTrainer (target 1.2)": time_sft_trainer,
        # A packed sequence of 1,024 tokens holds about three rows, so a step has about as many tokens as the others'.
        "SFTTrainer, packing": partial(time_sft_trainer, packing=True, per_device_train_batch_size=BATCH_SIZE // 3),
    }
    print_comparison("sft", timers)


def main(text_dataset: str, sql_dataset: str) -> None:
    """Run both comparisons on temporary copies of the datasets, so that the originals gain no runs."""
    datasets.disable_progress_bars()
    has_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as folder:
        options = QUIET_OPTIONS | {"output_dir": folder, "max_steps": STEPS, "per_device_train_batch_size": BATCH_SIZE}
        options |= {"bf16": has_gpu, "use_cpu": not has_gpu}
        for compare, address in ((compare_pretraining, text_dataset), (compare_fine_tuning, sql_dataset)):
            copy = shutil.copytree(address, Path(folder, compare.__name__), ignore=shutil.ignore_patterns("runs"))
            compare(Dataset.open(copy), options)


if __name__ == "__main__":
    main(*sys.argv[1:])
