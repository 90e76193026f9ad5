"""The recipe's own cleaning steps. Each function takes one row as a dict."""

import html
from urllib.parse import urlsplit

BLOCKED_SITES = {"prizes.example"}


def unescape_html(row):
    """Return the fields to change: here, the text with `&amp;` and the like written out."""
    return {"text": html.unescape(row["text"])}


def is_blocked_site(row):
    """Return false to keep the row, or a sentence for the ledger to drop it."""
    site = urlsplit(row["url"]).hostname
    return site in BLOCKED_SITES and f"It is from {site}."
