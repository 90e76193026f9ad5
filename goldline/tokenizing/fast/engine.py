"""What the fast engines have in common. The `tokenizers` library, whose ids they reproduce, is the *reference*."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from goldline.arrays import Flags, Indices, TextBuffer, offsets_from_lengths

RESTART_AFTER_BYTES = 128 << 20
"""gigatoken's cache of words grows without limit, so its tokenizer is recreated after this much text."""

_ASCII_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")


@dataclass(frozen=True)
class RaggedIds:
    """The token ids of several texts in one array. Text n has `ids[offsets[n] : offsets[n + 1]]`."""

    ids: NDArray[np.uint32]
    offsets: Indices

    def to_arrow(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), self.ids)

    def flag_ids_from(self, lowest_id: int) -> Flags:
        """Flag the texts that have this id or a higher one."""
        flags = np.zeros(len(self.offsets) - 1, bool)
        flags[np.searchsorted(self.offsets, np.flatnonzero(self.ids >= lowest_id), "right") - 1] = True
        return flags


class UnsupportedTokenizerError(Exception):
    """No fast engine can reproduce this tokenizer. The message says why."""


class Engine(Protocol):
    """A fast way to tokenize for one family of tokenizers. Its constructor may raise `UnsupportedTokenizerError`."""

    name: str
    """What the log calls it."""

    def encode(self, texts: TextBuffer) -> tuple[RaggedIds, Flags]:
        """Return the ids of the texts, and a flag for each text whose ids may differ from the reference's."""


class Gigatoken:
    """A tokenizer of the gigatoken library, made from a parsed `tokenizer.json`."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._json = json.dumps(config)
        self._start()

    def encode_pieces(self, texts: TextBuffer, boundaries: Indices) -> RaggedIds:
        """Cut the texts at these byte offsets, tokenize each piece separately, and return the ids of each text."""
        import awkward as ak

        if self._bytes_encoded > RESTART_AFTER_BYTES:
            self._start()
        self._bytes_encoded += len(texts.data)

        content = ak.contents.NumpyArray(texts.data, parameters={"__array__": "byte"})
        offsets = ak.index.Index64(boundaries)
        pieces = ak.contents.ListOffsetArray(offsets, content, parameters={"__array__": "bytestring"})
        encoded = self._tokenizer.encode_batch(ak.Array(pieces), parallel=False).layout
        text_offsets = np.asarray(encoded.offsets, np.int64)[np.searchsorted(boundaries, texts.offsets)]
        return RaggedIds(np.asarray(encoded.content.data), text_offsets)

    def _start(self) -> None:
        try:
            import gigatoken

            self._tokenizer = gigatoken.Tokenizer.from_json(self._json)
        except Exception as error:  # gigatoken raises no more specific class.
            raise UnsupportedTokenizerError(f"gigatoken says: {str(error).splitlines()[0]}") from error
        self._bytes_encoded = 0


def encode_with_reference(reference: Tokenizer, texts: pa.Array) -> pa.ListArray:
    """Return the reference's ids for each text, without adding special tokens."""
    encodings = reference.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
    id_lists = [encoding.ids for encoding in encodings]
    offsets = offsets_from_lengths(np.array([len(ids) for ids in id_lists], np.int64))
    return RaggedIds(np.fromiter(chain.from_iterable(id_lists), np.uint32, offsets[-1]), offsets).to_arrow()


def escape_pattern(text: str) -> str:
    """Return a pattern for Arrow's RE2 that matches exactly this text."""
    return _ASCII_PUNCTUATION.sub(r"\\\1", text)


def flag_matches(texts: TextBuffer, patterns: Sequence[str]) -> Flags:
    """Flag the texts that contain a match for any of these RE2 patterns."""
    if not patterns:
        return np.zeros(len(texts), bool)
    flags: Flags = pc.match_substring_regex(texts.array(), "|".join(patterns)).to_numpy(zero_copy_only=False)
    return flags
