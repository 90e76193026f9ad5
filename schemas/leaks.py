"""The broad leak rules of questions, conversations and states. docs/leaks.md describes them for users.

Each rule turns a row into keys, and a row gives a held-out row away if it has one of the keys that guard that row.
`fold_turns` and `fold_state` give the keys of the exact rule, which only copies share.
This module needs only the standard library, so that training can apply the same rules as a build.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

from goldline.schemas.folding import fold, fold_keeping_numbers, fold_loosely
from goldline.schemas.nested import escape_surrogates, parse_if_json
from goldline.schemas.traces import Call, Turn, read_user_messages

_ZERO_FRACTION = re.compile(r"\A(-?\d+)\.0+\Z")
_MAX_WRITTEN_ZEROS = 400
"""A number that needs more zeros than this keeps its exponent, since 1e999999999 would fill the memory."""


class Rule(Enum):
    """A way to give a held-out row away. The value starts the ledger's detail, and the first rule to match is cited."""

    WORDING = "Apart from punctuation, also in"
    GOLD = "The same database and gold query are in"
    USER_TURNS = "It begins with all the user turns of a conversation in"
    STATE = "Apart from formatting, the same state is in"


class LeakKey(NamedTuple):
    """Something that a row gives away if it is trained on."""

    rule: Rule
    text: str
    guards: bool = True
    """Whether it is also kept out of the less protected splits when the row is held out."""


def list_conversation_keys(turns: str | None) -> list[LeakKey]:
    """Return a key for the first user turn, one for the first two, and so on. Only the last key guards.

    `turns` is the conversation's JSON. It may be malformed, as long as its user turns can be read.
    """
    messages = [folded for message in read_user_messages(parse_if_json(turns)) if (folded := fold_loosely(message))]
    so_far = hashlib.sha256()
    keys = []
    for count, message in enumerate(messages, 1):
        so_far.update(json.dumps(message).encode())
        keys.append(LeakKey(Rule.USER_TURNS, so_far.hexdigest(), guards=count == len(messages)))
    return keys


def list_state_keys(state: str | None) -> list[LeakKey]:
    """Return a key that is equal for states that are the same JSON value, or loosely the same text."""
    if not state:
        return []
    try:
        # Decimals are exact, so two long ids that round to one float stay apart.
        value = json.loads(state, parse_int=Decimal, parse_float=Decimal)
        normalized = _normalize_value(value if isinstance(value, dict | list | Decimal) else state)
    except (ValueError, ArithmeticError, RecursionError):
        normalized = fold_loosely(state)
    return [LeakKey(Rule.STATE, json.dumps(normalized))]


def _normalize_value(value: object) -> object:
    """Return a JSON value in which objects have sorted keys and no null members, and every scalar is text.

    A table's cells are read as text, and a CSV file has no types, so "1" equals 1 and "true" equals true.
    """
    if isinstance(value, dict):
        members = [(fold(key), _normalize_value(member)) for key, member in value.items() if member is not None]
        return {"members": sorted(members, key=json.dumps)}
    if isinstance(value, list):
        return [_normalize_value(item) for item in value]
    if isinstance(value, Decimal):
        return _write_number(value)
    if value is None:
        return None
    return _ZERO_FRACTION.sub(r"\1", fold_loosely(str(value)))


def _write_number(number: Decimal) -> str:
    """Write a number exactly, in the same way however it was spelled."""
    if not number:
        return "0"
    if abs(number.adjusted()) > _MAX_WRITTEN_ZEROS:
        return f"{number:e}"
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


def fold_turns(turns: Sequence[Turn], fold_text: Callable[[str], str] = fold_keeping_numbers) -> str:
    """Return a text that is the same for turns which differ only in case, spacing or Unicode form."""
    folded = [[turn.role, fold_text(turn.content), *map(Call.as_function, turn.calls)] for turn in turns]
    return json.dumps(folded, sort_keys=True, ensure_ascii=False)


def fold_state(state: str, fold_text: Callable[[str], str] = fold_keeping_numbers) -> str | None:
    """Return a text that is the same for states which differ only in case, spacing, Unicode form or key order."""
    value = parse_if_json(state)
    return escape_surrogates(_fold_json(value, fold_text) if isinstance(value, Mapping | list) else fold_text(state))


def _fold_json(value: object, fold_text: Callable[[str], str]) -> str:
    """Fold each string inside a JSON value separately, because escapes and quotes would hide whitespace from `fold`."""
    if isinstance(value, Mapping):
        return json.dumps(sorted((fold(key), _fold_json(member, fold_text)) for key, member in value.items()))
    if isinstance(value, list):
        return json.dumps([_fold_json(item, fold_text) for item in value])
    return fold_text(str(value))
