"""Read documents: plain text files, each of which becomes one record with an `id` and a `text`.

An HTML file is a document too. Its record has the page's main text, and the `url` and `date` that the page states.
"""

import io
import json
import re
from pathlib import Path

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.fetch.selection import PAGE_SUFFIXES, get_format_suffix
from goldline.sources.readers.formats import warn_if_misdecoded
from goldline.sources.readers.html import Page, explain_missing_text, extract_page
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, log_warning
from goldline.sources.readers.parquet import is_columnar
from goldline.sources.readers.records import Records, describe_undecodable
from goldline.sources.streams import DAMAGED_FILE_ERRORS, decompress, open_source

_JSON_OBJECT_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_CSV_HEADER = re.compile(r'(?i)(?=.*[,;\t])("?\w+"?[,;\t])*"?(text|content|code)"?([,;\t]"?\w+"?)*\r?\n')
"""Matches a line of two or more column names, one of which is `text`, `content` or `code`."""


def contains_records(path: Path, name: str) -> bool:
    """Return whether a file with an extension such as .txt actually contains JSON, CSV, Parquet or Arrow."""
    with open_source(path, name) as file:
        head, _ = decompress(file)
    head_text = head.decode(json.detect_encoding(head), errors="replace")
    return is_columnar(head) or bool(_JSON_OBJECT_START.match(head_text) or _CSV_HEADER.match(head_text))


def read_documents(
    files: dict[str, bytes], options: ReadOptions = DEFAULT_OPTIONS, warn: Warn = log_warning
) -> Records:
    """Make one record from each file, given the files' contents by name. The name becomes the record's id."""
    texts: list[str | None] = []
    problems: list[str | None] = []
    pages: list[Page | None] = []
    for name, content in files.items():
        text = problem = page = None
        try:
            if get_format_suffix(name) in PAGE_SUFFIXES:
                page = extract_page(_decompress_document(content), options)
            text = page.text if page else _decode_document(content, options.codec)
            if options.codec:
                warn_if_misdecoded(decompress(io.BytesIO(content))[1], name, options, warn)
        except limits.LimitExceededError as error:
            raise InputError(f"{name}: {error}") from None
        except UnicodeDecodeError:
            problem = f"{name} {describe_undecodable(options)}"
        except DAMAGED_FILE_ERRORS as error:
            problem = f"{name} is damaged or cut short ({error})"
        texts.append(text)
        problems.append(problem)
        pages.append(page)
    columns = {"id": arrays.strings(list(files)), "text": arrays.strings(texts)}
    if not any(pages):
        return Records(0, pa.table(columns), arrays.strings(problems))
    columns["url"] = arrays.strings([page.url if page else None for page in pages])
    columns["date"] = arrays.strings([page.date if page else None for page in pages])
    not_pages = [explain_missing_text(options) if page and not page.text else None for page in pages]
    return Records(0, pa.table(columns), arrays.strings(problems), not_pages=arrays.strings(not_pages))


def _decode_document(content: bytes, encoding: str | None) -> str:
    """Decompress and decode a document, and convert its CRLF line endings to LF."""
    data = _decompress_document(content)
    return data.decode(encoding or json.detect_encoding(data)).replace("\r\n", "\n")


def _decompress_document(content: bytes) -> bytes:
    _, stream = decompress(io.BytesIO(content))
    return limits.read_whole_record(stream)
