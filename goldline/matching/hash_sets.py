"""Sets of hashes, one for each text, and the sizes of their intersections.

A 44-bit hash and a 20-bit set number are packed into one integer, so that one quick sort groups the hashes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from goldline.arrays import Hashes, Indices

ARROW_TYPE = pa.large_list(pa.uint64())
MAX_SETS = 1 << 20
"""The most sets that one call can number."""

_NUMBER_BITS = np.uint64(20)
_HASH_BITS = np.uint64(44)


def shorten(hashes: Hashes) -> Hashes:
    """Return the 44 bits of each hash that a set stores."""
    return hashes >> _NUMBER_BITS


@dataclass(frozen=True)
class HashSets:
    """Set n is `values[offsets[n] : offsets[n + 1]]`, which is sorted and has no repeats."""

    values: Hashes
    offsets: Indices

    @classmethod
    def of(cls, hashes: Hashes, set_numbers: Indices, set_count: int) -> Self:
        """Collect each hash into the set with its number."""
        keys = shorten(hashes) | (set_numbers.view(np.uint64) << _HASH_BITS)
        keys.sort()
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        keys = keys[is_first]
        starts = np.searchsorted(keys, np.arange(set_count, dtype=np.uint64) << _HASH_BITS)
        keys &= (np.uint64(1) << _HASH_BITS) - np.uint64(1)
        return cls(keys, np.append(starts, len(keys)))

    @property
    def sizes(self) -> Indices:
        return np.diff(self.offsets)

    def array(self) -> pa.LargeListArray:
        """Return the sets as an Arrow array of lists."""
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def count_shared(self, left: Indices, right: Indices) -> Indices:
        """Return the size of the intersection of each set in `left` with the set at the same place in `right`."""
        from goldline.matching import kernels

        return kernels.count_shared(self.values, self.offsets, left, right)

    def count_unique(self) -> Indices:
        """Return, for each set, how many of its hashes are in no other set."""
        set_count = len(self.offsets) - 1
        keys = self.values << _NUMBER_BITS
        keys |= np.repeat(np.arange(set_count, dtype=np.uint64), self.sizes)
        keys.sort()
        is_new_hash = np.ones(len(keys) + 1, bool)
        is_new_hash[1:-1] = (keys[1:] ^ keys[:-1]) >= MAX_SETS
        owners = keys[is_new_hash[:-1] & is_new_hash[1:]] & np.uint64(MAX_SETS - 1)
        return np.bincount(owners.view(np.int64), minlength=set_count)
