"""MinHash sketches, and the locality-sensitive hashing (LSH) that finds similar ones.

The fraction of bins in which two sketches agree estimates the Jaccard similarity of the texts' word 5-grams.

Classic MinHash hashes each 5-gram once for every bin. Here a 5-gram is hashed once, and competes for the one bin that
its hash selects. Only a text that leaves bins empty, usually a short one, is hashed again in further rounds. This
follows "Fast Similarity Sketching" (Dahlgaard, Knudsen and Thorup, 2017), and is as accurate as classic MinHash.
"""

from itertools import count
from math import sqrt
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldline.arrays import Hashes, booleans, mix_hashes
from goldline.matching.words import NGrams

Sketches: TypeAlias = NDArray[np.uint16]
"""A matrix with one row for each text and one column for each bin."""

NGRAM_SIZE = 5
BINS = 128
"""There is one bin for each value of the 7 bits with which `kernels.update_minima` selects a bin."""
ARROW_TYPE = pa.binary(2 * BINS)
"""The Arrow type of a stored sketch, which has 16 bits for each bin."""
MIN_RECALL_AT_THRESHOLD = 0.98
"""The lowest chance that two texts whose similarity equals the threshold share a band, and so are compared.

The chance is far higher a little above the threshold.
"""

_REPETITION_CHECK_HASHES = 20_000
"""A text that still has an empty bin after a round of this many hashes may be repetitive, so repeats are removed."""


def compute_sketches(ngrams: NGrams, text_count: int) -> pa.Array:
    """Return the sketch of each text from its n-grams of `NGRAM_SIZE` words, or null for a text that has none."""
    from goldline.matching import kernels

    hashes, text_indices = ngrams.hashes, ngrams.text_indices
    offsets = np.searchsorted(text_indices, np.arange(text_count + 1))
    has_ngrams = np.diff(offsets) > 0
    minima = np.full((text_count, BINS), kernels.EMPTY_BIN)
    has_empty_bin = has_ngrams.copy()
    for round_number in count():
        multipliers = _make_multipliers(1 << round_number, 2 << round_number)
        kernels.update_minima(minima, has_empty_bin, hashes, offsets, multipliers, round_number)
        if not has_empty_bin.any():
            break
        most_hashes_in_round = np.diff(offsets)[has_empty_bin].max() * len(multipliers)
        if most_hashes_in_round > _REPETITION_CHECK_HASHES:
            needed = np.flatnonzero(has_empty_bin[text_indices])
            _, first_occurrences = np.unique(hashes[needed] + text_indices[needed].view(np.uint64), return_index=True)
            needed = needed[np.sort(first_occurrences)]
            hashes, text_indices = hashes[needed], text_indices[needed]
            offsets = np.searchsorted(text_indices, np.arange(text_count + 1))
    sketches = pa.Array.from_buffers(ARROW_TYPE, len(minima), [None, pa.py_buffer(minima.astype("<u2"))])
    return pc.if_else(booleans(has_ngrams), sketches, None)


def _make_multipliers(start: int, stop: int) -> Hashes:
    """Return a fixed, pseudo-random odd number for each seed from `start` up to `stop`."""
    return mix_hashes(np.arange(start, stop, dtype=np.uint64)) | np.uint64(1)


def as_matrix(sketches: pa.Array) -> Sketches:
    """View an Arrow array of sketches as a numpy matrix, without copying it."""
    matrix = np.frombuffer(sketches.buffers()[1], "<u2").reshape(-1, BINS)
    return matrix[sketches.offset : sketches.offset + len(sketches)]


def band_width(threshold: float) -> int:
    """Return the number of bins in an LSH band: the largest that still reaches `MIN_RECALL_AT_THRESHOLD`.

    Two texts are compared only if they agree in every bin of some band, so wider bands mean fewer comparisons.
    """
    widths = range(1, BINS + 1)
    return max(width for width in widths if _chance_of_shared_band(threshold, width) >= MIN_RECALL_AT_THRESHOLD)


def _chance_of_shared_band(jaccard: float, width: int) -> float:
    return 1 - (1 - jaccard**width) ** (BINS // width)


def lowest_plausible_estimate(threshold: float) -> float:
    """Return the estimate that is three standard errors below the threshold. A pair above it is compared in full."""
    return threshold - 3 * sqrt(threshold * (1 - threshold) / BINS)


def hash_bands(sketches: Sketches, width: int) -> Hashes:
    """Hash each band of `width` consecutive bins. The result has one row for each band and one column for each text."""
    band_count = BINS // width
    bins = sketches[:, : band_count * width].reshape(len(sketches), -1, width)
    multipliers = _make_multipliers(1, width + 1)
    return np.stack([bins[:, band].astype(np.uint64) @ multipliers for band in range(band_count)])


def similarity(left: Sketches, right: Sketches) -> NDArray[np.float64]:
    """Estimate the Jaccard similarity between each row of `left` and the same row of `right`."""
    equal_bins: NDArray[np.int64] = np.count_nonzero(left == right, axis=1)
    return equal_bins / BINS
