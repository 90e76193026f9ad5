"""JSON values that lose nothing between reading and writing: `1.50` stays `1.50`."""

import json
from dataclasses import dataclass


class BadRecord(ValueError):
    """One record can't be read. The message is its cause."""


@dataclass(frozen=True)
class Written:
    """A number that Python would spell another way."""

    text: str


@dataclass(frozen=True)
class Repeated:
    """Stands for the value of a key that an object has twice, with different values."""

    key: str


def _float(text: str) -> float | Written:
    number = float(text)
    return number if repr(number) == text else Written(text)


def _constant(text: str) -> Written | None:
    # JSON has no NaN. pandas and Python write it where a value is missing.
    return None if text == "NaN" else Written(text)


def object_of(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members |= {key: Repeated(key) for key, value in pairs if members[key] != value}
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=object_of, parse_float=_float, parse_constant=_constant)
_LONG_DECODER = json.JSONDecoder(
    object_pairs_hook=object_of, parse_float=_float, parse_constant=_constant, parse_int=Written
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def decode_at(text: str, start: int) -> tuple[object, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except ValueError:  # Python refuses integers of over 4,300 digits.
        return _LONG_DECODER.raw_decode(text, start)


def encode(value: object) -> str:
    """Compact JSON text, the same however the file was indented or escaped."""
    try:
        return _ENCODER.encode(value)
    except TypeError:
        return _encode_slowly(value)


def _encode_slowly(value: object) -> str:
    match value:
        case Written(text):
            return text
        case Repeated(key):
            raise BadRecord(f"the key {json.dumps(key)} occurs twice, with different values")
        case dict():
            members = (f"{_ENCODER.encode(key)}:{_encode_slowly(member)}" for key, member in value.items())
            return "{" + ",".join(members) + "}"
        case list():
            return "[" + ",".join(map(_encode_slowly, value)) + "]"
    return _ENCODER.encode(value)
