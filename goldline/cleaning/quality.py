"""What the Gopher and FineWeb rules measure. Their thresholds are in `goldline.schemas.cleaning`.

The rules are from appendix A of Rae et al., "Scaling Language Models" (2021), and section 3.6 of Penedo et al., "The
FineWeb Datasets" (2024).
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, partial

import numpy as np
import pyarrow.compute as pc

from goldline.arrays import Flags, Hashes, TextBuffer, strings
from goldline.cleaning import repetition
from goldline.cleaning.segments import DIGIT, LATIN_LETTER, Measures, SegmentedText, divide, is_one_of

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
SHORT_LINE_CHARACTERS = 30
_BULLETS = "•‣◦▪●-"
_SENTENCE_ENDS = ".!?‼⁇⁈⁉"


class Scope(IntEnum):
    """The documents for which a rule makes sense, from the widest scope to the narrowest."""

    ANY_SCRIPT = 0
    LATIN_SCRIPT = 1
    ENGLISH = 2


class MeasuredText(SegmentedText):
    """A batch of documents, with a method for each measure. Each returns one number for each document."""

    @cached_property
    def ngrams(self) -> repetition.NGrams:
        # With a reference cycle, every batch's arrays would stay in memory until the garbage collector's next pass.
        return repetition.NGrams(weakref.proxy(self))

    def count_words(self) -> Measures:
        return self.sum_by_document(self.tokens.documents, self.token_classes >= DIGIT)

    def mean_word_length(self) -> Measures:
        word_lengths = self.tokens.lengths * (self.token_classes >= DIGIT)
        return divide(self.sum_by_document(self.tokens.documents, word_lengths), self.count_words())

    def hashes_per_token(self) -> Measures:
        return divide(self._count("#"), self.token_counts)

    def ellipses_per_token(self) -> Measures:
        return divide(self._count("...") + self._count("…"), self.token_counts)

    def line_breaks_per_token(self) -> Measures:
        return divide(self._count("\n"), self.token_counts)

    def share_of_alphabetic_tokens(self) -> Measures:
        has_letter = self.token_classes >= LATIN_LETTER
        return divide(self.sum_by_document(self.tokens.documents, has_letter), self.token_counts)

    def count_stop_words(self) -> Measures:
        documents = self.tokens.documents
        occurs = [self.sum_by_document(documents[self.token_hashes == word]) > 0 for word in _hash_stop_words()]
        return np.asarray(np.sum(occurs, axis=0), np.float64)

    def share_of_bullet_lines(self) -> Measures:
        return self._share_of_lines(is_one_of(self.characters[self.lines.starts], _BULLETS))

    def share_of_ellipsis_lines(self) -> Measures:
        endings = self.characters.take(self.lines.stops[:, None] - np.arange(1, 4), mode="wrap")
        return self._share_of_lines((endings[:, 0] == ord("…")) | (endings == ord(".")).all(axis=1))

    def share_of_punctuated_lines(self) -> Measures:
        return self._share_of_lines(is_one_of(self.characters[self.lines.stops - 1], _SENTENCE_ENDS))

    def share_of_short_lines(self) -> Measures:
        return self._share_of_lines(self.lines.lengths <= SHORT_LINE_CHARACTERS)

    def share_of_duplicate_lines(self) -> Measures:
        return repetition.share_of_duplicates(self, self.lines)

    def share_of_duplicate_paragraphs(self) -> Measures:
        return repetition.share_of_duplicates(self, self.paragraphs)

    def share_in_duplicate_lines(self) -> Measures:
        return repetition.share_of_characters_in_duplicates(self, self.lines)

    def share_in_duplicate_paragraphs(self) -> Measures:
        return repetition.share_of_characters_in_duplicates(self, self.paragraphs)

    def share_in_top_ngram(self, size: int) -> Measures:
        return self.ngrams.share_in_most_frequent(size)

    def share_in_duplicate_ngrams(self, size: int) -> Measures:
        return self.ngrams.share_in_duplicates(size)

    def _count(self, text: str) -> Measures:
        return np.asarray(pc.count_substring(self.texts, text), np.float64)

    def _share_of_lines(self, flags: Flags) -> Measures:
        return divide(self.sum_by_document(self.lines.documents, flags), self.sum_by_document(self.lines.documents))


@dataclass(frozen=True)
class Rule:
    """A measure of a document. A rule whose key starts with `min_` or `max_` drops a document below or above it."""

    subject: str
    """What is measured, as the subject of a sentence."""
    measure: Callable[[MeasuredText], Measures]
    scope: Scope = Scope.ANY_SCRIPT


_WORD_COUNT = Rule("the number of words", MeasuredText.count_words, Scope.LATIN_SCRIPT)
_WORD_LENGTH = Rule("the mean length of a word", MeasuredText.mean_word_length, Scope.ENGLISH)

RULES = {
    "min_words": _WORD_COUNT,
    "max_words": _WORD_COUNT,
    "min_mean_word_length": _WORD_LENGTH,
    "max_mean_word_length": _WORD_LENGTH,
    "max_hashes": Rule("the ratio of # signs to words", MeasuredText.hashes_per_token),
    "max_ellipses": Rule("the ratio of ellipses to words", MeasuredText.ellipses_per_token),
    "max_bullet_lines": Rule("the share of lines that start with a bullet", MeasuredText.share_of_bullet_lines),
    "max_ellipsis_lines": Rule("the share of lines that end with an ellipsis", MeasuredText.share_of_ellipsis_lines),
    "min_alphabetic_words": Rule(
        "the share of words and symbols that have a letter", MeasuredText.share_of_alphabetic_tokens, Scope.ENGLISH
    ),
    "min_stop_words": Rule("the number of different stop words", MeasuredText.count_stop_words, Scope.ENGLISH),
    "max_duplicate_paragraphs": Rule("the share of repeated paragraphs", MeasuredText.share_of_duplicate_paragraphs),
    "max_duplicate_paragraph_characters": Rule(
        "the share of characters in repeated paragraphs", MeasuredText.share_in_duplicate_paragraphs
    ),
    "max_duplicate_lines": Rule("the share of repeated lines", MeasuredText.share_of_duplicate_lines),
    "max_duplicate_line_characters": Rule(
        "the share of characters in repeated lines", MeasuredText.share_in_duplicate_lines
    ),
    **{
        f"max_top_{size}gram": Rule(
            f"the share of characters in the most frequent {size}-gram",
            partial(MeasuredText.share_in_top_ngram, size=size),
        )
        for size in (2, 3, 4)
    },
    **{
        f"max_duplicate_{size}grams": Rule(
            f"the share of characters in repeated {size}-grams",
            partial(MeasuredText.share_in_duplicate_ngrams, size=size),
        )
        for size in range(5, 11)
    },
    "min_punctuated_lines": Rule(
        "the share of lines that end a sentence", MeasuredText.share_of_punctuated_lines, Scope.LATIN_SCRIPT
    ),
    "max_short_lines": Rule(
        f"the share of lines of up to {SHORT_LINE_CHARACTERS} characters",
        MeasuredText.share_of_short_lines,
        Scope.LATIN_SCRIPT,
    ),
    "max_line_breaks": Rule(
        "the ratio of line breaks to words", MeasuredText.line_breaks_per_token, Scope.LATIN_SCRIPT
    ),
}
"""Every rule, by the key that sets its threshold."""


@cache
def _hash_stop_words() -> Hashes:
    return SegmentedText(TextBuffer.of(strings(STOP_WORDS))).token_hashes
