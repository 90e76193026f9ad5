"""Extract the main text of a web page, with resiliparse or trafilatura. Both come with the `web` extra."""

import codecs
import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from goldline.errors import InputError
from goldline.sources.readers.options import ReadOptions

DEFAULT_EXTRACTOR = "resiliparse"
_URL_TAGS = (('link[rel="canonical"]', "href"), ('meta[property="og:url"]', "content"))
_DATE_TAGS = (
    ('meta[property="article:published_time"]', "content"),
    ('meta[itemprop="datePublished"]', "content"),
    ('meta[name="date"]', "content"),
)
_EMPTY_XHTML_TAG = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]*/>")
"""An HTML parser takes such a tag as left open, and the rest of the page as its content."""


@dataclass(frozen=True)
class Page:
    """A page's main text, and the address and date of publication that its own tags state."""

    text: str
    url: str | None
    date: str | None


def list_library_versions(options: ReadOptions) -> list[str]:
    """Return the versions of the libraries that read pages. Raise an error that says how to install a missing one."""
    try:
        return [f"{name} {version(name)}" for name in sorted({"resiliparse", options.extractor or DEFAULT_EXTRACTOR})]
    except PackageNotFoundError as error:
        raise InputError(
            f"reading web pages needs {error.name}. Install it with `pip install 'goldline[web]'`."
        ) from None


def extract_page(content: bytes, options: ReadOptions, http_charset: str | None = None) -> Page:
    """Decode a page, and extract its main text."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    html = decode_page(content, options, http_charset)
    tree = HTMLTree.parse(_EMPTY_XHTML_TAG.sub("", html) if html.startswith("<?xml") else html)
    document = tree.document
    assert document is not None, "the parser makes a document of any text"

    def read_first(tags: tuple[tuple[str, str], ...]) -> str | None:
        nodes = ((document.query_selector(selector), attribute) for selector, attribute in tags)
        return next((value for node, attribute in nodes if node and (value := node.getattr(attribute))), None)

    url, date = read_first(_URL_TAGS), read_first(_DATE_TAGS)
    if options.extractor == "trafilatura":
        from trafilatura import extract

        return Page(extract(html, include_comments=False) or "", url, date)
    return Page(extract_plain_text(tree, main_content=True, alt_texts=False, comments=False).strip(), url, date)


def decode_page(content: bytes, options: ReadOptions, http_charset: str | None) -> str:
    """Decode a page by the source's `encoding`, or else by its own. A bad byte becomes U+FFFD."""
    from resiliparse.parse.encoding import bytes_to_str

    encoding = options.encoding or _find_encoding(content, http_charset)
    return bytes_to_str(content, encoding, errors="replace", fallback_encodings=())


def _find_encoding(content: bytes, http_charset: str | None) -> str:
    """Return UTF-8 if the bytes are that, or else the server's charset, the `meta` tag's, or resiliparse's guess."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    # Many servers call every page Latin-1, and the detector takes UTF-8 with few accents for something else.
    if _is_utf8(content):
        return "utf-8"
    if declared := map_encoding_to_html5(http_charset or "", fallback_utf8=False):
        return declared
    in_meta_tag = detect_encoding(content, max_len=0, from_html_meta=True)
    return (in_meta_tag if in_meta_tag != "utf-8" else detect_encoding(content, max_len=0)) or "utf-8"


def _is_utf8(content: bytes) -> bool:
    """Return whether the bytes have UTF-8's multi-byte characters and no others. A crawler may have cut the last."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(content).isascii()
    except UnicodeDecodeError:
        return False


def explain_missing_text(options: ReadOptions) -> str:
    """Return the ledger's detail for a page in which the extractor found nothing."""
    return f"{options.extractor or DEFAULT_EXTRACTOR} finds no main text in the page."
