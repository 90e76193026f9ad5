"""Tokenizing a column of texts with the fastest engine that is known to give the reference's ids."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from goldline.arrays import TextBuffer, booleans
from goldline.tokenizing.fast.byte_level import ByteLevelEngine
from goldline.tokenizing.fast.engine import Engine, UnsupportedTokenizerError, encode_with_reference
from goldline.tokenizing.fast.sentencepiece import SentencePieceEngine
from goldline.tokenizing.fast.wordpiece import WordPieceEngine

BATCH_BYTES = 1 << 20

SAMPLE_TEXTS = 16
"""The engine is compared with the reference on about this many texts of each shard."""
SAMPLE_CHARACTERS = 2000
"""They are compared on at most this many characters from the middle of each of those texts."""

REFERENCE_NAME = "tokenizers"


class BulkTokenizer:
    """Encodes many texts at once. The text of a token that is flagged as special is tokenized as ordinary text."""

    def __init__(self, tokenizer_json: str) -> None:
        self._tokenizer_json = tokenizer_json
        self._reference: Tokenizer = Tokenizer.from_str(tokenizer_json)
        self._reference.encode_special_tokens = True

    def encode(self, texts: TextBuffer, engine_counts: Counter[str]) -> Iterator[pa.ListArray]:
        """Yield a list of ids for each text, one batch of texts at a time. No special tokens are added.

        `engine_counts` is increased by the number of non-empty texts that each engine tokenized.
        """
        if not isinstance(self._engine_or_reason, str) and not self._agrees_on_sample(self._engine_or_reason, texts):
            self._engine_or_reason = f"{self._engine_or_reason.name} differed from it on a sample"
        engine_or_reason = self._engine_or_reason
        for batch in texts.batches(BATCH_BYTES):
            if isinstance(engine_or_reason, str):
                engine_counts[f"{REFERENCE_NAME} ({engine_or_reason})"] += int(np.count_nonzero(np.diff(batch.offsets)))
                yield encode_with_reference(self._reference, batch.array())
            else:
                yield self._encode_with_fallback(engine_or_reason, batch, engine_counts)

    @cached_property
    def _engine_or_reason(self) -> Engine | str:
        """The fast engine, or the reason why none can be used."""
        config = json.loads(self._tokenizer_json)
        model = config["model"]
        try:
            if model.get("type") == "WordPiece":
                return WordPieceEngine(config, self._reference)
            if model.get("type") == "BPE" and model.get("byte_fallback"):
                return SentencePieceEngine(config)
            return ByteLevelEngine(config)
        except UnsupportedTokenizerError as error:
            return str(error)

    def _encode_with_fallback(self, engine: Engine, batch: TextBuffer, engine_counts: Counter[str]) -> pa.Array:
        """Encode a batch with the fast engine, then use the reference for the texts on which the two may differ."""
        ragged_ids, may_differ = engine.encode(batch)
        id_lists = ragged_ids.to_arrow()
        is_non_empty = np.diff(batch.offsets) > 0
        engine_counts[engine.name] += int((is_non_empty & ~may_differ).sum())
        engine_counts[REFERENCE_NAME] += int(may_differ.sum())
        if not may_differ.any():
            return id_lists
        replacements = encode_with_reference(self._reference, batch.array().filter(booleans(may_differ)))
        # The replacements are appended after the fast results, and each text takes its ids from one part or the other.
        indices = np.where(may_differ, len(batch) + np.cumsum(may_differ) - 1, np.arange(len(batch)))
        return pa.concat_arrays([id_lists, replacements]).take(indices)

    def _agrees_on_sample(self, engine: Engine, texts: TextBuffer) -> bool:
        """Tell whether the engine gives the reference's ids on a sample of the texts, wherever it is expected to."""
        non_empty = np.flatnonzero(np.diff(texts.offsets))
        stride = max(len(non_empty) // SAMPLE_TEXTS, 1)
        sampled_texts = texts.array().take(non_empty[::stride]).to_pylist()
        sample = pa.array([_take_middle(text, SAMPLE_CHARACTERS) for text in sampled_texts], pa.string())
        ragged_ids, may_differ = engine.encode(TextBuffer.of(sample))
        must_agree = booleans(~may_differ)
        reference_ids = encode_with_reference(self._reference, sample.filter(must_agree))
        return bool(ragged_ids.to_arrow().filter(must_agree).equals(reference_ids))


def _take_middle(text: str, length: int) -> str:
    start = max(len(text) - length, 0) // 2
    return text[start : start + length]
