"""Tokenizing rendered conversations in bulk, and finding the tokens of spans of their text.

Each text is tokenized whole, as transformers does it, so no token depends on where a span starts. As there, a token
belongs to a span if any of its characters does.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Tokenizer

from goldline.arrays import TextBuffer, count_shared_prefix, offsets_from_lengths
from goldline.tokenizing.fast.byte_level import ByteLevelEngine
from goldline.tokenizing.fast.engine import UnsupportedTokenizerError
from goldline.tokenizing.vocabulary import TOKENIZER_FILE, Vocabulary
from goldline.tokenizing.windows import Span

FAST_FROM_CHARACTERS = 500_000
"""Less text than this is left to the `tokenizers` library, since gigatoken takes longer to load than it saves."""

_SAMPLE_TEXTS = 4
"""The two libraries are compared on about this many texts of each batch."""


@dataclass(frozen=True)
class MarkedText:
    """A text from the chat template, and some spans of its characters."""

    text: str
    spans: Sequence[Span]


@dataclass(frozen=True)
class MarkedIds:
    """The token ids of a `MarkedText`, and its spans as spans of tokens."""

    ids: NDArray[np.uint32]
    spans: list[Span]

    def equals(self, other: Self) -> bool:
        return self.spans == other.spans and np.array_equal(self.ids, other.ids)


class SpanTokenizer:
    """Tokenizes many marked texts at once, with gigatoken wherever that gives the ids of the `tokenizers` library."""

    def __init__(self, vocabulary: Vocabulary, encode_shielded: Callable[[str], list[int]], escape: str) -> None:
        """Create the tokenizer. A text that has the `escape` character is tokenized by `encode_shielded`."""
        self._tokenizer = vocabulary.tokenizer()
        self._tokenizer.post_processor = None  # It may trim spaces from the offsets of tokens.
        self._tokenizer_json = vocabulary.files[TOKENIZER_FILE]
        self._encode_shielded = encode_shielded
        self._escape = escape
        self._uses_fast = False

    def encode(self, texts: Sequence[MarkedText]) -> list[MarkedIds]:
        """Return the ids and the spans of each text."""
        self._uses_fast |= sum(len(marked.text) for marked in texts) >= FAST_FROM_CHARACTERS
        plain = {index: marked for index, marked in enumerate(texts) if self._escape not in marked.text}
        results = self._encode_fast(plain) if self._uses_fast else {}
        return [results.get(index) or self._encode_one(marked) for index, marked in enumerate(texts)]

    def _encode_fast(self, texts: Mapping[int, MarkedText]) -> dict[int, MarkedIds]:
        """Return gigatoken's results that can be trusted, by index. One wrong result in a sample discards them all."""
        if not texts or self._fast is None:
            return {}
        encoded = zip(texts, self._fast.encode(list(texts.values())), strict=True)
        results = {index: result for index, result in encoded if result}
        sample = list(results)[:: max(len(results) // _SAMPLE_TEXTS, 1)]
        return results if all(results[index].equals(self._encode_one(texts[index])) for index in sample) else {}

    def _encode_one(self, marked: MarkedText) -> MarkedIds:
        if self._escape in marked.text:
            return self._encode_with_escapes(marked)
        encoding = self._tokenizer.encode(marked.text, add_special_tokens=False)
        offsets = encoding.offsets
        spans = [
            (bisect_right(offsets, start, key=itemgetter(1)), bisect_left(offsets, stop, key=itemgetter(0)))
            for start, stop in marked.spans
        ]
        return MarkedIds(np.array(encoding.ids, np.uint32), spans)

    def _encode_with_escapes(self, marked: MarkedText) -> MarkedIds:
        """Tokenize a shielded text. Its tokens have no offsets, so a span is found by tokenizing the text before it."""
        ids = self._encode_shielded(marked.text)
        spans = []
        for start, stop in marked.spans:
            before, through = self._encode_shielded(marked.text[:start]), self._encode_shielded(marked.text[:stop])
            shared = count_shared_prefix(ids, through)
            spans.append((count_shared_prefix(ids, before), shared + (shared < len(through))))
        return MarkedIds(np.array(ids, np.uint32), spans)

    @cached_property
    def _fast(self) -> "_FastSpanTokenizer | None":
        try:
            return _FastSpanTokenizer(self._tokenizer, self._tokenizer_json)
        except UnsupportedTokenizerError:
            return None


class _FastSpanTokenizer:
    """Cuts texts at the added tokens, and gives the rest to gigatoken. Spans are found from the bytes of the tokens."""

    def __init__(self, tokenizer: Tokenizer, tokenizer_json: str) -> None:
        added_tokens = tokenizer.get_added_tokens_decoder()
        depends_on_context = any(token.lstrip or token.rstrip or token.single_word for token in added_tokens.values())
        if not added_tokens or depends_on_context:
            raise UnsupportedTokenizerError("its added tokens are not matched as plain text")
        self._engine = ByteLevelEngine(json.loads(tokenizer_json))
        self._added_ids = {token.content: token_id for token_id, token in added_tokens.items()}
        longest_first = sorted(self._added_ids, key=len, reverse=True)
        self._added_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

        # A byte-level token has one character for each byte. The spare entries are for bytes that have no token.
        vocabulary = tokenizer.get_vocab()
        self._token_bytes = np.ones(max(vocabulary.values()) + 1 + 256, np.int64)
        self._token_bytes[list(vocabulary.values())] = list(map(len, vocabulary))
        self._token_bytes[list(self._added_ids.values())] = [len(text.encode()) for text in self._added_ids]

    def encode(self, texts: Sequence[MarkedText]) -> list[MarkedIds | None]:
        """Return the ids and the spans of each text, or None for a text that the two libraries may differ on."""
        pieces: list[str] = []
        added_ids: list[int] = []
        piece_counts = []
        for marked in texts:
            parts = self._added_pattern.split(marked.text)
            pieces += parts[::2]
            added_ids += map(self._added_ids.__getitem__, parts[1::2])
            piece_counts.append(len(parts) // 2 + 1)
        ragged, may_differ = self._engine.encode(TextBuffer.of(pa.array(pieces, pa.large_string())))

        # An added token follows every piece but the last of each text.
        first_pieces = offsets_from_lengths(np.array(piece_counts))
        ids = np.insert(ragged.ids, np.delete(ragged.offsets[1:], first_pieces[1:] - 1), added_ids)
        first_tokens = ragged.offsets[first_pieces] + first_pieces - np.arange(len(first_pieces))
        byte_offsets = offsets_from_lengths(self._token_bytes[ids])

        span_counts = [len(marked.spans) for marked in texts]
        byte_spans = np.array([span for marked in texts for span in _to_byte_spans(marked)], np.int64).reshape(-1, 2)
        # Spans are looked up among the tokens of all texts, and then counted from their own text's first token.
        origins = np.repeat(first_tokens[:-1], span_counts)
        byte_spans += byte_offsets[origins, None]
        starts = np.searchsorted(byte_offsets, byte_spans[:, 0], "right") - 1 - origins
        stops = np.searchsorted(byte_offsets, byte_spans[:, 1], "left") - origins
        spans = iter(zip(starts.tolist(), stops.tolist(), strict=True))

        results: list[MarkedIds | None] = []
        text_may_differ = np.logical_or.reduceat(may_differ, first_pieces[:-1]).tolist()
        for index, span_count in enumerate(span_counts):
            text_ids = ids[first_tokens[index] : first_tokens[index + 1]]
            result = MarkedIds(text_ids, [next(spans) for _ in range(span_count)])
            results.append(None if text_may_differ[index] else result)
        return results


def _to_byte_spans(marked: MarkedText) -> Sequence[Span]:
    text = marked.text
    if text.isascii():
        return marked.spans
    return [(len(text[:start].encode()), len(text[:stop].encode())) for start, stop in marked.spans]
