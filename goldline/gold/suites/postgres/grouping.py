"""Repair a GROUP BY that relies on a primary key.

PostgreSQL allows `SELECT c.name ... GROUP BY c.id` if `id` is the table's primary key. A shadow has no key, so the
server refuses that query and names the column. Generated rows keep the key, so to group by the column changes no group.
"""

from collections.abc import Collection, Iterator, Sequence

from goldline.gold.sql_text import SET_OPERATORS, Token, quote_if_needed, tokenize_sql


def add_group_key(sql: str, message: str, position: int, columns: Collection[str]) -> str | None:
    """Return the query with the column that the server's error names added to its GROUP BY, or None if there is none.

    `position` is the error's offset in `sql`. The message may be in any language, so it is only searched for an alias
    of the query that is followed by a dot and one of `columns`.
    """
    tokens = tokenize_sql(sql, "postgres")
    aliases = {token.name for token in tokens if token.kind in ("word", "quoted") and f"{token.name}." in message}
    named = [(alias, column) for alias in aliases for column in columns if f"{alias}.{column}" in message]
    if not named:
        return None
    alias, column = max(named, key=lambda pair: (len("".join(pair)), pair))
    for select in _find_enclosing_selects(tokens, position):
        own = [index for index, token in enumerate(select) if token.depth == select[0].depth]
        start = next((index for index in own if _is_keyword(select, index, "from")), len(select))
        group = next((i for i in own[:-2] if _is_keyword(select, i, "group") and select[i + 1].lower == "by"), 0)
        if any(select[index].name == alias and select[index + 1].text != "." for index in range(start, group)):
            last = select[group + (2 if select[group + 2].lower in ("all", "distinct") else 1)]
            key = ".".join(quote_if_needed(name, "postgres") for name in (alias, column))
            return f"{sql[: last.stop]} {key},{sql[last.stop :]}"
    return None


def _find_enclosing_selects(tokens: Sequence[Token], position: int) -> Iterator[Sequence[Token]]:
    """Yield the tokens of each SELECT that holds an offset, from the innermost outwards."""
    for start, first in reversed(list(enumerate(tokens))):
        if first.start <= position and _is_keyword(tokens, start, "select"):
            stop = start + 1
            while stop < len(tokens) and not _ends_select(tokens, stop, first.depth):
                stop += 1
            if position < tokens[stop - 1].stop:
                yield tokens[start:stop]


def _ends_select(tokens: Sequence[Token], index: int, depth: int) -> bool:
    return tokens[index].depth < depth or (tokens[index].depth == depth and _is_keyword(tokens, index, *SET_OPERATORS))


def _is_keyword(tokens: Sequence[Token], index: int, *keywords: str) -> bool:
    """Return whether a token is one of these keywords. After a dot or AS, any word is a name."""
    return tokens[index].lower in keywords and (index == 0 or tokens[index - 1].lower not in (".", "as"))
