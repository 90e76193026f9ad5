"""MinHash sketches: two texts' sketches agree in about the share of word 5-grams that the texts have in common.

Classic MinHash hashes each 5-gram once for each of the sketch's bins. Here it is hashed once and competes for one
bin; only a short text, which leaves bins empty, is hashed again. This follows "Fast Similarity Sketching"
(Dahlgaard, Knudsen and Thorup, 2017), and is as exact as the classic way.
"""

from itertools import count
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldline.arrays import Hashes, booleans, mix_hashes
from goldline.matching.words import Words

Sketches: TypeAlias = NDArray[np.uint16]

WORDS = 5
BINS = 128
TYPE = pa.binary(2 * BINS)
FOUND_AT_THRESHOLD = 0.94
"""The least chance that two texts just at the threshold are compared. It is far higher a little above it."""

_AT_ONCE = 1 << 15
_REPETITIVE_THROWS = 1000
"""A text that leaves a bin empty after a round this large may repeat itself. Its repeats are taken out."""
_VALUE_BITS = np.uint64(57)
_VALUE = (np.uint64(1) << _VALUE_BITS) - np.uint64(1)
_EMPTY = np.uint64(2**64 - 1)


def sketch(words: Words) -> pa.Array:
    """One for each text. Null where it has fewer than five words."""
    grams = words.grams(WORDS)
    hashes, owners = grams.hashes, grams.owners
    least = np.full((len(words.counts), BINS), _EMPTY)
    for round_ in count():
        factors = mix_hashes(np.arange(1 << round_, 2 << round_, dtype=np.uint64)) | np.uint64(1)
        for start in range(0, len(hashes), step := max(_AT_ONCE >> round_, 1)):
            values = np.multiply.outer(factors, hashes[start : start + step])
            places = (values >> _VALUE_BITS).view(np.int64)
            places += owners[start : start + step] * BINS
            values &= _VALUE
            values |= np.uint64(round_) << _VALUE_BITS  # A later round never takes a bin from an earlier one.
            np.minimum.at(least.reshape(-1), places.reshape(-1), values.reshape(-1))
        open_ = owners[np.flatnonzero(np.diff(owners, prepend=-1))]
        short = np.zeros(len(least), bool)
        short[open_] = least[open_].max(axis=1, initial=0) == _EMPTY
        if not short.any():
            break
        hashes, owners = hashes[short[owners]], owners[short[owners]]
        if words.counts[short].max() << round_ > _REPETITIVE_THROWS:
            distinct = np.sort(np.unique(hashes + owners.view(np.uint64), return_index=True)[1])
            hashes, owners = hashes[distinct], owners[distinct]
    sketches = pa.Array.from_buffers(TYPE, len(least), [None, pa.py_buffer(least.astype("<u2"))])
    return pc.if_else(booleans(words.counts >= WORDS), sketches, None)


def as_matrix(sketches: pa.Array) -> Sketches:
    return np.frombuffer(sketches.buffers()[1], "<u2").reshape(-1, BINS)[sketches.offset :][: len(sketches)]


def band_width(threshold: float) -> int:
    """The most bins that two texts can be asked to agree in, side by side, before they are compared."""
    widths = range(1, BINS + 1)
    return max(n for n in widths if 1 - (1 - threshold**n) ** (BINS // n) >= FOUND_AT_THRESHOLD)


def bands(sketches: Sketches, width: int) -> Hashes:
    """For each band of bins, a hash of it in each sketch."""
    bins = sketches[:, : BINS // width * width].reshape(len(sketches), -1, width)
    weights = mix_hashes(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    return np.stack([bins[:, band].astype(np.uint64) @ weights for band in range(bins.shape[1])])


def similarity(left: Sketches, right: Sketches) -> NDArray[np.float64]:
    """The estimated Jaccard index of each pair."""
    agreeing: NDArray[np.int64] = np.count_nonzero(left == right, axis=1)
    return agreeing / BINS
