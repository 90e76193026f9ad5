"""Split folded texts into words, and hash the words and their n-grams.

A word is a run of letters, combining marks and digits. In scripts that are written without spaces, each letter with
its marks counts as a word. So does each non-ASCII symbol, such as an emoji. Every other character separates words.
"""

import sys
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from goldline.arrays import GOLDEN_RATIO_64, Bytes, Hashes, Indices, TextBuffer, mix_hashes
from goldline.matching.exact import in_byte_range

_SCRIPTS_WITHOUT_SPACES = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI ", "THAI", "LAO", "KHMER", "MYANMAR"),
    *("TAI ", "NEW TAI", "BALINESE", "JAVANESE", "BUGINESE"),
)
"""The Unicode names of these scripts' letters begin with one of these prefixes."""


@dataclass(frozen=True)
class NGrams:
    """The word n-grams of a batch of texts. Each array has one element for each n-gram."""

    hashes: Hashes
    text_indices: Indices
    """The index of the text that contains the n-gram, in ascending order."""
    first_words: Indices
    """The index of the n-gram's first word, in the arrays of `Words`."""


@dataclass(frozen=True)
class Words:
    """The words of a batch of texts, in order."""

    hashes: Hashes
    """The hash of each word."""
    starts: Indices
    """The byte offset at which each word starts in the texts' buffer."""
    stops: Indices
    """The byte offset just after each word."""
    counts: Indices
    """The number of words in each text."""

    @classmethod
    def of(cls, texts: TextBuffer) -> Self:
        """Split texts into words. The texts must already be folded, so that they have no upper case."""
        from goldline.matching import kernels

        classes = _load_character_classes()
        bounds, counts, unclassified = kernels.find_words(texts.data, texts.offsets, classes)
        if len(unclassified):
            for code_point in np.unique(unclassified).tolist():
                classes[code_point] = _classify_character(chr(code_point))
            bounds, counts, _ = kernels.find_words(texts.data, texts.offsets, classes)
        # Element i of this overlapping view is the eight bytes from offset i, as one integer. It has at least two
        # elements, because numba would take a shorter view for a contiguous array, and compile the loop again.
        padded = np.concatenate([texts.data, np.zeros(9, np.uint8)])
        eight_bytes_at = np.ndarray((len(texts.data) + 2,), "<u8", padded, strides=(1,))
        return cls(kernels.hash_words(eight_bytes_at, bounds), bounds[::2], bounds[1::2], counts)

    def ngrams(self, size: int) -> NGrams:
        """Hash every run of `size` consecutive words that is within one text."""
        from goldline.matching import kernels

        return NGrams(*kernels.hash_ngrams(self.hashes, self.counts, size))

    def hash_signs(self, texts: TextBuffer, size: int) -> Hashes:
        """Hash the signs between each word and the `size - 1` words after it. The hash is 0 if there are none."""
        positions = _find_signs(texts.data)
        before_word = np.zeros(len(self.starts) + size, np.uint64)
        sign_hashes = mix_hashes(texts.data[positions].astype(np.uint64))
        np.add.at(before_word, np.searchsorted(self.starts, positions), sign_hashes)
        hashes = np.zeros(len(self.starts), np.uint64)
        for shift in range(1, size):
            hashes += before_word[shift : shift + len(hashes)]
            hashes *= GOLDEN_RATIO_64
        return hashes


def _find_signs(data: Bytes) -> Indices:
    """Return the positions of `<`, `=`, `>`, `+`, the `!` of `!=`, and an operator that comes before a number.

    Elsewhere `-`, `*` and `/` are more often hyphens, bullets or the marks of a comment.
    """
    padded = np.pad(data, (1, 2))
    previous, following = padded[:-3], padded[2:-1]
    is_digit = in_byte_range(padded, "0", "9")
    is_before_number = is_digit[2:-1] | ((following == ord(" ")) & is_digit[3:])
    is_minus = (data == ord("-")) & ~in_byte_range(previous, "a", "z")
    is_operator = is_minus | (data == ord("*")) | (data == ord("/")) | (data == ord("^"))
    is_negation = (data == ord("!")) & (following == ord("="))
    return np.flatnonzero(
        in_byte_range(data, "<", ">") | (data == ord("+")) | is_negation | (is_operator & is_before_number)
    )


@cache
def _load_character_classes() -> Bytes:
    """Return the table of each code point's class. Those beyond ASCII are filled in as they are first seen."""
    classes = np.zeros(sys.maxunicode + 1, np.uint8)
    classes[:0x80] = [_classify_character(chr(code_point)) for code_point in range(0x80)]
    return classes


def _classify_character(character: str) -> int:
    from goldline.matching import kernels

    if character.isascii():
        return kernels.LETTER_OR_DIGIT if character.islower() or character.isdigit() else kernels.SEPARATOR
    if unicodedata.name(character, "").startswith("VARIATION SELECTOR"):  # It only chooses how a symbol is drawn.
        return kernels.SEPARATOR
    category = unicodedata.category(character)
    if category[0] == "S" or category in ("Cn", "Co"):  # Symbols, and unassigned and private-use code points.
        return kernels.WHOLE_WORD
    if category[0] == "L" and unicodedata.name(character, "CJK").startswith(_SCRIPTS_WITHOUT_SPACES):
        return kernels.WHOLE_WORD
    if category[0] in ("L", "N"):
        return kernels.LETTER_OR_DIGIT
    return kernels.COMBINING_MARK if category[0] == "M" else kernels.SEPARATOR
