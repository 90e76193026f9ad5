"""Seeded orders that are computed on demand and never stored, so a loader can jump to any position in any epoch."""

import hashlib
from collections.abc import Sequence

import numpy as np

from goldline.arrays import Indices, mix_hashes

INTERLEAVE_PERIOD = 10_000
"""Weighted sources take turns in a pattern of about this length, so a weight is honoured to one part in 10,000."""

_FEISTEL_ROUNDS = 6


def shuffled_indices(positions: Indices, count: int, seed: str) -> Indices:
    """Return the index at each position of an endless sequence in which each epoch is a new shuffle of `range(count)`.

    A Feistel network permutes a power-of-two range of up to four times `count`. A result that is `count` or more
    goes through the network again until it is in range, which is known as cycle walking.
    """
    index_bits = (count - 1).bit_length()
    half_bits = np.uint64(max((index_bits + 1) // 2, 1))
    half_mask = (np.uint64(1) << half_bits) - np.uint64(1)
    seed_hash = np.uint64(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7]))

    epochs, indices = np.divmod(positions.astype(np.uint64), np.uint64(count))
    epoch_keys = mix_hashes(epochs + seed_hash)
    pending = np.arange(len(indices))
    while len(pending):
        left, right = indices[pending] >> half_bits, indices[pending] & half_mask
        for round_number in range(_FEISTEL_ROUNDS):
            round_keys = mix_hashes(epoch_keys[pending] + np.uint64(round_number))
            left, right = right, left ^ (mix_hashes(round_keys + right) & half_mask)
        indices[pending] = (left << half_bits) | right
        pending = pending[indices[pending] >= count]
    return indices.astype(np.int64)


def sample_by_id(row_ids: Sequence[str], limit: int | None) -> list[int]:
    """Return the indices of the `limit` rows whose ids have the lowest hashes, or of all rows in the hashes' order.

    Unlike a seeded random sample, this one stays mostly the same when rows are added.
    """
    return sorted(range(len(row_ids)), key=lambda row: hashlib.sha256(row_ids[row].encode()).digest())[:limit]


class WeightedInterleave:
    """A repeating pattern of draws from several sources, in which each source's draws are evenly spread.

    With weights 1 and 3, every fourth draw is from the first source.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        shares = np.array(weights) / sum(weights)
        self._draws_per_period = np.maximum(np.rint(shares * INTERLEAVE_PERIOD), 1).astype(np.int64)
        sources = np.repeat(np.arange(len(weights)), self._draws_per_period)
        draws = np.concatenate([np.arange(count) for count in self._draws_per_period])
        # A source's kth draw out of n is placed at (k + 0.5) / n of the way through the period.
        order = np.argsort((draws + 0.5) / self._draws_per_period[sources], kind="stable")
        self._sources = sources[order]
        self._draws = draws[order]

    def locate(self, positions: Indices) -> tuple[Indices, Indices]:
        """Return the source that each position draws from, and how many earlier positions drew from that source."""
        periods, positions_in_period = np.divmod(positions, len(self._sources))
        sources = self._sources[positions_in_period]
        return sources, periods * self._draws_per_period[sources] + self._draws[positions_in_period]
