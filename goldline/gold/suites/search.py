"""Search among candidate databases for the few that reject a gold's mutants.

The search first draws random candidates. Then it edits those, in short random walks, against the mutants that are left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from goldline.gold.answers import Row
from goldline.gold.suites.edits import CandidateEditor
from goldline.gold.suites.guards import is_trivial
from goldline.gold.suites.interface import CandidateExecutor
from goldline.gold.suites.mutants import Mutant
from goldline.gold.suites.plan import Plan
from goldline.gold.suites.rows import Candidate
from goldline.gold.suites.suite import Suite

_MAX_DATABASES = 5
_MIN_DATABASES = 3
_MIN_SPARES = 8
"""Even if no mutant is left, the search goes on until the gold has had this many more answers to choose from."""
_MAX_DRAWS = 80
_THINNED_COPIES = 2
_MAX_DRAWN_ROWS = 2500
_EDITS_PER_WALK = 12
_ATTEMPTS_FOR_OTHER_ANSWER = 5
_THINNINGS_IN_A_ROW = 5


class _Patience(NamedTuple):
    """How many tries in a row may reject no new mutant before a phase of the search ends."""

    usual: int
    for_common: int
    """The limit while a mutant with a common mistake is still alive."""

    def get_limit(self, alive: Sequence[Mutant]) -> int:
        return self.for_common if any(mutant.is_common for mutant in alive) else self.usual


_DRAW_PATIENCE = _Patience(usual=15, for_common=45)
_EDIT_PATIENCE = _Patience(usual=100, for_common=400)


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
        self, suite: Suite, sql: str, plan: Plan, mutants: Sequence[Mutant], executor: CandidateExecutor, random: Random
    ) -> None:
        self._suite = suite
        self._sql = sql
        self._plan = plan
        self._mutants = mutants
        self._executor = executor
        self._random = random
        self._editor = CandidateEditor(plan, random)
        self._guards = [*suite.guards.probes, *suite.guards.variants]

    def run(self) -> list[Trial]:
        """Return the chosen databases, strongest first, or none if no candidate was a fair test."""
        trials = self._draw_trials()
        return self._choose(trials + self._edit_trials(trials)) if trials else []

    def _draw_trials(self) -> list[Trial]:
        """Try candidates, and return those that rejected a new mutant, and the largest of the other fair ones."""
        trials: list[Trial] = []
        spares: dict[tuple[Row, ...], Trial] = {}
        alive = list(self._mutants)
        idle = 0
        for candidate in self._prefetch_in_batches(self._draw_candidates(), alive):
            gold_rows = self._run_gold(candidate)
            if gold_rows is None:
                continue
            trial = Trial(candidate, tuple(gold_rows), frozenset(self._find_rejected(gold_rows, alive)))
            if trial.rejected:
                trials.append(self._try_all_mutants(trial))
                alive[:] = [mutant for mutant in alive if mutant not in trial.rejected]
                idle = 0
            else:
                spares.setdefault(trial.gold_rows, trial)
                idle += 1
            if idle >= _DRAW_PATIENCE.get_limit(alive) or (not alive and len(spares) >= _MIN_SPARES):
                break
        for spare in sorted(spares.values(), key=lambda trial: trial.size)[-_MIN_DATABASES:]:
            self._executor.load(spare.candidate.tables)
            trials.append(self._try_all_mutants(spare))
        return trials

    def _edit_trials(self, drawn: Sequence[Trial]) -> list[Trial]:
        """Change drawn candidates one row at a time, and return the results that reject a mutant which was left."""
        trials: list[Trial] = []
        alive = [mutant for mutant in self._mutants if not any(mutant in trial.rejected for trial in drawn)]
        idle = 0
        while alive and idle < _EDIT_PATIENCE.get_limit(alive) and not self._executor.is_over_budget:
            idle += _EDITS_PER_WALK
            for candidate, gold_rows in self._walk(self._random.choice([*drawn, *trials]).candidate, alive):
                rejected = self._find_rejected(gold_rows, alive)
                if rejected and self._is_fair(candidate, gold_rows):
                    trials.append(self._try_all_mutants(Trial(candidate, tuple(gold_rows), frozenset())))
                    alive = [mutant for mutant in alive if mutant not in rejected]
                    idle = 0
        return trials

    def _walk(self, candidate: Candidate, mutants: Sequence[Mutant] = ()) -> Iterator[tuple[Candidate, list[Row]]]:
        """Load and yield a chain of edited candidates, with the gold's answers. An edit that empties it is undone."""
        for _ in range(_EDITS_PER_WALK // self._executor.batch_size):
            batch: list[Candidate] = []
            for _ in range(self._executor.batch_size):
                if edited := self._editor.change_row(batch[-1] if batch else candidate):
                    batch.append(edited)
            self._executor.prefetch(
                [edited.tables for edited in batch], [self._sql, *(mutant.sql for mutant in mutants)]
            )
            for edited in batch:
                gold_rows = self._executor.run(self._sql) if self._executor.load(edited.tables) else None
                if gold_rows and not is_trivial(gold_rows):
                    candidate = edited
                    yield candidate, gold_rows

    def _prefetch_in_batches(self, candidates: Iterator[Candidate], alive: Sequence[Mutant]) -> Iterator[Candidate]:
        """Yield the candidates, after announcing the queries for each batch. The caller keeps `alive` up to date."""
        while batch := list(islice(candidates, self._executor.batch_size)):
            self._executor.prefetch([candidate.tables for candidate in batch], [self._sql, *self._guards])
            if len(batch) > 1:
                fair = [candidate.tables for candidate in batch if self._run_gold(candidate)]
                self._executor.prefetch(fair, [mutant.sql for mutant in alive])
            yield from batch

    def _is_fair(self, candidate: Candidate, gold_rows: list[Row]) -> bool:
        """Return whether the loaded candidate, on which the gold has this answer, is a fair test."""
        self._executor.prefetch([candidate.tables], self._guards)
        return self._suite.guards.accept(gold_rows, self._executor.run)

    def _try_all_mutants(self, trial: Trial) -> Trial:
        """Return the trial with every mutant that its candidate rejects. The candidate must be loaded."""
        return replace(trial, rejected=frozenset(self._find_rejected(list(trial.gold_rows), self._mutants)))

    def _draw_candidates(self) -> Iterator[Candidate]:
        """Yield new candidates, each followed by some thinned copies, until the budget of rows or steps is spent."""
        drawn_rows = 0
        for _ in range(_MAX_DRAWS):
            if drawn_rows > _MAX_DRAWN_ROWS or self._executor.is_over_budget:
                return
            candidate = Candidate(self._plan, self._random, self._executor.meets_checks)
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
            if (len(chosen) < _MIN_DATABASES or best.rejected - rejected) and (completed := self._complete(best)):
                chosen.append(completed)
                rejected |= best.rejected
        return chosen + self._find_other_answer(chosen, trials) if chosen else []

    def _find_other_answer(self, chosen: Sequence[Trial], trials: Sequence[Trial]) -> list[Trial]:
        """Return one more trial if all the chosen ones have the same answer, so that no constant passes."""
        answer = chosen[0].gold_rows
        if not all(self._suite.is_same_answer(answer, trial.gold_rows) for trial in chosen):
            return []
        # A chosen trial has all its tables, and edits need one that has only the gold's.
        first = next(trial for trial in trials if trial.gold_rows == answer).candidate
        thinned = list(_thin_out_repeatedly(first))
        candidates = chain(
            (trial.candidate for trial in trials if trial.gold_rows != answer),
            thinned,
            (edited for _ in range(_ATTEMPTS_FOR_OTHER_ANSWER) for edited, _ in self._walk(first)),
            self._editor.rename_answers(first, answer),
        )
        fair = ((candidate, self._run_gold(candidate)) for candidate in candidates)
        # A count that can't be more than 1 has no other answer but 0.
        zeros = ((candidate, self._run_zero_count(candidate)) for candidate in thinned)
        for candidate, gold_rows in chain(fair, zeros):
            if gold_rows and not self._suite.is_same_answer(answer, gold_rows):
                trial = self._try_all_mutants(Trial(candidate, tuple(gold_rows), frozenset()))
                if completed := self._complete(trial):
                    return [completed]
        return []

    def _run_zero_count(self, candidate: Candidate) -> list[Row] | None:
        """Load a candidate and return the gold's answer if it is a single 0, and the only right answer."""
        rows = self._executor.run(self._sql) if self._executor.load(candidate.tables) else None
        return rows if rows == [(0,)] and self._suite.guards.is_determined([(0,)], self._executor.run) else None

    def _run_gold(self, candidate: Candidate) -> list[Row] | None:
        """Load a candidate and return the gold's answer, or None if the candidate is not a fair test."""
        self._executor.prefetch([candidate.tables], [self._sql, *self._guards])
        if not self._executor.load(candidate.tables):
            return None
        rows = self._executor.run(self._sql)
        return rows if rows and self._suite.guards.accept(rows, self._executor.run) else None

    def _find_rejected(self, gold_rows: list[Row], mutants: Sequence[Mutant]) -> list[Mutant]:
        answers = zip(mutants, self._executor.run_all([mutant.sql for mutant in mutants]), strict=True)
        return [
            mutant
            for mutant, rows in answers
            if rows != gold_rows and (rows is None or not self._suite.is_same_answer(gold_rows, rows))
        ]

    def _complete(self, trial: Trial) -> Trial | None:
        """Return the trial with its remaining tables, or None if the gold's answer depends on the order of scans."""
        candidate = trial.candidate.with_tables({})
        for _ in range(3):
            candidate.is_valid = True
            candidate.complete()
            if candidate.is_valid and self._executor.load(candidate.tables):
                is_fair = self._suite.guards.agree(trial.gold_rows, self._executor.run_reversed(self._sql))
                return replace(trial, candidate=candidate) if is_fair else None
        return None


def _thin_out_repeatedly(candidate: Candidate) -> Iterator[Candidate]:
    """Yield ever smaller copies of a candidate, starting again from the whole one several times."""
    for _ in range(_ATTEMPTS_FOR_OTHER_ANSWER):
        smaller = candidate
        for _ in range(_THINNINGS_IN_A_ROW):
            smaller = smaller.thin_out()
            yield smaller
