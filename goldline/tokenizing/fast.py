"""Fast byte-level BPE with gigatoken, together with checks for where it may differ from the `tokenizers` library.

`tokenizers` is the reference. The two libraries can differ in three ways, and a text that any of them could affect is
flagged, so that the caller tokenizes it with the reference instead:

- They know different versions of Unicode, so they may classify or normalize a new character differently.
- gigatoken always turns the text of an added token into that token. It is therefore given no added tokens.
- gigatoken needs a token for every byte, whereas the reference skips a byte that has none.
"""

import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

from goldline.arrays import Flags, Indices, TextBuffer

RESTART_AFTER_BYTES = 128 << 20
"""gigatoken's cache of words grows without limit, so its tokenizer is recreated after this much text."""

_REFERENCE_UNICODE_VERSION = 16
_RECATEGORIZED_CHARACTERS = "\u0295\U0001171e"
"""Characters whose category has changed since Unicode 14, the oldest version that a supported Python may have."""
_CASE_FOLDED_TO_ASCII = "\u017f\u212a"
"""The long s and the kelvin sign, which match ASCII letters in a case-insensitive pattern."""

_UNSUPPORTED_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
_NFC_NORMALIZER = {"type": "NFC"}
_EMPTY_NORMALIZER = {"type": "Sequence", "normalizers": []}
_DIGIT_SPLITTER = {"type": "Digits", "individual_digits": True}
_ASCII_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")


@dataclass(frozen=True)
class RaggedIds:
    """The token ids of several texts in one array. Text n has `ids[offsets[n] : offsets[n + 1]]`."""

    ids: NDArray[np.uint32]
    offsets: Indices

    def to_arrow(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), self.ids)


@dataclass(frozen=True)
class _PreTokenization:
    """How a tokenizer's splitting of text into words is reproduced."""

    config: dict[str, Any]
    """The pre-tokenizer to give gigatoken."""
    isolates_digits: bool
    """Whether each digit is a word of its own. gigatoken can't do that, so texts are cut around digits beforehand."""


class UnsupportedTokenizerError(Exception):
    """gigatoken can't reproduce this tokenizer. The message says why."""


class FastTokenizer:
    """A gigatoken tokenizer, made from a `tokenizer.json`. Raises `UnsupportedTokenizerError` if that can't be done."""

    def __init__(self, tokenizer_json: str) -> None:
        config = json.loads(tokenizer_json)
        _check_supported(config)
        self._normalizes_to_nfc = config["normalizer"] == _NFC_NORMALIZER
        pre_tokenization = _adapt_pre_tokenizer(config["pre_tokenizer"] or {})
        self._isolates_digits = pre_tokenization.isolates_digits

        # The reference matches ordinary added tokens in a text, but not special ones. This pattern is for Arrow's RE2.
        added_tokens = [token["content"] for token in config["added_tokens"] if not token["special"]]
        self._added_token_pattern = "|".join(_ASCII_PUNCTUATION.sub(r"\\\1", token) for token in added_tokens)

        # Bytes that have no token get ids beyond the real vocabulary, by which a text that contains one is recognized.
        vocab = config["model"]["vocab"]
        self._vocab_size = max(vocab.values()) + 1
        missing_bytes = sorted(set(ByteLevel.alphabet()) - set(vocab))
        vocab.update({byte: self._vocab_size + index for index, byte in enumerate(missing_bytes)})

        config.update(added_tokens=[], normalizer=None, post_processor=None, pre_tokenizer=pre_tokenization.config)
        self._engine_json = json.dumps(config)
        self._start_engine()

    def encode(self, texts: TextBuffer) -> tuple[RaggedIds, Flags]:
        """Return the ids of the texts, and a flag for each text whose ids may differ from the reference's."""
        if self._bytes_encoded > RESTART_AFTER_BYTES:
            self._start_engine()
        self._bytes_encoded += len(texts.data)

        starts, stops, code_points = texts.find_non_ascii()
        distinct_points = np.unique(code_points).tolist()
        boundaries = texts.offsets
        if self._isolates_digits:
            # Bytes below "0" wrap around in the subtraction, so one comparison finds the ASCII digits.
            digits = np.flatnonzero(texts.data - np.uint8(ord("0")) < 10)
            is_numeral = np.isin(code_points, [point for point in distinct_points if _is_numeral(point)])
            cuts = [boundaries, digits, digits + 1, starts[is_numeral], stops[is_numeral]]
            boundaries = np.sort(np.concatenate(cuts))
        ragged_ids = self._encode_pieces(texts, boundaries)

        may_differ = self._flag_missing_bytes(ragged_ids) | self._flag_added_tokens(texts)
        is_unsafe = np.isin(code_points, [point for point in distinct_points if _is_unsafe_character(point)])
        may_differ[texts.text_indices(starts[is_unsafe])] = True
        if self._normalizes_to_nfc:
            # gigatoken is given no normalizer, which is right only for texts that are normalized already.
            for index in np.unique(texts.text_indices(starts)).tolist():
                may_differ[index] |= not unicodedata.is_normalized("NFC", texts.array()[index].as_py())
        return ragged_ids, may_differ

    def _encode_pieces(self, texts: TextBuffer, boundaries: Indices) -> RaggedIds:
        """Cut the texts at these byte offsets, tokenize each piece separately, and return the ids of each text."""
        import awkward as ak

        content = ak.contents.NumpyArray(texts.data, parameters={"__array__": "byte"})
        offsets = ak.index.Index64(boundaries)
        pieces = ak.contents.ListOffsetArray(offsets, content, parameters={"__array__": "bytestring"})
        encoded = self._engine.encode_batch(ak.Array(pieces), parallel=False).layout
        text_offsets = np.asarray(encoded.offsets, np.int64)[np.searchsorted(boundaries, texts.offsets)]
        return RaggedIds(np.asarray(encoded.content.data), text_offsets)

    def _flag_missing_bytes(self, ragged_ids: RaggedIds) -> Flags:
        """Flag the texts that contain a byte for which the real vocabulary has no token."""
        flags = np.zeros(len(ragged_ids.offsets) - 1, bool)
        positions = np.flatnonzero(ragged_ids.ids >= self._vocab_size)
        flags[np.searchsorted(ragged_ids.offsets, positions, "right") - 1] = True
        return flags

    def _flag_added_tokens(self, texts: TextBuffer) -> Flags:
        """Flag the texts that contain an added token which is not special."""
        if not self._added_token_pattern:
            return np.zeros(len(texts), bool)
        matches = pc.match_substring_regex(texts.array(), self._added_token_pattern)
        flags: Flags = matches.to_numpy(zero_copy_only=False)
        return flags

    def _start_engine(self) -> None:
        try:
            import gigatoken

            self._engine = gigatoken.Tokenizer.from_json(self._engine_json)
        except Exception as error:  # gigatoken raises no more specific class.
            raise UnsupportedTokenizerError(f"gigatoken says: {str(error).splitlines()[0]}") from error
        self._bytes_encoded = 0


def _check_supported(config: dict[str, Any]) -> None:
    """Raise unless a parsed `tokenizer.json` is plain byte-level BPE, with no normalizer other than NFC."""
    model = config["model"]
    # Older files don't name the type of their model.
    is_bpe = model["type"] == "BPE" if "type" in model else "merges" in model
    if not is_bpe:
        raise UnsupportedTokenizerError("it is not BPE")
    if any(model.get(option) for option in _UNSUPPORTED_BPE_OPTIONS):
        raise UnsupportedTokenizerError("it is not plain byte-level BPE")
    if config["normalizer"] not in (None, _NFC_NORMALIZER, _EMPTY_NORMALIZER):
        raise UnsupportedTokenizerError("it has a normalizer other than NFC")


def _adapt_pre_tokenizer(config: dict[str, Any]) -> _PreTokenization:
    """Work out how to reproduce a pre-tokenizer with gigatoken. Raises `UnsupportedTokenizerError` if it can't be."""
    *earlier_steps, last_step = config.get("pretokenizers") or [config]
    if last_step.get("type") == "ByteLevel" and not last_step.get("add_prefix_space"):
        if last_step.get("use_regex", True):
            if earlier_steps in ([], [_DIGIT_SPLITTER]):
                return _PreTokenization(last_step, isolates_digits=bool(earlier_steps))
        # gigatoken rejects a `Split` step whose pattern it doesn't know, but it ignores the step's other options.
        elif earlier_steps and all(step.get("behavior") == "Isolated" and not step["invert"] for step in earlier_steps):
            return _PreTokenization(config, isolates_digits=False)
    raise UnsupportedTokenizerError("it splits words in a way that gigatoken doesn't")


def _is_numeral(code_point: int) -> bool:
    return unicodedata.category(chr(code_point)).startswith("N")


@cache
def _is_unsafe_character(code_point: int) -> bool:
    """Tell whether the two libraries may treat a character differently, as they may any that is new to Unicode."""
    character = chr(code_point)
    if int(unicodedata.unidata_version.split(".")[0]) <= _REFERENCE_UNICODE_VERSION:
        category = unicodedata.category(character)
    else:
        # This Python knows characters that the reference doesn't, and the only older table that it has is version 3.2.
        category = unicodedata.ucd_3_2_0.category(character)
    is_unassigned = category == "Cn"
    return is_unassigned or character in _RECATEGORIZED_CHARACTERS + _CASE_FOLDED_TO_ASCII
