"""Fold a column of texts at once, with the results that `goldline.schemas.folding` gives for each of them.

The columns have no nulls.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, TextBuffer, booleans
from goldline.kinds.decisions.distinct import map_distinct, map_where
from goldline.matching.exact import fold_texts
from goldline.schemas.folding import SMALL_NUMERALS, fold, fold_keeping_numbers, remove_punctuation

_CONTEXT = "aa"
"""Two letters replace the word before or after a gap, because no rule of `remove_punctuation` looks further."""
_FIRST_BYTE_OF_DOT_ABOVE = 0xCC


def fold_column(texts: pa.Array) -> pa.Array:
    """Return `fold` of each text."""
    return fold_texts(TextBuffer.of(texts)).array().cast(pa.string())


def fold_column_keeping_numbers(texts: pa.Array) -> pa.Array:
    """Return `fold_keeping_numbers` of each text."""
    has_numeral = pc.match_substring_regex(texts, f"[{SMALL_NUMERALS}]")
    return map_where(fold_keeping_numbers, texts, has_numeral, fold_column(texts))


def fold_column_loosely(texts: pa.Array) -> pa.Array:
    """Return `fold_loosely` of each text.

    The texts are cut into runs of plain words, which stay as they are, and the *gaps* between those, such as `, ` or
    `'t `. Most gaps are common, and the punctuation is removed only once from each distinct one.
    """
    folded = TextBuffer.of(fold_column_keeping_numbers(texts))
    is_text_edge = np.zeros(len(folded.data) + 1, bool)
    is_text_edge[folded.offsets] = True
    is_plain = _find_plain_words(folded, is_text_edge)
    is_bound = is_text_edge.copy()
    is_bound[1:-1] |= is_plain[1:] != is_plain[:-1]
    bounds = np.flatnonzero(is_bound)
    segments = TextBuffer(folded.data, bounds).array().cast(pa.string())

    is_gap = ~is_plain[bounds[:-1]]
    before, after = (
        pc.if_else(booleans(is_text_edge[ends[is_gap]]), "", _CONTEXT) for ends in (bounds[:-1], bounds[1:])
    )
    gaps = pc.binary_join_element_wise(before, segments.filter(booleans(is_gap)), after, "")
    joined = TextBuffer.of(pc.replace_with_mask(segments, booleans(is_gap), map_distinct(_fold_gap, gaps)))
    loose = TextBuffer(joined.data, joined.offsets[np.searchsorted(bounds, folded.offsets)])
    # A text of nothing but punctuation keeps it.
    return map_where(fold, texts, booleans(np.diff(loose.offsets) == 0), loose.array().cast(pa.string()))


def _find_plain_words(folded: TextBuffer, is_text_edge: Flags) -> Flags:
    """Return which bytes are in a run of two or more ASCII letters, or are the one space between two such runs."""
    data = folded.data
    is_letter = (data >= ord("a")) & (data <= ord("z"))
    # A dot above is removed only after an `i`, so that letter has to be in the gap too.
    is_letter[:-1] &= (data[:-1] != ord("i")) | (data[1:] != _FIRST_BYTE_OF_DOT_ABOVE)
    starts_pair = is_letter[:-1] & is_letter[1:] & ~is_text_edge[1:-1]
    is_plain = np.zeros(len(data), bool)
    is_plain[:-1] = starts_pair
    is_plain[1:] |= starts_pair
    # A folded text neither starts nor ends with a space, so both neighbours of one are in its text.
    is_plain[1:-1] |= (data[1:-1] == ord(" ")) & is_plain[:-2] & is_plain[2:]
    return is_plain


def _fold_gap(gap_in_context: str) -> str:
    start = len(_CONTEXT) if gap_in_context.startswith(_CONTEXT) else 0
    stop = -len(_CONTEXT) if gap_in_context.endswith(_CONTEXT) else None
    return remove_punctuation(gap_in_context)[start:stop]
