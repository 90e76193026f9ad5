"""Fine-tuning speed against a plain transformers loop, on the same model, batches and device.

    python -m benchmarks.training STORE/NAME [STEPS] [BATCH_SIZE]

It needs only the training libraries. The model has SmolLM2-135M's shape and random weights.
"""

import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch

from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import choose_device, describe, mixed_precision
from goldline.training.loop import train
from goldline.training.models import starting_model

SHAPE = {
    "hidden_size": 576,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 30,
    "intermediate_size": 1536,
}
WARM_UP = 5


def plain_loop(dataset: Dataset, settings: TrainSettings, device: torch.device) -> list[float]:
    """The seconds of each step."""
    model = starting_model(settings, dataset).model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    seconds = []
    for batch in islice(dataset.loader("train", batch_size=settings.batch_size, epochs=settings.steps), settings.steps):
        began = time.perf_counter()
        with mixed_precision(device):
            loss = model(
                **{name: torch.from_numpy(array).to(device) for name, array in batch.items()}, use_cache=False
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - began)
    return seconds


def peak_memory() -> str:
    if not torch.cuda.is_available():
        return ""
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f", peak {peak / 2**30:.1f} GiB"


def main(address: str, steps: str = "60", batch_size: str = "32") -> None:
    settings = TrainSettings(SHAPE, steps=int(steps), batch_size=int(batch_size), checkpoint_every=int(steps))
    device = choose_device("auto")
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(address, Path(folder, "copy"), ignore=shutil.ignore_patterns("runs"))
        dataset = Dataset.open(copy)
        loader = dataset.loader("train", batch_size=settings.batch_size, epochs=settings.steps)
        tokens = [int(loader.examples.lengths[rows].sum()) for rows in islice(loader.row_numbers(), settings.steps)]
        print(f"{describe(device)}, torch {torch.__version__}, {steps} steps of {batch_size} rows")
        ours = [
            count / line.tokens_per_second
            for count, line in zip(tokens, train(dataset, settings).metrics(), strict=True)
        ]
        print(f"goldline    {sum(tokens[WARM_UP:]) / sum(ours[WARM_UP:]):,.0f} tokens/s{peak_memory()}")
        plain = plain_loop(dataset, settings, device)
        print(f"plain loop  {sum(tokens[WARM_UP:]) / sum(plain[WARM_UP:]):,.0f} tokens/s{peak_memory()}")
        print(f"ratio       {sum(plain[WARM_UP:]) / sum(ours[WARM_UP:]):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
