"""Normalize ("fold") text, so that texts which differ only in how they were typed compare equal.

`fold` ignores case, spacing and Unicode form, and decides groups, so a change to it would move rows between splits.
`fold_keeping_numbers` decides copies and duplicates. `fold_loosely` also ignores quotes and sentence punctuation, and
decides the broad leak rules.
"""

import re
import unicodedata
from functools import cache

_WHITESPACE_OTHER_THAN_SPACE = re.compile(r"[^\S ]")

# `\w` lacks the combining marks of scripts such as Devanagari, so the blocks of those scripts are added whole.
_LETTER = r"(?:[^\W\d_]|(?!\d)[\u0300-\u1dff])"
_ALPHANUMERIC = r"(?:[^\W_]|[\u0300-\u1dff])"
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, in which a space doesn't separate words."""
_SPACED_ALPHANUMERIC = rf"(?![{_UNSPACED_SCRIPTS}]){_ALPHANUMERIC}"
_SPACED_LETTER = rf"(?:(?![{_UNSPACED_SCRIPTS}]){_LETTER})"
_UNSPACED_LETTER = rf"(?!\d)[{_UNSPACED_SCRIPTS}]"

_NUMBER_SEPARATORS = {"⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ": "^", "₀₁₂₃₄₅₆₇₈₉": "_", "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞": " "}
_SEPARATOR_BEFORE = {mark: separator for marks, separator in _NUMBER_SEPARATORS.items() for mark in marks}
SMALL_NUMERALS = "".join(_SEPARATOR_BEFORE)
"""The superscripts, subscripts and fractions that NFKC would join to a number before them."""
_SMALL_NUMERAL_AFTER_DIGIT = re.compile(rf"[{SMALL_NUMERALS}](?<=\d.)")
SHORT_DOCUMENT_BYTES = 1000
"""Only a document that folds to fewer bytes has its numbers kept apart, since a long one is slow to fold twice."""

_QUOTES = '"`\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u02bc«»\u2039\u203a「」『』〝〞〟'
_HYPHENS = "\u2010\u2012\u2013\u2212"
_LONG_DASHES = "\u2014\u2015"
_OTHER_SENTENCE_MARKS = "¡¿‽。、・،؛؟\u06d4।॥\u0589።፣፤፧။၊។"
"""The full stops, commas and question marks that only ever punctuate a sentence."""
_VARIATION_SELECTORS = "\ufe0e\ufe0f"
"""These choose whether a symbol is drawn as text or as an emoji."""
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys(_QUOTES, "'")
    | dict.fromkeys(_HYPHENS, "-")
    | dict.fromkeys(_LONG_DASHES, " - ")
    | dict.fromkeys(_OTHER_SENTENCE_MARKS, " ")
    | dict.fromkeys(_VARIATION_SELECTORS, "")
)
_SPACING_ACUTE = " \u0301"
"""What NFKC makes of the acute accent that some keyboards give for an apostrophe."""
_DOT_ABOVE = "\u0307"
"""What is left of the dot of a Turkish capital İ in lower case, after the `i`."""
_HAS_PLAIN_FORM = re.compile(f"[{_SPACING_ACUTE.strip()}{_DOT_ABOVE}{''.join(map(chr, _PLAIN_FORMS))}]")
LOOSE_CHARACTERS = "'.,:;!?-^_" + _SPACING_ACUTE + _DOT_ABOVE + "".join(map(chr, _PLAIN_FORMS))
"""Every character of a folded text that `fold_loosely` may add, remove or replace."""

# Each pattern starts with its mark and only then looks behind, because `re` skips quickly to a first character.
_APOSTROPHE = re.compile(rf"'(?<={_LETTER}')(?={_LETTER})")
_QUOTE = re.compile(rf"'(?P<prime>(?<={_LETTER}')'*(?=\())?")
_SENTENCE_MARK = re.compile(
    rf"""
    [.,:;!?] (?P<sign>
        (?<=[.,:]) (?<!{_LETTER}.) (?<![.,:].) (?=\d)   # 1.5  1,5  1:5  .5
      | (?<=[!:?]) (?==)                                # !=  :=
      | (?<=[.,:]) (?=\])                               # a[1:]
      | (?<=\.) (?<![^ /]\.) (?: \.(?![.\w]) | (?=/) )  # cd ..  ../a  ./a
      | (?<=[\d)]!)                                     # 5!  (n-1)!
        (?! (?<={_LETTER}[ ]\d{{4}}!) [ .!?]*$ ) !*     # but not a year that ends the text: in 2020!
      | (?<=[a-z]!) (?<!{_SPACED_ALPHANUMERIC}..) !*    # n!
      | (?<=!) (?<![\w.!?]!) (?=[a-z(])                 # !done
    )?
    """,
    re.VERBOSE,
)
_HYPHEN_OR_DASH = re.compile(
    rf"""
    - (?:
        (?<={_SPACED_LETTER}{{2}}-) -* (?={_ALPHANUMERIC})          # top-up  covid-19
      | (?<={_SPACED_ALPHANUMERIC}-) -* (?={_SPACED_LETTER}{{2}})   # e-mail  5-year
      | (?<={_LETTER}{{2}}-) -* (?={_UNSPACED_LETTER})              # 北京-上海, but not 答案是-5
      | (?<={_ALPHANUMERIC}-) -* (?={_UNSPACED_LETTER}{_LETTER})    # 5-年级, but not 求-x的值
      | (?<={_LETTER}{{2}}[ ]-) -* (?=[ ]{_LETTER}|$)               # it failed - I paid twice
      | (?<![^ ]-) -* (?=[ ]{_LETTER}{{2}})                         # at 5 - twice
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


def fold_keeping_numbers(text: str) -> str:
    """Fold the text as `fold` does, but write `2³` as `2^3`, `10₂` as `10_2` and `1½` as `1 ½`, so no digits merge."""
    if not text.isascii():
        text = _SMALL_NUMERAL_AFTER_DIGIT.sub(lambda match: _SEPARATOR_BEFORE[match[0]] + match[0], text)
    return fold(text)


def fold_document(text: str) -> str:
    """Return what the copies of a document share: `fold_keeping_numbers` of a short one, and `fold` of a long one."""
    folded = fold(text)
    return fold_keeping_numbers(text) if len(folded.encode()) < SHORT_DOCUMENT_BYTES else folded


def fold_loosely(text: str) -> str:
    """Fold as `fold_keeping_numbers` does, and also remove quotes, sentence punctuation and the hyphens between words.

    Signs that carry meaning are kept, as in `x - y`, `-5`, `1.5`, `5!`, `!=`, `f'(x)`, `50%` and `C++`. A space is kept
    only between two words or numbers, so `a>5` equals `a > 5`. A text of nothing but punctuation keeps all of it.
    """
    return remove_punctuation(fold_keeping_numbers(text)) or fold(text)


def remove_punctuation(folded: str) -> str:
    """Remove from a folded text the punctuation and the spaces that `fold_loosely` ignores.

    `goldline.kinds.decisions.folding` relies on this: no rule changes an ASCII letter, tells one from another (except
    for a dotted `i`), or looks past two of them in a row.
    """
    plain = folded
    if _HAS_PLAIN_FORM.search(plain):
        plain = plain.replace(_SPACING_ACUTE, "'").replace("i" + _DOT_ABOVE, "i").translate(_PLAIN_FORMS)
    if "'" in plain:
        plain = _QUOTE.sub(lambda match: " " if match["prime"] is None else match[0], _APOSTROPHE.sub("", plain))
    plain = _SENTENCE_MARK.sub(lambda match: " " if match["sign"] is None else match[0], plain)
    if "-" in plain:
        plain = _HYPHEN_OR_DASH.sub(" ", " ".join(plain.split()))
    return _OPTIONAL_SPACE.sub("", " ".join(plain.split()))


def fold_characters(text: str) -> str:
    """Fold the text as `fold` does, but turn each whitespace character into a space instead of collapsing runs."""
    if not text.isprintable():
        invisible = {ord(character): None for character in set(text) if _is_invisible(character)}
        text = _WHITESPACE_OTHER_THAN_SPACE.sub(" ", text.translate(invisible) if invisible else text)
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).lower()


@cache
def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf"
