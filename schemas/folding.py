"""What counts as the same text."""

import unicodedata


def fold(text: str) -> str:
    """Text without its differences of case, spacing and Unicode form.

    Invisible format characters, such as zero-width spaces and soft hyphens, go too. Punctuation
    stays: `a < b` and `a > b` are different questions.
    """
    if not text.isascii():
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(text.lower().split())
