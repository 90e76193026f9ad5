"""Decode and encode JSON values without losing information. For example, `1.50` is written back as `1.50`."""

import json
from dataclasses import dataclass


class BadRecordError(ValueError):
    """One record can't be read. The message becomes that row's detail in the ledger."""


@dataclass(frozen=True)
class VerbatimNumber:
    """A number that is kept as its original text, because Python would not write it back the same way."""

    text: str


@dataclass(frozen=True)
class DuplicateKey:
    """A placeholder for the value of a key that occurs twice in an object, with different values.

    Encoding it raises `BadRecordError`, so only the record that contains it is lost.
    """

    key: str


def build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Make a dict from key-value pairs, with a `DuplicateKey` for each key that has conflicting values."""
    members = dict(pairs)
    if len(members) < len(pairs):
        members |= {key: DuplicateKey(key) for key, value in pairs if members[key] != value}
    return members


def _parse_float(text: str) -> float | VerbatimNumber:
    number = float(text)
    return number if repr(number) == text else VerbatimNumber(text)


def _parse_constant(text: str) -> VerbatimNumber | None:
    # NaN is not valid JSON, but pandas and Python write it for a missing value.
    return None if text == "NaN" else VerbatimNumber(text)


_DECODER = json.JSONDecoder(object_pairs_hook=build_object, parse_float=_parse_float, parse_constant=_parse_constant)
_LONG_INTEGER_DECODER = json.JSONDecoder(
    object_pairs_hook=build_object, parse_float=_parse_float, parse_constant=_parse_constant, parse_int=VerbatimNumber
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def decode_json_at(text: str, start: int) -> tuple[object, int]:
    """Decode the JSON value that begins at index `start`. Return it, and the index just after it."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except ValueError:  # Python refuses to parse an integer of more than 4,300 digits.
        return _LONG_INTEGER_DECODER.raw_decode(text, start)


def encode_json(value: object) -> str:
    """Encode a value as compact JSON. The result does not depend on how its file was indented or escaped."""
    try:
        return _ENCODER.encode(value)
    except TypeError:
        return _encode_with_placeholders(value)


def _encode_with_placeholders(value: object) -> str:
    """Encode a value that contains a `VerbatimNumber` or a `DuplicateKey`, which the fast encoder rejects."""
    match value:
        case VerbatimNumber(text):
            return text
        case DuplicateKey(key):
            raise BadRecordError(f"the key {json.dumps(key)} occurs twice, with different values")
        case dict():
            members = (f"{_ENCODER.encode(key)}:{_encode_with_placeholders(member)}" for key, member in value.items())
            return "{" + ",".join(members) + "}"
        case list():
            return "[" + ",".join(map(_encode_with_placeholders, value)) + "]"
    return _ENCODER.encode(value)
