"""What counts as the same text."""

import re
import unicodedata
from functools import cache

_SPACE = re.compile(r"\s")


def fold(text: str) -> str:
    """Text without its differences of case, spacing and Unicode form.

    Invisible format characters, such as zero-width spaces and soft hyphens, go too. Punctuation
    stays: `a < b` and `a > b` are different questions.
    """
    return " ".join((text.lower() if text.isascii() else fold_characters(text)).split())


def fold_characters(text: str) -> str:
    """As `fold`, but each blank character becomes a space of its own."""
    if not text.isprintable():
        text = _SPACE.sub(" ", text.translate({ord(char): None for char in set(text) if _is_invisible(char)}))
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).lower()


@cache
def _is_invisible(char: str) -> bool:
    return unicodedata.category(char) == "Cf"
