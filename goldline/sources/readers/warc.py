"""Read the pages of a web archive: a WARC file of a crawler's responses, or a WET file of their plain text.

Every response becomes a record, even a redirect or an image, so that the ledger accounts for it. A crawler's requests
and its notes about itself are not pages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, cast

from goldline.sources import limits
from goldline.sources.readers.entries import Entry
from goldline.sources.readers.html import decode_page, explain_missing_text, extract_page, list_library_versions
from goldline.sources.readers.options import ReadOptions

if TYPE_CHECKING:
    from fastwarc.warc import WarcRecord

WARC_MAGIC = b"WARC/"
_PAGE_RECORD_TYPES = ("response", "resource", "revisit", "conversion")
_STARTS_WITH_MARKUP = re.compile(rb"\s*(\xef\xbb\xbf)?\s*<")
_HTML_TYPES = ("text/html", "application/xhtml+xml")


@dataclass(frozen=True)
class WebArchive:
    """An open WARC or WET file."""

    entries: Iterator[Entry]


def open_web_archive(stream: IO[bytes], options: ReadOptions) -> WebArchive:
    """Open a decompressed archive. Its records have an `id`, a `text`, a `url` and the `date` of the crawl."""
    list_library_versions(options)  # This fails now if a library is not installed.
    return WebArchive(_read_entries(stream, options))


def _read_entries(stream: IO[bytes], options: ReadOptions) -> Iterator[Entry]:
    from fastwarc.warc import ArchiveIterator

    for record in ArchiveIterator(stream, parse_http=False, stream_detect=False):
        length = record.content_length
        if length > limits.RECORD_BYTES.value:
            raise limits.record_too_long()
        content = record.reader.read()
        if len(content) < length:
            raise EOFError("its last record is incomplete")
        if record.headers.get("WARC-Type") in _PAGE_RECORD_TYPES:
            yield _read_page(record, content, options)


def _read_page(record: WarcRecord, content: bytes, options: ReadOptions) -> Entry:
    headers = record.headers
    url = (headers.get("WARC-Target-URI") or "").strip("<>")  # wget puts angle brackets around it.
    # The URL is the id, so that all captures of a page share a split. In an id, @ would start a version.
    columns = {"id": url.replace("@", "%40"), "text": "", "url": url, "date": headers.get("WARC-Date")}
    if truncation := headers.get("WARC-Truncated"):
        columns["truncated"] = truncation
    if headers.get("WARC-Type") == "revisit":
        return Entry("", columns, not_a_page="It only refers to an earlier capture of the page.")

    media_type, charset = (headers.get("Content-Type") or "").partition(";")[0].strip().lower(), None
    if record.is_http:
        try:
            content = _parse_http_body(record, content)
        except (OSError, ValueError) as error:
            return Entry("", problem=f"the response from {url} can't be decoded ({error})")
        if record.http_headers.status_code != 200:
            return Entry("", columns, not_a_page=f"The server answered with status {record.http_headers.status_code}.")
        media_type = record.http_content_type or headers.get("WARC-Identified-Payload-Type") or "text/html"
        media_type, charset = media_type.lower(), record.http_charset

    if media_type in _HTML_TYPES:
        text = extract_page(content, options, charset).text
        return Entry("", columns | {"text": text}, not_a_page=None if text else explain_missing_text(options))
    if media_type == "text/plain" and not url.startswith("metadata:"):
        charset = "utf-8" if headers.get("WARC-Type") == "conversion" else charset
        return Entry("", columns | {"text": decode_page(content, options, charset).replace("\r\n", "\n")})
    return Entry("", columns, not_a_page=f"It is not a web page, but {media_type or 'of an unknown type'}.")


def _parse_http_body(record: WarcRecord, response: bytes) -> bytes:
    """Parse a response's headers into the record, and return its body without any chunking or compression."""
    record.set_bytes_content(response)
    # Some crawlers store the decoded page under the headers of the encoded one.
    is_decoded = _STARTS_WITH_MARKUP.match(response, response.find(b"\r\n\r\n"))
    record.parse_http(auto_decode="none" if is_decoded else "all", quirks_mode=True)
    return limits.read_whole_record(cast(IO[bytes], record.reader))
