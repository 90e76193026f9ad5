"""Generate a gold query's test suite."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from random import Random

from sqlglot import exp

from goldline.gold.answers import Answer
from goldline.gold.failures import raise_if_machine_failure
from goldline.gold.parsing.clauses import iter_selects
from goldline.gold.parsing.editing import parse_query
from goldline.gold.parsing.names import NameResolver
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import to_one_line, tokenize_sql
from goldline.gold.suites.engines import open_executor
from goldline.gold.suites.guards import Guards, is_trivial
from goldline.gold.suites.mutants import make_mutants
from goldline.gold.suites.plan import Plan, Planner
from goldline.gold.suites.probes import write_probes, write_variants
from goldline.gold.suites.profile import Profile, Profiler
from goldline.gold.suites.requirements import Requirements, read_requirements
from goldline.gold.suites.schema_only import assume_numerals
from goldline.gold.suites.search import Search, Trial
from goldline.gold.suites.suite import Suite, SuiteDatabase

_MAX_SHARE_SURVIVING = 0.5
_SURVIVORS_ALLOWED = 5
"""A suite can judge a gold if no more than that share of its mutants survive, or this many. Most are equivalent."""
_MAX_REAL_STEPS = 2_000_000
"""The limit for running a mutant on the real database. One that needs more is reported as a survivor."""


class SuiteGenerator:
    """Generates the suites of the gold queries on one database. A suite depends only on that database and its gold."""

    def __init__(self, sandbox: Sandbox, profiler: Profiler | None = None) -> None:
        """`sandbox` has the real database, and must stay open. Pass a `profiler` to reuse what it has read."""
        self._sandbox = sandbox
        self._profiler = profiler or Profiler(sandbox)

    def generate(self, gold_sql: str, real_answer: Answer | None = None) -> Suite:
        """Return the suite of a gold query. If none can be made, it has no databases, and `problem` says why.

        The gold is run on the real database unless `real_answer` is given, and `QueryError` is raised if it fails.
        """
        gold_sql = to_one_line(gold_sql, self._sandbox.dialect)
        return self._sandbox.on_same_data(
            lambda _: self._generate(gold_sql, real_answer or self._sandbox.run(gold_sql))
        )

    def _generate(self, gold_sql: str, real_answer: Answer) -> Suite:
        sql, tables = self._profiler.schema.inline(self._sandbox, gold_sql)
        profile = self._profiler.profile(self._sandbox, tables)
        tree = parse_query(sql, self._sandbox.dialect)
        if problem := self._find_problem(sql, tables, profile):
            return Suite(gold_sql, problem=problem)
        if tree is None:
            return Suite(gold_sql, problem="The gold can't be parsed, so its ties can't be found.")

        if self._sandbox.is_schema_only:
            profile = assume_numerals(profile, tree)
        resolver = NameResolver(profile.catalog)
        try:
            requirements = read_requirements(tree, resolver, profile, self._sandbox)
            probes, variants = list(write_probes(tree, resolver)), write_variants(tree, resolver)
        except Exception as error:  # Syntax that the analysis doesn't expect must not stop a whole build.
            raise_if_machine_failure(error)
            return Suite(gold_sql, problem=f"The gold can't be analysed ({type(error).__name__}).")
        has_repeats = len(set(real_answer.rows)) < len(real_answer.rows)
        ignores_repeats = not has_repeats and not _asks_for_distinct_rows(tree)
        guards = Guards(
            is_ordered=real_answer.ties is not None,
            forbids_repeats=ignores_repeats and bool(tree.args.get("limit")),
            probes=probes,
            variants=variants,
        )
        suite = Suite(
            gold_sql, has_trivial_answer=is_trivial(real_answer.rows), ignores_repeats=ignores_repeats, guards=guards
        )
        return self._fill(suite, sql, tables, profile, requirements, real_answer)

    def _fill(
        self,
        suite: Suite,
        sql: str,
        tables: Sequence[str],
        profile: Profile,
        requirements: Requirements,
        real_answer: Answer,
    ) -> Suite:
        """Return the suite with its databases and survivors. `sql` is its gold, with views and the clock inlined."""
        random = Random(suite.gold_sql.encode(errors="replace"))
        planner = Planner(self._sandbox, profile, tables, requirements, random)
        plan = planner.make_plan()
        profiles = [profile.tables[name] for name in tables]
        mutants = make_mutants(sql, profiles, random, suite.ignores_repeats, self._sandbox.dialect)
        planned = [table.profile.name for table in plan.core + plan.others]
        with closing(open_executor(self._sandbox, profile.schema, planned)) as executor:
            guards = suite.guards
            valid = executor.select_valid([sql, *(mutant.sql for mutant in mutants), *guards.probes, *guards.variants])
            if sql not in valid:
                return Suite(suite.gold_sql, problem="The gold can't run on generated rows.")
            mutants = [mutant for mutant in mutants if mutant.sql in valid]
            # A probe may be part of a correlated subquery, and a variant may sort by a type that has no order.
            probes, variants = (
                [query for query in group if query in valid] for group in (guards.probes, guards.variants)
            )
            suite = replace(suite, guards=replace(guards, probes=probes, variants=variants))
            trials = Search(suite, sql, plan, mutants, executor, random).run()
            if not trials:
                plan = planner.make_plan(is_relaxed=True)
                trials = Search(suite, sql, plan, mutants, executor, random).run()

        unrejected = [mutant.sql for mutant in mutants if not any(mutant in trial.rejected for trial in trials)]
        survivors = tuple(mutant for mutant in unrejected if self._passes_on_real(suite, real_answer, mutant))
        problem = _explain_weakness(trials, len(mutants), len(survivors), plan)
        return replace(
            suite,
            databases=tuple(SuiteDatabase(trial.candidate.tables, trial.gold_rows) for trial in trials),
            mutant_count=len(mutants),
            survivors=survivors,
            can_judge=problem is None,
            problem=problem,
            references=plan.list_references(),
        )

    def _find_problem(self, sql: str, tables: Sequence[str], profile: Profile) -> str | None:
        """Return the reason why no suite can be generated for a query, if there is one."""
        if not tables:
            return "The gold reads no table."
        if unsupported := [name for name in tables if name not in profile.tables]:
            return f"Rows can't be generated for {unsupported[0]}, which is not an ordinary table."
        tokens = tokenize_sql(sql, self._sandbox.dialect)
        calls = {token.unquoted.lower() for token, after in pairwise(tokens) if after.text == "("}
        if calls & {"random", "randomblob", "random_normal"}:
            return "The gold's answer is random."
        return profile.schema.find_problem(sql)

    def _passes_on_real(self, suite: Suite, real_answer: Answer, mutant: str) -> bool:
        try:
            answer = self._sandbox.run(mutant, max_steps=_MAX_REAL_STEPS, max_rows=len(real_answer.rows) + 1)
        except QueryError as error:
            return error.check == "timeout"
        return replace(suite, ignores_repeats=False).is_same_answer(real_answer.rows, answer.rows)


def _asks_for_distinct_rows(tree: exp.Expr) -> bool:
    """Return whether a query removes repeated rows on purpose. A set operation does so whether it is meant or not."""
    select = next(iter_selects(tree), None)
    return select is tree and bool(tree.args.get("distinct") or tree.args.get("group"))


def _explain_weakness(trials: Sequence[Trial], mutant_count: int, survivor_count: int, plan: Plan) -> str | None:
    """Return why a suite can't judge its gold without help from the real database, or None if it can."""
    if not trials:
        return "No database was found on which the gold has one answer that is not empty."
    if plan.misspelled is not None:
        return f"The gold looks for {plan.misspelled!r}, which the real data spells with other capitals or padding."
    if survivor_count > max(_MAX_SHARE_SURVIVING * mutant_count, _SURVIVORS_ALLOWED):
        return f"{survivor_count} of the gold's {mutant_count} mutants pass the suite."
    return None
