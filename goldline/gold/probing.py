"""One gold query under examination. Running probes, their budget and their proofs are shared by all checks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import TypeAlias, TypeVar

from sqlglot import exp

from goldline.gold.answers import Answer, same_rows
from goldline.gold.catalog import read_catalog
from goldline.gold.editing import Draft, parse, text
from goldline.gold.findings import CHECKS, Finding, Shown, Verdict
from goldline.gold.ordering import break_ties, last_keys, with_ties
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.scopes import Scopes, terms_of
from goldline.gold.spelling import one_line, script, tokens

Node = TypeVar("Node", bound=exp.Expr)

PROBE_BUDGET = 2
"""The probes of one gold may together do this many times the work that the gold itself may."""


@dataclass(frozen=True)
class Proof:
    """A finding, before it has its check's name."""

    detail: str
    sql: str
    shows: tuple[Shown, ...] = ()
    suggestion: str | None = None


@dataclass(frozen=True)
class Variant:
    """A way to run the gold that is as right as any other."""

    title: str
    sql: str


class Site:
    """A database that is open for many golds."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.catalog = sandbox, read_catalog(sandbox)
        self.collated = any("collate" in (sql or "").lower() for _, _, sql in sandbox.schema.values())
        self.facts: dict[str, tuple[Answer, int]] = {}
        """Answers about the data itself, and the steps that each took."""


class Gold:
    def __init__(self, sql: str, answer: Answer, site: Site) -> None:
        sandbox, catalog = site.sandbox, site.catalog
        self.sandbox, self.catalog, self._facts = sandbox, catalog, site.facts
        self.scopes = Scopes(catalog)
        self.written = one_line(sql)
        has_views = any(table.is_view for table in catalog.tables)
        self.sql = sandbox.spell_out_views(self.written) if has_views else self.written
        """With its views written out, so that the checks see into them."""
        self.tokens = tokens(self.sql)
        self.words = {token.key for token in self.tokens if token.kind == "word"}
        self.collated = site.collated or "collate" in self.words
        """Whether different texts may compare as equal."""
        self.findings: list[Finding] = []
        self.over_budget = 0
        """How many probes went unanswered for want of steps or memory."""
        self.misread = False
        """Whether the tree was found to mean something else than the gold."""
        self.failed = 0
        """How many probes SQLite refused."""
        self._steps_left = PROBE_BUDGET * sandbox.limits.steps
        self._answers: dict[tuple[str, int, bool], Answer | QueryError] = {}
        try:
            sorted_sql = self._rounding_sums() if answer.ties and len(answer.rows) > 1 else self.written
        except Exception:  # Syntax that the tree can't be edited for must not cost the other questions.
            sorted_sql, self.misread = self.written, True
        self.answer = self.with_ties(answer, sorted_sql)

    @cached_property
    def tree(self) -> exp.Expr | None:
        return parse(self.sql)

    @cached_property
    def nodes(self) -> list[exp.Expr]:
        return list(self.tree.dfs()) if self.tree else []

    @cached_property
    def selects(self) -> list[exp.Select]:
        return self.all(exp.Select)

    def all(self, *shapes: type[Node]) -> list[Node]:
        """The nodes of these classes, the outer ones first. None if the gold was not parsed."""
        return [node for node in self.nodes if type(node) in shapes]  # type: ignore[misc]

    @cached_property
    def limited(self) -> bool:
        """Whether the outer query has a LIMIT."""
        return any(token.depth == 0 and token.key == "limit" for token in self.tokens)

    @cached_property
    def uses_chance(self) -> bool:
        calls = (name.content.lower() for name, after in pairwise(self.tokens) if after.text == "(")
        return any(name in ("random", "randomblob") for name in calls)

    @cached_property
    def faithful(self) -> bool:
        """Whether the tree, written out unchanged, still gives the gold's answer."""
        if self.tree is None:
            return False
        sql = self.draft().sql
        self.misread = self._differs(sql) or (self.run(sql) is None and not self.over_budget)
        return not self.misread

    def _rounding_sums(self) -> str:
        """The gold, sorted so that sums of floats which differ only in their last digits tie."""
        tree, scopes = self.tree, self.scopes
        terms = terms_of(tree, "order") if isinstance(tree, exp.Select) else []
        keys = [(term.this, scopes.meant(tree, term.this)) for term in terms if tree]
        sums = [(node, text(key)) for node, key in keys if isinstance(key, exp.Expr) and key.find(exp.Sum, exp.Avg)]
        if not sums:
            return self.written
        draft = self.draft()
        for node, key in sums:
            draft.replace(node, f"CASE typeof({key}) WHEN 'real' THEN printf('%.12g', {key}) + 0 ELSE {key} END")
        return draft.sql if self.run(draft.sql) else self.written

    def draft(self) -> Draft:
        assert self.tree is not None
        return Draft(self.tree)

    def run(self, sql: str, *, seed: int = 0, backwards: bool = False) -> Answer | None:
        """A probe's answer. None if SQLite refuses it, or if it is over the budget."""
        key = (sql, seed, backwards)
        if key not in self._answers:
            try:
                if self._steps_left <= 0:
                    raise QueryError("timeout", "")
                self._answers[key] = self.sandbox.run(sql, steps=self._steps_left, seed=seed, backwards=backwards)
                self._steps_left -= self.sandbox.steps
            except QueryError as refusal:
                self._answers[key] = refusal
                self._steps_left -= self.sandbox.limits.steps if refusal.check == "timeout" else self.sandbox.steps
        if isinstance(answer := self._answers[key], Answer):
            return answer
        self.failed += answer.check == "error"
        self.over_budget += answer.check != "error"
        return None

    def fact(self, sql: str) -> Answer | None:
        """A small probe that other golds on this database may ask too.

        Each of them pays its steps, so that a verdict doesn't depend on which gold came first.
        """
        key = (sql, 0, False)
        if key in self._answers:
            return self.run(sql)
        if sql in self._facts and self._facts[sql][1] < self._steps_left:
            self._answers[key] = self._facts[sql][0]
            self._steps_left -= self._facts[sql][1]
        elif answer := self.run(sql):
            self._facts[sql] = answer, self.sandbox.steps
        else:
            return None
        return self.run(sql)

    def with_ties(self, answer: Answer, sql: str) -> Answer:
        return with_ties(answer, sql, self.run, self.collated)

    def tie_keys(self, width: int, descending: bool) -> list[str]:
        return last_keys(width, descending, self.collated)

    def disagreement(self, detail: str, variants: Iterable[Variant], in_order: bool = True) -> Iterator[Proof]:
        """A proof, if two of the variants give different answers.

        `in_order` is off for variants that sort the outer query further than the gold does.
        """
        answers = ((variant, answer) for variant in variants if (answer := self.run(variant.sql)))
        for first, ours in islice(answers, 1):
            for other, theirs in answers:
                if ours.rows == theirs.rows:
                    continue
                if not same_rows(self.with_ties(ours, first.sql) if in_order else replace(ours, ties=None), theirs):
                    proof = script((first.title, first.sql), (other.title, other.sql))
                    yield Proof(detail, proof, side_by_side(first.title, ours, other.title, theirs))
                    return

    def repair(self, detail: str, draft: Draft, *grounds: tuple[str, str]) -> Iterator[Proof]:
        """A proof, if the repaired query has another answer. `grounds` are titled queries that show why."""
        sql = draft.sql
        if not self._differs(sql) or not self.faithful or (answer := self.run(sql)) is None:
            return
        shows = [found.shown(title) for title, query in grounds if (found := self.run(query))]
        steps = [*grounds, ("As written", self.written), ("Repaired", sql)]
        both = side_by_side("As written", self.answer, "Repaired", answer)
        yield Proof(detail, script(*steps), (*shows, *both), sql)

    def _differs(self, sql: str) -> bool:
        """Whether a query's answer is another than the gold's, and not by the luck of a tie at its LIMIT."""
        answer = self.run(sql)
        if answer is None or same_rows(self.answer, answer):
            return False
        if not self.limited:
            return True
        keys = self.tie_keys(len(answer.columns), False)
        ours, theirs = self.run(break_ties(self.written, keys)), self.run(break_ties(sql, keys))
        return not (ours and theirs and same_rows(ours, theirs))


def side_by_side(title: str, answer: Answer, other_title: str, other: Answer) -> tuple[Shown, Shown]:
    """Two answers, from shortly before the first row in which they differ."""
    pairs = enumerate(zip(answer.rows, other.rows, strict=False))
    parting = next((row for row, (one, two) in pairs if one != two), min(len(answer.rows), len(other.rows)))
    start = parting - 2 if parting >= 8 else 0
    return answer.shown(title, start), other.shown(other_title, start)


Check: TypeAlias = Callable[[Gold], Iterator[Proof]]

REGISTERED: dict[str, Check] = {}


def check(name: str, verdict: Verdict) -> Callable[[Check], Check]:
    """Register a check. Its first proof becomes the finding. Its name and meaning stand in `findings.py`."""
    if CHECKS[name] != verdict:
        raise ValueError(f"{name} is listed as {CHECKS[name]}")

    def register(function: Check) -> Check:
        REGISTERED[name] = function
        return function

    return register


def as_finding(name: str, proof: Proof) -> Finding:
    return Finding(name, CHECKS[name], proof.detail, proof.sql, proof.shows, proof.suggestion)
