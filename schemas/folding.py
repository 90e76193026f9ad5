"""Normalize ("fold") text, so that texts which differ only in case, spacing or Unicode form compare equal."""

import re
import unicodedata
from functools import cache

_WHITESPACE = re.compile(r"\s")


def fold(text: str) -> str:
    """Return the text in lower case and Unicode's NFKC form, with single spaces between its words.

    Invisible format characters, such as zero-width spaces and soft hyphens, are removed. Punctuation is kept, because
    `a < b` and `a > b` are different questions.
    """
    folded = text.lower() if text.isascii() else fold_characters(text)
    return " ".join(folded.split())


def fold_characters(text: str) -> str:
    """Fold the text as `fold` does, but turn each whitespace character into a space instead of collapsing runs."""
    if not text.isprintable():
        invisible = {ord(character): None for character in set(text) if _is_invisible(character)}
        text = _WHITESPACE.sub(" ", text.translate(invisible))
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).lower()


@cache
def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf"
