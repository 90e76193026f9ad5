"""Read JSON Lines and JSON documents.

JSON Lines and large arrays are streamed. Any other document is read into memory. A document's records are the
elements of its top-level array, or of an array under one key of its top-level object, or else that object itself.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.readers.entries import Entry, ParsedText, TextLayout
from goldline.sources.readers.json_values import decode_json_at

_USUAL_RECORDS_KEYS = ("examples", "data", "rows", "questions")
"""If a top-level object has several arrays of objects, the one under one of these keys holds the records."""
_WINDOW_CHARS = 1 << 22
_MAX_TOKEN_CHARS = 16
"""A syntax error this close to the end of the window may only be a keyword or an escape that the window cut in two."""
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_OBJECT_OPENING_AN_ARRAY = re.compile(r'\s*\{.*"\s*:\s*\[\s*$')
"""Matches a first line such as `{"data": [`."""


def is_json_lines(sample: Sequence[str], has_lines_suffix: bool) -> bool:
    """Return whether a file is JSON Lines, given its first non-blank lines.

    A single line that contains an array of objects could be one record or many, so the file's extension decides.
    """
    first, *rest = sample
    if not rest:
        if not has_lines_suffix:
            return False
        only_object = _parse_object_line(first)
        return only_object is not None and not _find_usual_records_keys(only_object)
    if first.strip() == "[" or _OBJECT_OPENING_AN_ARRAY.match(first):
        return False
    if _parse_object_line(first) is not None:
        return True
    # The first line may only be damaged, so the majority of the others decides.
    object_count = sum(_parse_object_line(line) is not None for line in rest)
    return 2 * object_count > len(rest)


def read_lines(lines: Iterable[str], first_line_number: int = 1) -> Iterator[Entry]:
    """Parse JSON Lines. Blank lines are skipped, and a line that is not valid JSON gives an entry with a problem."""
    for line_number, line in enumerate(lines, first_line_number):
        # Files that were joined with `cat` can have a byte-order mark at the start of each part.
        content = line.removeprefix("\ufeff").rstrip()
        if not content:
            continue
        try:
            yield Entry(line, _decode_whole(content))
        except json.JSONDecodeError as error:
            yield Entry(line, problem=f"line {line_number}, column {error.colno}: not JSON: {_describe(error)}")
        except RecursionError:
            yield Entry(line, problem=limits.TOO_DEEP)


def read_document(text: str, name: str) -> ParsedText:
    """Parse a JSON document that is in memory. `name` is the file's name in error messages."""
    try:
        document = _decode_whole(text)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise _syntax_error(name, position, error, is_truncated=not text[error.pos :].strip()) from None
    except RecursionError:
        raise _nesting_error(name) from None
    start = _skip_whitespace(text, 0)
    if isinstance(document, dict):
        records_key = _find_records_key(document, name)
        if records_key is None:
            return ParsedText(TextLayout(), iter([Entry(text, document)]))
        start = _find_value_start(text, start, records_key)
    return _split_array(text, start)


def stream_array(stream: IO[str], name: str) -> Iterator[Entry]:
    """Yield the elements of a top-level array, while holding only a window of the text in memory."""
    window = stream.read(_WINDOW_CHARS)
    window_first_line = 1
    start = _skip_whitespace(window, 0) + 1  # This skips the opening bracket.
    stream_has_ended = array_has_ended = False
    while not array_has_ended:
        try:
            value, end = decode_json_at(window, _skip_whitespace(window, start))
            delimiter_index = _skip_whitespace(window, end)
            delimiter = window[delimiter_index : delimiter_index + 1]
            if delimiter not in (",", "]"):
                raise json.JSONDecodeError("Expecting ',' delimiter", window, delimiter_index)
            yield Entry(window[start:end].lstrip(), value)
            start = delimiter_index + 1
            array_has_ended = delimiter == "]"
        except json.JSONDecodeError as error:
            may_be_cut_by_window = error.pos + _MAX_TOKEN_CHARS >= len(window) or error.msg.startswith("Unterminated")
            if stream_has_ended or not may_be_cut_by_window:
                position = f"line {window_first_line + error.lineno - 1}"
                raise _syntax_error(name, position, error, is_truncated=stream_has_ended) from None
            more = _read_more(stream, partial_record_chars=len(window) - start)
            stream_has_ended = not more
            window_first_line += window.count("\n", 0, start)
            window, start = window[start:] + more, 0
        except RecursionError:
            raise _nesting_error(name) from None
    if window[start:].strip() or _has_more_text(stream):
        raise InputError(f"{name}: invalid JSON: more text follows the array. Put each array in a file of its own.")


def _read_more(stream: IO[str], partial_record_chars: int) -> str:
    """Read the next window. For a long record the amount doubles each time, so that it is parsed only a few times."""
    max_chars = limits.RECORD_BYTES.value
    if partial_record_chars > max_chars:
        raise limits.record_too_long()
    return stream.read(max(_WINDOW_CHARS, min(partial_record_chars, max_chars - partial_record_chars)))


def _has_more_text(stream: IO[str]) -> bool:
    while text := stream.read(_WINDOW_CHARS):
        if text.strip():
            return True
    return False


def _skip_whitespace(text: str, start: int) -> int:
    """Return the index of the first character from `start` on that is not JSON whitespace."""
    whitespace = _WHITESPACE.match(text, start)
    return whitespace.end() if whitespace else start


def _decode_whole(text: str) -> object:
    """Decode a text that must consist of exactly one JSON value."""
    value, end = decode_json_at(text, _skip_whitespace(text, 0))
    end = _skip_whitespace(text, end)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _parse_object_line(line: str) -> dict[str, object] | None:
    """Return the JSON object on a line, or None if the line holds anything else."""
    value = next(read_lines([line]), Entry(line)).value
    return value if isinstance(value, dict) else None


def _is_records_array(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _find_usual_records_keys(document: dict[str, object]) -> list[str]:
    return [
        key
        for key, value in document.items()
        if key.strip().lower() in _USUAL_RECORDS_KEYS and _is_records_array(value)
    ]


def _find_records_key(document: dict[str, object], name: str) -> str | None:
    """Return the key whose array holds the records, or None if the object itself is the only record."""
    keys = _find_usual_records_keys(document) or [key for key, value in document.items() if _is_records_array(value)]
    if len(keys) > 1:
        raise InputError(
            f"{name}: there are records under several keys: {', '.join(map(json.dumps, keys))}. "
            "Save each list as a file of its own."
        )
    if keys:
        return keys[0]
    has_empty_array = any(value == [] for key, value in document.items() if key.lower() in _USUAL_RECORDS_KEYS)
    if not document or has_empty_array:
        raise InputError(f"{name}: the file has no records. Check that it is the right one.")
    return None


def _find_value_start(text: str, object_start: int, wanted_key: str) -> int:
    """Return the index at which a key's value begins. The object at `object_start` must be valid and have that key."""
    delimiter = object_start  # This is the opening brace at first, and then each comma.
    while True:
        key, key_end = decode_json_at(text, _skip_whitespace(text, delimiter + 1))
        colon = _skip_whitespace(text, key_end)
        value_start = _skip_whitespace(text, colon + 1)
        if key == wanted_key:
            return value_start
        _, value_end = decode_json_at(text, value_start)
        delimiter = _skip_whitespace(text, value_end)


def _split_array(text: str, array_start: int) -> ParsedText:
    """Split the valid array at `array_start` into its elements, and keep the text around them as the layout."""
    entries = []
    first_start = start = end = _skip_whitespace(text, array_start + 1)
    while text[start] != "]":
        value, end = decode_json_at(text, start)
        entries.append(Entry(text[start:end], value))
        start = _skip_whitespace(text, end)
        if text[start] == ",":
            start = _skip_whitespace(text, start + 1)
    indentation = text[array_start + 1 : first_start]
    layout = TextLayout(header=text[:first_start], separator="," + indentation, footer=text[end:])
    return ParsedText(layout, iter(entries))


def _describe(error: json.JSONDecodeError) -> str:
    """Return Python's description of a syntax error, in lower case and without its trailing "at"."""
    return error.msg[0].lower() + re.sub(r"( starting)? at$", "", error.msg[1:])


def _syntax_error(name: str, position: str, error: json.JSONDecodeError, is_truncated: bool) -> InputError:
    advice = "The file seems cut short: download or copy it again" if is_truncated else "Fix it there"
    return InputError(f"{name}: invalid JSON at {position}: {_describe(error)}. {advice}.")


def _nesting_error(name: str) -> InputError:
    return InputError(f"{name}: invalid JSON: {limits.TOO_DEEP}. Flatten them.")
