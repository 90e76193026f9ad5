"""Tokenizing whole documents in bulk.

The ids are always those that the `tokenizers` library gives, which is called the *reference* here. The faster
gigatoken library does the work wherever it is known to give the same ids.

A document's text never produces a special token: the characters `<eos>` in it do not become the end token.
"""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from goldline.arrays import TextBuffer, batch_ranges, booleans, offsets_from_lengths
from goldline.tokenizing.fast import FastTokenizer, RaggedIds, UnsupportedTokenizerError
from goldline.tokenizing.vocabulary import TOKENIZER_FILE, Vocabulary

BATCH_BYTES = 1 << 20

SAMPLE_TEXTS = 16
"""The two engines are compared on about this many texts of each shard."""
SAMPLE_CHARACTERS = 2000
"""They are compared on at most this many characters from the middle of each of those texts."""

FAST_ENGINE = "gigatoken"
REFERENCE_ENGINE = "tokenizers"


class DocumentTokenizer:
    """Encodes and decodes many documents at once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        special_tokens = vocabulary.special_tokens
        config = json.loads(vocabulary.files[TOKENIZER_FILE])
        # `encode_special_tokens` protects only tokens that are flagged as special, and some files omit the flag.
        for token in config["added_tokens"]:
            token["special"] |= token["content"] in special_tokens.values()
        self._tokenizer_json = json.dumps(config)
        self._reference: Tokenizer = Tokenizer.from_str(self._tokenizer_json)
        self._reference.encode_special_tokens = True

        self.vocab_size = max(self._reference.get_vocab().values()) + 1
        """One more than the largest token id."""
        self.eos_id = self._reference.token_to_id(special_tokens["eos_token"])
        """The id of the EOS token."""
        bos_id = self._reference.token_to_id(special_tokens.get("bos_token", special_tokens["eos_token"]))
        self.bos_id = None if bos_id == self.eos_id else bos_id
        """The id of the BOS token, or None if there is none that differs from the EOS token."""

    def encode(self, texts: TextBuffer, engine_counts: Counter[str]) -> Iterator[pa.ListArray]:
        """Yield a list of ids for each text, one batch of texts at a time. No special tokens are added.

        `engine_counts` is increased by the number of non-empty texts that each engine tokenized.
        """
        if isinstance(self._fast_or_reason, FastTokenizer) and not self._engines_agree(self._fast_or_reason, texts):
            self._fast_or_reason = "gigatoken differed from it on a sample"
        fast_or_reason = self._fast_or_reason
        for batch in texts.batches(BATCH_BYTES):
            if isinstance(fast_or_reason, FastTokenizer):
                yield self._encode_with_fallback(fast_or_reason, batch, engine_counts)
            else:
                engine_counts[f"{REFERENCE_ENGINE} ({fast_or_reason})"] += int(np.count_nonzero(np.diff(batch.offsets)))
                yield self._encode_with_reference(batch.array())

    def decode(self, id_lists: pa.Array) -> list[str]:
        """Return the text of each list of ids, without special tokens."""
        offsets = offsets_from_lengths(pc.list_value_length(id_lists).to_numpy())
        texts: list[str] = []
        for start, stop in batch_ranges(offsets, BATCH_BYTES):
            texts += self._reference.decode_batch(id_lists[start:stop].to_pylist())
        return texts

    @cached_property
    def _fast_or_reason(self) -> FastTokenizer | str:
        """The fast tokenizer, or the reason why it can't be used."""
        try:
            return FastTokenizer(self._tokenizer_json)
        except UnsupportedTokenizerError as error:
            return str(error)

    def _encode_with_fallback(self, fast: FastTokenizer, batch: TextBuffer, engine_counts: Counter[str]) -> pa.Array:
        """Encode a batch with the fast engine, then use the reference for the texts on which the two may differ."""
        ragged_ids, may_differ = fast.encode(batch)
        id_lists = ragged_ids.to_arrow()
        is_non_empty = np.diff(batch.offsets) > 0
        engine_counts[FAST_ENGINE] += int((is_non_empty & ~may_differ).sum())
        engine_counts[REFERENCE_ENGINE] += int(may_differ.sum())
        if not may_differ.any():
            return id_lists
        replacements = self._encode_with_reference(batch.array().filter(booleans(may_differ)))
        # The replacements are appended after the fast results, and each text takes its ids from one part or the other.
        indices = np.where(may_differ, len(batch) + np.cumsum(may_differ) - 1, np.arange(len(batch)))
        return pa.concat_arrays([id_lists, replacements]).take(indices)

    def _encode_with_reference(self, texts: pa.Array) -> pa.Array:
        encodings = self._reference.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        id_lists = [encoding.ids for encoding in encodings]
        offsets = offsets_from_lengths(np.array([len(ids) for ids in id_lists], np.int64))
        return RaggedIds(np.fromiter(chain.from_iterable(id_lists), np.uint32, offsets[-1]), offsets).to_arrow()

    def _engines_agree(self, fast: FastTokenizer, texts: TextBuffer) -> bool:
        """Tell whether both engines give the same ids on a sample of the texts, wherever they are expected to."""
        non_empty = np.flatnonzero(np.diff(texts.offsets))
        stride = max(len(non_empty) // SAMPLE_TEXTS, 1)
        sampled_texts = texts.array().take(non_empty[::stride]).to_pylist()
        sample = pa.array([_take_middle(text, SAMPLE_CHARACTERS) for text in sampled_texts], pa.string())
        ragged_ids, may_differ = fast.encode(TextBuffer.of(sample))
        must_agree = booleans(~may_differ)
        reference_ids = self._encode_with_reference(sample.filter(must_agree))
        return bool(ragged_ids.to_arrow().filter(must_agree).equals(reference_ids))


def _take_middle(text: str, length: int) -> str:
    start = max(len(text) - length, 0) // 2
    return text[start : start + length]
