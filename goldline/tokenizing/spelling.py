"""Find the characters that a tokenizer can't spell, because it turns them into its unknown token or skips them."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers.pre_tokenizers import ByteLevel

from goldline.arrays import Indices, TextBuffer
from goldline.tokenizing.vocabulary import TOKENIZER_FILE, Vocabulary

_BATCH_BYTES = 1 << 18
_LOSSLESS_NORMALIZERS = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend")
"""These may change a character, but never remove one."""
_VALID_UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]


class SpellingChecker:
    """Checks texts against one tokenizer. It remembers what it found out about each character."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        config = json.loads(vocabulary.files[TOKENIZER_FILE])
        self._tokenizer = vocabulary.tokenizer()
        self._tokenizer.encode_special_tokens = True
        model = config["model"]
        unknown_token = model.get("unk_token")
        self.unknown_id: int | None = (
            self._tokenizer.token_to_id(unknown_token) if unknown_token else model.get("unk_id")
        )
        """The id that stands for whatever the tokenizer can't spell, or None if it has none."""
        delimiters = [vocabulary.special_tokens.get(role) for role in ("bos_token", "eos_token")]
        self.unknown_is_delimiter = self.unknown_id in map(self._tokenizer.token_to_id, filter(None, delimiters))
        """Whether that id also starts or ends texts, so that finding it in a row proves nothing."""
        self._suspect_bytes = _find_suspect_bytes(config, set(self._tokenizer.get_vocab(with_added_tokens=False)))
        self._spellable: set[str] = set()
        self._unspellable: set[str] = set()

    @property
    def spells_everything(self) -> bool:
        """Whether the tokenizer has a token for every byte, so that no text needs to be checked."""
        return self._suspect_bytes == []

    def find_unspellable(self, texts: pa.Array | pa.ChunkedArray) -> dict[int, list[str]]:
        """Return the characters that can't be spelled, in order of code point, by the index of each text with any."""
        found = {}
        start = 0
        for batch in TextBuffer.of(texts).batches(_BATCH_BYTES):
            for index in self._select_suspects(batch).tolist():
                text = batch.data[batch.offsets[index] : batch.offsets[index + 1]].tobytes().decode()
                if unspellable := self._filter_unspellable(set(text)):
                    found[start + index] = sorted(unspellable)
            start += len(batch)
        return found

    def _select_suspects(self, texts: TextBuffer) -> Indices:
        """Return the indices of the texts that have a byte without a token, or a character that can't be spelled."""
        data = texts.data.tobytes()
        if self._suspect_bytes is not None:
            present = [byte for byte in self._suspect_bytes if byte in data]
            positions = np.flatnonzero(np.isin(texts.data, present) if present else [])
        else:
            starts, _, code_points = texts.find_non_ascii()
            ascii_points = [byte for byte in range(0x80) if byte in data]
            characters = set(map(chr, ascii_points + np.unique(code_points).tolist()))
            unspellable = list(map(ord, self._filter_unspellable(characters)))
            positions = starts[np.isin(code_points, unspellable)]
            if unspellable_ascii := [point for point in unspellable if point < 0x80]:
                positions = np.append(positions, np.flatnonzero(np.isin(texts.data, unspellable_ascii)))
        return np.unique(texts.text_indices(positions))

    def _filter_unspellable(self, characters: set[str]) -> set[str]:
        """Return those of the characters that can't be spelled."""
        for character in characters - self._spellable - self._unspellable:
            (self._spellable if self._can_spell(character) else self._unspellable).add(character)
        return characters & self._unspellable

    def _can_spell(self, character: str) -> bool:
        ids = self._encode(character)
        if self.unknown_id in ids:
            return False
        if self._suspect_bytes is not None:
            return not set(character.encode()) & set(self._suspect_bytes)
        if not character.isspace():
            return bool(self._tokenizer.decode(ids, skip_special_tokens=False).strip(" \u2581"))
        # Many tokenizers only split words at whitespace. It is lost if it has no effect, though a space has.
        joined = self._encode("aa")
        return self._encode(f"a{character}a") != joined or self._encode("a a") == joined

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _find_suspect_bytes(config: dict[str, Any], tokens: set[str]) -> list[int] | None:
    """Return the bytes that a byte-level tokenizer has no token for, or None if any character may be a problem."""
    normalizers = _list_steps(config["normalizer"], "normalizers")
    if not all(step["type"] in _LOSSLESS_NORMALIZERS or step.get("content") for step in normalizers):
        return None
    pre_tokenizers = _list_steps(config["pre_tokenizer"], "pretokenizers")
    if any(step.get("behavior") == "Removed" for step in pre_tokenizers):
        return None
    if any(step["type"] == "ByteLevel" for step in pre_tokenizers) and "merges" in config["model"]:
        # The bytes that are printable in Latin-1 stand for themselves, and the others take the later symbols in order.
        alphabet = set(ByteLevel.alphabet())
        later_symbols = iter(sorted(symbol for symbol in alphabet if ord(symbol) > 0xFF))
        symbols = [chr(byte) if chr(byte) in alphabet else next(later_symbols) for byte in range(256)]
        return [byte for byte in _VALID_UTF8_BYTES if symbols[byte] not in tokens]
    if config["model"].get("byte_fallback") and all(f"<0x{byte:02X}>" in tokens for byte in _VALID_UTF8_BYTES):
        return []
    return None


def _list_steps(config: dict[str, Any] | None, sequence_key: str) -> list[dict[str, Any]]:
    """Return the steps of a normalizer or a pre-tokenizer, which may be one step or a nested sequence of them."""
    if config is None:
        return []
    if sequence_key not in config:
        return [config]
    return [step for member in config[sequence_key] for step in _list_steps(member, sequence_key)]
