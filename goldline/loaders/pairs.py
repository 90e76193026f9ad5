"""Preference pairs, each of which is one prompt with a chosen and a rejected reply, and padded batches of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from goldline.arrays import Indices
from goldline.loaders.examples import batch_indices, check_batch_size, count_batches, pad_examples
from goldline.loaders.mixing import SourceMix
from goldline.loaders.tokens import Example, Examples


@dataclass(frozen=True)
class Pair:
    """The two sides of a preference pair. Each sequence starts with the prompt, and only the reply is a target.

    A side is usually one sequence. If it has several, its log-probability is the sum over all of their targets.
    """

    chosen: Sequence[Example]
    rejected: Sequence[Example]

    @property
    def lengths(self) -> list[int]:
        """The number of tokens in each sequence of both sides."""
        return [len(example.ids) for example in (*self.chosen, *self.rejected)]


class Pairs:
    """The preference pairs of a split, in the order of its rows."""

    def __init__(self, examples: Examples, rejected: pa.ChunkedArray) -> None:
        """Take the split's examples, which hold the chosen sides, and the `REJECTED` column of its rows."""
        self._examples = examples
        self._rejected = rejected
        # A train row that was dropped after tokenization still has its rejected side, but no stored examples.
        self.rows: Indices = np.intersect1d(np.flatnonzero(rejected.is_valid().to_numpy()), examples.rows)
        """The index of each pair's row."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pair:
        row = int(self.rows[index])
        chosen_indices = range(*np.searchsorted(self._examples.rows, [row, row + 1]))
        rejected = [
            Example(np.array(sequence["ids"]), tuple((span["start"], span["stop"]) for span in sequence["targets"]))
            for sequence in self._rejected[row].as_py()
        ]
        return Pair([self._examples[chosen_index] for chosen_index in chosen_indices], rejected)


def collate_pairs(pairs: Sequence[Pair], pad_id: int) -> dict[str, Indices]:
    """Pad all the chosen sequences, and then all the rejected ones, into a batch of S sequences:

    input_ids, attention_mask, labels  (S, T)  As in a batch of examples.
    pair                               (S,)    The index in `pairs` of each sequence's pair.
    is_chosen                          (S,)    1 for a chosen sequence, and 0 for a rejected one.
    """
    chosen = [(index, example) for index, pair in enumerate(pairs) for example in pair.chosen]
    rejected = [(index, example) for index, pair in enumerate(pairs) for example in pair.rejected]
    pair_indices, examples = zip(*chosen, *rejected, strict=True)
    is_chosen = np.repeat([1, 0], [len(chosen), len(rejected)])
    return pad_examples(examples, pad_id) | {"pair": np.array(pair_indices), "is_chosen": is_chosen}


@dataclass(frozen=True)
class PairLoader:
    """Iterates over the batches that `collate_pairs` makes."""

    pairs: Pairs
    pad_id: int
    batch_size: int
    seed: int | None
    """With None, the pairs are not shuffled."""
    epochs: int
    start: int
    """The number of batches to skip."""
    mix: SourceMix | None

    def __post_init__(self) -> None:
        check_batch_size(self.batch_size)

    def __len__(self) -> int:
        return max(self.epochs * count_batches(len(self.pairs), self.batch_size) - self.start, 0)

    def __iter__(self) -> Iterator[dict[str, Indices]]:
        steps = range(self.start, self.start + len(self))
        for indices in batch_indices(len(self.pairs), self.batch_size, self.seed, steps, self.mix):
            yield collate_pairs([self.pairs[index] for index in indices], self.pad_id)
