"""Batches of contiguous blocks of a token stream.

All epochs form one sequence of blocks. Each step takes the next `batch_size` for each rank, so the ranks together
see what one process with a larger batch would, and the whole state is the number of blocks taken.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.order import WeightedInterleave, shuffled
from goldline.loaders.tokens import TokenStream

STATE_FORMAT = 1
_PLANNED_BLOCKS = 4096


class Block(NamedTuple):
    """A batch. `y` is `x` shifted by one token."""

    x: Indices
    y: Indices


@dataclass(frozen=True)
class Corpus:
    """A stretch of the stream."""

    name: str
    start: int
    tokens: int
    weight: float = 1.0


@dataclass
class BlockLoader:
    stream: TokenStream = field(repr=False)
    corpora: Sequence[Corpus]
    data: str
    """The dataset's version and split."""
    context: int
    batch_size: int = 8
    seed: int = 1337
    shuffle: bool = True
    epochs: int | None = 1
    """With None it never ends. With weights, an epoch is as many blocks as all the corpora have."""
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1
    """A rank's workers take its batches in turn."""
    position: int = 0
    """The blocks that all ranks have taken before the first batch."""
    _steps: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("context", "batch_size", "world_size", "workers", *["epochs"] * (self.epochs is not None)):
            if not isinstance(getattr(self, name), Integral) or getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give a whole number, 1 or more.")
        for name, limit in (("rank", self.world_size), ("worker", self.workers)):
            if not 0 <= getattr(self, name) < limit:
                raise InputError(f"{name} is {getattr(self, name)}. Give one from 0 to {limit - 1}.")
        for corpus in (corpus for corpus in self.corpora if corpus.tokens <= self.context):
            raise InputError(
                f"{self.data}: {corpus.name} has {corpus.tokens:,} tokens, too few for one block of "
                f"{self.context:,}. Lower `context`, or give it more data."
            )

    @property
    def blocks_per_epoch(self) -> int:
        """What is left after a corpus's last whole block, less than `context` tokens, is in none."""
        return sum((corpus.tokens - 1) // self.context for corpus in self.corpora)

    def __len__(self) -> int:
        if self.epochs is None:
            raise TypeError("a loader with epochs=None has no length")
        steps, rest = divmod(max(self._end - self.position, 0), self.batch_size * self.world_size)
        return len(range(self.worker, steps + (rest > self.rank), self.workers))

    def __iter__(self) -> Iterator[Block]:
        """Always from `position`. Only the very last batch can be short."""
        self._steps = 0
        steps = islice(count(self.worker, self.workers), None if self.epochs is None else len(self))
        while planned := list(islice(steps, max(_PLANNED_BLOCKS // self.batch_size, 1))):
            places = list(map(self._places, planned))
            starts = iter(self.starts(np.concatenate([np.arange(one.start, one.stop) for one in places])).tolist())
            for step, taken in zip(planned, places, strict=True):
                block = self.read(list(islice(starts, len(taken))))
                self._steps = step + 1
                yield block
        if self.workers == 1:  # This rank may have had no part in the last step.
            self._steps += 1

    def starts(self, places: Indices) -> Indices:
        """Where in the stream the blocks at these places of the sequence begin."""
        sources, turns = self._turns.at(places)
        starts = np.empty(len(places), np.int64)
        for number, corpus in enumerate(self.corpora):
            here, blocks = sources == number, (corpus.tokens - 1) // self.context
            chosen = shuffled(turns[here], blocks, f"{self.seed} {number}") if self.shuffle else turns[here] % blocks
            starts[here] = corpus.start + chosen * self.context
        return starts

    def read(self, starts: Sequence[int]) -> Block:
        windows = self.stream.windows(starts, self.context + 1)
        return Block(windows[:, :-1].astype(np.int64), windows[:, 1:].astype(np.int64))

    def state(self) -> dict[str, int | str]:
        """The place after the last batch that this loader gave, as JSON. It is the same on every rank."""
        position = self.position + self._steps * self.batch_size * self.world_size
        return self._identity() | {"position": position if self.epochs is None else min(position, self._end)}

    def resumed(self, state: Mapping[str, object]) -> Self:
        """The batch size and the numbers of ranks, workers and epochs may differ from those that saved it."""
        for key, value in self._identity().items():
            if state.get(key) != value:
                raise InputError(
                    f"The loader's state has {key} {state.get(key)!r}, and this loader has {value!r}. "
                    "Use the same, or start without the state."
                )
        if not isinstance(position := state.get("position"), int) or position < 0:
            raise InputError("The loader's state has no position. Pass what `state()` returned.")
        return replace(self, position=position)

    def _identity(self) -> dict[str, int | str]:
        return {
            "format": STATE_FORMAT,
            "data": self.data,
            "context": self.context,
            "seed": self.seed,
            "shuffle": self.shuffle,
        }

    @property
    def _end(self) -> int:
        return (self.epochs or 0) * self.blocks_per_epoch

    @cached_property
    def _turns(self) -> WeightedInterleave:
        return WeightedInterleave([corpus.weight for corpus in self.corpora])

    def _places(self, step: int) -> range:
        size = self.batch_size * self.world_size
        first = self.position + step * size
        each, more = divmod(size if self.epochs is None else min(size, self._end - first), self.world_size)
        first += self.rank * each + min(self.rank, more)
        return range(first, first + each + (self.rank < more))
