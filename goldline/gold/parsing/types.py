"""What the declared types of its columns say about an expression. On SQLite any column can hold any value."""

import re

from sqlglot import exp

from goldline.gold.catalog import Column
from goldline.gold.parsing.editing import to_sql
from goldline.gold.parsing.names import NameResolver, ResolvedColumn, Value

_UNSORTABLE_TYPE = re.compile(r"(json|xml|point|line|lseg|box|path|polygon|circle)(\[\])*")
_MAY_MAKE_JSON = re.compile(r"json|xml|->(?!>)|#>(?!>)", re.IGNORECASE)
_FLOAT_TYPES = ("real", "double precision")
_MAKES_FLOAT = re.compile(r"\bAS (real|double|float)|\^|\b(sqrt|exp|ln|log|power|date_part)\(", re.IGNORECASE)


def is_sortable(column: Column) -> bool:
    """Return whether ORDER BY can take a column. PostgreSQL has no order for json, xml and geometric values."""
    return not (column.category and _UNSORTABLE_TYPE.fullmatch(column.type))


def can_hold_text(column: Column) -> bool:
    return not column.category or column.affinity == "text"


def may_make_unsortable(sql: str) -> bool:
    """Return whether SQL may make a json or xml value."""
    return bool(_MAY_MAKE_JSON.search(sql))


def may_be_unsortable(value: Value, resolver: NameResolver) -> bool:
    """Return whether an expression of a PostgreSQL query may have a type that ORDER BY can't take."""
    if isinstance(value, exp.Expr) and not isinstance(value, exp.Column):
        return may_make_unsortable(to_sql(value)) or any(
            may_be_unsortable(column, resolver) for column in value.find_all(exp.Column)
        )
    stored = resolver.trace_to_table(value)
    return bool(stored and not is_sortable(stored.column))


def may_be_float(value: Value, resolver: NameResolver) -> bool:
    """Return whether an expression of a PostgreSQL query may be a float. Sums of its other numbers are exact."""
    if isinstance(value, exp.Expr) and _MAKES_FLOAT.search(to_sql(value)):
        return True
    columns = [value] if isinstance(value, ResolvedColumn) else value.find_all(exp.Column)
    return any(stored is None or stored.column.type in _FLOAT_TYPES for stored in map(resolver.trace_to_table, columns))
