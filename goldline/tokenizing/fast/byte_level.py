"""Fast byte-level BPE with gigatoken, together with checks for where it may differ from the `tokenizers` library.

`tokenizers` is the reference. The two libraries can differ in three ways, and a text that any of them could affect is
flagged, so that the caller tokenizes it with the reference instead:

- They know different versions of Unicode, so they may classify or normalize a new character differently.
- gigatoken always turns the text of an added token into that token. It is therefore given no added tokens.
- gigatoken needs a token for every byte, whereas the reference skips a byte that has none.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from goldline.arrays import Flags, TextBuffer
from goldline.tokenizing.fast.engine import (
    Gigatoken,
    RaggedIds,
    UnsupportedTokenizerError,
    escape_pattern,
    flag_matches,
)

_REFERENCE_UNICODE_VERSION = 16
_RECATEGORIZED_CHARACTERS = "\u0295\U0001171e"
"""Characters whose category has changed since Unicode 14, the oldest version that a supported Python may have."""
_CASE_FOLDED_TO_ASCII = "\u017f\u212a"
"""The long s and the kelvin sign, which match ASCII letters in a case-insensitive pattern."""

_UNSUPPORTED_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
_NFC_NORMALIZER = {"type": "NFC"}
_EMPTY_NORMALIZER = {"type": "Sequence", "normalizers": []}
_DIGIT_SPLITTER = {"type": "Digits", "individual_digits": True}


@dataclass(frozen=True)
class _PreTokenization:
    """How a tokenizer's splitting of text into words is reproduced."""

    config: dict[str, Any]
    """The pre-tokenizer to give gigatoken."""
    isolates_digits: bool
    """Whether each digit is a word of its own. gigatoken can't do that, so texts are cut around digits beforehand."""


class ByteLevelEngine:
    """The engine for byte-level BPE. It takes a parsed `tokenizer.json`, which it modifies."""

    name = "gigatoken"

    def __init__(self, config: dict[str, Any]) -> None:
        _check_supported(config)
        self._normalizes_to_nfc = config["normalizer"] == _NFC_NORMALIZER
        pre_tokenization = _adapt_pre_tokenizer(config["pre_tokenizer"] or {})
        self._isolates_digits = pre_tokenization.isolates_digits

        # The reference matches ordinary added tokens in a text, but not special ones.
        added_tokens = [token["content"] for token in config["added_tokens"] if not token["special"]]
        self._added_token_patterns = list(map(escape_pattern, added_tokens))

        # Bytes that have no token get ids beyond the real vocabulary, by which a text that contains one is recognized.
        vocab = config["model"]["vocab"]
        self._vocab_size = max(vocab.values()) + 1
        missing_bytes = sorted(set(ByteLevel.alphabet()) - set(vocab))
        vocab.update({byte: self._vocab_size + index for index, byte in enumerate(missing_bytes)})

        config.update(added_tokens=[], normalizer=None, post_processor=None, pre_tokenizer=pre_tokenization.config)
        self._gigatoken = Gigatoken(config)

    def encode(self, texts: TextBuffer) -> tuple[RaggedIds, Flags]:
        """Return the ids of the texts, and a flag for each text whose ids may differ from the reference's."""
        starts, stops, code_points = texts.find_non_ascii()
        distinct_points = np.unique(code_points).tolist()
        boundaries = texts.offsets
        if self._isolates_digits:
            # Bytes below "0" wrap around in the subtraction, so one comparison finds the ASCII digits.
            digits = np.flatnonzero(texts.data - np.uint8(ord("0")) < 10)
            is_numeral = np.isin(code_points, [point for point in distinct_points if _is_numeral(point)])
            cuts = [boundaries, digits, digits + 1, starts[is_numeral], stops[is_numeral]]
            boundaries = np.sort(np.concatenate(cuts))
        ragged_ids = self._gigatoken.encode_pieces(texts, boundaries)

        may_differ = ragged_ids.flag_ids_from(self._vocab_size) | flag_matches(texts, self._added_token_patterns)
        is_unsafe = np.isin(code_points, [point for point in distinct_points if _is_unsafe_character(point)])
        may_differ[texts.text_indices(starts[is_unsafe])] = True
        if self._normalizes_to_nfc:
            # gigatoken is given no normalizer, which is right only for texts that are normalized already.
            for index in np.unique(texts.text_indices(starts)).tolist():
                may_differ[index] |= not unicodedata.is_normalized("NFC", texts.array()[index].as_py())
        return ragged_ids, may_differ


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
