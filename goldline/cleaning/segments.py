"""Find the words, lines and paragraphs of a batch of documents, with numpy operations on all its characters at once.

A *token* is a word or a punctuation mark, as in the tokenizers with which the published thresholds were chosen.
"Well-known, isn't it?" has the tokens `Well`, `-`, `known`, `,`, `isn`, `'t`, `it` and `?`.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldline.arrays import GOLDEN_RATIO_64, Bytes, Flags, Hashes, Indices, TextBuffer, mix_hashes, offsets_from_lengths

Measures: TypeAlias = NDArray[np.float64]
"""One number for each document."""
CodePoints: TypeAlias = NDArray[np.uint32]

BATCH_BYTES = 1 << 19
"""The arrays for this much text fit in a processor's cache."""

SPACE, SYMBOL, DIGIT, LATIN_LETTER, OTHER_LETTER = range(5)
_CLASS_PATTERNS = {
    SPACE: r"[\s\v\p{Z}\x{85}]",
    DIGIT: r"\p{N}",
    OTHER_LETTER: r"[\p{L}\p{M}]",
    LATIN_LETTER: r"[\p{Latin}\x{300}-\x{36F}]",
}
_LAST_LETTER = 0x3FFFF
"""Unicode has no letter, digit or space beyond this code point."""
_MIN_OTHER_SCRIPT_SHARE = 1 / 3
"""Text in another script often quotes names, addresses and code in Latin letters, so it need not be the majority."""


@dataclass(frozen=True)
class Spans:
    """Some parts of a batch's text, such as its lines, in order."""

    starts: Indices
    stops: Indices
    documents: Indices
    """The number of the document that each one is in."""

    @property
    def lengths(self) -> Indices:
        return self.stops - self.starts

    def merge(self, starts_group: Flags) -> "Spans":
        """Return one span for each run of these spans. A run starts at each span whose flag is set."""
        firsts = np.flatnonzero(starts_group)
        lasts = np.append(firsts, len(starts_group))[1:] - 1
        return Spans(self.starts[firsts], self.stops[lasts], self.documents[firsts])


class SegmentedText:
    """A batch of documents, as one array of characters. Each property is computed when a rule first needs it."""

    def __init__(self, texts: TextBuffer) -> None:
        self.texts = texts.array()
        self.document_lengths: Indices = pc.utf8_length(self.texts).to_numpy()
        # A line break after each document keeps its last token and line apart from the next document's first.
        joined = np.insert(texts.data, texts.offsets[1:], ord("\n")).tobytes()
        self.characters: CodePoints = np.frombuffer(joined.decode().encode("utf-32-le"), "<u4")
        self._offsets = offsets_from_lengths(self.document_lengths + 1)
        self._classes: Bytes = _class_table().take(self.characters, mode="clip")

    def __len__(self) -> int:
        return len(self.document_lengths)

    @cached_property
    def tokens(self) -> Spans:
        """The words and the punctuation marks."""
        is_visible = self._classes != SPACE
        is_boundary = np.append(is_visible[:1], is_visible[1:] != is_visible[:-1])
        is_boundary[self._find_boundaries_at_symbols()] = True
        boundaries = np.flatnonzero(is_boundary)
        starts_token = np.flatnonzero(is_visible[boundaries])
        starts = boundaries[starts_token]
        counts = np.diff(np.searchsorted(starts, self._offsets))
        return Spans(starts, boundaries[starts_token + 1], np.repeat(np.arange(len(self)), counts))

    @cached_property
    def token_classes(self) -> Bytes:
        """For each token, the highest class of its characters. That is `SYMBOL` if it has no letter or digit."""
        return np.maximum.reduceat(self._classes, self.tokens.starts)

    @cached_property
    def token_hashes(self) -> Hashes:
        return self.hash_spans(self.tokens)

    @cached_property
    def token_counts(self) -> Measures:
        return self.sum_by_document(self.tokens.documents)

    @cached_property
    def lines(self) -> Spans:
        """The lines that aren't blank, without the spaces at their ends."""
        starts_line = np.zeros(len(self.tokens.starts) + 1, bool)
        starts_line[np.searchsorted(self.tokens.starts, np.append(0, self._line_breaks))] = True
        return self.tokens.merge(starts_line[:-1])

    @cached_property
    def paragraphs(self) -> Spans:
        """The runs of lines between blank lines."""
        line_numbers = np.searchsorted(self._line_breaks, self.lines.starts)
        follows_blank_line = np.diff(line_numbers, prepend=-2) > 1
        return self.lines.merge(follows_blank_line | (np.diff(self.lines.documents, prepend=-1) > 0))

    @cached_property
    def is_latin(self) -> Flags:
        """Whether each document is written in the Latin script. One without any letters counts as Latin."""
        lengths, documents = self.tokens.lengths, self.tokens.documents
        in_other_script = self.sum_by_document(documents, lengths * (self.token_classes == OTHER_LETTER))
        in_any_script = self.sum_by_document(documents, lengths * (self.token_classes >= LATIN_LETTER))
        return in_other_script <= _MIN_OTHER_SCRIPT_SHARE * in_any_script

    def sum_by_document(self, documents: Indices, values: Indices | Flags | None = None) -> Measures:
        """Add up the values that belong to each document, or without values, count its entries."""
        return np.bincount(documents, values, minlength=len(self)).astype(np.float64)

    def hash_spans(self, spans: Spans) -> Hashes:
        """Return a hash of each span's text, which doesn't depend on where the span is."""
        _, inverse_powers = _powers(self._power_count)
        sums = self._prefix_sums[spans.stops] - self._prefix_sums[spans.starts]
        return mix_hashes(sums * inverse_powers[spans.starts])

    @property
    def _power_count(self) -> int:
        return max(len(self.characters), 2 * BATCH_BYTES)

    @cached_property
    def _prefix_sums(self) -> Hashes:
        """The running totals of a polynomial hash, from which any span's hash follows by one subtraction."""
        powers, _ = _powers(self._power_count)
        sums = np.zeros(len(self.characters) + 1, np.uint64)
        np.multiply(self.characters, powers[: len(self.characters)], out=sums[1:])
        return np.cumsum(sums, out=sums)

    @cached_property
    def _line_breaks(self) -> Indices:
        return np.flatnonzero(self.characters == ord("\n"))

    def _find_boundaries_at_symbols(self) -> Indices:
        """Return the positions before and after each symbol that is a token of its own, and not a part of a word."""
        # The text ends with a line break, so the index -1 finds a space, and the position after a symbol exists.
        positions = np.flatnonzero(self._classes == SYMBOL)
        symbols, before, after = self.characters[positions], self._classes[positions - 1], self._classes[positions + 1]
        is_inside_word = (before >= DIGIT) & (after >= DIGIT)
        is_in_name = is_inside_word & is_one_of(symbols, "._@&")
        is_in_number = (before == DIGIT) & (after == DIGIT) & is_one_of(symbols, ",:/")
        follows_single_letter = (before >= LATIN_LETTER) & (self._classes[positions - 2] < DIGIT)
        ends_initial = follows_single_letter & (symbols == ord(".")) & (self.characters[positions + 1] != ord("."))
        starts_contraction = is_inside_word & is_one_of(symbols, "'’")
        is_separate = ~(is_in_name | is_in_number | ends_initial | self._is_in_url(positions))
        can_repeat = is_one_of(symbols, ".-")  # An ellipsis or a dash is one token.
        splits_before = is_separate & ~(can_repeat & (self.characters[positions - 1] == symbols))
        splits_after = is_separate & ~(can_repeat & (self.characters[positions + 1] == symbols)) & ~starts_contraction
        return np.concatenate([positions[splits_before], positions[splits_after] + 1])

    def _is_in_url(self, positions: Indices) -> Flags:
        """Return which of these symbols are between a `://` and the next space."""
        colons = positions[self.characters[positions] == ord(":")]
        slashes = self.characters.take(colons[:, None] + [1, 2], mode="clip") == ord("/")
        url_starts = colons[slashes.all(axis=1)]
        if not len(url_starts):
            return np.zeros(len(positions), bool)
        spaces = np.flatnonzero(self._classes == SPACE)
        url_stops = np.append(0, spaces[np.searchsorted(spaces, url_starts)])
        return positions < url_stops[np.searchsorted(url_starts, positions, "right")]


def is_one_of(characters: CodePoints, choices: str) -> Flags:
    """Return which of the characters occur in `choices`."""
    return np.isin(characters, [ord(choice) for choice in choices])


def divide(numerators: Measures, denominators: Measures | Indices) -> Measures:
    """Divide two counts, with 0 as the result where the denominator is 0."""
    return numerators / np.maximum(denominators, 1)


@cache
def _class_table() -> Bytes:
    """Return the class of every code point up to `_LAST_LETTER`."""
    code_points = np.arange(_LAST_LETTER + 1, dtype="<u4")
    characters = pa.array(list(code_points.tobytes().decode("utf-32-le", errors="replace")), pa.string())
    table = np.full(len(code_points), SYMBOL, np.uint8)
    for character_class, pattern in _CLASS_PATTERNS.items():
        table[pc.match_substring_regex(characters, pattern).to_numpy(zero_copy_only=False)] = character_class
    return table


@lru_cache(maxsize=1)
def _powers(count: int) -> tuple[Hashes, Hashes]:
    """Return the first powers of the hash's base, and those of its inverse modulo 2^64."""
    inverse = pow(int(GOLDEN_RATIO_64), -1, 2**64)
    powers, inverse_powers = (np.full(count, base, np.uint64) for base in (GOLDEN_RATIO_64, inverse))
    return np.cumprod(powers, out=powers), np.cumprod(inverse_powers, out=inverse_powers)
