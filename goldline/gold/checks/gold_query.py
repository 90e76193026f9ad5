"""The gold query that a check receives, with the tools for probing it and proving a fault.

A probe is any extra query that the audit runs to test a gold query. All probes of one gold query share a budget.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

from sqlglot import exp

from goldline.gold.answers import Answer, have_same_rows, preview_difference
from goldline.gold.checks.phrasebook import PHRASEBOOKS
from goldline.gold.failures import raise_if_machine_failure
from goldline.gold.parsing.clauses import get_order_terms
from goldline.gold.parsing.editing import EditedQuery, parse_query, to_sql
from goldline.gold.parsing.names import NameResolver, Value
from goldline.gold.parsing.sort_keys import adapt_keys_to_postgres, shows_distinct_keys
from goldline.gold.parsing.types import is_sortable, may_be_float, may_make_unsortable
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import format_script, to_one_line, tokenize_sql
from goldline.gold.ties import break_ties, find_limit_clause, keeps_ties, mark_ties, number_columns
from goldline.schemas.findings import Finding, RowPreview

Node = TypeVar("Node", bound=exp.Expr)

PROBE_BUDGET_FACTOR = 2
"""Together, the probes of one gold query may take this many times the step limit of a single query."""


@dataclass(frozen=True)
class Proof:
    """A check's evidence of a fault. With the check's name and verdict, it becomes a `Finding`."""

    detail: str
    sql: str
    previews: tuple[RowPreview, ...] = ()
    suggestion: str | None = None
    table_column: str | None = None


class TitledQuery(NamedTuple):
    """A query in a proof, with the title that is displayed above it."""

    title: str
    sql: str


class _Probe(NamedTuple):
    """Everything that determines a probe's result."""

    sql: str
    seed: int = 0
    reverse_scans: bool = False


class _SharedResult(NamedTuple):
    answer: Answer
    steps: int


class OpenDatabase:
    """The state that all the gold queries on one database share: its sandbox, its catalog and some probe results."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.catalog = sandbox.catalog
        self.has_views = any(table.is_view for table in self.catalog.tables)
        definitions = (entry.sql or "" for entry in sandbox.schema.values()) if sandbox.dialect == "sqlite" else ()
        self.has_collations = any("collate" in definition.lower() for definition in definitions)
        self.has_unsortable = not all(is_sortable(column) for table in self.catalog.tables for column in table.columns)
        self.shared_results: dict[str, _SharedResult] = {}
        """The results of `GoldQuery.probe_data`, by SQL."""


class GoldQuery:
    """A gold query that has run successfully, with its answer, its syntax tree and its remaining probe budget."""

    def __init__(self, sql: str, answer: Answer, database: OpenDatabase) -> None:
        self.sandbox = database.sandbox
        self.catalog = database.catalog
        self.resolver = NameResolver(self.catalog)
        self.dialect = self.sandbox.dialect
        self.phrases = PHRASEBOOKS[self.dialect]
        self.original_sql = to_one_line(sql, self.dialect)
        self.expanded_sql = self.sandbox.expand_views(self.original_sql) if database.has_views else self.original_sql
        """The query with its views written out as CTEs, so that the checks can see inside them."""
        self.tokens = tokenize_sql(self.expanded_sql, self.dialect)
        self.words = {token.lower for token in self.tokens if token.kind == "word"}
        """The query's keywords and unquoted names, in lowercase."""
        self.has_collations = database.has_collations or ("collate" in self.words and self.dialect == "sqlite")
        """Whether one of SQLite's collations, such as NOCASE, may make different strings compare as equal."""
        self.findings: list[Finding] = []
        """What the checks have found so far."""
        self.misparsed = False
        """Whether the syntax tree has turned out to mean something different from the query."""
        self.probes_over_budget = 0
        """The number of probes that ran out of steps or memory."""
        self.probes_timed_out = 0
        """How many of those ran out of steps, which on a server means time."""
        self.probes_failed = 0
        """The number of probes that failed with an error."""
        self._steps_left = PROBE_BUDGET_FACTOR * self.sandbox.limits.steps
        self._results: dict[_Probe, Answer | QueryError] = {}
        self._shared_results = database.shared_results
        self._may_have_unsortable = database.has_unsortable or may_make_unsortable(self.expanded_sql)
        self._tie_keys: dict[int, list[str]] = {}
        self._column_count = len(answer.columns)
        self.answer = self._mark_own_ties(answer)

    @cached_property
    def tree(self) -> exp.Expr | None:
        """The syntax tree of `expanded_sql`, or None if it can't be parsed."""
        return parse_query(self.expanded_sql, self.dialect)

    @cached_property
    def selects(self) -> list[exp.Select]:
        """Every SELECT in the query, outer ones first."""
        return self.find_all(exp.Select)

    @cached_property
    def has_outer_limit(self) -> bool:
        """Whether the outer query has a LIMIT, OFFSET or FETCH that can cut through tied rows."""
        has_clause = find_limit_clause(self.tokens, self.dialect) < len(self.tokens)
        return has_clause and not keeps_ties(self.expanded_sql, self.dialect)

    @cached_property
    def has_inner_order(self) -> bool:
        return any(token.depth and token.lower == "order" for token in self.tokens)

    @cached_property
    def uses_random(self) -> bool:
        functions = (token.unquoted.lower() for token, following in pairwise(self.tokens) if following.text == "(")
        is_sampled = self.dialect == "postgres" and "tablesample" in self.words and "repeatable" not in self.words
        return is_sampled or not self.phrases.random_functions.isdisjoint(functions)

    @cached_property
    def reads_clock(self) -> bool:
        return self.sandbox.freeze_clock(self.expanded_sql) != self.expanded_sql

    @cached_property
    def tree_is_faithful(self) -> bool:
        """Whether the unedited tree gives the gold's answer. If it doesn't, an edited tree proves nothing.

        Reading this runs a probe, so read it only once there is something to prove.
        """
        if self.tree is None:
            return False
        sql = self.edit().sql
        self.misparsed = self._changes_answer(sql) or (self.probe(sql) is None and not self.probes_over_budget)
        return not self.misparsed

    def find_all(self, *node_types: type[Node]) -> list[Node]:
        """Return the nodes of exactly these classes, outer ones first. A query that was not parsed has none."""
        return [node for node in self._nodes if type(node) in node_types]  # type: ignore[misc]

    def edit(self) -> EditedQuery:
        """Return a new editable copy of the query."""
        assert self.tree is not None
        return EditedQuery(self.tree)

    def list_tie_keys(self, subquery: exp.Expr | None = None) -> list[str]:
        """Return sort keys for all output columns of the gold or of a subquery, so that only identical rows tie."""
        if id(subquery) not in self._tie_keys:
            count = len(self.resolver.get_outputs(subquery)) if subquery else self._column_count
            keys = number_columns(count, self.has_collations)
            if self.dialect == "postgres":
                keys = adapt_keys_to_postgres(keys, subquery or self.tree, self.resolver, self._may_have_unsortable)
            self._tie_keys[id(subquery)] = keys
        return self._tie_keys[id(subquery)]

    def make_tie_breakers(self, subquery: exp.Expr | None = None, descending: bool = False) -> list[str]:
        """Return `list_tie_keys` as ORDER BY terms."""
        return [key + (" DESC" if descending else "") for key in self.list_tie_keys(subquery)]

    def break_ties(self, sql: str, descending: bool = False) -> str:
        """Return the gold, or a variant that has its columns, with all of them added to its outer ORDER BY."""
        return break_ties(sql, self.make_tie_breakers(descending=descending), self.dialect)

    def write_script(self, *queries: tuple[str, str]) -> str:
        """Join titled queries into a proof. The clock is written into them, so that it holds on any day."""
        frozen = [(title, self.sandbox.freeze_clock(sql)) for title, sql in queries]
        return format_script(*frozen, dialect=self.dialect)

    def probe(self, sql: str, *, seed: int = 0, reverse_scans: bool = False) -> Answer | None:
        """Run a probe and return its answer, or None if it fails or exceeds the budget. Repeating a probe is free."""
        probe = _Probe(sql, seed, reverse_scans)
        if probe not in self._results:
            self._results[probe] = self._run_within_budget(probe)
        result = self._results[probe]
        if isinstance(result, Answer):
            return result
        if result.check == "error":
            self.probes_failed += 1
        else:
            self.probes_over_budget += 1
            self.probes_timed_out += result.check == "timeout"
        return None

    def try_probe(self, sql: str) -> Answer | None:
        """Run a probe whose failure says something about the query, and so doesn't leave a check unfinished."""
        failed = self.probes_failed
        answer = self.probe(sql)
        self.probes_failed = failed
        return answer

    def probe_data(self, sql: str) -> Answer | None:
        """Run a small probe about the data itself, whose result other gold queries on this database can reuse.

        Each of them is still charged its steps, so that a verdict doesn't depend on which query came first.
        """
        if _Probe(sql) in self._results:
            return self.probe(sql)
        shared = self._shared_results.get(sql)
        if shared and shared.steps < self._steps_left:
            self._results[_Probe(sql)] = shared.answer
            self._steps_left -= shared.steps
            return shared.answer
        answer = self.probe(sql)
        if answer:
            self._shared_results[sql] = _SharedResult(answer, self.sandbox.steps_used)
        return answer

    def prove_disagreement(
        self, detail: str, variants: Iterable[TitledQuery], compare_order: bool = True
    ) -> Iterator[Proof]:
        """Yield a proof if equally valid variants of the query give different answers.

        Each variant is compared with the first one that runs. Turn off `compare_order` if the variants add sort keys
        to the outer query, because their rows then come in different orders by design.
        """
        results = ((variant, answer) for variant in variants if (answer := self.probe(variant.sql)))
        baseline = next(results, None)
        if baseline is None:
            return
        first, first_answer = baseline
        for other, other_answer in results:
            if first_answer.rows == other_answer.rows:
                continue
            expected = self._mark_ties(first_answer, first.sql) if compare_order else replace(first_answer, ties=None)
            if not have_same_rows(expected, other_answer):
                previews = preview_difference(first.title, first_answer, other.title, other_answer)
                yield Proof(detail, self.write_script(first, other), previews)
                return

    def prove_repair(
        self, detail: str, repair: EditedQuery, *evidence: TitledQuery, causes: Iterable[Value] = ()
    ) -> Iterator[Proof]:
        """Yield a proof if the repaired query gives a different answer.

        The `evidence` queries show the cause. `causes` are the query's columns whose stored values are to blame.
        """
        if not self._changes_answer(repair.sql) or not self.tree_is_faithful:
            return
        repaired_answer = self.probe(repair.sql)
        if repaired_answer is None:
            return
        previews = [answer.preview(query.title) for query in evidence if (answer := self.probe(query.sql))]
        previews += preview_difference("As written", self.answer, "Repaired", repaired_answer)
        script = self.write_script(*evidence, ("As written", self.original_sql), ("Repaired", repair.sql))
        stored = filter(None, map(self.resolver.trace_to_table, causes))
        names = sorted({column.display_name for column in stored})
        yield Proof(detail, script, tuple(previews), repair.sql, ", ".join(names) or None)

    @cached_property
    def _nodes(self) -> list[exp.Expr]:
        return list(self.tree.dfs()) if self.tree else []

    def _run_within_budget(self, probe: _Probe) -> Answer | QueryError:
        """Run a probe in the sandbox, and subtract its steps from the budget."""
        if self._steps_left <= 0:
            return QueryError("timeout", "The probe budget is used up.")
        try:
            answer = self.sandbox.run(
                probe.sql, max_steps=self._steps_left, seed=probe.seed, reverse_scans=probe.reverse_scans
            )
        except QueryError as error:
            self._steps_left -= self.sandbox.limits.steps if error.check == "timeout" else self.sandbox.steps_used
            return error
        self._steps_left -= self.sandbox.steps_used
        return answer

    def _changes_answer(self, sql: str) -> bool:
        """Return whether a query's answer differs from the gold's by more than a tie at the outer LIMIT."""
        answer = self.probe(sql)
        if answer is None or have_same_rows(self.answer, answer):
            return False
        if not self.has_outer_limit:
            return True
        gold_answer = self.probe(self.break_ties(self.original_sql))
        other_answer = self.probe(self.break_ties(sql))
        return not (gold_answer and other_answer and have_same_rows(gold_answer, other_answer))

    def _mark_ties(self, answer: Answer, sql: str) -> Answer:
        return mark_ties(answer, sql, self.probe, self.list_tie_keys(), self.dialect)

    def _mark_own_ties(self, answer: Answer) -> Answer:
        """Mark the tied rows of the gold's answer. Float sums that differ only in their last digits count as tied."""
        sql = self.original_sql
        if answer.ties and len(answer.rows) > 1:
            try:
                if not self.uses_random and shows_distinct_keys(answer, self.tree, self.resolver):
                    return answer  # This only saves probes.
                sql = self._round_sums_in_order_by()
            except Exception as error:  # Syntax that can't be edited must not stop the whole audit.
                raise_if_machine_failure(error)
                self.misparsed = True
        return self._mark_ties(answer, sql)

    def _round_sums_in_order_by(self) -> str:
        """Return the query with each sort key that has a sum or an average rounded to 12 digits."""
        if not isinstance(self.tree, exp.Select):
            return self.original_sql
        sums = [
            (term, to_sql(key))
            for term, key in zip(get_order_terms(self.tree), self.resolver.get_sort_keys(self.tree), strict=True)
            if isinstance(key, exp.Expr) and key.find(exp.Sum, exp.Avg)
            if self.dialect == "sqlite" or may_be_float(key, self.resolver)
        ]
        if not sums:
            return self.original_sql
        rounded = self.edit()
        for term, sql in sums:
            rounded.replace(term.this, self.phrases.round_float(sql))
        # PostgreSQL refuses this for a sum of intervals, and for a key that a SELECT DISTINCT doesn't select.
        return rounded.sql if self.try_probe(rounded.sql) else self.original_sql
