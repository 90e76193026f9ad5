"""gigatoken, for the texts on which it gives the reference's ids.

The two can differ in these ways, and a text that could meet one of them is left to the reference:

- They know different versions of Unicode, and so may class a new character differently, or normalize it.
- gigatoken always takes an added token's text for the token. It is given none of them.
- gigatoken needs a token for each byte, where the reference passes over a byte that has none.
"""

import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

from goldline.arrays import Flags, Indices, TextBuffer

RENEW_BYTES = 128 << 20
"""gigatoken's cache of words has no bound, so it is started anew after this much text."""

_RECLASSED = "\u0295\U0001171e"
"""Characters that have had another category since Unicode 14, which is the oldest that Python may know."""
_FOLD_TO_ASCII = "\u017f\u212a"
"""The long s and the kelvin sign, which match letters where a pattern ignores case."""
_NEWEST_SHARED = 16
"""The reference's version of Unicode."""


@dataclass(frozen=True)
class Ragged:
    """The ids of some texts, end to end."""

    ids: NDArray[np.uint32]
    offsets: Indices


class Unsupported(Exception):
    """gigatoken can't stand in for this tokenizer. The message says why."""


class Fast:
    def __init__(self, tokenizer_json: str) -> None:
        config = json.loads(tokenizer_json)
        model = config["model"]
        if model.get("type", "BPE" if "merges" in model else None) != "BPE":
            raise Unsupported("it is not BPE")
        if any(
            model.get(key) for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
        ):
            raise Unsupported("it is not plain byte-level BPE")
        if config["normalizer"] not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
            raise Unsupported("it has a normalizer other than NFC")
        self._composes = config["normalizer"] == {"type": "NFC"}
        self._parts_digits, splitter = _splitter(config["pre_tokenizer"] or {})
        plain = [token["content"] for token in config["added_tokens"] if not token["special"]]
        self._added = "|".join(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", content) for content in plain)
        self._size = max(model["vocab"].values()) + 1
        absent = sorted(set(ByteLevel.alphabet()) - set(model["vocab"]))
        model["vocab"] |= {char: self._size + number for number, char in enumerate(absent)}
        bare: dict[str, object] = {
            "added_tokens": [],
            "normalizer": None,
            "post_processor": None,
            "pre_tokenizer": splitter,
        }
        self._json = json.dumps(config | bare)
        self._renew()

    def encode(self, texts: TextBuffer) -> tuple[Ragged, Flags]:
        """The ids, and for each text whether they may differ from the reference's."""
        import awkward as ak

        if self._read > RENEW_BYTES:
            self._renew()
        self._read += len(texts.data)
        starts, stops, points = texts.beyond_ascii()
        distinct = np.unique(points).tolist()
        bounds = texts.offsets
        if self._parts_digits:
            digits = np.flatnonzero(texts.data - np.uint8(ord("0")) < 10)
            numbers = np.isin(points, [p for p in distinct if unicodedata.category(chr(p)).startswith("N")])
            bounds = np.sort(np.concatenate([bounds, digits, digits + 1, starts[numbers], stops[numbers]]))
        content = ak.contents.NumpyArray(texts.data, parameters={"__array__": "byte"})
        pieces = ak.contents.ListOffsetArray(ak.index.Index64(bounds), content, parameters={"__array__": "bytestring"})
        encoded = self._engine.encode_batch(ak.Array(pieces), parallel=False).layout
        offsets = np.asarray(encoded.offsets, np.int64)[np.searchsorted(bounds, texts.offsets)]
        ragged = Ragged(np.asarray(encoded.content.data), offsets)

        doubtful = np.zeros(len(texts), bool)
        doubtful[texts.owners(starts[np.isin(points, [p for p in distinct if _is_doubtful(p)])])] = True
        doubtful[np.searchsorted(offsets, np.flatnonzero(ragged.ids >= self._size), "right") - 1] = True
        if self._added:
            doubtful |= pc.match_substring_regex(texts.array(), self._added).to_numpy(zero_copy_only=False)
        for row in np.unique(texts.owners(starts)).tolist() if self._composes else ():
            doubtful[row] |= not unicodedata.is_normalized("NFC", texts.array()[row].as_py())
        return ragged, doubtful

    def _renew(self) -> None:
        try:
            import gigatoken

            self._engine, self._read = gigatoken.Tokenizer.from_json(self._json), 0
        except Exception as error:  # It raises no narrower class.
            raise Unsupported(f"gigatoken says: {str(error).splitlines()[0]}") from error


def _splitter(config: dict[str, Any]) -> tuple[bool, dict[str, Any]]:
    """Whether each digit stands alone, which gigatoken can't do itself, and the pre-tokenizer to give it."""
    *before, last = config.get("pretokenizers") or [config]
    splits, spaced = last.get("use_regex", True), last.get("add_prefix_space")
    if last.get("type") == "ByteLevel" and not spaced:
        if splits and before in ([], [{"type": "Digits", "individual_digits": True}]):
            return bool(before), last
        # gigatoken refuses the patterns that it doesn't know, but looks at nothing else.
        if before and not splits and all(one.get("behavior") == "Isolated" and not one["invert"] for one in before):
            return False, config
    raise Unsupported("it parts words in a way that gigatoken doesn't")


@cache
def _is_doubtful(point: int) -> bool:
    char = chr(point)
    shared = int(unicodedata.unidata_version.split(".")[0]) <= _NEWEST_SHARED
    known = unicodedata.category(char) if shared else unicodedata.ucd_3_2_0.category(char)
    return known == "Cn" or char in _RECLASSED + _FOLD_TO_ASCII
