"""Training speed beside transformers' Trainer and TRL's SFTTrainer: the same model, rows, device and threads.

    python -m benchmarks.trainers TEXT_DATASET SQL_DATASET

Each is timed from the end of its second step to the end of its last, in turns, and padding isn't counted as tokens.
The peers keep their defaults, but for bfloat16 on a CPU, where it would slow them down.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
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
from goldline.training.models.loading import starting_model

SHAPE = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 4, "intermediate_size": 688}
STEPS, WARM_UP, BATCH, CONTEXT, ROUNDS = 10, 2, 8, 256, 3
QUIET = {"report_to": "none", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}


def ours(dataset: Dataset, settings: TrainSettings, tokens: list[int]) -> float:
    run = train(dataset, settings)
    lines = run.metrics()[WARM_UP:]
    shutil.rmtree(run.path)
    seconds = sum(count / line.tokens_per_second for count, line in zip(tokens[WARM_UP:], lines, strict=True))
    print(
        f"  the loader took {sum(line.loader_seconds for line in lines) / seconds:.2%} of the steps (target under 2%)"
    )
    return sum(tokens[WARM_UP:]) / seconds


def theirs(trainer: transformers.Trainer) -> float:
    ends, tokens, step = [], [], trainer.training_step

    def counting(model: object, batch: dict[str, torch.Tensor], *rest: object) -> torch.Tensor:
        tokens.append(int(batch["attention_mask"].sum()) if "attention_mask" in batch else batch["input_ids"].numel())
        return step(model, batch, *rest)

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *given: object, **more: object) -> None:
            ends.append(time.perf_counter())

    trainer.training_step = counting
    trainer.add_callback(Clock())
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return sum(tokens[WARM_UP:]) / (ends[-1] - ends[WARM_UP - 1])


def report(title: str, rivals: dict[str, Callable[[], float]]) -> None:
    rounds = [[speed() for speed in rivals.values()] for _ in range(ROUNDS)]
    mine, *others = map(statistics.median, zip(*rounds, strict=True))
    print(f"{title}: goldline {mine:,.0f} tokens/s")
    for name, speed in zip(list(rivals)[1:], others, strict=True):
        print(f"  {name} {speed:,.0f} tokens/s: {mine / speed:.2f} times")


def pretraining(dataset: Dataset, options: dict[str, object]) -> None:
    settings = TrainSettings(SHAPE, steps=STEPS, batch_size=BATCH, context=CONTEXT)
    blocks = np.concatenate([x for x, _ in islice(dataset.loader("train", batch_size=BATCH, context=CONTEXT), STEPS)])
    rows = [{"input_ids": block, "labels": block} for block in torch.from_numpy(blocks)]

    def trainer() -> float:
        model = starting_model(settings, dataset).model
        return theirs(transformers.Trainer(model, transformers.TrainingArguments(**options), train_dataset=rows))

    report(
        "pretrain",
        {"goldline": lambda: ours(dataset, settings, [BATCH * CONTEXT] * STEPS), "Trainer (target 1)": trainer},
    )


def fine_tuning(dataset: Dataset, options: dict[str, object]) -> None:
    settings, loader = TrainSettings(SHAPE, steps=STEPS, batch_size=BATCH), dataset.loader("train", batch_size=BATCH)
    batches = list(islice(loader.row_numbers(), STEPS))
    examples = [loader.examples[row] for row in np.concatenate(batches).tolist()]
    rows = datasets.Dataset.from_list(
        [{"input_ids": one.ids.tolist(), "labels": one.labels().tolist()} for one in examples]
    )
    dataset.save_tokenizer(dataset.folder / "tokenizer")
    tokenizer = transformers.AutoTokenizer.from_pretrained(dataset.folder / "tokenizer")

    def trainer(**more: object) -> float:
        model, config = starting_model(settings, dataset).model, trl.SFTConfig(**options | more)
        return theirs(trl.SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer))

    tokens = [int(loader.examples.lengths[batch].sum()) for batch in batches]
    rivals = {
        "goldline": lambda: ours(dataset, settings, tokens),
        "SFTTrainer (target 1.2)": trainer,
        # A line of 1,024 holds about three rows, so this is about as many tokens in a step.
        "SFTTrainer, packing": lambda: trainer(packing=True, per_device_train_batch_size=BATCH // 3),
    }
    report("sft", rivals)


def main(text: str, sql: str) -> None:
    datasets.disable_progress_bars()
    gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as folder:
        options = QUIET | {"output_dir": folder, "max_steps": STEPS, "per_device_train_batch_size": BATCH}
        for compare, address in ((pretraining, text), (fine_tuning, sql)):
            copy = shutil.copytree(address, Path(folder, compare.__name__), ignore=shutil.ignore_patterns("runs"))
            compare(Dataset.open(copy), options | {"bf16": gpu, "use_cpu": not gpu})


if __name__ == "__main__":
    main(*sys.argv[1:])
