"""Tokenizing whole documents in bulk.

The ids are always those that the `tokenizers` library gives. A document's text never produces a special token: the
characters `<eos>` in it do not become the end token.
"""

import json

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import batch_ranges, offsets_from_lengths
from goldline.tokenizing.fast.bulk import BATCH_BYTES, BulkTokenizer
from goldline.tokenizing.vocabulary import TOKENIZER_FILE, Vocabulary


class DocumentTokenizer(BulkTokenizer):
    """Encodes and decodes many documents at once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        special_tokens = vocabulary.special_tokens
        config = json.loads(vocabulary.files[TOKENIZER_FILE])
        # `encode_special_tokens` protects only tokens that are flagged as special, and some files omit the flag.
        for token in config["added_tokens"]:
            token["special"] |= token["content"] in special_tokens.values()
        super().__init__(json.dumps(config))

        self.vocab_size = max(self._reference.get_vocab().values()) + 1
        """One more than the largest token id."""
        self.eos_id = self._reference.token_to_id(special_tokens["eos_token"])
        """The id of the EOS token."""
        bos_id = self._reference.token_to_id(special_tokens.get("bos_token", special_tokens["eos_token"]))
        self.bos_id = None if bos_id == self.eos_id else bos_id
        """The id of the BOS token, or None if there is none that differs from the EOS token."""

    def decode(self, id_lists: pa.Array) -> list[str]:
        """Return the text of each list of ids, without special tokens."""
        offsets = offsets_from_lengths(pc.list_value_length(id_lists).to_numpy())
        texts: list[str] = []
        for start, stop in batch_ranges(offsets, BATCH_BYTES):
            texts += self._reference.decode_batch(id_lists[start:stop].to_pylist())
        return texts
