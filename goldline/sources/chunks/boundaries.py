"""Where to cut a long run of records, so that an insertion moves only the cuts near it."""

from collections.abc import Iterator

import numpy as np

from goldline.arrays import Hashes, Indices, offsets_from_lengths

MAX_SHARD_BYTES = 32 << 20
"""A piece of a source takes from half of this to all of it."""


def find_boundaries(sizes: Indices, hashes: Hashes, most: int) -> Iterator[int]:
    """The number of records before each cut. Of those that could end a piece, the one with the lowest hash does."""
    ends, start = offsets_from_lengths(sizes), 0
    while ends[-1] - ends[start] > most:
        low = int(np.searchsorted(ends, ends[start] + most // 2))
        high = max(int(np.searchsorted(ends, ends[start] + most, "right")), low + 1)
        start = low + int(np.argmin(hashes[low - 1 : high - 1]))
        if start < len(sizes):
            yield start
