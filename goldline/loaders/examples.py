"""Padded batches of whole examples, for fine-tuning.

A batch depends only on the seed and the step, so a run that resumes in any epoch gets the same batches as a run
that was never interrupted.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.mixing import SourceMix
from goldline.loaders.tokens import IGNORE_INDEX, Example, Examples


def check_batch_size(batch_size: int) -> None:
    if batch_size < 1:
        raise InputError(f"batch_size is {batch_size}. Give 1 or more.")


def count_batches(row_count: int, batch_size: int) -> int:
    """Return the number of batches in one epoch. The last batch may be short, so that no row is left out."""
    return math.ceil(row_count / batch_size)


def batch_indices(
    row_count: int, batch_size: int, seed: int | None, steps: range, mix: SourceMix | None = None
) -> Iterator[Indices]:
    """Yield the row indices of each step's batch. Rows are shuffled anew for each epoch, unless `seed` is None.

    With a `mix`, an epoch is still `row_count` draws, but the sources' weights decide which rows they are.
    """
    order = np.arange(row_count)
    steps_per_epoch = count_batches(row_count, batch_size)
    for step in steps:
        epoch, step_in_epoch = divmod(step, steps_per_epoch)
        if step_in_epoch == 0 or step == steps.start:
            if mix:
                order = mix.draw(epoch * row_count + np.arange(row_count), seed)
            elif seed is not None:
                order = np.random.default_rng([seed, epoch]).permutation(row_count)
        yield order[step_in_epoch * batch_size : (step_in_epoch + 1) * batch_size]


@dataclass(frozen=True)
class ExampleLoader:
    """Iterates over padded batches of `input_ids`, `attention_mask` and `labels`, as int64 arrays."""

    examples: Examples
    pad_id: int
    batch_size: int = 8
    seed: int = 1337
    shuffle: bool = True
    epochs: int = 1
    start: int = 0
    """The number of batches to skip."""
    mix: SourceMix | None = None

    def __post_init__(self) -> None:
        check_batch_size(self.batch_size)

    @property
    def steps_per_epoch(self) -> int:
        return count_batches(len(self.examples), self.batch_size)

    def __len__(self) -> int:
        return max(self.epochs * self.steps_per_epoch - self.start, 0)

    def __iter__(self) -> Iterator[dict[str, Indices]]:
        return map(self.collate, self.row_numbers())

    def row_numbers(self) -> Iterator[Indices]:
        """Yield the indices of the examples in each batch."""
        seed = self.seed if self.shuffle else None
        steps = range(self.start, self.start + len(self))
        return batch_indices(len(self.examples), self.batch_size, seed, steps, self.mix)

    def collate(self, indices: Indices) -> dict[str, Indices]:
        """Pad the examples at these indices into one batch."""
        return pad_examples([self.examples[int(index)] for index in indices], self.pad_id)


def pad_examples(examples: Sequence[Example], pad_id: int) -> dict[str, Indices]:
    """Pad examples on the right, into `input_ids`, `attention_mask` and `labels`.

    Padding is masked by its position and not by its id, because the pad id can also be the end token's id.
    """
    lengths = np.array([len(example.ids) for example in examples])
    width = int(lengths.max())
    input_ids = np.full((len(examples), width), pad_id, np.int64)
    labels = np.full((len(examples), width), IGNORE_INDEX, np.int64)
    for row, example in enumerate(examples):
        input_ids[row, : lengths[row]] = example.ids
        labels[row, : lengths[row]] = example.labels()
    attention_mask = (np.arange(width) < lengths[:, None]).astype(np.int64)
    return {"input_ids": input_ids, "attention_mask": attention_mask, "labels": labels}
