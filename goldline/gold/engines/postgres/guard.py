"""Refuse a query that could have side effects, before the server sees it.

A read-only transaction stops writes to tables and sequences. It does not stop a function that sleeps, takes a lock,
changes a setting, reads a file or opens another connection. PostgreSQL's catalog marks such functions VOLATILE. The
guard looks up each name in a query there, and follows views, users' functions, operators and domains to what they call.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from goldline.gold.engines.statements import WRITE_VERBS
from goldline.gold.postgres_text.lexer import MAX_NAME_BYTES
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import Token, tokenize_sql

Fetch: TypeAlias = Callable[..., list[Any]]
"""Returns the rows of one of Goldline's own queries, given its parameters."""

_FIRST_USER_OID = 16384
"""Objects with an oid from here up were created after the server was."""
_HARMLESS = ("random", "random_normal", "clock_timestamp")
"""These built-in functions are volatile only in their results, which the sandbox seeds or fixes."""
_HARMFUL = "^(pg_current_xact_id|txid_current|(table|schema|database)_to_xml.*|crosstab[0-9]?|connectby|xpath_table)$"
"""These functions are marked STABLE, though they use up a transaction id, or run SQL that the guard can't see."""

# 16384 is `_FIRST_USER_OID`. No query can call a function on `internal`.
_RISKY_OBJECTS = """
    SELECT kind, name, n.nspname, is_visible, risky.oid, language, is_volatile, takes_one_argument
    FROM (
        SELECT 'function', p.proname, p.pronamespace, pg_function_is_visible(p.oid), p.oid, l.lanname,
            p.provolatile = 'v' OR p.proname ~ $2, p.pronargs - p.pronargdefaults <= 1 AND p.pronargs > 0
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
        WHERE p.prokind = 'f' AND NOT 'internal'::regtype = ANY(p.proargtypes) AND p.prorettype <> 'trigger'::regtype
            AND (p.provolatile = 'v' OR p.proname ~ $2 OR (p.oid >= 16384 AND l.lanname NOT IN ('c', 'internal')))
            AND NOT (p.oid < 16384 AND p.proname = ANY($1::text[]))
        UNION ALL
        SELECT 'aggregate', proname, pronamespace, pg_function_is_visible(oid), oid, '', false, true
        FROM pg_proc WHERE prokind = 'a' AND oid >= 16384
        UNION ALL
        SELECT 'view', relname, relnamespace, pg_table_is_visible(oid), oid, '', false, false
        FROM pg_class WHERE relkind = 'v'
        UNION ALL
        SELECT 'domain', typname, typnamespace, pg_type_is_visible(oid), oid, '', false, false
        FROM pg_type WHERE typtype = 'd' AND oid >= 16384
        UNION ALL
        SELECT 'operator', o.oprname, o.oprnamespace, pg_operator_is_visible(o.oid), o.oid, '', false, false
        FROM pg_operator o JOIN pg_proc p ON p.oid = o.oprcode JOIN pg_language l ON l.oid = p.prolang
        WHERE o.oid >= 16384 AND (p.provolatile = 'v' OR l.lanname NOT IN ('c', 'internal'))
    ) AS risky(kind, name, namespace, is_visible, oid, language, is_volatile, takes_one_argument)
    JOIN pg_namespace n ON n.oid = namespace
    ORDER BY risky.oid
"""
_DEFINITIONS = {
    "function": """
        SELECT CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END, pg_get_function_arguments(oid)
        FROM pg_proc WHERE oid = $1::oid""",
    "aggregate": """
        SELECT concat(aggtransfn, '() ', aggfinalfn, '() ', aggmtransfn, '() ', aggminvtransfn, '() ',
            aggmfinalfn, '()')
        FROM pg_aggregate WHERE aggfnoid = $1::oid""",
    "view": "SELECT pg_get_viewdef($1::oid)",
    "domain": """
        SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = $1::oid
        UNION ALL SELECT typbasetype::regtype::text FROM pg_type WHERE oid = $1::oid""",
    "operator": "SELECT concat(oprcode, '()') FROM pg_operator WHERE oid = $1::oid",
}


class _RiskyObject(NamedTuple):
    """An object of the database that has side effects, or whose definition may call something that has."""

    kind: str
    name: str
    schema: str
    is_visible: bool
    """Whether the name finds it without its schema."""
    oid: int
    language: str
    is_volatile: bool
    takes_one_argument: bool


class SideEffectGuard:
    """Checks queries against one database's catalog. A definition is read when a query first names its object."""

    def __init__(self, fetch: Fetch, column_names: Collection[str]) -> None:
        self._column_names = column_names
        self._risky_objects: dict[str, list[_RiskyObject]] = defaultdict(list)
        for risky in map(_RiskyObject._make, fetch(_RISKY_OBJECTS, list(_HARMLESS), _HARMFUL)):
            self._risky_objects[risky.name].append(risky)
        self._definitions: dict[_RiskyObject, list[str]] = {}

    def check(self, tokens: Sequence[Token], fetch: Fetch) -> None:
        """Raise `QueryError` unless the query only reads."""
        _check_syntax(tokens)
        pending = [(risky, risky) for risky in self._find_risky_objects(tokens)]
        seen = set()
        while pending:
            risky, origin = pending.pop()
            if risky in seen:
                continue
            seen.add(risky)
            if risky not in self._definitions:
                rows = fetch(_DEFINITIONS[risky.kind], risky.oid)
                self._definitions[risky] = [text or "" for row in rows for text in row]
            definitions = [tokenize_sql(text, "postgres") for text in self._definitions[risky]]
            if risky.kind == "function" and (problem := _find_problem(risky, definitions[0])):
                path = "" if origin == risky else f", through the {origin.kind} {origin.name}"
                raise QueryError("not-read-only", f"The query calls {risky.name}(){path}. {problem}")
            for definition in definitions:
                # A function can have a search path of its own.
                others = self._find_risky_objects(definition, in_any_schema=risky.kind == "function")
                pending += [(other, origin) for other in others]

    def _find_risky_objects(self, tokens: Sequence[Token], in_any_schema: bool = False) -> Iterator[_RiskyObject]:
        """Yield every risky object that the tokens may name, with any arguments."""
        for index, token in enumerate(tokens):
            name = _read_name(token)
            if name not in self._risky_objects or token.kind == "string":
                continue
            is_call = index + 1 < len(tokens) and tokens[index + 1].text == "("
            # PostgreSQL reads `x.f` as `f(x)` if x has no column f.
            is_field = index > 1 and tokens[index - 1].text == "."
            may_be_call = is_field and (tokens[index - 2].kind == "symbol" or name not in self._column_names)
            for risky in self._risky_objects[name]:
                is_qualified = is_field and _read_name(tokens[index - 2]) == risky.schema
                if not (risky.is_visible or is_qualified or in_any_schema):
                    continue
                is_function = risky.kind in ("function", "aggregate")
                if not is_function or is_call or (may_be_call and risky.takes_one_argument):
                    yield risky


def _read_name(token: Token) -> str:
    return token.name.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


def _find_problem(function: _RiskyObject, body: Sequence[Token]) -> str | None:
    """Say why a function is refused, or return None if that depends only on what its body calls."""
    words = [token.lower for token in body]
    # VOLATILE is the default, so many users' functions have it though they are a plain SELECT.
    is_plain_select = function.language == "sql" and words[:1] in (["select"], ["with"]) and ";" not in words
    if is_plain_select and function.oid >= _FIRST_USER_OID:
        return None
    if function.is_volatile:
        advice = (
            " If it has none, declare it STABLE."
            if function.oid >= _FIRST_USER_OID and function.language != "c"
            else ""
        )
        return f"That function can have side effects.{advice}"
    if function.language not in ("sql", "plpgsql") or (function.language == "plpgsql" and "execute" in words):
        return "That function runs code that can't be checked for side effects."
    return None


def _check_syntax(tokens: Sequence[Token]) -> None:
    """Refuse writes inside a query, and text that could break out of the parentheses in which the sandbox puts it."""
    words = ["", "", *(token.lower for token in tokens), ""]
    for index, token in enumerate(tokens):
        second_previous, previous, word, following = words[index : index + 4]
        if token.depth < 0 or word in ("'", '"', ";") or (token.kind == "symbol" and word[0] == "$"):
            raise QueryError("error", f'syntax error at or near "{token.text}"')
        if word == "uescape" and following.startswith(("'", "e'", "$")):
            raise QueryError("error", "UESCAPE is not supported.")
        if word in WRITE_VERBS and previous == "(" and second_previous in ("as", "materialized"):
            raise QueryError("not-read-only", f"The query has a CTE that runs {word.upper()}.")
        if word == "into" and previous not in ("as", "."):
            raise QueryError("not-read-only", "The query writes its rows INTO a table.")
