"""Normalize and hash texts, so that exact duplicates get equal keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from goldline.arrays import Bytes, Flags, TextBuffer, booleans, contiguous, strings
from goldline.schemas.folding import (
    LOOSE_CHARACTERS,
    SHORT_DOCUMENT_BYTES,
    SMALL_NUMERALS,
    fold_characters,
    fold_keeping_numbers,
)

BATCH_BYTES = 1 << 19
"""How much text to process at a time, so that the working arrays stay in the CPU's cache."""

_FOLDED_BYTES = np.arange(256, dtype=np.uint8)
_FOLDED_BYTES[:0x80] = [ord(" " if character.isspace() else character.lower()) for character in map(chr, range(0x80))]
_IS_NEVER_LOOSE = ~np.isin(np.arange(256), list(LOOSE_CHARACTERS.encode()))
_SMALL_NUMERAL_CODES = [int.from_bytes(numeral.encode(), "little") for numeral in SMALL_NUMERALS]


def digests(keys: pa.Array | pa.ChunkedArray) -> pa.BinaryArray:
    """Return a 16-byte hash of each text. A null stays null."""
    texts = TextBuffer.of(keys).array().view(pa.large_binary()).to_pylist()
    hashes = _as_digests(list(map(xxh3_128_digest, texts)))
    return pc.if_else(contiguous(keys).is_valid(), hashes, None) if keys.null_count else hashes


def copy_digests(texts: TextBuffer, folded: TextBuffer, folded_digests: pa.BinaryArray) -> pa.BinaryArray:
    """Return the hash of `fold_document` of each text. For nearly all, that is the hash of the folded text."""
    is_affected = np.diff(folded.offsets) < SHORT_DOCUMENT_BYTES
    short_texts = TextBuffer.of(texts.array().filter(booleans(is_affected)))
    is_affected[np.flatnonzero(is_affected)] = _find_small_numerals(short_texts)
    if not is_affected.any():
        return folded_digests
    mask = booleans(is_affected)
    refolded = strings([fold_keeping_numbers(text) for text in texts.array().filter(mask).to_pylist()])
    return pc.replace_with_mask(folded_digests, mask, digests(refolded))


def _find_small_numerals(texts: TextBuffer) -> Flags:
    """Return which texts have one of `SMALL_NUMERALS` after what may be a digit."""
    data = texts.data
    # A numeral is 0xC2 and one more byte, or 0xE2 and two. A non-ASCII byte before it may end a digit too.
    starts = np.flatnonzero((data[1:-1] | 0x20) == 0xE2) + 1
    before = data[starts - 1]
    starts = starts[in_byte_range(before, "0", "9") | (before >= 0x80)]
    first, second, third = (data.take(starts + offset, mode="clip").astype(np.uint32) for offset in range(3))
    starts = starts[np.isin(first | second << 8 | (third << 16) * (first == 0xE2), _SMALL_NUMERAL_CODES)]
    has_numeral: Flags = np.diff(np.searchsorted(starts, texts.offsets)) > 0
    return has_numeral


def coarse_digests(folded: TextBuffer) -> pa.BinaryArray:
    """Hash folded texts so that those which `fold_loosely` makes equal get equal hashes, as a few others do too.

    This leaves out every byte that occurs in a character which `fold_loosely` may change, and is far quicker than it.
    """
    from goldline.matching import kernels

    return digests(TextBuffer(*kernels.keep_bytes(folded.data, folded.offsets, _IS_NEVER_LOOSE)).array())


def _as_digests(hashes: list[bytes]) -> pa.BinaryArray:
    return pa.Array.from_buffers(pa.binary(16), len(hashes), [None, pa.py_buffer(b"".join(hashes))]).cast(pa.binary())


def in_byte_range(data: Bytes, first: str, last: str) -> Flags:
    """Return which bytes are ASCII characters from `first` to `last`, inclusive."""
    # Bytes below `first` wrap around to large values, so one comparison checks both ends.
    return data - np.uint8(ord(first)) <= ord(last) - ord(first)


def fold_texts(texts: TextBuffer) -> TextBuffer:
    """Normalize the case, whitespace and Unicode form of each text. This is a vectorized `schemas.folding.fold`."""
    from goldline.matching import kernels

    if texts.data.max(initial=0) >= 0x80:
        texts = _fold_non_ascii(texts)
    return TextBuffer(*kernels.translate_and_collapse_spaces(texts.data, texts.offsets, _FOLDED_BYTES))


def _fold_non_ascii(texts: TextBuffer) -> TextBuffer:
    """Fold the runs of non-ASCII characters in Python, once for each distinct run, and leave the rest as it is."""
    # The mask has one padding element at each end, so that every run has a start and a stop.
    in_run = np.zeros(len(texts.data) + 2, bool)
    in_run[1:-1] = texts.data >= 0x80
    # A run includes the character before it, since the two may combine, as a letter and an accent do.
    in_run[1:-2] |= in_run[2:-1]
    is_bound = in_run[1:] != in_run[:-1]
    is_bound[texts.offsets] = True
    bounds = np.flatnonzero(is_bound)
    segments = TextBuffer(texts.data, bounds).array()
    is_run = booleans(in_run[1:][bounds[:-1]])
    runs = segments.filter(is_run).dictionary_encode()
    folded_runs = pa.array([fold_characters(run) for run in runs.dictionary.to_pylist()], pa.large_string())
    folded = TextBuffer.of(pc.replace_with_mask(segments, is_run, folded_runs.take(runs.indices)))
    return TextBuffer(folded.data, folded.offsets[np.searchsorted(bounds, texts.offsets)])
