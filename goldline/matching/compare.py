"""Compare pairs of texts in full. Sketches and fingerprints only suggest a pair, and this decides whether it matches.

Sketches and fingerprints see only words. Here the signs between the words count too, such as the `<` of `x < 5`.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from goldline.arrays import Hashes, Indices, TextBuffer, offsets_from_lengths, strings
from goldline.matching.exact import BATCH_BYTES, fold_texts
from goldline.matching.hash_sets import HashSets
from goldline.matching.passages import Passages
from goldline.matching.sketches import NGRAM_SIZE
from goldline.matching.words import Words
from goldline.schemas.folding import fold, fold_loosely

SHORT_TEXT_WORDS = 100
"""In a text with fewer words than this, one sign can change the meaning of the whole."""

_QUOTED_LINE_START = re.compile(r"\n>[> ]*")
"""The `>` that quotes a line in an email or in Markdown is not a sign."""
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


class ComparedTexts:
    """Some texts with all their word 5-grams. The methods take the positions of texts in this list."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        plain, with_signs, counts, set_values, set_sizes = [], [], [], [], []
        unquoted = strings([_QUOTED_LINE_START.sub("\n", text) for text in texts])
        for batch in TextBuffer.of(unquoted).batches(BATCH_BYTES):
            folded = fold_texts(batch)
            words = Words.of(folded)
            ngrams = words.ngrams(NGRAM_SIZE)
            plain.append(ngrams.hashes)
            with_signs.append(ngrams.hashes + words.hash_signs(folded, NGRAM_SIZE)[ngrams.first_words])
            counts.append(np.maximum(words.counts - NGRAM_SIZE + 1, 0))
            sets = HashSets.of(with_signs[-1], ngrams.text_indices, len(batch))
            set_values.append(sets.values)
            set_sizes.append(sets.sizes)
        self._plain: Hashes = np.concatenate(plain)
        self._with_signs: Hashes = np.concatenate(with_signs)
        self._offsets = offsets_from_lengths(np.concatenate(counts))
        self._sets = HashSets(np.concatenate(set_values), offsets_from_lengths(np.concatenate(set_sizes)))

    def jaccard(self, left: Indices, right: Indices) -> NDArray[np.float64]:
        """Return the Jaccard similarity of the 5-grams of each pair."""
        return self._ratio_to_union(self._sets.count_shared(left, right), left, right)

    def max_jaccard(self, left: Indices, right: Indices) -> NDArray[np.float64]:
        """Return an upper bound on `jaccard`, which takes the same time for a pair of any length.

        Two texts can't share a 5-gram that no other text here has. That rules out most pages of one template.
        """
        shareable = self._sets.sizes - self._sets.count_unique()
        return self._ratio_to_union(np.minimum(shareable[left], shareable[right]), left, right)

    def passages(self, position: int) -> Passages:
        ngrams = slice(self._offsets[position], self._offsets[position + 1])
        return Passages(self._plain[ngrams], self._with_signs[ngrams])

    def differ_only_in_signs(self, left: int, right: int) -> bool:
        """Return whether two short texts have the same letters and digits but other signs, as `x > 5` and `x < 5`."""
        if self._offsets[left + 1] - self._offsets[left] + NGRAM_SIZE > SHORT_TEXT_WORDS:
            return False
        one, other = self._texts[left], self._texts[right]
        return _letters_and_digits(one) == _letters_and_digits(other) and fold_loosely(one) != fold_loosely(other)

    def _ratio_to_union(self, shared: Indices, left: Indices, right: Indices) -> NDArray[np.float64]:
        sizes = self._sets.sizes
        return shared / np.maximum(sizes[left] + sizes[right] - shared, 1)


def _letters_and_digits(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", fold(text))
