"""Fast SentencePiece-style BPE with gigatoken, together with checks for where it may differ from the reference.

Such a tokenizer writes each space as `▁`, may put one before the text, and spells an unknown character with byte tokens
such as `<0xE2>`. It uses no Unicode tables. A text is flagged for the reference in two cases:

- It needs a byte token that the vocabulary lacks. gigatoken would skip the byte, where the reference writes `<unk>`.
- It contains an added token that gigatoken might match differently.
"""

import re
from typing import Any

from goldline.arrays import Flags, TextBuffer
from goldline.tokenizing.fast.engine import (
    Gigatoken,
    RaggedIds,
    UnsupportedTokenizerError,
    escape_pattern,
    flag_matches,
)

_SPACE_MARK = "\u2581"
_EITHER_SPACE = f"[ {_SPACE_MARK}]"
_BYTE_TOKEN = re.compile("<0x..>")

_UNSUPPORTED_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
_PREPEND_MARK = {"type": "Prepend", "prepend": _SPACE_MARK}
_REPLACE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE_MARK}
_SUPPORTED_NORMALIZERS: list[list[object]] = [[], [_REPLACE_SPACES], [_PREPEND_MARK, _REPLACE_SPACES]]
_SPLIT_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
"""Gemma's pre-tokenizer. It does nothing, because the normalizer has replaced every space."""


class SentencePieceEngine:
    """The engine for BPE with byte fallback. It takes a parsed `tokenizer.json`, which it modifies."""

    name = "gigatoken"

    def __init__(self, config: dict[str, Any]) -> None:
        _check_model(config["model"])
        _check_handling_of_spaces(config)

        # Gemma's line breaks are added tokens, so leaving all added tokens to the reference would leave it most texts.
        added_tokens = config["added_tokens"]
        plain_tokens = [token for token in added_tokens if _is_matched_plainly(token)]
        # The reference leaves the text of a special token as it is, but then also overlooks tokens that overlap it.
        self._flagged_patterns = [
            _make_pattern(token)
            for token in added_tokens
            if not _is_matched_plainly(token) and (plain_tokens or not token["special"])
        ]

        # Bytes that have no token get ids beyond the real vocabulary, by which a text that needs one is recognized.
        vocab = config["model"]["vocab"]
        self._vocab_size = max([*vocab.values(), *(token["id"] for token in added_tokens)]) + 1
        missing_bytes = sorted({f"<0x{byte:02X}>" for byte in range(256)} - set(vocab))
        vocab.update({byte: self._vocab_size + index for index, byte in enumerate(missing_bytes)})

        self._gigatoken = Gigatoken(config | {"added_tokens": plain_tokens, "post_processor": None})

    def encode(self, texts: TextBuffer) -> tuple[RaggedIds, Flags]:
        """Return the ids of the texts, and a flag for each text whose ids may differ from the reference's."""
        ragged_ids = self._gigatoken.encode_pieces(texts, texts.offsets)
        return ragged_ids, ragged_ids.flag_ids_from(self._vocab_size) | flag_matches(texts, self._flagged_patterns)


def _check_model(model: dict[str, Any]) -> None:
    for option in _UNSUPPORTED_BPE_OPTIONS:
        if model.get(option):
            raise UnsupportedTokenizerError(f"it sets {option}")
    # gigatoken doesn't tell the byte token <0x41> from the token A in a merge.
    byte_tokens = set(filter(_BYTE_TOKEN.fullmatch, model["vocab"]))
    if not all(byte_tokens.isdisjoint([left, right, left + right]) for left, right in model["merges"]):
        raise UnsupportedTokenizerError("it merges byte tokens")


def _check_handling_of_spaces(config: dict[str, Any]) -> None:
    """Raise unless the normalizer and the pre-tokenizer do no more than mark spaces, and perhaps split at them."""
    normalizer = config["normalizer"]
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    if steps not in _SUPPORTED_NORMALIZERS:
        raise UnsupportedTokenizerError("its normalizer does more than mark spaces")
    pre_tokenizer = config["pre_tokenizer"]
    does_nothing = pre_tokenizer is None or (pre_tokenizer == _SPLIT_AT_SPACES and _REPLACE_SPACES in steps)
    if not does_nothing and (pre_tokenizer["type"], pre_tokenizer.get("replacement")) != ("Metaspace", _SPACE_MARK):
        raise UnsupportedTokenizerError("it splits words in a way that gigatoken doesn't")


def _is_matched_plainly(token: dict[str, Any]) -> bool:
    """Tell whether the reference matches an added token wherever its exact text occurs, and matches nothing else."""
    return not any(token[option] for option in ("special", "normalized", "lstrip", "rstrip", "single_word"))


def _make_pattern(token: dict[str, Any]) -> str:
    """Return an RE2 pattern that matches every text in which the reference may find an added token."""
    pattern = escape_pattern(token["content"])
    return re.sub(_EITHER_SPACE, _EITHER_SPACE, pattern) if token["normalized"] else pattern
