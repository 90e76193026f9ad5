"""Seeded orders that are computed and not stored, so that any place in any epoch is reached at once."""

import hashlib
from collections.abc import Sequence

import numpy as np

from goldline.arrays import Indices, mix_hashes

_ROUNDS = 6
PERIOD = 10_000
"""Sources take turns in a pattern of this many blocks, so a weight counts to one part in as many."""


def shuffled(places: Indices, count: int, seed: str) -> Indices:
    """What stands at these places, when the numbers below `count` are shuffled anew for each pass over them.

    A Feistel network permutes a range of up to four times `count`; a number that lands outside goes through again.
    """
    half = np.uint64(max((count - 1).bit_length() + 1 >> 1, 1))
    mask, start = (np.uint64(1) << half) - np.uint64(1), int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7])
    passes, values = np.divmod(places.astype(np.uint64), np.uint64(count))
    keys, outside = mix_hashes(passes + np.uint64(start)), np.arange(len(values))
    while len(outside):
        left, right = values[outside] >> half, values[outside] & mask
        for round_ in range(_ROUNDS):
            left, right = right, left ^ mix_hashes(mix_hashes(keys[outside] + np.uint64(round_)) + right) & mask
        values[outside] = left << half | right
        outside = outside[values[outside] >= count]
    return values.astype(np.int64)


def sample_by_id(names: Sequence[str], limit: int | None) -> list[int]:
    """The rows whose ids have the lowest hashes: a sample that stays much the same when the rows grow."""
    return sorted(range(len(names)), key=lambda row: hashlib.sha256(names[row].encode()).digest())[:limit]


class WeightedInterleave:
    """Which of some weighted sources each place draws from, evenly spread."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._counts = np.maximum(np.rint(np.array(weights) / sum(weights) * PERIOD), 1).astype(np.int64)
        sources = np.repeat(np.arange(len(weights)), self._counts)
        turns = np.concatenate([np.arange(count) for count in self._counts])
        order = np.argsort((turns + 0.5) / self._counts[sources], kind="stable")
        self._sources, self._turns = sources[order], turns[order]

    def at(self, places: Indices) -> tuple[Indices, Indices]:
        """Each place's source, and how many places before it drew from that one."""
        periods, inside = np.divmod(places, len(self._sources))
        sources = self._sources[inside]
        return sources, periods * self._counts[sources] + self._turns[inside]
