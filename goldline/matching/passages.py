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
_BOILERPLATE_REACH = MIN_WHOLE_WORDS - 1
"""A passage that starts this close to a boilerplate fingerprint may overlap the boilerplate, sampled or not."""


def compute_fingerprints(ngrams: NGrams, text_count: int) -> HashSets:
    """Return the fingerprints of each text, given the texts' word 5-grams."""
    order = ngrams.hashes.astype(np.uint32)
    lowest = order
    for shift in (1, 2, 4, 1):  # After these steps, each element is the minimum of nine.
        lowest = np.minimum(lowest[:-shift], lowest[shift:])
    starts = np.flatnonzero((lowest == order[: len(lowest)]) | (lowest == order[_LAST_NGRAM:]))
    text_indices = ngrams.text_indices[starts]
    in_one_text = text_indices == ngrams.text_indices[_LAST_NGRAM:][starts]
    return HashSets.of(_hash_passages(ngrams.hashes, starts[in_one_text]), text_indices[in_one_text], text_count)


def _hash_passages(ngram_hashes: Hashes, starts: Indices | slice) -> Hashes:
    """Hash the passages that start at these 5-grams. Three overlapping 5-grams cover a passage."""
    hashes = ngram_hashes[:-_LAST_NGRAM][starts] * GOLDEN_RATIO_64
    hashes += ngram_hashes[_LAST_NGRAM // 2 : -_LAST_NGRAM // 2][starts]
    hashes *= GOLDEN_RATIO_64
    hashes += ngram_hashes[_LAST_NGRAM:][starts]
    return mix_hashes(hashes)


@dataclass(frozen=True)
class Passages:
    """All passages of one text, in order."""

    words: Hashes
    """The hash of each passage's words, as a fingerprint has it."""
    words_and_signs: Hashes

    @classmethod
    def of(cls, ngrams: Hashes, ngrams_with_signs: Hashes) -> "Passages":
        return cls(shorten(_hash_passages(ngrams, slice(None))), _hash_passages(ngrams_with_signs, slice(None)))

    def without(self, boilerplate: Hashes) -> Hashes:
        """Return the passages that are clear of these fingerprints."""
        if not len(boilerplate):
            return self.words_and_signs
        is_boilerplate = np.pad(_is_in(self.words, boilerplate), (_BOILERPLATE_REACH + 1, _BOILERPLATE_REACH))
        running_count = np.cumsum(is_boilerplate)
        width = 2 * _BOILERPLATE_REACH + 1
        own: Hashes = self.words_and_signs[running_count[width:] == running_count[:-width]]
        return own


@dataclass(frozen=True)
class Containment:
    """How much of one text is within the other."""

    share: float
    of_held_out: bool
    """Whether it is the held-out text that is within the other one, and not the reverse."""


def measure_containment(
    held_out: Passages, other: Passages, boilerplate: Hashes, is_widely_copied: bool
) -> Containment | None:
    """Return how much of one text is within the other, or None if that is too little to be a leak.

    `boilerplate` holds the held-out text's fingerprints that don't count, sorted.
    """
    all_held_out, all_other = _distinct(held_out.words_and_signs), _distinct(other.words_and_signs)
    shared = all_held_out[_is_in(all_held_out, all_other)]
    if len(shared) == len(all_held_out) and len(held_out.words) >= _count_passages(MIN_WHOLE_WORDS):
        return Containment(1.0, of_held_out=True)
    for text, distinct in ((held_out, all_held_out), (other, all_other)):
        own_count, shared_count = len(distinct), len(shared)
        if len(boilerplate) and not is_widely_copied:
            own = _distinct(text.without(boilerplate))
            own_count, shared_count = len(own), int(_is_in(own, shared).sum())
        min_words = MIN_WHOLE_WORDS if shared_count == own_count else MIN_PARTIAL_WORDS
        min_share = NEARLY_ALL if is_widely_copied else MOST
        if shared_count >= _count_passages(min_words) and shared_count > min_share * own_count:
            return Containment(shared_count / own_count, of_held_out=text is held_out)
    return None


def _count_passages(word_count: int) -> int:
    return word_count - PASSAGE_WORDS + 1


def _distinct(hashes: Hashes) -> Hashes:
    # `np.unique` uses a hash table, which is several times slower than sorting.
    ordered = np.sort(hashes)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _is_in(hashes: Hashes, sorted_hashes: Hashes) -> np.ndarray:
    return np.searchsorted(sorted_hashes, hashes, "right") > np.searchsorted(sorted_hashes, hashes)
