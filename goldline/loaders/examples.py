"""Batches of examples in an order that depends on the seed and the step alone.

The position is one number, so resuming in any epoch gives the batches of an unbroken run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from goldline.errors import InputError
from goldline.loaders.tokens import IGNORE_INDEX, Examples


def row_numbers(count: int, batch_size: int, seed: int | None, steps: range) -> Iterator[NDArray[np.int64]]:
    """The rows of each step, in order if there is no seed. An epoch's last batch may be short: no row is left out."""
    order = np.arange(count)
    for step in steps:
        epoch, place = divmod(step, -(-count // batch_size))
        if seed is not None and (place == 0 or step == steps.start):
            order = np.random.default_rng([seed, epoch]).permutation(count)
        yield order[place * batch_size : (place + 1) * batch_size]


@dataclass(frozen=True)
class Loader:
    """Iterates over padded batches: `input_ids`, `attention_mask` and `labels`, as int64 arrays."""

    examples: Examples
    pad_id: int
    batch_size: int = 8
    seed: int = 1337
    shuffle: bool = True
    epochs: int = 1
    start: int = 0
    """The number of batches already taken."""

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise InputError(f"batch_size is {self.batch_size}. Give 1 or more.")

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.examples) // self.batch_size)

    def __len__(self) -> int:
        return max(self.epochs * self.steps_per_epoch - self.start, 0)

    def row_numbers(self) -> Iterator[NDArray[np.int64]]:
        seed, steps = self.seed if self.shuffle else None, range(self.start, self.start + len(self))
        return row_numbers(len(self.examples), self.batch_size, seed, steps)

    def __iter__(self) -> Iterator[dict[str, NDArray[np.int64]]]:
        return map(self.collate, self.row_numbers())

    def collate(self, rows: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
        """Pad on the right. Padding is masked by position, since the pad id can be the end token."""
        lengths = self.examples.lengths[rows]
        shape = (len(rows), int(lengths.max()))
        input_ids = np.full(shape, self.pad_id, np.int64)
        labels = np.full(shape, IGNORE_INDEX, np.int64)
        for line, row in enumerate(rows):
            example = self.examples[int(row)]
            input_ids[line, : lengths[line]] = example.ids
            labels[line, : lengths[line]] = example.labels()
        attention_mask = (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
        return {"input_ids": input_ids, "attention_mask": attention_mask, "labels": labels}
