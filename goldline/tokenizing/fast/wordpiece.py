"""Fast WordPiece, which asks the reference for the ids of each distinct word only once.

BERT's normalizer treats each character by itself, and its pre-tokenizer splits at every space and punctuation mark. The
ids of a text are therefore those of its words, one after the other.
"""

import string
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from goldline.arrays import Flags, Indices, TextBuffer
from goldline.tokenizing.fast.engine import RaggedIds, UnsupportedTokenizerError, encode_with_reference

MAX_KNOWN_BYTES = 4 << 20
"""The known words are forgotten when they take more memory than this."""

_IS_SEPARATOR = np.isin(np.arange(256), list(f" \t\r\n{string.punctuation}".encode()))
"""Whether each byte separates words. Other whitespace doesn't count, because the normalizer removes some of it."""


class WordPieceEngine:
    """The engine for BERT's WordPiece. It takes a parsed `tokenizer.json`, and the reference that was made from it."""

    name = "tokenizers (word by word)"
    _known_words: pa.Array
    _known_ids: pa.ListArray

    def __init__(self, config: dict[str, Any], reference: Tokenizer) -> None:
        if config["normalizer"] and config["normalizer"]["type"] != "BertNormalizer":
            raise UnsupportedTokenizerError("it has a normalizer other than BERT's")
        if config["pre_tokenizer"] != {"type": "BertPreTokenizer"}:
            raise UnsupportedTokenizerError("it splits words in another way than BERT")
        if not all(token["special"] for token in config["added_tokens"]):
            raise UnsupportedTokenizerError("it has added tokens, which may span several words")
        self._reference = reference
        self._forget_words()

    def encode(self, texts: TextBuffer) -> tuple[RaggedIds, Flags]:
        """Return the ids of the texts. No text is flagged, since these are always the reference's ids."""
        boundaries = _find_word_boundaries(texts)
        words = TextBuffer(texts.data, boundaries).array().dictionary_encode()
        word_ids = self._look_up(words.dictionary).take(words.indices)
        text_offsets = word_ids.offsets.to_numpy()[np.searchsorted(boundaries, texts.offsets)]
        return RaggedIds(word_ids.values.to_numpy(), text_offsets.astype(np.int64)), np.zeros(len(texts), bool)

    def _look_up(self, words: pa.Array) -> pa.ListArray:
        """Return the ids of some distinct words, and remember those that are new."""
        if self._known_words.nbytes > MAX_KNOWN_BYTES:
            self._forget_words()
        # The shorter array is the one to build a hash table of.
        positions = pc.index_in(self._known_words, words)
        rows = np.full(len(words), -1)
        rows[positions.drop_null().to_numpy()] = pc.indices_nonzero(positions.is_valid()).to_numpy()
        is_new = rows < 0
        new_words = words.filter(is_new)
        rows[is_new] = len(self._known_words) + np.arange(len(new_words))
        self._known_words = pa.concat_arrays([self._known_words, new_words])
        self._known_ids = pa.concat_arrays([self._known_ids, encode_with_reference(self._reference, new_words)])
        return self._known_ids.take(rows)

    def _forget_words(self) -> None:
        self._known_words = pa.nulls(0, pa.large_string())
        self._known_ids = pa.nulls(0, pa.list_(pa.uint32()))


def _find_word_boundaries(texts: TextBuffer) -> Indices:
    """Return the byte offsets at which to cut the texts, so that each separator is a word of its own."""
    is_separator = _IS_SEPARATOR[texts.data]
    is_boundary = np.zeros(len(texts.data) + 1, bool)
    is_boundary[:-1] = is_separator
    is_boundary[1:] |= is_separator
    is_boundary[texts.offsets] = True
    return np.flatnonzero(is_boundary)
