"""Measure how much of each document repeats itself: its lines, its paragraphs, and its runs of n tokens."""

from dataclasses import dataclass

import numpy as np

from goldline.arrays import GOLDEN_RATIO_64, Flags, Hashes, Indices, mix_hashes, offsets_from_lengths
from goldline.cleaning.segments import Measures, SegmentedText, Spans, divide


@dataclass(frozen=True)
class Repeats:
    """The items that occur more than once in their document, in order."""

    indices: Indices
    counts: Indices
    """How often each one occurs."""
    is_first: Flags
    """Whether this is its first occurrence."""

    @property
    def later_indices(self) -> Indices:
        return self.indices[~self.is_first]


def find_repeats(hashes: Hashes, documents: Indices) -> Repeats:
    """Find the items whose hash occurs more than once in the same document."""
    # Each item's index replaces the low bits of its hash, because sorting values is far quicker than `argsort`.
    index_bits = np.uint64(len(hashes).bit_length())
    keys = mix_hashes(hashes + documents.astype(np.uint64)) >> index_bits << index_bits
    ordered = np.sort(keys | np.arange(len(keys), dtype=np.uint64))
    equals_previous = np.zeros(len(keys) + 1, bool)
    equals_previous[1:-1] = (ordered[1:] ^ ordered[:-1]) >> index_bits == 0
    repeated = np.flatnonzero(equals_previous[:-1] | equals_previous[1:])
    indices = (ordered[repeated] & ((np.uint64(1) << index_bits) - np.uint64(1))).astype(np.int64)
    is_first = ~equals_previous[repeated]
    group_sizes = np.diff(np.append(np.flatnonzero(is_first), len(repeated)))
    order = np.argsort(indices)
    return Repeats(indices[order], np.repeat(group_sizes, group_sizes)[order], is_first[order])


def share_of_duplicates(text: SegmentedText, spans: Spans) -> Measures:
    """Return the share of each document's lines or paragraphs that equal an earlier one."""
    later = find_repeats(text.hash_spans(spans), spans.documents).later_indices
    return divide(text.sum_by_document(spans.documents[later]), text.sum_by_document(spans.documents))


def share_of_characters_in_duplicates(text: SegmentedText, spans: Spans) -> Measures:
    """Return the share of each document's characters that are in a line or paragraph which equals an earlier one."""
    later = find_repeats(text.hash_spans(spans), spans.documents).later_indices
    return divide(text.sum_by_document(spans.documents[later], spans.lengths[later]), text.document_lengths)


class NGrams:
    """The runs of n tokens that occur more than once in their document, each known by the index of its first token."""

    def __init__(self, text: SegmentedText) -> None:
        self._text = text
        self._token_offsets = offsets_from_lengths(text.tokens.lengths)
        self._repeats: dict[int, Repeats] = {}
        # Only a repeated run can grow into a longer repeated run, so each size starts from the last one's repeats.
        self._size = 1
        self._candidates = np.arange(len(text.tokens.starts))
        self._candidate_hashes = text.token_hashes

    def share_in_most_frequent(self, size: int) -> Measures:
        """Return the share of each document's characters that its most frequent n-gram takes up, if any repeats."""
        repeats, text = self._find(size), self._text
        firsts, counts = repeats.indices[repeats.is_first], repeats.counts[repeats.is_first]
        documents = text.tokens.documents[firsts]
        highest_counts = np.zeros(len(text), np.int64)
        np.maximum.at(highest_counts, documents, counts)
        lengths = self._token_offsets[firsts + size] - self._token_offsets[firsts] + size - 1
        characters = np.zeros(len(text), np.int64)
        np.maximum.at(characters, documents, counts * lengths * (counts == highest_counts[documents]))
        return divide(characters.astype(np.float64), text.document_lengths)

    def share_in_duplicates(self, size: int) -> Measures:
        """Return the share of each document's characters, apart from spaces, in n-grams that equal an earlier one.

        A character that is in several such n-grams counts once.
        """
        text, later = self._text, self._find(size).later_indices
        starts_run = np.diff(later, prepend=-size) >= size
        run_starts = later[starts_run]
        run_lasts = later[np.append(np.flatnonzero(starts_run), len(later))[1:] - 1]
        lengths = self._token_offsets[run_lasts + size] - self._token_offsets[run_starts]
        return divide(text.sum_by_document(text.tokens.documents[run_starts], lengths), text.document_lengths)

    def _find(self, size: int) -> Repeats:
        documents = np.append(self._text.tokens.documents, -1)
        while self._size < size:
            fits = documents[self._candidates + self._size] == documents[self._candidates]
            starts = self._candidates[fits]
            hashes = self._candidate_hashes[fits] * GOLDEN_RATIO_64 + self._text.token_hashes[starts + self._size]
            repeats = find_repeats(hashes, documents[starts])
            self._size += 1
            self._candidates, self._candidate_hashes = starts[repeats.indices], hashes[repeats.indices]
            self._repeats[self._size] = Repeats(self._candidates, repeats.counts, repeats.is_first)
        return self._repeats[size]
