"""Draw whole examples from a dataset's sources in proportion to the sources' weights."""

from collections.abc import Mapping

import numpy as np

from goldline.arrays import Indices
from goldline.loaders.order import WeightedInterleave, shuffled_indices


class SourceMix:
    """An endless order of examples, in which each source's examples are all used before any of them repeats."""

    def __init__(self, source_numbers: Indices, weights: Mapping[int, float]) -> None:
        """Take the number of each example's source, and each source's weight by its number."""
        members = {number: np.flatnonzero(source_numbers == number) for number in weights}
        self._members = {number: indices for number, indices in members.items() if len(indices)}
        self._interleave = WeightedInterleave([weights[number] for number in self._members])
        self.empty_sources = [number for number in weights if number not in self._members]
        """The numbers of the sources that have none of the examples. The others share all the draws."""

    def draw(self, positions: Indices, seed: int | None) -> Indices:
        """Return the index of the example at each position. With no seed, a source's examples keep their order."""
        source_indices, draws = self._interleave.locate(positions)
        examples = np.empty(len(positions), np.int64)
        for index, (number, members) in enumerate(self._members.items()):
            in_source = source_indices == index
            if seed is None:
                examples[in_source] = members[draws[in_source] % len(members)]
            else:
                examples[in_source] = members[shuffled_indices(draws[in_source], len(members), f"{seed} {number}")]
        return examples
