"""Read JSON Lines and JSON documents.

JSON Lines and large arrays are streamed. Any other document is read into memory. A document's records are the
elements of its top-level array, or of an array under one key of its top-level object, or else that object itself.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from goldline.errors import InputError, suggest
from goldline.sources import limits
from goldline.sources.fetch.selection import JSON_LINES_SUFFIXES, format_names
from goldline.sources.readers.entries import EmptyFileError, Entry, ParsedText, SeveralTablesError, TextLayout
from goldline.sources.readers.json_values import decode_json_at
from goldline.sources.readers.options import Warn, format_option

_USUAL_RECORDS_KEYS = ("examples", "data", "rows", "questions")
"""If a top-level object has several arrays of objects, the one under one of these keys holds the records."""
_SPEAKERS = ("user", "human", "assistant", "gpt")
"""An object whose `role` or `from` is one of these is a turn of a conversation, and so only a part of a record."""
_WINDOW_CHARS = 1 << 22
_MAX_TOKEN_CHARS = 16
"""A syntax error this close to the end of the window may only be a keyword or an escape that the window cut in two."""
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_OBJECT_OPENING_AN_ARRAY = re.compile(r'\s*\{.*"\s*:\s*\[\s*$')
"""Matches a first line such as `{"data": [`."""


def is_json_lines(sample: Sequence[str], suffix: str | None) -> bool:
    """Return whether a file is JSON Lines, given its first non-blank lines.

    A single line that contains an array of objects could be one record or many, so the file's extension decides.
    Whole documents are sometimes misnamed .jsonl, so there a usual key such as `data` outweighs it.
    """
    first, *rest = sample
    if not rest:
        if suffix not in JSON_LINES_SUFFIXES:
            return False
        only_object = _parse_object_line(first)
        return only_object is not None and not (suffix == ".jsonl" and _find_usual_records_keys(only_object))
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
            yield Entry(line, decode_whole(content))
        except json.JSONDecodeError as error:
            yield Entry(line, problem=f"line {line_number}, column {error.colno}: not JSON: {_describe(error)}")
        except RecursionError:
            yield Entry(line, problem=limits.TOO_DEEP)


def read_document(text: str, name: str, records_key: str | None, warn: Warn) -> ParsedText:
    """Parse a JSON document that is in memory. `records_key` is the key of its records, if the user names one."""
    try:
        document = decode_whole(text)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise _syntax_error(name, position, error, is_truncated=not text[error.pos :].strip()) from None
    except RecursionError:
        raise _nesting_error(name) from None
    start = _skip_whitespace(text, 0)
    if isinstance(document, dict):
        if records_key is None:
            records_key = _find_records_key(document, name, warn)
        elif not isinstance(document.get(records_key), list):
            lists = [key for key, value in document.items() if isinstance(value, list)]
            advice = suggest(records_key, lists) if lists else "Remove `records_key`."
            raise InputError(f'{name}: there is no list under the key "{records_key}". {advice}')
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


def decode_whole(text: str) -> object:
    """Decode a text that must consist of exactly one JSON value."""
    value, end = decode_json_at(text, _skip_whitespace(text, 0))
    if end < len(text) and (end := _skip_whitespace(text, end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _parse_object_line(line: str) -> dict[str, object] | None:
    """Return the JSON object on a line, or None if the line holds anything else."""
    value = next(read_lines([line]), Entry(line)).value
    return value if isinstance(value, dict) else None


def _is_records_array(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _holds_records(value: object) -> bool:
    """Return whether a value is an array of objects, or an object that has one."""
    return _is_records_array(value) or (isinstance(value, dict) and any(map(_is_records_array, value.values())))


def _find_usual_records_keys(document: dict[str, object]) -> list[str]:
    return [
        key
        for key, value in document.items()
        if key.strip().lower() in _USUAL_RECORDS_KEYS and _is_records_array(value)
    ]


def _is_conversation(value: object) -> bool:
    """Return whether a value is a list of turns, as the `messages` of one record are."""
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return False
    speakers = [turn.get("role", turn.get("from")) for turn in value]
    return all(speakers) and any(speaker in _SPEAKERS for speaker in speakers)


def _find_records_key(document: dict[str, object], name: str, warn: Warn) -> str | None:
    """Return the key whose array holds the records, or None if the object itself is the only record."""
    usual_keys = _find_usual_records_keys(document)
    if not usual_keys and any(map(_is_conversation, document.values())):
        return None
    array_keys = [key for key, value in document.items() if _is_records_array(value)]
    keys = usual_keys or array_keys
    if len(keys) > 1:
        raise SeveralTablesError.make(f"{name}: there are records under several keys", "records_key", keys)
    if keys:
        # Beside a usual key, single values only describe the file. Beside any other key, they may be the real record.
        unread = [key for key in document if key != keys[0] and (not usual_keys or _holds_records(document[key]))]
        if unread:
            warn(
                f"{name}: the records under {json.dumps(keys[0])} were read, and nothing under "
                f"{format_names(list(map(json.dumps, unread)))}. Choose a list with "
                f"{format_option('records_key', 'NAME')}. If the whole object is one record, put it between [ and ]."
            )
        return keys[0]
    has_empty_array = any(value == [] for key, value in document.items() if key.lower() in _USUAL_RECORDS_KEYS)
    if not document or has_empty_array:
        raise EmptyFileError.for_file(name)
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
    if _UNDECODED_BYTE.search(error.doc, max(error.pos - _MAX_TOKEN_CHARS, 0), error.pos + 1):
        advice = f"The text is not UTF-8: name its encoding, as in {format_option('encoding', 'windows-1252')}"
    return InputError(f"{name}: invalid JSON at {position}: {_describe(error)}. {advice}.")


def _nesting_error(name: str) -> InputError:
    return InputError(f"{name}: invalid JSON: {limits.TOO_DEEP}. Flatten them.")
