"""`(x, y)` batches of contiguous blocks of a token stream, for pretraining.

The blocks of all epochs form one long sequence, and a block's *position* is its index in that sequence. Each step
takes the next `batch_size` blocks for each rank. So the ranks together see what one process with a larger batch
would see, and the loader's whole state is the number of blocks taken so far.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, groupby, islice
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.order import WeightedInterleave, shuffled_indices
from goldline.loaders.tokens import TokenStream
from goldline.schemas.manifest import Manifest

STATE_FORMAT = 1

_BLOCKS_PER_LOOKUP = 4096
"""The offsets of about this many blocks are computed together, which is much faster than one batch at a time."""


class BlockBatch(NamedTuple):
    """Inputs and targets, both of shape (batch size, context). `y` is `x` shifted by one token."""

    x: Indices
    y: Indices


@dataclass(frozen=True)
class Corpus:
    """A contiguous part of the token stream, from which blocks are drawn in proportion to its weight."""

    name: str
    start: int
    """The offset of its first token in the stream."""
    token_count: int
    weight: float = 1.0


def corpora_of(manifest: Manifest, split: str) -> list[Corpus]:
    """Return one corpus for each source of a train split whose recipe has weights, and otherwise the whole split."""
    if split != "train" or not any(file.weight for file in manifest.sources):
        return [Corpus("the split", 0, manifest.tokens[split])]
    corpora = []
    start = 0
    for _, group in groupby(manifest.sources, key=lambda file: file.number):
        files = list(group)
        token_count = sum(file.tokens[split] for file in files)
        if token_count or files[0].weight:
            corpora.append(Corpus(files[0].name, start, token_count, files[0].weight or 1.0))
        start += token_count
    return corpora


@dataclass
class BlockLoader:
    """Iterates over the `(x, y)` batches of one worker of one rank."""

    stream: TokenStream = field(repr=False)
    corpora: Sequence[Corpus]
    data_name: str
    """The dataset's name, version and split. A saved state resumes only on the same data."""
    context: int
    """The number of tokens in a block."""
    batch_size: int = 8
    """The number of blocks in a batch of one rank."""
    seed: int = 1337
    shuffle: bool = True
    epochs: int | None = 1
    """With None, the loader never ends. With weights, an epoch is as many blocks as all the corpora have together."""
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1
    """The number of data loading processes of each rank. They take turns at the rank's batches."""
    position: int = 0
    """The number of blocks that all ranks together had taken before this loader's first batch."""
    _steps_done: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        sizes = {
            "context": self.context,
            "batch_size": self.batch_size,
            "world_size": self.world_size,
            "workers": self.workers,
        }
        if self.epochs is not None:
            sizes["epochs"] = self.epochs
        for name, size in sizes.items():
            if not isinstance(size, Integral) or size < 1:
                raise InputError(f"{name} is {size}. Give a whole number, 1 or more.")
        for name, index, limit in (("rank", self.rank, self.world_size), ("worker", self.worker, self.workers)):
            if not 0 <= index < limit:
                raise InputError(f"{name} is {index}. Give a number from 0 to {limit - 1}.")
        for corpus in self.corpora:
            if corpus.token_count <= self.context:
                raise InputError(
                    f"{self.data_name}: {corpus.name} has {corpus.token_count:,} tokens, too few for one block of "
                    f"{self.context:,}. Lower `context`, or add more data."
                )

    @property
    def blocks_per_epoch(self) -> int:
        """The number of whole blocks. The rest of each corpus, fewer than `context` tokens, is never used."""
        return sum(self._count_blocks(corpus) for corpus in self.corpora)

    def __len__(self) -> int:
        if self.epochs is None:
            raise TypeError("a loader with epochs=None has no length")
        steps, leftover_blocks = divmod(max(self._end_position - self.position, 0), self._blocks_per_step)
        if leftover_blocks > self.rank:
            steps += 1
        return len(range(self.worker, steps, self.workers))

    def __iter__(self) -> Iterator[BlockBatch]:
        """Yield the batches, starting from `position` every time. Only the very last batch can be short."""
        self._steps_done = 0
        steps = islice(count(self.worker, self.workers), None if self.epochs is None else len(self))
        steps_per_lookup = max(_BLOCKS_PER_LOOKUP // self.batch_size, 1)
        while next_steps := list(islice(steps, steps_per_lookup)):
            positions = [self._positions_of_step(step) for step in next_steps]
            offsets = iter(self.starts(np.concatenate(positions)).tolist())
            for step, step_positions in zip(next_steps, positions, strict=True):
                batch = self.read(list(islice(offsets, len(step_positions))))
                self._steps_done = step + 1
                yield batch
        if self.workers == 1:
            # The last step may have had no block for this rank, and the state must still count that step.
            self._steps_done += 1

    def starts(self, positions: Indices) -> Indices:
        """Return the offset in the token stream at which the block at each position starts."""
        corpus_indices, draws = self._interleave.locate(positions)
        offsets = np.empty(len(positions), np.int64)
        for index, corpus in enumerate(self.corpora):
            in_corpus = corpus_indices == index
            block_count = self._count_blocks(corpus)
            if self.shuffle:
                blocks = shuffled_indices(draws[in_corpus], block_count, seed=f"{self.seed} {index}")
            else:
                blocks = draws[in_corpus] % block_count
            offsets[in_corpus] = corpus.start + blocks * self.context
        return offsets

    def read(self, offsets: Sequence[int]) -> BlockBatch:
        """Read the blocks that start at these offsets in the token stream, as one batch."""
        windows = self.stream.windows(offsets, self.context + 1)
        return BlockBatch(x=windows[:, :-1].astype(np.int64), y=windows[:, 1:].astype(np.int64))

    def state(self) -> dict[str, int | str]:
        """Return the position after the last batch that was yielded, as a JSON value. It is the same on every rank."""
        position = self.position + self._steps_done * self._blocks_per_step
        if self.epochs is not None:
            position = min(position, self._end_position)
        return self._order_settings() | {"position": position}

    def resume(self, state: Mapping[str, object]) -> Self:
        """Return a copy of this loader that continues from a saved `state()`.

        The batch size and the numbers of ranks, workers and epochs may differ from those of the loader that saved it.
        """
        for key, value in self._order_settings().items():
            if state.get(key) != value:
                raise InputError(
                    f"The loader's state has {key} {state.get(key)!r}, and this loader has {value!r}. "
                    "Use the same value, or start without the state."
                )
        position = state.get("position")
        if not isinstance(position, int) or position < 0:
            raise InputError("The loader's state has no position. Pass what `state()` returned.")
        return replace(self, position=position)

    def _order_settings(self) -> dict[str, int | str]:
        """Return the settings that decide which block is at each position."""
        return {
            "format": STATE_FORMAT,
            "data": self.data_name,
            "context": self.context,
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    @property
    def _blocks_per_step(self) -> int:
        return self.batch_size * self.world_size

    @property
    def _end_position(self) -> int:
        return (self.epochs or 0) * self.blocks_per_epoch

    @cached_property
    def _interleave(self) -> WeightedInterleave:
        return WeightedInterleave([corpus.weight for corpus in self.corpora])

    def _count_blocks(self, corpus: Corpus) -> int:
        # The last block needs one more token, as the target of its last input.
        return (corpus.token_count - 1) // self.context

    def _positions_of_step(self, step: int) -> Indices:
        """Return the positions of this rank's blocks in a step. The ranks share a short last step evenly."""
        step_start = self.position + step * self._blocks_per_step
        step_size = self._blocks_per_step
        if self.epochs is not None:
            step_size = min(step_size, self._end_position - step_start)
        blocks_per_rank, ranks_with_extra = divmod(step_size, self.world_size)
        rank_start = step_start + self.rank * blocks_per_rank + min(self.rank, ranks_with_extra)
        rank_size = blocks_per_rank + 1 if self.rank < ranks_with_extra else blocks_per_rank
        return np.arange(rank_start, rank_start + rank_size)
