"""Refuse text that is not exactly one query.

The engines themselves prevent writes, with SQLite's authorizer and PostgreSQL's read-only transactions. This check
gives a clearer message.
"""

from collections.abc import Sequence

from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import DialectName, Token

WRITE_VERBS = {"insert", "replace", "update", "delete", "merge"}
_SHARED_VERBS = WRITE_VERBS | {
    *("alter", "analyze", "begin", "commit", "create", "drop", "end", "explain", "reindex", "release", "rollback"),
    *("savepoint", "vacuum"),
}
_FORBIDDEN_VERBS: dict[DialectName, set[str]] = {
    "sqlite": _SHARED_VERBS | {"attach", "detach", "pragma"},
    "postgres": _SHARED_VERBS
    | {
        *("abort", "analyse", "call", "checkpoint", "close", "cluster", "comment", "copy", "deallocate", "declare"),
        *("discard", "do", "execute", "fetch", "grant", "import", "listen", "load", "lock", "move", "notify"),
        *("prepare", "reassign", "refresh", "reset", "revoke", "security", "set", "show", "start", "truncate"),
        "unlisten",
    },
}


def require_single_query(sql: str, tokens: Sequence[Token], dialect: DialectName = "sqlite") -> str:
    """Return the SQL up to its last token, or raise `QueryError` if it is not exactly one query."""
    if not tokens:
        raise QueryError("error", "There is no query.")
    outer_words = [token.lower for token in tokens if token.depth == 0]
    verb = tokens[0].lower
    if verb == "with":
        verb = next((word for word in outer_words if word in WRITE_VERBS or word in ("select", "values")), "")
    if verb in _FORBIDDEN_VERBS[dialect]:
        raise QueryError("not-read-only", f"The statement is {verb.upper()}, not a query.")
    if ";" in outer_words:
        raise QueryError("not-read-only", "There is more than one statement.")
    return sql[: tokens[-1].stop]
