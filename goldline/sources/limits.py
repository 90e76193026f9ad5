"""Size limits that keep a damaged or hostile file from filling the memory or the disk.

Each limit is far above ordinary data, and an environment variable such as GOLDLINE_MOST_RECORD_BYTES raises it.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from goldline.errors import InputError

MAX_NESTING = 200
"""How deeply lists and objects may be nested in a record. It can't be changed, since it decides which rows are kept."""
TOO_DEEP = f"values are nested more than {MAX_NESTING} deep"
_EXPANSION_ALLOWANCE_BYTES = 64 << 20
"""Any compressed file may expand to this size, however small it is."""


class LimitExceededError(InputError):
    """The input exceeds a limit. The message lacks the file's name, which `streams.open_source` adds."""


@dataclass(frozen=True)
class Limit:
    """A limit that the user can change with an environment variable."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        """The limit that is in force now."""
        setting = os.environ.get(self.variable, str(self.default))
        if not setting.isdecimal() or int(setting) == 0:
            raise InputError(f"{self.variable} can't be {setting!r}. Give a whole number, or unset it.")
        return int(setting)

    def make_error(self, subject: str, advice: str) -> LimitExceededError:
        """Return the error for input over this limit. `subject` begins its sentence, as in "the download has"."""
        return LimitExceededError(
            f"{subject} more than {self.value:,} {self.unit}. {advice}, or raise {self.variable}."
        )


RECORD_BYTES = Limit("GOLDLINE_MOST_RECORD_BYTES", 256 << 20, "bytes")
JSON_DOCUMENT_BYTES = Limit("GOLDLINE_MOST_DOCUMENT_BYTES", 512 << 20, "bytes")
EXPANSION_RATIO = Limit("GOLDLINE_MOST_EXPANSION", 200, "times its size")
ARCHIVE_FILES = Limit("GOLDLINE_MOST_FILES", 1_000_000, "files")
DOWNLOAD_BYTES = Limit("GOLDLINE_MOST_DOWNLOAD_BYTES", 200 << 30, "bytes")


def record_too_long() -> LimitExceededError:
    """Return the error for a line or record that is over `RECORD_BYTES`."""
    return RECORD_BYTES.make_error("a line or record has", "Split it into several")


def json_document_too_long() -> LimitExceededError:
    """Return the error for a JSON document that is over `JSON_DOCUMENT_BYTES`."""
    return JSON_DOCUMENT_BYTES.make_error("this JSON must be held in memory, and has", "Save it as JSON Lines")


def check_expansion(compressed_bytes: int, expanded_bytes: int) -> None:
    """Raise if compressed data has expanded so much that it may be a decompression bomb."""
    excess = expanded_bytes - _EXPANSION_ALLOWANCE_BYTES
    if excess > 0 and excess > EXPANSION_RATIO.value * compressed_bytes:
        raise EXPANSION_RATIO.make_error("it unpacks to", "If you trust it, unpack it yourself")


def read_rest_of_line(stream: IO[bytes], bytes_already_read: int = 0) -> bytes:
    """Read through the next line break. Raise if the whole line is over the record limit."""
    rest = stream.readline(RECORD_BYTES.value + 1)
    if bytes_already_read + len(rest) > RECORD_BYTES.value:
        raise record_too_long()
    return rest


def read_whole_record(stream: IO[bytes]) -> bytes:
    """Read a stream that holds one record, such as a document. Raise if it is over the record limit."""
    data = stream.read(RECORD_BYTES.value + 1)
    if len(data) > RECORD_BYTES.value:
        raise record_too_long()
    return data


def iter_lines(stream: IO[str]) -> Iterator[str]:
    """Yield a stream's lines. Raise at a line that is over the record limit, without reading all of it."""
    max_length = RECORD_BYTES.value
    while line := stream.readline(max_length + 1):
        if len(line) > max_length:
            raise record_too_long()
        yield line
