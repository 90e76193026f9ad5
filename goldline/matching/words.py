"""Split folded texts into words, and hash the words and their n-grams.

A word is a run of letters, combining marks and digits. In scripts that are written without spaces, each letter with
its marks counts as a word. So does each non-ASCII symbol, such as an emoji. Every other character separates words.
"""

import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from goldline.arrays import GOLDEN_RATIO_64, Bytes, Hashes, Indices, TextBuffer, mix_hashes, offsets_from_lengths
from goldline.matching.exact import in_byte_range

_SCRIPTS_WITHOUT_SPACES = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI ", "THAI", "LAO", "KHMER", "MYANMAR"),
    *("TAI ", "NEW TAI", "BALINESE", "JAVANESE", "BUGINESE"),
)
"""The Unicode names of these scripts' letters begin with one of these prefixes."""
_MAX_UTF8_BYTES = 4
_LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
"""The mask at index n keeps the low n bytes of a 64-bit integer."""


class _CharacterClass(IntEnum):
    """The part that a non-ASCII character plays in splitting words."""

    UNCLASSIFIED = 0
    SEPARATOR = 1
    LETTER_OR_DIGIT = 2
    COMBINING_MARK = 3
    WHOLE_WORD = 4


_class_by_code_point = np.zeros(0x110000, np.uint8)
"""A lookup table of `_CharacterClass` values, which is filled in as characters are first seen."""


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
        starts, stops = _find_word_bounds(texts)
        counts = np.diff(np.searchsorted(starts, texts.offsets))
        return cls(_hash_words(texts.data, starts, stops), starts, stops, counts)

    def ngrams(self, size: int) -> NGrams:
        """Hash every run of `size` consecutive words that is within one text."""
        window_count = max(len(self.hashes) - size + 1, 0)
        hashes = self.hashes[:window_count].copy()
        for shift in range(1, size):
            hashes *= GOLDEN_RATIO_64
            hashes += self.hashes[shift : shift + window_count]
        text_indices = np.repeat(np.arange(len(self.counts)), self.counts)
        # A window is an n-gram only if its first and last words are in the same text.
        first_words = np.flatnonzero(text_indices[:window_count] == text_indices[size - 1 :])
        return NGrams(mix_hashes(hashes[first_words]), text_indices[first_words], first_words)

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


def _classify_character(character: str) -> _CharacterClass:
    category = unicodedata.category(character)
    if category[0] == "S" or category in ("Cn", "Co"):  # Symbols, and unassigned and private-use code points.
        return _CharacterClass.WHOLE_WORD
    if category[0] == "L" and unicodedata.name(character, "CJK").startswith(_SCRIPTS_WITHOUT_SPACES):
        return _CharacterClass.WHOLE_WORD
    if category[0] in ("L", "N"):
        return _CharacterClass.LETTER_OR_DIGIT
    if category[0] == "M":
        return _CharacterClass.COMBINING_MARK
    return _CharacterClass.SEPARATOR


def _classify_code_points(code_points: NDArray[np.uint32]) -> Bytes:
    """Return the `_CharacterClass` of each code point, and add any new ones to the lookup table."""
    unclassified = code_points[_class_by_code_point[code_points] == _CharacterClass.UNCLASSIFIED]
    for code_point in np.unique(unclassified).tolist():
        _class_by_code_point[code_point] = _classify_character(chr(code_point))
    return _class_by_code_point[code_points]


def _find_word_bounds(texts: TextBuffer) -> tuple[Indices, Indices]:
    """Return the byte offsets at which the words start and stop."""
    data = texts.data
    char_starts, char_stops, code_points = texts.find_non_ascii()
    classes = _classify_code_points(code_points)

    # in_word[i + 1] says whether byte i is part of a word. There is one padding element at each end.
    in_word = np.zeros(len(data) + 2, bool)
    in_word[1:-1] = in_byte_range(data, "a", "z") | in_byte_range(data, "0", "9") | (data >= 0x80)
    is_separator = classes == _CharacterClass.SEPARATOR
    for byte in range(_MAX_UTF8_BYTES):
        in_word[1 + np.minimum(char_starts[is_separator] + byte, char_stops[is_separator] - 1)] = False

    # break_before[i] forces a word boundary before byte i, even if there is no separator. The order matters: a
    # combining mark stays with the character before it, unless it begins a text.
    break_before = np.zeros(len(data) + 1, bool)
    is_whole_word = classes == _CharacterClass.WHOLE_WORD
    break_before[char_stops[is_whole_word]] = True
    break_before[char_starts[classes == _CharacterClass.COMBINING_MARK]] = False
    break_before[char_starts[is_whole_word]] = True
    break_before[texts.offsets] = True

    continues_word = in_word[:-1] & in_word[1:] & ~break_before
    return np.flatnonzero(in_word[1:] & ~continues_word), np.flatnonzero(in_word[:-1] & ~continues_word)


def _hash_words(data: Bytes, starts: Indices, stops: Indices) -> Hashes:
    """Hash each word by reading it in blocks of eight bytes. Most words fit in one block."""
    # Element i of this overlapping view is the eight bytes from offset i, as one integer.
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    block_at = np.ndarray((len(data) + 1,), "<u8", padded, strides=(1,))
    lengths = stops - starts
    hashes = mix_hashes(block_at[starts] & _LOW_BYTE_MASKS[np.minimum(lengths, 8)])

    # For longer words, add a hash of each further block and of its offset within the word.
    long_words = np.flatnonzero(lengths > 8)
    extra_block_counts = (lengths[long_words] - 1) // 8
    first_blocks = offsets_from_lengths(extra_block_counts)[:-1]
    word_indices = np.repeat(long_words, extra_block_counts)
    offsets_in_word = 8 * (np.arange(len(word_indices)) - np.repeat(first_blocks, extra_block_counts) + 1)
    masks = _LOW_BYTE_MASKS[np.minimum(lengths[word_indices] - offsets_in_word, 8)]
    blocks = block_at[starts[word_indices] + offsets_in_word] & masks
    block_hashes = mix_hashes(mix_hashes(blocks) + offsets_in_word.view(np.uint64))
    hashes[long_words] += np.add.reduceat(block_hashes, first_blocks)
    return hashes
