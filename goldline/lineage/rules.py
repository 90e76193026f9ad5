"""The keys of each kind's stored rows, from the functions by which a build finds leaks.

A dropped row may lack the fields that a key is made from, and then it doesn't have that key.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from goldline.gold.alternatives import read_other_golds
from goldline.gold.canonical import list_question_keys
from goldline.schemas.folding import LOOSE_CHARACTERS, fold_document, fold_keeping_numbers, fold_loosely
from goldline.schemas.leaks import LeakKey, Rule, fold_state, fold_turns, list_conversation_keys, list_state_keys
from goldline.schemas.messages import MalformedTraceError
from goldline.schemas.nested import parse_if_json
from goldline.schemas.traces import SYSTEM, read_turns

Row: TypeAlias = Mapping[str, Any]

_LONG_DOCUMENT_BYTES = 256
_LOOSE_BYTES = LOOSE_CHARACTERS.encode()
_fold_document = lru_cache(maxsize=1)(fold_document)
"""Both of a document's keys start from its folded text, which takes most of the time."""


@dataclass(frozen=True)
class Rules:
    """How the rows of one kind are compared."""

    columns: Sequence[str]
    """The stored columns that the keys are made from."""
    exact_key: Callable[[Row], str | None]
    """The key that only a copy of the row shares. With `split: {leaks: exact}`, no other key counts."""
    broad_keys: Callable[[Row], Sequence[LeakKey]]
    optional_columns: Sequence[str] = ()
    """More such columns, which older datasets lack."""


def get_rules(kind: str) -> Rules:
    """Return a kind's rules. Rows of a kind from another package are compared by the hash of their fields."""
    return _RULES.get(kind, _OTHER_KIND_RULES)


def _list_question_keys(row: Row) -> list[LeakKey]:
    golds = [row["gold_sql"], *(other.sql for other in read_other_golds(row.get("other_golds")))]
    return list_question_keys(row["question"], row["database"], golds)


def _list_document_keys(row: Row) -> list[LeakKey]:
    """Return the key of a document's wording.

    `fold_loosely` is too slow for a corpus. So a long document just loses everything that it might remove, which
    also matches the few that differ only in a sign, as near duplicates do.
    """
    if not row["text"]:
        return []
    stripped = _fold_document(row["text"]).encode().translate(None, _LOOSE_BYTES)
    is_long = len(stripped) >= _LONG_DOCUMENT_BYTES
    return [LeakKey(Rule.WORDING, hashlib.sha256(stripped).hexdigest() if is_long else fold_loosely(row["text"]))]


def _fold_conversation(row: Row) -> str | None:
    turns = parse_if_json(row["turns"])
    if not isinstance(turns, list):
        return None
    try:
        return fold_turns([turn for turn in read_turns(turns) if turn.role != SYSTEM])
    except MalformedTraceError:
        return None


def _get_fields_hash(row: Row) -> str:
    """Return the first half of `record_hash`. The second half is of the id and the columns that aren't fields."""
    record_hash: str = row["record_hash"]
    return record_hash[: len(record_hash) // 2]


_RULES = {
    "sql": Rules(
        columns=["question", "database", "gold_sql"],
        exact_key=lambda row: fold_keeping_numbers(row["question"] or ""),
        broad_keys=_list_question_keys,
        optional_columns=["other_golds"],
    ),
    "text": Rules(["text"], lambda row: _fold_document(row["text"] or ""), _list_document_keys),
    "traces": Rules(["turns"], _fold_conversation, lambda row: list_conversation_keys(row["turns"])),
    "decisions": Rules(
        ["state"], lambda row: fold_state(row["state"] or ""), lambda row: list_state_keys(row["state"])
    ),
}
_OTHER_KIND_RULES = Rules(["record_hash"], _get_fields_hash, lambda row: [])
