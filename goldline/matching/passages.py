"""Find out whether one text contains another, by the passages that they share. A passage is a run of 13 words.

A text's *fingerprints* are the hashes of a sample of its passages, and texts that share fingerprints are then compared
in full. A passage is sampled if the lowest hash of its nine 5-grams is that of the first or the last. Bioinformatics
calls these closed syncmers (Edgar, 2021). Whether a passage is sampled depends on nothing outside it, so the texts
that have it can be counted. And one of any eight passages in a row is sampled, so a shared run of 20 words is never
missed.
"""

from dataclasses import dataclass

import numpy as np

from goldline.arrays import GOLDEN_RATIO_64, Hashes, Indices, mix_hashes
from goldline.matching.hash_sets import HashSets, shorten
from goldline.matching.words import NGrams

PASSAGE_WORDS = 13
MIN_WHOLE_WORDS = 20
"""The shortest text that is looked for inside another."""
MIN_PARTIAL_WORDS = 50
"""Fewer shared words than this count only if they are the whole text, since one word can change a short text."""
MOST = 0.5
"""A text is mostly within another if more than this share of its own passages are there."""
NEARLY_ALL = 0.8
"""The share that is needed instead when a held-out text is widely copied, and so has no passages of its own."""

_LAST_NGRAM = 8
"""A passage has the 5-grams that start at its words 0 to 8."""
_BOILERPLATE_REACH = np.arange(1 - MIN_WHOLE_WORDS, MIN_WHOLE_WORDS)
"""A passage that starts this close to a boilerplate fingerprint may overlap the boilerplate, sampled or not."""


def compute_fingerprints(ngrams: NGrams, text_count: int) -> HashSets:
    """Return the fingerprints of each text, given the texts' word 5-grams."""
    starts = _sample_passages(ngrams.hashes)
    text_indices = ngrams.text_indices[starts]
    in_one_text = text_indices == ngrams.text_indices[_LAST_NGRAM:][starts]
    return HashSets.of(_hash_passages(ngrams.hashes, starts[in_one_text]), text_indices[in_one_text], text_count)


def _sample_passages(ngram_hashes: Hashes) -> Indices:
    """Return the 5-grams at which a sampled passage starts."""
    lowest = order = ngram_hashes.astype(np.uint32)
    for shift in (1, 2, 4, 1):  # After these steps, each element is the minimum of nine.
        lowest = np.minimum(lowest[:-shift], lowest[shift:])
    return np.flatnonzero((lowest == order[: len(lowest)]) | (lowest == order[_LAST_NGRAM:]))


def _hash_passages(ngram_hashes: Hashes, starts: Indices | slice) -> Hashes:
    """Hash the passages that start at these 5-grams. Three overlapping 5-grams cover a passage."""
    hashes = ngram_hashes[:-_LAST_NGRAM][starts] * GOLDEN_RATIO_64
    hashes += ngram_hashes[_LAST_NGRAM // 2 : -_LAST_NGRAM // 2][starts]
    hashes *= GOLDEN_RATIO_64
    hashes += ngram_hashes[_LAST_NGRAM:][starts]
    return mix_hashes(hashes)


class Passages:
    """All passages of one text, given the hashes of its 5-grams without and with their signs."""

    def __init__(self, ngrams: Hashes, ngrams_with_signs: Hashes) -> None:
        self._ngrams = ngrams
        self.in_order = _hash_passages(ngrams_with_signs, slice(None))
        self.distinct = _sort_distinct(self.in_order)

    def without(self, boilerplate: Hashes) -> Hashes:
        """Return the distinct passages that are clear of these fingerprints, which are sorted."""
        if not len(boilerplate):
            return self.distinct
        sampled = _sample_passages(self._ngrams)
        fingerprints = shorten(_hash_passages(self._ngrams, sampled))
        starts = sampled[boilerplate.take(np.searchsorted(boilerplate, fingerprints), mode="clip") == fingerprints]
        is_clear = np.ones(len(self.in_order), bool)
        is_clear[np.add.outer(starts, _BOILERPLATE_REACH).clip(0, len(is_clear) - 1)] = False
        return _sort_distinct(self.in_order[is_clear]) if len(starts) else self.distinct


@dataclass(frozen=True)
class Containment:
    """How much of one text is within the other."""

    share: float
    of_held_out: bool
    """Whether it is the held-out text that is within the other one, and not the reverse."""


class HeldOutText:
    """A held-out text, with which other texts are compared."""

    def __init__(self, passages: Passages, boilerplate: Hashes, is_widely_copied: bool) -> None:
        """`boilerplate` holds the fingerprints to ignore. A widely copied text keeps them, since it has no others."""
        self._passages = passages
        self._boilerplate = boilerplate[:0] if is_widely_copied else boilerplate
        self._is_widely_copied = is_widely_copied
        self._own = passages.without(self._boilerplate)

    def measure_containment(self, other: Passages) -> Containment | None:
        """Return how much of one text is within the other, or None if that is too little to be a leak."""
        held_out = self._passages
        shared = _intersect(held_out.distinct, other.distinct)
        if len(shared) == len(held_out.distinct) and len(held_out.in_order) >= _count_passages(MIN_WHOLE_WORDS):
            return Containment(1.0, of_held_out=True)
        if len(shared) < _count_passages(MIN_WHOLE_WORDS):
            return None
        if share := self._measure_share(held_out, self._own, shared):
            return Containment(share, of_held_out=True)
        if share := self._measure_share(other, other.without(self._boilerplate), shared):
            return Containment(share, of_held_out=False)
        return None

    def _measure_share(self, text: Passages, own: Hashes, shared: Hashes) -> float | None:
        """Return the share of a text's own passages that both texts have, if that is enough."""
        count = len(_intersect(own, shared))
        if count < _count_passages(MIN_WHOLE_WORDS if count == len(own) else MIN_PARTIAL_WORDS):
            return None
        # A licence with a few words at one end looks widely copied, if no sampled passage has those words.
        if self._is_widely_copied and not np.isin(text.in_order[[0, -1]], shared).all():
            return None
        return count / len(own) if count > (NEARLY_ALL if self._is_widely_copied else MOST) * len(own) else None


def _count_passages(word_count: int) -> int:
    return word_count - PASSAGE_WORDS + 1


def _sort_distinct(hashes: Hashes) -> Hashes:
    # `np.unique` uses a hash table, which is several times slower than sorting.
    ordered = np.sort(hashes)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _intersect(left: Hashes, right: Hashes) -> Hashes:
    """Intersect two sorted sets. Unlike `np.intersect1d`, a stable sort only has to merge them."""
    merged = np.sort(np.concatenate([left, right]), kind="stable")
    shared: Hashes = merged[1:][merged[1:] == merged[:-1]]
    return shared
