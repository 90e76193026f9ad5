"""Find where a query names its tables, from its tokens alone, and point those names at other rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from goldline.gold.catalog import Catalog, Table
from goldline.gold.postgres_text.lexer import KEYWORDS
from goldline.gold.sql_text import TextEdit, Token, add_ctes, apply_edits, quote_name, tokenize_sql

_ENDS_FROM_CLAUSE = {
    *("where", "group", "having", "window", "order", "limit", "offset", "fetch", "for"),
    *("union", "intersect", "except", "select", "values", "with"),
}


@dataclass(frozen=True)
class Reference:
    """A name in a FROM clause that is neither a function nor a common table expression (CTE)."""

    start: int
    stop: int
    table: Table | None
    """The table, or None if the catalog doesn't list it, as for the system's own tables."""
    has_alias: bool


def find_references(tokens: Sequence[Token], catalog: Catalog) -> Iterator[Reference]:
    """Yield each table or view that the query names, in order."""
    ctes = list(_find_ctes(tokens))
    has_select: dict[int, bool] = {}
    is_in_from: dict[int, bool] = {}
    expects_table = False
    for index, token in enumerate(tokens):
        previous = tokens[index - 1].lower if index else ""
        keyword = token.lower if token.kind == "word" and previous not in (".", "as") else ""
        if token.text in ("(", "["):
            has_select[token.depth + 1], is_in_from[token.depth + 1] = False, expects_table
        elif keyword in _ENDS_FROM_CLAUSE:
            has_select[token.depth] = has_select.get(token.depth, False) or keyword == "select"
            is_in_from[token.depth] = expects_table = False
        # EXTRACT(year FROM day) has no SELECT, and the FROM of IS DISTINCT FROM starts no clause.
        elif (keyword == "from" and has_select.get(token.depth) and previous != "distinct") or keyword == "join":
            is_in_from[token.depth] = expects_table = True
        elif keyword == "table" or (token.text == "," and is_in_from.get(token.depth)):
            expects_table = True
        elif expects_table and keyword not in ("only", "lateral"):
            expects_table = False
            last = index
            while last + 2 < len(tokens) and tokens[last + 1].text == ".":
                last += 2
            following = tokens[last + 1] if last + 1 < len(tokens) else None
            is_cte = last == index and any(name == token.name and index in scope for name, scope in ctes)
            if token.kind in ("word", "quoted") and not is_cte and not (following and following.lower in ("(", "from")):
                table = catalog.find_table(tokens[last].name, tokens[last - 2].name if last > index else None)
                yield Reference(token.start, tokens[last].stop, table, following is not None and _is_alias(following))


def _is_alias(token: Token) -> bool:
    return token.kind == "quoted" or token.lower == "as" or (token.kind == "word" and token.lower not in KEYWORDS)


def _find_ctes(tokens: Sequence[Token]) -> Iterator[tuple[str, range]]:
    """Yield the name of each CTE, and the indexes of the tokens that can refer to it."""
    for start, first in enumerate(tokens):
        if first.lower != "with":
            continue
        end = next((index for index in range(start, len(tokens)) if tokens[index].depth < first.depth), len(tokens))
        own = [index for index in range(start, end) if tokens[index].depth == first.depth]
        is_recursive = len(own) > 1 and tokens[own[1]].lower == "recursive"
        name = None
        for position, index in enumerate(own[1:], 1):
            token, previous = tokens[index], tokens[own[position - 1]].lower
            if token.lower in ("select", "values", "table"):
                break
            if previous in ("with", "recursive", ","):
                name = token.name
            elif name and token.text == ")" and tokens[own[position - 2]].lower in ("as", "materialized"):
                yield name, range(start if is_recursive else index, end)
                name = None


def shadow_tables(sql: str, catalog: Catalog, queries: Mapping[str, str]) -> str:
    """Return the query with each table in `queries` defined as a CTE. Those queries may read each other's tables."""
    taken = {name for text in (sql, *queries.values()) for name, _ in _find_ctes(tokenize_sql(text, "postgres"))}
    definitions: dict[str, str] = {}

    def redirect(text: str, enclosing: tuple[str, ...]) -> str:
        tokens, edits = tokenize_sql(text, "postgres"), []
        for reference in find_references(tokens, catalog):
            table = reference.table
            if table is None or table.name not in queries or table.name in enclosing:
                continue
            name = f"{table.name} (stored)" if table.name in taken else table.name
            if name not in definitions:
                definitions[name] = redirect(queries[table.name], (*enclosing, table.name))
            alias = "" if reference.has_alias or name == table.bare_name else f" AS {quote_name(table.bare_name)}"
            if alias or name != text[reference.start : reference.stop]:
                edits.append(TextEdit(reference.start, reference.stop, quote_name(name) + alias))
        # A column can be written as schema.table.column, and a CTE has no schema.
        for schema, dot, token, second_dot in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
            table = catalog.find_table(token.name, schema.name) if dot.text == second_dot.text == "." else None
            if table and table.name in queries and table.name not in enclosing:
                edits.append(TextEdit(schema.start, token.start, ""))
        return apply_edits(text, edits)

    sql = redirect(sql, ())
    return add_ctes(sql, [f"{quote_name(name)} AS ({query})" for name, query in definitions.items()], "postgres")
