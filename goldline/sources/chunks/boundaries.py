"""Content-defined chunking: choose boundaries by the records' hashes, not by their positions.

A chunk ends at the record with the lowest hash among those that would give it an allowed size. Inserting a record
therefore moves only the boundaries near it, and the cached results for the other chunks stay valid.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO

import numpy as np
from xxhash import xxh3_64_intdigest

from goldline.arrays import Hashes, Indices, mix_hashes, offsets_from_lengths
from goldline.sources.limits import read_rest_of_line

MAX_SHARD_BYTES = 32 << 20
"""A chunk or a shard normally has between half of this size and all of it."""
_SAMPLES_PER_LINE = 6


def find_boundaries(sizes: Indices, hashes: Hashes, max_size: int) -> Iterator[int]:
    """Yield the index of the first record of each chunk after the first, given each record's size and hash."""
    offsets = offsets_from_lengths(sizes)
    start = 0
    while offsets[-1] - offsets[start] > max_size:
        # The next chunk may start at any index in range(earliest, latest).
        earliest = int(np.searchsorted(offsets, offsets[start] + max_size // 2))
        latest = max(int(np.searchsorted(offsets, offsets[start] + max_size, "right")), earliest + 1)
        start = earliest + int(np.argmin(hashes[earliest - 1 : latest - 1]))
        if start < len(sizes):
            yield start


def group_by_size(sizes: Sequence[int], keys: Sequence[str], max_size: int) -> list[tuple[int, int]]:
    """Group consecutive items, and return each group's start and stop index. The keys' hashes decide the boundaries."""
    if not keys:
        return []
    hashes = np.array([xxh3_64_intdigest(key.encode()) for key in keys], np.uint64)
    return list(pairwise([0, *find_boundaries(np.array(sizes), hashes, max_size), len(keys)]))


def find_line_boundary(file: IO[bytes], start: int) -> int:
    """Return the byte offset at which a chunk of JSON Lines should end, if it begins at `start`.

    This follows the same rule as `find_boundaries`. To be fast, it reads only the bytes in which the boundary may
    fall, and hashes only each line's length and a few samples of its bytes.
    """
    file.seek(start + MAX_SHARD_BYTES // 2)
    read_rest_of_line(file)
    window_start = file.tell()
    window = file.read(MAX_SHARD_BYTES // 2)
    line_ends = np.flatnonzero(np.frombuffer(window, np.uint8) == ord("\n")) + 1
    if len(line_ends) == 0 or len(window) < 8:
        return window_start
    line_lengths = np.diff(line_ends, prepend=0)
    # Element i of this overlapping view is the eight bytes from offset i, as one integer.
    eight_bytes_at = np.ndarray((len(window) - 7,), "<u8", window, strides=(1,))
    hashes = line_lengths.astype(np.uint64)
    for sample in range(_SAMPLES_PER_LINE):
        offsets = line_ends - 8 - (line_lengths - 8) * sample // _SAMPLES_PER_LINE
        hashes = mix_hashes(hashes + eight_bytes_at[np.maximum(offsets, 0)])
    return window_start + int(line_ends[np.argmin(hashes)])
