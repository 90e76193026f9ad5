"""The loops over every byte or word of a text, which numba compiles to machine code.

Import this module only inside the function that needs it, because loading numba takes half a second. numba stores
the compiled code beside Python's own, and compiles again when this file changes. It doesn't notice a change in another
file, so the loops take everything that they use from here or from their arguments. They don't check array bounds.
An index is cast to `np.uint64` where that saves time, since numba otherwise tests whether it is negative.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from goldline.arrays import Bytes, Flags, Hashes, Indices

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

UNCLASSIFIED, SEPARATOR, LETTER_OR_DIGIT, COMBINING_MARK, WHOLE_WORD = range(5)
"""The parts that a character can play in splitting words. A `WHOLE_WORD`, such as an emoji, is a word by itself."""

_SPACE = ord(" ")
_FIRST_NON_ASCII = 0x80
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ALL_BITS = np.uint64(2**64 - 1)
EMPTY_BIN = _ALL_BITS
_VALUE_BITS = np.uint64(57)
"""The top 7 bits of a hash select one of a sketch's 128 bins, and the other 57 are the value that competes for it."""
_VALUE_MASK = (np.uint64(1) << _VALUE_BITS) - np.uint64(1)


def _compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a function on its first call, or load the code that an earlier process stored."""
    try:
        compiled: Any = numba.njit(function, cache=True)
    except RuntimeError:  # There is no folder that numba may write to, so each process compiles for itself.
        compiled = numba.njit(function)

    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return cast(_Result, compiled(*arguments, **keywords))
        except Exception:  # The loops raise nothing themselves, but loading damaged code can raise any error.
            compiled.recompile()
            return cast(_Result, compiled(*arguments, **keywords))

    return call


def _inlined(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile a function that only the loops call. Its code is stored as a part of theirs."""
    return cast(Callable[_Arguments, _Result], numba.njit(function))


@_compiled
def translate_and_collapse_spaces(text: Bytes, offsets: Indices, table: Bytes) -> tuple[Bytes, Indices]:
    """Replace each byte by its entry in the table, and leave only single spaces between other bytes."""
    result, result_offsets = np.empty(len(text), np.uint8), np.empty(len(offsets), np.int64)
    result_offsets[0] = length = 0
    for number in range(len(offsets) - 1):
        follows_space = True
        for byte in text[offsets[number] : offsets[number + 1]]:
            # Writing every byte, and stepping past only the wanted ones, is quicker than a branch.
            result[np.uint64(length)] = replacement = table[byte]
            is_space = replacement == _SPACE
            length += not (is_space & follows_space)
            follows_space = is_space
        if follows_space and length > result_offsets[number]:
            length -= 1
        result_offsets[number + 1] = length
    return result[:length], result_offsets


@_compiled
def keep_bytes(text: Bytes, offsets: Indices, is_kept: Flags) -> tuple[Bytes, Indices]:
    """Return the texts with only the bytes whose value is flagged, and their new offsets."""
    result, result_offsets = np.empty(len(text), np.uint8), np.empty(len(offsets), np.int64)
    result_offsets[0] = length = 0
    for number in range(len(offsets) - 1):
        for byte in text[offsets[number] : offsets[number + 1]]:
            result[np.uint64(length)] = byte
            length += is_kept[byte]
        result_offsets[number + 1] = length
    return result[:length], result_offsets


@_compiled
def find_words(text: Bytes, offsets: Indices, classes: Bytes) -> tuple[Indices, Indices, Indices]:
    """Split UTF-8 texts into words, given the class of each code point.

    Returns the start and the stop of each word, one after the other, then the number of words in each text, and then
    the code points that are `UNCLASSIFIED`. The words are right only if there are none of those.
    """
    # Each position is written to `bounds`, but kept only if a word starts or stops there. A byte adds at most two
    # bounds, and the extra element takes the last write that isn't kept.
    bounds, word_counts = np.empty(2 * len(text) + 1, np.int64), np.empty(len(offsets) - 1, np.int64)
    unclassified = np.empty(len(text), np.int64)
    count = unclassified_count = 0
    for number in range(len(offsets) - 1):
        position, stop, count_before = offsets[number], offsets[number + 1], count
        in_word = follows_whole_word = False
        while position < stop:
            byte = text[np.uint64(position)]
            character_class, width = classes[byte], 1
            if byte >= _FIRST_NON_ASCII or follows_whole_word:
                code_point, width = _decode_character(text, position, stop)
                character_class = classes[min(code_point, len(classes) - 1)]
                unclassified[unclassified_count] = code_point
                unclassified_count += character_class == UNCLASSIFIED
                is_whole_word = character_class == WHOLE_WORD
                if in_word and (is_whole_word or (follows_whole_word and character_class != COMBINING_MARK)):
                    bounds[count] = position
                    count += 1
                    in_word = False
                follows_whole_word = is_whole_word or (follows_whole_word and character_class == COMBINING_MARK)
            is_word_character = character_class != SEPARATOR
            bounds[np.uint64(count)] = position
            count += is_word_character != in_word
            in_word = is_word_character
            position += width
        bounds[count] = stop
        count += in_word
        word_counts[number] = (count - count_before) // 2
    return bounds[:count], word_counts, unclassified[:unclassified_count]


@_inlined
def _decode_character(text: Bytes, position: int, stop: int) -> tuple[int, int]:
    """Return the code point of the UTF-8 character at this position, and how many bytes it has."""
    first = np.int64(text[position])
    if first < _FIRST_NON_ASCII:
        return int(first), 1
    width = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    code_point = first & (0x7F >> width)
    for following in range(position + 1, min(position + width, stop)):
        code_point = code_point << 6 | text[following] & 0x3F
    return int(code_point), width


@_compiled
def hash_words(eight_bytes_at: Hashes, bounds: Indices) -> Hashes:
    """Hash each word as the sum of the hashes of its blocks of eight bytes. Most words fit in one block.

    Element i of `eight_bytes_at` is the eight bytes from offset i of the text. `bounds` is what `find_words` returns.
    """
    hashes = np.empty(len(bounds) // 2, np.uint64)
    for word in range(len(hashes)):
        start, length = bounds[2 * word], bounds[2 * word + 1] - bounds[2 * word]
        total = _mix(_keep_low_bytes(eight_bytes_at[start], length))
        offset = 8
        while offset < length:
            total += _mix(_mix(_keep_low_bytes(eight_bytes_at[start + offset], length - offset)) + np.uint64(offset))
            offset += 8
        hashes[word] = total
    return hashes


@_inlined
def _keep_low_bytes(block: np.uint64, count: int) -> np.uint64:
    return block & (_ALL_BITS >> np.uint64(64 - 8 * min(count, 8)))


@_inlined
def _mix(value: np.uint64) -> np.uint64:
    """Do what `goldline.arrays.mix_hashes` does, for one value."""
    value *= _GOLDEN_RATIO
    value ^= value >> np.uint64(32)
    value *= np.uint64(0xD6E8FEB86659FD93)
    return value ^ value >> np.uint64(32)


@_compiled
def hash_ngrams(word_hashes: Hashes, word_counts: Indices, size: int) -> tuple[Hashes, Indices, Indices]:
    """Return the hash of each run of `size` words within one text, the index of that text, and of its first word."""
    hashes = np.empty(len(word_hashes), np.uint64)
    text_indices, first_words = np.empty(len(word_hashes), np.int64), np.empty(len(word_hashes), np.int64)
    # This is a rolling hash: the sum of the words' hashes, each times a power of the multiplier.
    oldest_weight = np.uint64(1)
    for _ in range(size - 1):
        oldest_weight *= _GOLDEN_RATIO
    count = text_start = 0
    for number in range(len(word_counts)):
        rolling = np.uint64(0)
        for word in range(text_start, text_start + word_counts[number]):
            rolling = rolling * _GOLDEN_RATIO + word_hashes[word]
            first_word = word - size + 1
            if first_word >= text_start:
                hashes[count], text_indices[count], first_words[count] = _mix(rolling), number, first_word
                rolling -= word_hashes[first_word] * oldest_weight
                count += 1
        text_start += word_counts[number]
    return hashes[:count], text_indices[:count], first_words[:count]


@_compiled
def update_minima(
    minima: Hashes, is_unfinished: Flags, hashes: Hashes, offsets: Indices, multipliers: Hashes, round_number: int
) -> None:
    """Rehash the n-grams of each unfinished text with each multiplier, and keep the lowest value in each of its bins.

    A text is finished when it has no empty bin left.
    """
    # With the round in the top bits, a later round never takes a bin that an earlier round filled.
    round_bits = np.uint64(round_number) << _VALUE_BITS
    for number in range(len(minima)):
        if is_unfinished[number]:
            bins, ngrams = minima[number], hashes[offsets[number] : offsets[number + 1]]
            for multiplier in multipliers:
                for ngram in ngrams:
                    value = ngram * multiplier
                    bins[value >> _VALUE_BITS] = min(bins[value >> _VALUE_BITS], value & _VALUE_MASK | round_bits)
            has_empty_bin = False
            for minimum in bins:
                has_empty_bin |= minimum == EMPTY_BIN
            is_unfinished[number] = has_empty_bin


@_compiled
def count_shared(values: Hashes, offsets: Indices, left_sets: Indices, right_sets: Indices) -> Indices:
    """Return the size of the intersection of each pair of sorted sets, by merging the two."""
    counts = np.empty(len(left_sets), np.int64)
    for pair in range(len(left_sets)):
        left, left_stop = offsets[left_sets[pair]], offsets[left_sets[pair] + 1]
        right, right_stop = offsets[right_sets[pair]], offsets[right_sets[pair] + 1]
        count = 0
        while left < left_stop and right < right_stop:
            left_value, right_value = values[np.uint64(left)], values[np.uint64(right)]
            count += left_value == right_value
            left += left_value <= right_value
            right += right_value <= left_value
        counts[pair] = count
    return counts
