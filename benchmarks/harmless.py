"""Recognize the edits of a query that are no mistake, by logic or by what the real data shows.

These rules look only at the query and the real database, and never at a suite.
"""

from sqlglot import exp

from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.parsing.clauses import get_conditions, get_group_terms
from goldline.gold.parsing.names import NameResolver
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import quote_name

SAME_FOR_GROUP_SIZES = ({exp.GT, exp.NEQ}, {exp.EQ, exp.LTE})
"""A group has at least one row, so these pairs of comparisons of its size with 1 are the same."""


class HarmlessEdits:
    def __init__(self, database: OpenDatabase) -> None:
        self.sandbox = database.sandbox
        self.resolver = NameResolver(database.catalog)

    def includes(self, node: exp.Expr, replacement: exp.Expr | None) -> bool:
        """Return whether replacing a node, or removing it, leaves a right query right."""
        if isinstance(node, exp.Distinct):
            return self.is_needless_distinct(node)
        if limit := (node if isinstance(node, exp.Limit) else node.find_ancestor(exp.Limit)):
            # A subquery that is compared as one value gives its first row, whatever its LIMIT above 0.
            subquery = limit.parent.parent
            is_zero = replacement is not None and replacement.name == "0"
            return isinstance(subquery, exp.Subquery) and isinstance(subquery.parent, exp.Binary) and not is_zero
        if isinstance(node, exp.Column) and isinstance(node.parent, exp.Group):
            return self.is_unique(node) and self.is_unique(node, replacement.name)
        if isinstance(node, exp.Select) and replacement.args.get("limit"):
            return self.finds_one_row(node)
        if isinstance(node, exp.Predicate) and isinstance(node, exp.Binary) and replacement:
            return self.is_same_comparison(node, replacement)
        return False

    def count(self, node: exp.Expr, expression: str, name: str | None = None) -> int | None:
        """Evaluate an aggregate over the real table of a column. In `expression`, {0} is the column, or `name`."""
        stored = self.resolver.trace_to_table(node)
        if stored is None or not stored.table.find_column(name or stored.column.name):
            return None
        aggregate = expression.replace("{0}", quote_name(name or stored.column.name))
        try:
            return self.sandbox.run(f"SELECT {aggregate} FROM {stored.table.quoted}").rows[0][0]
        except QueryError:  # PostgreSQL refuses a comparison between types.
            return None

    def is_unique(self, node: exp.Expr, name: str | None = None) -> bool:
        return self.count(node, "count(*) - count(DISTINCT {0})", name) == 0

    def is_needless_distinct(self, node: exp.Distinct) -> bool:
        """DISTINCT does nothing inside a set operation or an IN, or for a unique column of a single table."""
        select = node.parent_select
        if not node.expressions and (isinstance(select.parent, exp.SetOperation) or select.find_ancestor(exp.In)):
            return True
        return not select.args.get("joins") and any(map(self.is_unique, node.expressions or select.expressions))

    def finds_one_row(self, select: exp.Select) -> bool:
        """LIMIT 1 does nothing if the query asks for the row with the largest value, or with a given unique one."""
        tests = [test for test in get_conditions(select) if isinstance(test, exp.EQ) and test.find_ancestor(exp.Where)]
        if select.args.get("joins") or get_group_terms(select):
            return False
        return any(self.is_unique(test.this) or test.expression.find(exp.Min, exp.Max) for test in tests)

    def is_same_comparison(self, node: exp.Binary, replacement: exp.Expr) -> bool:
        operators = {type(node), type(replacement)}
        left, right = node.this, node.expression.unnest()
        if isinstance(left, exp.Count) and right.name == "1":
            return operators in SAME_FOR_GROUP_SIZES
        if isinstance(right, exp.Select):
            # Nothing is greater than the maximum of all rows, or less than their minimum.
            same = {exp.Max: {exp.EQ, exp.GTE}, exp.Min: {exp.EQ, exp.LTE}}.get(type(right.expressions[0]))
            return operators == same and not right.args.get("where")
        if self.resolver.resolve_column(right) or not isinstance(right, exp.Literal | exp.Column):
            return False
        # If a category or a flag has no value after 'M', then `>= 'M'` is an odd way to write `= 'M'`.
        if right.is_number and self.count(left, "count(DISTINCT {0})") != 2:
            return False
        if not isinstance(node, exp.EQ | exp.NEQ) or not isinstance(replacement, exp.Predicate):
            return False
        tests = [type(test)(this=exp.var("{0}"), expression=right.copy()).sql("sqlite") for test in (node, replacement)]
        return self.count(left, f"count(*) FILTER (WHERE ({tests[0]}) IS DISTINCT FROM ({tests[1]}))") == 0
