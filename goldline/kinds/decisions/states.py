"""Write the states of many rows as text, or as the keys by which rows are compared.

`goldline.schemas` defines each form for one state. Most states are plain text or a *flat object*, whose values are
all strings, and those are converted here a column at a time. Any other state is converted by itself.
"""

import json
from collections.abc import Callable
from json.encoder import encode_basestring, encode_basestring_ascii

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Indices, booleans, contiguous, offsets_from_lengths, strings
from goldline.kinds.decisions.distinct import Column, map_where
from goldline.kinds.decisions.folding import fold_column, fold_column_keeping_numbers, fold_column_loosely
from goldline.schemas.decisions import state_text
from goldline.schemas.folding import fold
from goldline.schemas.leaks import LeakKey, Rule, fold_state, list_state_keys

_MAY_BE_JSON = r'^(?:$|[ \t\r\n]*(?:[\[{]|(?:"(?s:.*)"|[-+.eE0-9]+)[ \t\r\n]*$))'
"""Matches every JSON object, list, string and number, and also the empty text, which has no leak key."""
_ZERO_FRACTION = r"^(-?\p{Nd}+)\.0+$"
"""This makes `1.0` equal `1`. It is the pattern of `goldline.schemas.leaks`, in the syntax of Arrow's RE2."""
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt])*"'
_FLAT_OBJECT = rf"^\{{{_STRING}: ?{_STRING}(?:, ?{_STRING}: ?{_STRING})*\}}$"


class States:
    """A column of states. Each method gives a null for a null state."""

    def __init__(self, column: Column) -> None:
        self._states = contiguous(column).cast(pa.string())
        may_be_json = pc.match_substring_regex(self._states, _MAY_BE_JSON)
        self._is_text = pc.invert(may_be_json).fill_null(False)
        self._texts = self._states.filter(self._is_text)
        self._objects = _FlatObjects(pc.if_else(may_be_json, self._states, None))
        self._is_other = pc.and_not(may_be_json.fill_null(False), self._objects.is_flat)

    def as_texts(self) -> pa.Array:
        """Return `state_text` of each state."""
        objects = self._objects
        labels = [f"{encode_basestring(key)}: " for key in objects.keys]
        members = objects.join(labels, _quote(objects.values, ensure_ascii=False), "", sort_keys=objects.keys)
        return self._merge(self._texts, _enclose("{", members, "}"), state_text)

    def fold(self) -> pa.Array:
        """Return `fold_state` of each state, with `fold` for its texts."""
        return self._fold(fold_column, lambda state: fold_state(state, fold))

    def fold_keeping_numbers(self) -> pa.Array:
        """Return `fold_state` of each state."""
        return self._fold(fold_column_keeping_numbers, fold_state)

    def list_leak_keys(self) -> list[list[LeakKey]]:
        """Return `list_state_keys` of each state."""
        objects = self._objects
        values = pc.replace_substring_regex(fold_column_loosely(objects.values), _ZERO_FRACTION, r"\1")
        pairs = objects.join_as_pairs(values, sort_keys=list(map(json.dumps, objects.folded_keys)))
        key_texts = self._merge(
            _quote(fold_column_loosely(self._texts), ensure_ascii=True),
            _enclose('{"members": [', pairs, "]}"),
            lambda state: next((key.text for key in list_state_keys(state)), None),
        )
        rule = Rule.STATE
        return [[] if text is None else [LeakKey(rule, text)] for text in key_texts.to_pylist()]

    def _fold(self, fold_texts: Callable[[pa.Array], pa.Array], fold_other: Callable[[str], str | None]) -> pa.Array:
        pairs = self._objects.join_as_pairs(fold_texts(self._objects.values), sort_keys=self._objects.folded_keys)
        return self._merge(fold_texts(self._texts), _enclose("[", pairs, "]"), fold_other)

    def _merge(self, texts: pa.Array, objects: pa.Array, convert_other: Callable[[str], str | None]) -> pa.Array:
        """Return a column of the results for the plain texts, the flat objects and the other states, in row order."""
        merged = pc.replace_with_mask(pa.nulls(len(self._states), pa.string()), self._is_text, texts)
        merged = pc.replace_with_mask(merged, self._objects.is_flat, objects)
        return map_where(convert_other, self._states, self._is_other, merged)


class _FlatObjects:
    """The members of those states that are flat objects, and in which no two keys are equal once they are folded."""

    def __init__(self, states: pa.Array) -> None:
        is_flat = pc.match_substring_regex(states, _FLAT_OBJECT).fill_null(False)
        # Once escaped quotes are spelled another way, each member is four pieces: a separator, a key, a colon, a value.
        respelled = pc.replace_substring(
            pc.replace_substring(states.filter(is_flat), r"\\", r"\u005c"), r"\"", r"\u0022"
        )
        pieces = pc.split_pattern(respelled, '"')
        member_counts = pc.list_value_length(pieces).to_numpy() // 4
        object_indices = np.repeat(np.arange(len(pieces)), member_counts)
        # An object of n members has 4n + 1 pieces, so each earlier object moves a key on by one.
        key_pieces = 4 * np.arange(len(object_indices)) + object_indices + 1
        keys = _unescape(pieces.values.take(key_pieces)).dictionary_encode()
        self.keys: list[str] = keys.dictionary.to_pylist()
        """The distinct keys."""
        self.folded_keys = list(map(fold, self.keys))
        key_indices = keys.indices.to_numpy()

        has_distinct_keys = _flag_objects_with_distinct_keys(
            object_indices, _rank(self.folded_keys)[key_indices], len(pieces)
        )
        is_selected = has_distinct_keys[object_indices]
        self.is_flat = pc.replace_with_mask(is_flat, is_flat, booleans(has_distinct_keys))
        self.values = _unescape(pieces.values.take(key_pieces[is_selected] + 2))
        """The value of every member of every object."""
        self._key_indices, self._object_indices = key_indices[is_selected], object_indices[is_selected]
        self._offsets = offsets_from_lengths(member_counts[has_distinct_keys]).astype(np.int32)

    def join(self, labels: list[str], values: pa.Array, ending: str, sort_keys: list[str]) -> pa.Array:
        """Write each member as its key's label, its value and an ending, and join each object's members with commas.

        `labels` and `sort_keys` have an item for each of `keys`.
        """
        members = pc.binary_join_element_wise(strings(labels).take(self._key_indices), values, ending, "")
        order = np.lexsort([_rank(sort_keys)[self._key_indices], self._object_indices])
        return pc.binary_join(pa.ListArray.from_arrays(self._offsets, members.take(order)), ", ")

    def join_as_pairs(self, values: pa.Array, sort_keys: list[str]) -> pa.Array:
        """Join each object's members, each written as a JSON list of its folded key and its value."""
        labels = [f"[{json.dumps(key)}, " for key in self.folded_keys]
        return self.join(labels, _quote(values, ensure_ascii=True), "]", sort_keys)


def _flag_objects_with_distinct_keys(object_indices: Indices, key_numbers: Indices, object_count: int) -> Flags:
    """Return which objects have no key twice, given the object and the key of each member."""
    key_count = key_numbers.max(initial=0) + 1
    members = np.sort(object_indices * key_count + key_numbers)
    flags = np.ones(object_count, bool)
    flags[members[1:][members[1:] == members[:-1]] // key_count] = False
    return flags


def _rank(texts: list[str]) -> Indices:
    """Return each text's place among the distinct texts, in sorted order."""
    ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}
    return np.array([ranks[text] for text in texts], np.int64)


def _unescape(contents: pa.Array) -> pa.Array:
    """Return the texts of JSON strings, given what is between their quotes."""
    return map_where(lambda text: json.loads(f'"{text}"'), contents, pc.match_substring(contents, "\\"), contents)


def _quote(texts: pa.Array, ensure_ascii: bool) -> pa.Array:
    """Write each text as a JSON string, as `json.dumps` does."""
    needs_escape = pc.match_substring_regex(texts, r'["\\]|[^ -~]' if ensure_ascii else r'["\\\x00-\x1f]')
    encode = encode_basestring_ascii if ensure_ascii else encode_basestring
    return map_where(encode, texts, needs_escape, _enclose('"', texts, '"'))


def _enclose(opening: str, texts: pa.Array, closing: str) -> pa.Array:
    return pc.binary_join_element_wise(opening, texts, closing, "")
