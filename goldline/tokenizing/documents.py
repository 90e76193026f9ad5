"""Whole documents to token ids, which are always those that the `tokenizers` library gives.

A document's text stays text: the characters `<eos>` in it never become the end token.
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
from goldline.tokenizing.fast import Fast, Ragged, Unsupported
from goldline.tokenizing.vocabulary import TOKENIZER, Vocabulary

BATCH_BYTES = 1 << 20
CHECKED_TEXTS, CHECKED_CHARACTERS = 16, 2000
"""The sample of each shard on which the two engines are compared."""

FAST, REFERENCE = "gigatoken", "tokenizers"


class DocumentTokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        config, specials = json.loads(vocabulary.files[TOKENIZER]), vocabulary.special_tokens
        for token in config["added_tokens"]:
            token["special"] |= token["content"] in specials.values()
        self._json = json.dumps(config)
        self._reference: Tokenizer = Tokenizer.from_str(self._json)
        self._reference.encode_special_tokens = True
        self.size = max(self._reference.get_vocab().values()) + 1
        self.end = self._reference.token_to_id(specials["eos_token"])
        start = self._reference.token_to_id(specials.get("bos_token", specials["eos_token"]))
        self.start = None if start == self.end else start

    def encode(self, texts: TextBuffer, engines: Counter[str]) -> Iterator[pa.ListArray]:
        """A list of ids for each text, with no special token, a batch at a time.

        `engines` counts the texts that each one did.
        """
        fast = self._fast
        if isinstance(fast, Fast) and not self._agrees(fast, texts):
            fast = self._fast = "gigatoken differed from it on a sample"
        for batch in texts.batches(BATCH_BYTES):
            filled = np.diff(batch.offsets) > 0
            if isinstance(fast, str):
                engines[f"{REFERENCE} ({fast})"] += int(filled.sum())
                yield self._by_reference(batch.array())
                continue
            ragged, doubtful = fast.encode(batch)
            lists = _lists(ragged)
            engines.update({FAST: int((filled & ~doubtful).sum()), REFERENCE: int(doubtful.sum())})
            if doubtful.any():
                redone = self._by_reference(batch.array().filter(booleans(doubtful)))
                order = np.where(doubtful, len(batch) + np.cumsum(doubtful) - 1, np.arange(len(batch)))
                lists = pa.concat_arrays([lists, redone]).take(order)
            yield lists

    def decode(self, lists: pa.Array) -> list[str]:
        """Without special tokens."""
        sizes = offsets_from_lengths(pc.list_value_length(lists).to_numpy())
        each = (lists[start:stop].to_pylist() for start, stop in batch_ranges(sizes, BATCH_BYTES))
        return [text for some in each for text in self._reference.decode_batch(some)]

    @cached_property
    def _fast(self) -> Fast | str:
        """Or else why not."""
        try:
            return Fast(self._json)
        except Unsupported as why:
            return str(why)

    def _by_reference(self, texts: pa.Array) -> pa.Array:
        each = [one.ids for one in self._reference.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)]
        offsets = offsets_from_lengths(np.array([len(ids) for ids in each], np.int64))
        return _lists(Ragged(np.fromiter(chain.from_iterable(each), np.uint32, offsets[-1]), offsets))

    def _agrees(self, fast: Fast, texts: TextBuffer) -> bool:
        filled = np.flatnonzero(np.diff(texts.offsets))
        chosen = texts.array().take(filled[:: max(len(filled) // CHECKED_TEXTS, 1)]).to_pylist()
        middles = [text[max(len(text) - CHECKED_CHARACTERS, 0) // 2 :][:CHECKED_CHARACTERS] for text in chosen]
        sample = pa.array(middles, pa.string())
        ragged, doubtful = fast.encode(TextBuffer.of(sample))
        sure = booleans(~doubtful)
        return bool(_lists(ragged).filter(sure).equals(self._by_reference(sample.filter(sure))))


def _lists(ragged: Ragged) -> pa.ListArray:
    return pa.ListArray.from_arrays(ragged.offsets.astype(np.int32), ragged.ids)
