"""Choosing a step's rows, and dividing them between ranks, micro-batches and packed sequences."""

from collections.abc import Iterator

import numpy as np
import torch

from goldline.arrays import Indices
from goldline.loaders.examples import batch_indices
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.distributed import Distributed
from goldline.training.objectives.protocol import MicroBatch

MICRO_BATCH_OVERHEAD_TOKENS = {"cuda": 24_000, "mps": 512, "cpu": 96}
"""The fixed cost of one more micro-batch on each device, as the number of tokens that take about as long."""


def draw_train_batches(
    dataset: Dataset, rows: Indices, settings: TrainSettings, steps_done: int, progress: Progress
) -> Iterator[Indices]:
    """Yield the examples of each step after `steps_done`, by the seed and the sources' weights.

    `rows` has the index of the train row that each of the objective's examples comes from. The result indexes `rows`.
    """
    mix = dataset.mix("train", rows)
    for number in mix.empty_sources if mix else ():
        name = next(file.name for file in dataset.manifest.sources if file.number == number)
        progress.warn(
            f"The source of {name} has no train row that {settings.objective} can learn from, so the other sources "
            "share its weight."
        )
    return batch_indices(len(rows), settings.batch_size, settings.seed, range(steps_done, settings.steps), mix)


def select_rank_rows(rows: Indices, distributed: Distributed) -> tuple[Indices, bool]:
    """Return this rank's share of the rows, and whether the rank is idle.

    A rank is idle if its share is empty. It then gets the first row, so that it has something to run.
    """
    rank_rows = np.array_split(rows, distributed.size)[distributed.rank]
    if len(rank_rows):
        return rank_rows, False
    return rows[:1], True


def group_by_length(lengths: Indices, max_tokens: int, device: torch.device) -> Iterator[Indices]:
    """Group sequences of similar length into micro-batches, and yield the indices of each, longest first.

    A micro-batch has at most `max_tokens` tokens, padding included, unless it is a single longer sequence. It also
    ends early if starting a new one saves more padding than the extra micro-batch costs.
    """
    order = np.argsort(-lengths, kind="stable")
    start = 0
    for stop in range(1, len(order)):
        width = lengths[order[start]]
        would_overflow = width * (stop - start + 1) > max_tokens
        padding_saved = (width - lengths[order[stop]]) * (len(order) - stop)
        if would_overflow or padding_saved > MICRO_BATCH_OVERHEAD_TOKENS[device.type]:
            yield order[start:stop]
            start = stop
    yield order[start:]


def pack_best_fit(lengths: Indices, max_length: int) -> list[list[int]]:
    """Pack examples into sequences of at most `max_length` tokens, and return the indices in each sequence.

    This is best-fit decreasing: from the longest example down, each goes where it leaves the least free space.
    """
    sequences: list[list[int]] = []
    free_tokens: list[int] = []
    for example in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[example])
        candidates = [index for index, free in enumerate(free_tokens) if free >= length]
        if candidates:
            best = min(candidates, key=lambda index: free_tokens[index])
            sequences[best].append(example)
            free_tokens[best] -= length
        else:
            sequences.append([example])
            free_tokens.append(max_length - length)
    return sequences


def sample_validation_rows(row_count: int, max_rows: int) -> Indices:
    """Choose up to `max_rows` row numbers at random. The seed is fixed, so that every call chooses the same ones."""
    return np.random.default_rng(0).permutation(row_count)[:max_rows]


def to_device(micro_batch: MicroBatch, device: torch.device) -> dict[str, torch.Tensor]:
    """Convert a micro-batch's arrays to tensors on the device, for a forward pass outside the training loop."""
    return {name: torch.from_numpy(array).to(device) for name, array in micro_batch.items()}
