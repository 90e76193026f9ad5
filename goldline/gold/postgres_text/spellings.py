"""Rewrite what only PostgreSQL can say in the words that SQLite shares, so that two spellings of a query compare equal.

The result is for comparing, and need not run.
"""

from collections.abc import Sequence
from itertools import pairwise

from goldline.gold.postgres_text.lexer import KEYWORDS
from goldline.gold.sql_text import DialectName, Token, quote_string, tokenize_sql

_STRING_PREFIXES = {"e", "date", "timestamp", "timestamptz", "interval"}
_TYPE_SUFFIXES = {"precision", "varying", "with", "without", "time", "zone"}
_TYPES_BEFORE_A_STRING = {"date", "time", "timestamp", "timestamptz", "interval"}
_CALLABLE_KEYWORDS = {
    *("array", "cast", "coalesce", "extract", "greatest", "least", "left", "nullif", "position", "right", "substring"),
    "trim",
}


def choose_lexer(sql: str) -> DialectName:
    """Return the dialect whose lexical rules suit a query, for code that doesn't know the query's database."""
    return "postgres" if has_postgres_spelling(sql) else "sqlite"


def has_postgres_spelling(sql: str) -> bool:
    """Return whether a query has one of the spellings that `standardize_spellings` changes, and SQLite lacks."""
    for token, following in pairwise(tokenize_sql(sql)):
        is_subscript = following.text[0] == "[" and token.stop == following.start and token.lower not in KEYWORDS
        if (
            (token.text, following.text) == (":", ":")
            or token.text[0] == "$"
            or following.text[0] == "$"
            or (is_subscript and (token.kind == "word" or token.text == ")"))
            or (token.lower == "array" and following.text[0] == "[")
            or (token.lower in _STRING_PREFIXES and following.kind == "string")
            or (token.lower, following.lower) in (("fetch", "first"), ("fetch", "next"))
            or (token.unquoted.lower(), following.text) == ("public", ".")
            or (token.kind == "number" and following.lower in ("limit", "row", "rows") and "offset" in sql.lower())
        ):
            return True
    return False


def standardize_spellings(sql: str) -> str:
    """Return a query with its casts, strings, limits and the schema `public` written in one way."""
    tokens = tokenize_sql(sql, "postgres")
    texts = [_standardize_token(token) for token in tokens]
    cast_starts: dict[int, int] = {}  # By the index of each cast's last token, that of its first.
    for index, token in enumerate(tokens[:-1]):
        following = tokens[index + 1]
        if token.text == "::" and index:
            start = cast_starts.get(index - 1, _find_operand_start(tokens, index - 1))
            end = _find_type_end(tokens, index + 1)
            texts[start], texts[index] = f"cast ( {texts[start]}", "as"
            texts[end] += " )"
            cast_starts[end] = start
        elif token.lower in _TYPES_BEFORE_A_STRING and following.kind == "string":
            texts[index], texts[index + 1] = f"cast ( {texts[index + 1]} as", f"{token.text} )"
        elif token.name == "public" and following.text == ".":
            texts[index] = texts[index + 1] = ""
    _standardize_limits(tokens, texts)
    return " ".join(filter(None, texts))


def _standardize_token(token: Token) -> str:
    """Write a string in plain quotes, and a square bracket as a parenthesis, because SQLite quotes names with it."""
    if token.kind == "string":
        return quote_string(token.unquoted)
    return {"[": "(", "]": ")"}.get(token.text, token.text)


def _find_operand_start(tokens: Sequence[Token], end: int) -> int:
    """Return the index of the first token of the value that ends at `end`, such as `t.a`, `f(a)` or `a[1]`."""
    start = end
    while start:
        token, previous = tokens[start], tokens[start - 1]
        if token.text in (")", "]"):
            start = next((index for index in reversed(range(start)) if tokens[index].depth <= token.depth), 0)
        elif previous.text == "." and start > 1:
            start -= 2
        elif token.text == "[" or (token.text == "(" and _is_function_name(previous)):
            start -= 1
        else:
            break
    return start


def _is_function_name(token: Token) -> bool:
    return token.kind == "word" and (token.lower in _CALLABLE_KEYWORDS or token.lower not in {*KEYWORDS, "by"})


def _find_type_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index of the last token of a type, such as `numeric(9, 2)[]` or `double precision`."""
    end, depth = start, tokens[start].depth
    for token in tokens[start + 1 :]:
        is_bracket = token.text in ("(", ")", "[", "]") and token.depth == depth
        if not (is_bracket or token.depth > depth or token.lower in _TYPE_SUFFIXES):
            break
        end += 1
    return end


def _standardize_limits(tokens: Sequence[Token], texts: list[str]) -> None:
    """In `texts`, write `OFFSET 5 ROWS FETCH FIRST 2 ROWS ONLY` and its variants as `limit 2 offset 5`."""
    words = [token.lower for token in tokens]
    for index in reversed(range(len(words))):
        match words[index : index + 5]:
            case ["fetch", "first" | "next", "row" | "rows", "only", *_]:
                texts[index : index + 4] = ["limit", "1", "", ""]
            case ["fetch", "first" | "next", count, "row" | "rows", "only"]:
                texts[index : index + 5] = ["limit", count, "", "", ""]
            case ["offset", count, following, *_]:
                stop = index + (3 if following in ("row", "rows") else 2)
                if stop + 1 < len(texts) and texts[stop].lower() == "limit":
                    texts[index : stop + 2] = [*texts[stop : stop + 2], "offset", count, ""][: stop + 2 - index]
                else:
                    texts[index + 2 : stop] = [""] * (stop - index - 2)
