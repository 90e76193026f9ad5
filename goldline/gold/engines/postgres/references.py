"""Find where a query names its tables, from its tokens alone, and point those names at other rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

from goldline.gold.catalog import Catalog, Table
from goldline.gold.postgres_text.lexer import MAX_NAME_BYTES
from goldline.gold.sql_text import TextEdit, Token, add_ctes, apply_edits, quote_if_needed, quote_name, tokenize_sql

_ENDS_FROM_CLAUSE = {
    *("where", "group", "having", "window", "order", "limit", "offset", "fetch", "for"),
    *("union", "intersect", "except", "select"),
}
_FOLLOWS_TABLE = _ENDS_FROM_CLAUSE | {
    *("join", "inner", "left", "right", "full", "cross", "natural", "on", "using", "tablesample"),
}


@dataclass(frozen=True)
class TableReference:
    """A name in a FROM clause that is neither a function nor a common table expression (CTE)."""

    start: int
    stop: int
    table: Table | None
    """The table, or None if the catalog doesn't list it, as for the system's own tables."""
    takes_alias: bool
    """Whether it has no alias, and stands where one is allowed."""


def find_references(tokens: Sequence[Token], catalog: Catalog) -> Iterator[TableReference]:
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
        # A FROM clause may have a WITH of its own, as in WITH ORDINALITY.
        elif keyword in _ENDS_FROM_CLAUSE or (expects_table and keyword in ("values", "with")):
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
                is_whole_query = (tokens[index - 2].lower if previous == "only" else previous) == "table"
                has_alias = following is not None and _is_alias(following)
                yield TableReference(token.start, tokens[last].stop, table, not has_alias and not is_whole_query)


def _is_alias(token: Token) -> bool:
    return token.kind in ("word", "quoted") and token.lower not in _FOLLOWS_TABLE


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
    cte_names: dict[str, str] = {}
    definitions: list[str] = []

    def define(table: Table, enclosing: tuple[str, ...]) -> str:
        if table.name not in cte_names:
            name = cte_names[table.name] = _choose_free_name(table.name, taken)
            taken.add(name)
            query = redirect(queries[table.name], (*enclosing, table.name))
            definitions.append(f"{quote_name(name)} AS ({query})")
        return cte_names[table.name]

    def redirect(text: str, enclosing: tuple[str, ...]) -> str:
        tokens, edits = tokenize_sql(text, "postgres"), []
        references = list(find_references(tokens, catalog))
        aliases = {}
        for reference in references:
            table = reference.table
            if table is None or table.name not in queries or table.name in enclosing:
                continue
            name = define(table, enclosing)
            aliases[table.name] = alias = name if _needs_other_alias(table, references, tokens) else table.bare_name
            suffix = f" AS {quote_name(alias)}" if reference.takes_alias and name != alias else ""
            if suffix or quote_if_needed(name, "postgres") != text[reference.start : reference.stop]:
                edits.append(TextEdit(reference.start, reference.stop, quote_name(name) + suffix))
        edits += [
            TextEdit(start, stop, quote_name(aliases[table.name]))
            for start, stop, table in _find_qualified_owners(tokens, catalog)
            if table.name in aliases and not any(reference.start == start for reference in references)
        ]
        return apply_edits(text, edits)

    sql = redirect(sql, ())
    words = [token.lower for token in tokenize_sql(sql, "postgres")]
    if definitions and words[0] == "(" and next(word for word in words if word != "(") == "with":
        sql = f"SELECT * FROM ({sql}\n) AS query"  # Parentheses don't allow a query a second WITH.
    return add_ctes(sql, definitions, "postgres")


def _choose_free_name(name: str, taken: Collection[str]) -> str:
    """Return a name for a table's CTE that no other CTE has, and that PostgreSQL will not shorten."""
    candidates = chain([name, f"{name} (stored)"], (f"table {number}" for number in count(1)))
    return next(text for text in candidates if text not in taken and len(text.encode()) <= MAX_NAME_BYTES)


def _needs_other_alias(table: Table, references: Sequence[TableReference], tokens: Sequence[Token]) -> bool:
    """Return whether a table shares its name with one in another schema. In one FROM, only real tables may do that."""
    others = (reference.table for reference in references if reference.table and reference.table is not table)
    if not table.is_qualified or all(other.bare_name != table.bare_name for other in others):
        return False
    # A column that is written as `table.column` shows that the two are in different SELECTs.
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return not any(
        before.text != "." == after.text and token.name == table.bare_name for before, token, after in triples
    )


def _find_qualified_owners(tokens: Sequence[Token], catalog: Catalog) -> Iterator[tuple[int, int, Table]]:
    """Yield the span and the table of each `schema.table` or `database.schema.table` that is followed by a column."""
    for index in range(len(tokens) - 4):
        schema, dot, name, second_dot = tokens[index : index + 4]
        is_last = index + 5 >= len(tokens) or tokens[index + 5].text != "."
        if dot.text == second_dot.text == "." and is_last and (table := catalog.find_table(name.name, schema.name)):
            first = tokens[index - 2] if index > 1 and tokens[index - 1].text == "." else schema
            yield first.start, name.stop, table
