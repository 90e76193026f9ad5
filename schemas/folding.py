"""Normalize ("fold") text, so that texts which differ only in how they were typed compare equal.

`fold` ignores case, spacing and Unicode form, and decides groups and duplicates. `fold_loosely` also ignores quotes
and sentence punctuation, and decides leaks.
"""

import re
import unicodedata
from functools import cache

_WHITESPACE = re.compile(r"\s")

# `\w` lacks the combining marks of scripts such as Devanagari, so the blocks of those scripts are added whole.
_LETTER = r"(?:[^\W\d_]|[\u0300-\u1dff])"
_ALPHANUMERIC = r"(?:[^\W_]|[\u0300-\u1dff])"
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese, in which a space doesn't separate words."""
_SPACED_ALPHANUMERIC = rf"(?![{_UNSPACED_SCRIPTS}]){_ALPHANUMERIC}"

_QUOTES = '"`\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u02bc«»\u2039\u203a「」『』〝〞〟'
_HYPHENS = "\u2010\u2012\u2013\u2212"
_LONG_DASHES = "\u2014\u2015"
_OTHER_SENTENCE_MARKS = "¡¿‽。、・،؛؟\u06d4।॥\u0589።፣፤፧။၊។"
"""The full stops, commas and question marks that only ever punctuate a sentence."""
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys(_QUOTES, "'")
    | dict.fromkeys(_HYPHENS, "-")
    | dict.fromkeys(_LONG_DASHES, " - ")
    | dict.fromkeys(_OTHER_SENTENCE_MARKS, " ")
)
_SPACING_ACUTE = " \u0301"
"""What NFKC makes of the acute accent that some keyboards give for an apostrophe."""
LOOSE_CHARACTERS = "'.,:;!?-" + _SPACING_ACUTE + "".join(map(chr, _PLAIN_FORMS))
"""Every character of a folded text that `fold_loosely` may remove or replace."""

# Each pattern starts with its mark and only then looks behind, because `re` skips quickly to a first character.
_APOSTROPHE = re.compile(rf"'(?<={_LETTER}')(?={_LETTER})")
_QUOTE = re.compile(rf"'(?P<prime>(?<={_LETTER}')'*(?=\())?")
_SENTENCE_MARK = re.compile(
    rf"""
    [.,:;!?] (?P<sign>
        (?<=[.,:]) (?<!{_LETTER}.) (?<![.,:].) (?=\d)   # 1.5  1,5  1:5  .5
      | (?<=[!:?]) (?==)                                # !=  :=
      | (?<=[.,:]) (?=\])                               # a[1:]
      | (?: (?<=[\d)]!) | (?<=\b[a-z]!) ) !*            # 5!  (n-1)!  n!
      | (?<=!) (?<![\w.!?]!) (?=[a-z(])                 # !done
    )?
    """,
    re.VERBOSE,
)
_HYPHEN_OR_DASH = re.compile(
    rf"""
    - (?:
        (?<={_LETTER}{{2}}-) -* (?={_ALPHANUMERIC})     # top-up  covid-19
      | (?<={_ALPHANUMERIC}-) -* (?={_LETTER}{{2}})     # e-mail  5-year
      | (?<={_LETTER}{{2}}[ ]-) -* (?=[ ]{_LETTER}|$)   # it failed - I paid twice
      | (?<![^ ]-) -* (?=[ ]{_LETTER}{{2}})             # at 5 - twice
    )
    """,
    re.VERBOSE,
)
_OPTIONAL_SPACE = re.compile(rf" (?!(?<=[a-z0-9] )[a-z0-9])(?:(?<!{_SPACED_ALPHANUMERIC} )|(?!{_SPACED_ALPHANUMERIC}))")
"""The first condition only saves time, on the usual space between two ASCII words."""


def fold(text: str) -> str:
    """Return the text in lower case and Unicode's NFKC form, with single spaces between its words.

    Invisible format characters, such as zero-width spaces and soft hyphens, are removed. Punctuation is kept, because
    `a < b` and `a > b` are different questions.
    """
    folded = text.lower() if text.isascii() else fold_characters(text)
    return " ".join(folded.split())


def fold_loosely(text: str) -> str:
    """Fold the text as `fold` does, and also remove its quotes, its sentence punctuation and the hyphens between words.

    Signs that carry meaning are kept, as in `x - y`, `-5`, `1.5`, `5!`, `!=`, `f'(x)`, `50%` and `C++`. A space is kept
    only between two words or numbers, so `a>5` equals `a > 5`. A text of nothing but punctuation keeps all of it.
    """
    plain = fold(text).replace(_SPACING_ACUTE, "'").translate(_PLAIN_FORMS)
    plain = _QUOTE.sub(lambda match: " " if match["prime"] is None else match[0], _APOSTROPHE.sub("", plain))
    plain = _SENTENCE_MARK.sub(lambda match: " " if match["sign"] is None else match[0], plain)
    plain = _HYPHEN_OR_DASH.sub(" ", " ".join(plain.split()))
    return _OPTIONAL_SPACE.sub("", " ".join(plain.split())) or fold(text)


def fold_characters(text: str) -> str:
    """Fold the text as `fold` does, but turn each whitespace character into a space instead of collapsing runs."""
    if not text.isprintable():
        invisible = {ord(character): None for character in set(text) if _is_invisible(character)}
        text = _WHITESPACE.sub(" ", text.translate(invisible))
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).lower()


@cache
def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf"
