"""Folded texts as hashes of their words, and of runs of words.

A word is a run of letters, marks and digits. In scripts that are written without spaces, each letter with
its marks is a word, and so is each symbol beyond ASCII, such as an emoji. All else only parts words.
"""

import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from goldline.arrays import GOLDEN_RATIO_64, Bytes, Hashes, Indices, TextBuffer, mix_hashes, offsets_from_lengths

_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI ", "THAI", "LAO", "KHMER", "MYANMAR"),
    *("TAI ", "NEW TAI", "BALINESE", "JAVANESE", "BUGINESE"),
)
"""How the names of those scripts' letters begin."""
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class _Role(IntEnum):
    UNSEEN = 0
    GAP = 1
    LETTER = 2
    MARK = 3
    WORD = 4


_roles = np.zeros(0x110000, np.uint8)
"""By code point, filled in as characters are met."""


def _role(char: str) -> _Role:
    category = unicodedata.category(char)
    if category[0] == "S" or category in ("Cn", "Co"):
        return _Role.WORD
    if category[0] == "L" and unicodedata.name(char, "CJK").startswith(_UNSPACED):
        return _Role.WORD
    return {"L": _Role.LETTER, "N": _Role.LETTER, "M": _Role.MARK}.get(category[0], _Role.GAP)


def _roles_of(points: NDArray[np.uint32]) -> Bytes:
    for point in np.unique(points[_roles[points] == _Role.UNSEEN]).tolist():
        _roles[point] = _role(chr(point))
    return _roles[points]


@dataclass(frozen=True)
class Grams:
    """Every run of a number of words, in each text."""

    hashes: Hashes
    owners: Indices
    """The text of each, in rising order."""
    firsts: Indices
    """The first word of each."""


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    starts: Indices
    stops: Indices
    counts: Indices
    """Of each text."""

    @classmethod
    def of(cls, texts: TextBuffer) -> Self:
        data = texts.data
        inside, parted = np.zeros(len(data) + 2, bool), np.zeros(len(data) + 1, bool)
        inside[1:-1] = (data - np.uint8(ord("a")) < 26) | (data - np.uint8(ord("0")) < 10) | (data >= 0x80)
        parted[texts.offsets] = True
        starts, stops, points = texts.beyond_ascii()
        roles = _roles_of(points)
        gaps = roles == _Role.GAP
        for step in range(4):
            inside[1 + np.minimum(starts[gaps] + step, stops[gaps] - 1)] = False
        alone = roles == _Role.WORD
        parted[stops[alone]] = True
        parted[starts[roles == _Role.MARK]] = False
        parted[starts[alone]] = parted[texts.offsets] = True
        joined = inside[:-1] & inside[1:] & ~parted
        starts, stops = np.flatnonzero(inside[1:] & ~joined), np.flatnonzero(inside[:-1] & ~joined)
        return cls(_hashes(data, starts, stops), starts, stops, np.diff(np.searchsorted(starts, texts.offsets)))

    def grams(self, size: int) -> Grams:
        count = max(len(self.hashes) - size + 1, 0)
        hashes = self.hashes[:count].copy()
        for step in range(1, size):
            hashes *= GOLDEN_RATIO_64
            hashes += self.hashes[step : step + count]
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        firsts = np.flatnonzero(owners[:count] == owners[size - 1 :])
        return Grams(mix_hashes(hashes[firsts]), owners[firsts], firsts)


def _hashes(data: Bytes, starts: Indices, stops: Indices) -> Hashes:
    """Words are read eight bytes at a time, which is once for most of them."""
    eights = np.ndarray((len(data) + 1,), "<u8", np.concatenate([data, np.zeros(8, np.uint8)]), strides=(1,))
    lengths = stops - starts
    hashes = mix_hashes(eights[starts] & _LOW_BYTES[np.minimum(lengths, 8)])
    long = np.flatnonzero(lengths > 8)
    more = (lengths[long] - 1) // 8
    bounds, owners = offsets_from_lengths(more), np.repeat(long, more)
    skipped = 8 * (np.arange(len(owners)) - np.repeat(bounds[:-1], more) + 1)
    rest = eights[starts[owners] + skipped] & _LOW_BYTES[np.minimum(lengths[owners] - skipped, 8)]
    hashes[long] += np.add.reduceat(mix_hashes(mix_hashes(rest) + skipped.view(np.uint64)), bounds[:-1])
    return hashes
