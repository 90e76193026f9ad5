"""Generate a gold query's test suite: draw candidate databases, and keep the few that reject its mutants."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

from sqlglot import exp

from goldline.gold.answers import Answer, Row
from goldline.gold.clock import freeze_clock
from goldline.gold.parsing.clauses import iter_selects
from goldline.gold.parsing.editing import parse_query
from goldline.gold.parsing.names import NameResolver
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import to_one_line, tokenize_sql
from goldline.gold.suites.conditions import read_demands
from goldline.gold.suites.guards import Guards, is_trivial
from goldline.gold.suites.mutants import Mutant, make_mutants
from goldline.gold.suites.plan import Plan, make_plan
from goldline.gold.suites.probes import write_probes, write_variants
from goldline.gold.suites.profile import Profile, profile_database
from goldline.gold.suites.rows import Candidate
from goldline.gold.suites.suite import Suite, SuiteDatabase
from goldline.gold.suites.workbench import Workbench

_MAX_DATABASES = 5
_MIN_DATABASES = 3
_MIN_SPARES = 8
"""Even if no mutant is left, the search goes on until the gold has had this many more answers to choose from."""
_MAX_DRAWS = 80
_THINNED_COPIES = 2
_MAX_DRAWN_ROWS = 2500
_PATIENCE_FOR_COMMON = 80
_PATIENCE = 18
"""The search ends after this many usable candidates in a row that reject no new mutant.

It goes on for longer while a common mistake still passes.
"""
_MAX_SHARE_SURVIVING = 0.5
_SURVIVORS_ALLOWED = 5
"""A suite can judge a gold if no more than that share of its mutants survive, or this many. Most are equivalent."""
_MAX_REAL_STEPS = 2_000_000
"""The limit for running a mutant on the real database. One that needs more is reported as a survivor."""


@dataclass(frozen=True)
class _Trial:
    """A fair candidate, with the gold's answer on it and the mutants that it rejects."""

    candidate: Candidate
    gold_rows: tuple[Row, ...]
    rejected: frozenset[Mutant]

    @property
    def size(self) -> tuple[int, int]:
        """The rows in the answer and in the database. More rows reject more of the mistakes that no mutant makes."""
        return len(self.gold_rows), sum(map(len, self.candidate.tables.values()))


class SuiteGenerator:
    """Generates the suites of the gold queries on one database. A suite depends only on that database and its gold."""

    def __init__(self, sandbox: Sandbox, profile: Profile | None = None) -> None:
        """`sandbox` has the real database, and must stay open. The database is profiled unless `profile` is given."""
        self._sandbox = sandbox
        self._profile = profile or profile_database(sandbox)

    def generate(self, gold_sql: str, real_answer: Answer | None = None) -> Suite:
        """Return the suite of a gold query. If none can be made, it has no databases, and `problem` says why.

        The gold is run on the real database unless `real_answer` is given, and `QueryError` is raised if it fails.
        """
        gold_sql = to_one_line(gold_sql)
        names = self._sandbox.tables_read(gold_sql)
        real_answer = real_answer or self._sandbox.run(gold_sql)
        tables = sorted(name for name in names if name.lower() not in self._profile.schema.views)
        sql = freeze_clock(self._sandbox.expand_views(gold_sql) if len(tables) < len(names) else gold_sql)
        tree = parse_query(sql)
        if problem := self._find_problem(sql, tables):
            return Suite(gold_sql, problem=problem)
        if tree is None:
            return Suite(gold_sql, problem="The gold can't be parsed, so its ties can't be found.")

        random = Random(gold_sql.encode(errors="replace"))
        resolver = NameResolver(self._profile.catalog)
        try:
            demands = read_demands(tree, resolver, self._profile)
            probes, variants = list(write_probes(tree, resolver)), write_variants(tree, resolver)
        except Exception as error:  # Syntax that the analysis doesn't expect must not stop a whole build.
            return Suite(gold_sql, problem=f"The gold can't be analysed ({type(error).__name__}).")
        plan = make_plan(self._sandbox, self._profile, tables, demands, random)
        planned = [table.profile.name for table in plan.core + plan.others]
        with closing(Workbench(self._profile.schema, planned)) as bench:
            has_repeats = len(set(real_answer.rows)) < len(real_answer.rows)
            ignores_repeats = not has_repeats and not _asks_for_distinct_rows(tree)
            guards = Guards(
                is_ordered=real_answer.ties is not None,
                forbids_repeats=ignores_repeats and bool(tree.args.get("limit")),
                probes=list(filter(bench.compiles, probes)),
                variants=variants,
            )
            suite = Suite(gold_sql, ignores_repeats=ignores_repeats, guards=guards, references=plan.list_references())
            mutants = make_mutants(sql, [self._profile.tables[name] for name in tables], random, ignores_repeats)
            mutants = [mutant for mutant in mutants if bench.compiles(mutant.sql)]
            search = _Search(suite, sql, plan, mutants, bench, random)
            trials = search.choose(search.find_trials())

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
        )

    def _find_problem(self, sql: str, tables: Sequence[str]) -> str | None:
        """Return the reason why no suite can be generated for a query, if there is one."""
        if not tables:
            return "The gold reads no table."
        if unsupported := [name for name in tables if name not in self._profile.tables]:
            return f"Rows can't be generated for {unsupported[0]}, which is not an ordinary table."
        tokens = tokenize_sql(sql)
        calls = {token.unquoted.lower() for token, after in pairwise(tokens) if after.text == "("}
        return "The gold's answer is random." if calls & {"random", "randomblob"} else None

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


def _explain_weakness(trials: Sequence[_Trial], mutant_count: int, survivor_count: int, plan: Plan) -> str | None:
    """Return why a suite can't judge its gold without help from the real database, or None if it can."""
    if not trials:
        return "No database was found on which the gold has one answer that is not empty."
    if plan.misspelled is not None:
        return f"The gold looks for {plan.misspelled!r}, which the real data spells with other capitals or padding."
    if survivor_count > max(_MAX_SHARE_SURVIVING * mutant_count, _SURVIVORS_ALLOWED):
        return f"{survivor_count} of the gold's {mutant_count} mutants pass the suite."
    return None


class _Search:
    """The search for one gold's databases."""

    def __init__(
        self, suite: Suite, sql: str, plan: Plan, mutants: Sequence[Mutant], bench: Workbench, random: Random
    ) -> None:
        self._suite = suite
        self._sql = sql
        self._plan = plan
        self._mutants = mutants
        self._bench = bench
        self._random = random

    def find_trials(self) -> list[_Trial]:
        """Try candidates, and return those that rejected a new mutant, and the largest of the other fair ones."""
        trials: list[_Trial] = []
        spares: dict[tuple[Row, ...], _Trial] = {}
        alive = list(self._mutants)
        idle = 0
        for candidate in self._draw_candidates():
            gold_rows = self._run_gold(candidate)
            if gold_rows is None:
                continue
            trial = _Trial(candidate, tuple(gold_rows), frozenset(self._find_rejected(gold_rows, alive)))
            if trial.rejected:
                trials.append(self._try_all_mutants(trial))
                alive = [mutant for mutant in alive if mutant not in trial.rejected]
                idle = 0
            else:
                spares.setdefault(trial.gold_rows, trial)
                idle += 1
            patience = _PATIENCE_FOR_COMMON if any(mutant.is_common for mutant in alive) else _PATIENCE
            if idle >= patience or (not alive and len(spares) >= _MIN_SPARES):
                break
        for spare in sorted(spares.values(), key=lambda trial: trial.size)[-_MIN_DATABASES:]:
            self._bench.load(spare.candidate.tables)
            trials.append(self._try_all_mutants(spare))
        return trials

    def _try_all_mutants(self, trial: _Trial) -> _Trial:
        """Return the trial with every mutant that its candidate rejects. The candidate must be loaded."""
        return replace(trial, rejected=frozenset(self._find_rejected(list(trial.gold_rows), self._mutants)))

    def _draw_candidates(self) -> Iterator[Candidate]:
        """Yield new candidates, each followed by some thinned copies, until the budget of rows or steps is spent."""
        drawn_rows = 0
        for _ in range(_MAX_DRAWS):
            if drawn_rows > _MAX_DRAWN_ROWS or self._bench.is_spent:
                return
            candidate = Candidate(self._plan, self._random, self._bench.meets_checks)
            drawn_rows += sum(map(len, candidate.tables.values()))
            if candidate.is_valid:
                yield candidate
                yield from (candidate.thin_out() for _ in range(_THINNED_COPIES))

    def choose(self, trials: Sequence[_Trial]) -> list[_Trial]:
        """Greedily choose the trials that reject the most mutants, and fill in their remaining tables."""
        chosen: list[_Trial] = []
        remaining = list(trials)
        rejected: set[Mutant] = set()
        while remaining and len(chosen) < _MAX_DATABASES:
            answers = {trial.gold_rows for trial in chosen}
            best = max(
                remaining,
                key=lambda trial: (len(trial.rejected - rejected), trial.gold_rows not in answers, trial.size),
            )
            remaining.remove(best)
            # Databases with different answers rule out every query that returns a constant.
            if (len(chosen) < _MIN_DATABASES or best.rejected - rejected) and self._complete(best):
                chosen.append(best)
                rejected |= best.rejected
        return chosen

    def _run_gold(self, candidate: Candidate) -> list[Row] | None:
        """Load a candidate and return the gold's answer, or None if the candidate is not a fair test."""
        if not self._bench.load(candidate.tables):
            return None
        rows = self._bench.run(self._sql)
        return rows if rows and not is_trivial(rows) and self._suite.guards.accept(rows, self._bench.run) else None

    def _find_rejected(self, gold_rows: list[Row], mutants: Sequence[Mutant]) -> list[Mutant]:
        answers = ((mutant, self._bench.run(mutant.sql)) for mutant in mutants)
        return [
            mutant
            for mutant, rows in answers
            if rows != gold_rows and (rows is None or not self._suite.is_same_answer(gold_rows, rows))
        ]

    def _complete(self, trial: _Trial) -> bool:
        """Fill in a trial's remaining tables, and return whether the gold's answer is independent of scan order."""
        candidate = trial.candidate
        for _ in range(3):
            candidate.is_valid = True
            candidate.complete()
            if candidate.is_valid and self._bench.load(candidate.tables):
                return self._suite.guards.agree(trial.gold_rows, self._bench.run_reversed(self._sql))
        return False
