"""JSON Lines and large arrays, read as streams, and other JSON documents, which are held in memory as text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from goldline.errors import InputError
from goldline.sources.limits import RECORD, TOO_DEEP, long_record
from goldline.sources.readers.entries import Entry, Frame
from goldline.sources.readers.json_values import decode_at

HOLDERS = ("examples", "data", "rows", "questions")
_WINDOW = 1 << 22
_LONGEST_TOKEN = 16
"""A mistake this near the end of what was read may only be a word or an escape cut in two."""
_SPACE = re.compile(r"[ \t\r\n]*")


def _skip(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


def _decode(text: str) -> object:
    value, end = decode_at(text, _skip(text, 0))
    if (end := _skip(text, end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _complaint(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + re.sub(r"( starting)? at$", "", error.msg[1:])


def read_lines(lines: Iterable[str], first: int = 1) -> Iterator[Entry]:
    for number, line in enumerate(lines, first):
        # Files that were joined with `cat` have a byte-order mark at the start of each part.
        content = line.removeprefix("\ufeff").rstrip()
        if not content:
            continue
        try:
            yield Entry(line, _decode(content))
        except json.JSONDecodeError as error:
            yield Entry(line, None, f"line {number}, column {error.colno}: not JSON: {_complaint(error)}")
        except RecursionError:
            yield Entry(line, None, TOO_DEEP)


def _object_on(line: str) -> dict[str, object] | None:
    value = next(read_lines([line]), Entry(line)).value
    return value if isinstance(value, dict) else None


def _holds_records(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _named_holders(members: dict[str, object]) -> list[str]:
    named = [key for key in members if key.strip().lower() in HOLDERS]
    return [key for key in named if _holds_records(members[key])]


def are_lines(sample: Sequence[str], named_so: bool) -> bool:
    """Whether the first lines that aren't blank are JSON Lines.

    A lone line with a list of objects in it could be one record or hold many; there the file's name decides.
    """
    first, *rest = sample
    if not rest:
        return named_so and (lone := _object_on(first)) is not None and not _named_holders(lone)
    if first.strip() == "[" or re.match(r'\s*\{.*"\s*:\s*\[\s*$', first):
        return False
    return _object_on(first) is not None or 2 * sum(_object_on(line) is not None for line in rest) > len(rest)


def read_document(text: str, name: str) -> tuple[Frame, Iterator[Entry]]:
    """The records of an array, of an object that holds the array, or of a lone object."""
    try:
        document = _decode(text)
    except json.JSONDecodeError as error:
        advice = "Mend it there" if text[error.pos :].strip() else "The file seems cut short: get it again"
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{name}: invalid JSON at {place}: {_complaint(error)}. {advice}.") from None
    except RecursionError:
        raise InputError(f"{name}: invalid JSON: {TOO_DEEP}. Flatten them.") from None
    start = _skip(text, 0)
    if isinstance(document, dict):
        holder = _holder(document, name)
        if holder is None:
            return Frame(), iter([Entry(text, document)])
        start = _start_of(holder, text, start)
    return _elements(text, start)


def read_array(stream: IO[str], name: str) -> Iterator[Entry]:
    """The records of an array, with a window of the text in memory."""
    text = stream.read(_WINDOW)
    start, lines, ended, closed = _skip(text, 0) + 1, 1, False, False
    while not closed:
        try:
            value, end = decode_at(text, _skip(text, start))
            if text[(after := _skip(text, end)) : after + 1] not in (",", "]"):
                raise json.JSONDecodeError("Expecting ',' delimiter", text, after)
            yield Entry(text[start:end].lstrip(), value)
            start, closed = after + 1, text[after] == "]"
        except json.JSONDecodeError as error:
            if ended or not (error.pos + _LONGEST_TOKEN >= len(text) or error.msg.startswith("Unterminated")):
                advice = "The file seems cut short: get it again" if ended else "Mend it there"
                place = f"line {lines + error.lineno - 1}"
                raise InputError(f"{name}: invalid JSON at {place}: {_complaint(error)}. {advice}.") from None
            if (held := len(text) - start) > RECORD.most:
                raise long_record() from None
            more = stream.read(max(_WINDOW, min(held, RECORD.most - held)))
            text, start, lines, ended = text[start:] + more, 0, lines + text.count("\n", 0, start), not more
        except RecursionError:
            raise InputError(f"{name}: invalid JSON: {TOO_DEEP}. Flatten them.") from None
    if text[start:].strip() or any(rest.strip() for rest in iter(lambda: stream.read(_WINDOW), "")):
        raise InputError(f"{name}: invalid JSON: more text follows the array. Put each array in a file of its own.")


def _holder(members: dict[str, object], name: str) -> str | None:
    lists = [key for key, value in members.items() if isinstance(value, list)]
    found = _named_holders(members) or [key for key in lists if _holds_records(members[key])]
    if len(found) > 1:
        raise InputError(
            f"{name}: records stand under several keys: {', '.join(map(json.dumps, found))}. "
            "Save each list as a file of its own."
        )
    if not members or (not found and any(members[key] == [] for key in lists if key.lower() in HOLDERS)):
        raise InputError(f"{name}: the file has no records. Check that it is the right one.")
    return found[0] if found else None


def _start_of(wanted: str, text: str, start: int) -> int:
    """Where a member's value begins, in a valid object that begins at `start`."""
    while True:
        key, end = decode_at(text, _skip(text, start + 1))
        start = _skip(text, _skip(text, end) + 1)
        if key == wanted:
            return start
        start = _skip(text, decode_at(text, start)[1])


def _elements(text: str, opening: int) -> tuple[Frame, Iterator[Entry]]:
    entries = []
    first = start = end = _skip(text, opening + 1)
    while text[start] != "]":
        value, end = decode_at(text, start)
        entries.append(Entry(text[start:end], value))
        start = _skip(text, end)
        if text[start] == ",":
            start = _skip(text, start + 1)
    return Frame(text[:first], "," + text[opening + 1 : first], text[end:]), iter(entries)
