"""Search among candidate databases for the few that reject a gold's mutants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from goldline.gold.answers import Row
from goldline.gold.suites.mutants import Mutant
from goldline.gold.suites.plan import Plan
from goldline.gold.suites.rows import Candidate
from goldline.gold.suites.suite import Suite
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


@dataclass(frozen=True)
class Trial:
    """A fair candidate, with the gold's answer on it and the mutants that it rejects."""

    candidate: Candidate
    gold_rows: tuple[Row, ...]
    rejected: frozenset[Mutant]

    @property
    def size(self) -> tuple[int, int]:
        """The rows in the answer and in the database. More rows reject more of the mistakes that no mutant makes."""
        return len(self.gold_rows), sum(map(len, self.candidate.tables.values()))


class Search:
    """The search for one gold's databases. `suite` has the rules for comparing answers, and no databases yet."""

    def __init__(
        self, suite: Suite, sql: str, plan: Plan, mutants: Sequence[Mutant], bench: Workbench, random: Random
    ) -> None:
        self._suite = suite
        self._sql = sql
        self._plan = plan
        self._mutants = mutants
        self._bench = bench
        self._random = random

    def run(self) -> list[Trial]:
        """Return the chosen databases, strongest first, or none if no candidate was a fair test."""
        return self._choose(self._find_trials())

    def _find_trials(self) -> list[Trial]:
        """Try candidates, and return those that rejected a new mutant, and the largest of the other fair ones."""
        trials: list[Trial] = []
        spares: dict[tuple[Row, ...], Trial] = {}
        alive = list(self._mutants)
        idle = 0
        for candidate in self._draw_candidates():
            gold_rows = self._run_gold(candidate)
            if gold_rows is None:
                continue
            trial = Trial(candidate, tuple(gold_rows), frozenset(self._find_rejected(gold_rows, alive)))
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

    def _try_all_mutants(self, trial: Trial) -> Trial:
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

    def _choose(self, trials: Sequence[Trial]) -> list[Trial]:
        """Greedily choose the trials that reject the most mutants, and fill in their remaining tables."""
        chosen: list[Trial] = []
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
        return rows if rows and self._suite.guards.accept(rows, self._bench.run) else None

    def _find_rejected(self, gold_rows: list[Row], mutants: Sequence[Mutant]) -> list[Mutant]:
        answers = ((mutant, self._bench.run(mutant.sql)) for mutant in mutants)
        return [
            mutant
            for mutant, rows in answers
            if rows != gold_rows and (rows is None or not self._suite.is_same_answer(gold_rows, rows))
        ]

    def _complete(self, trial: Trial) -> bool:
        """Fill in a trial's remaining tables, and return whether the gold's answer is independent of scan order."""
        candidate = trial.candidate
        for _ in range(3):
            candidate.is_valid = True
            candidate.complete()
            if candidate.is_valid and self._bench.load(candidate.tables):
                return self._suite.guards.agree(trial.gold_rows, self._bench.run_reversed(self._sql))
        return False
