"""The power and the fairness of test suites on PostgreSQL, on Defog's questions.

    python -m benchmarks.suites_postgres QUESTIONS_FOLDER postgresql://USER@HOST:PORT/ --now DAY [--every N] [--list]

The server has Defog's databases, and DAY is the day on which they were loaded.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.optimizer import optimize
from sqlglot.optimizer.qualify import qualify

from benchmarks.mutator import mutate
from benchmarks.suites import Tally, passes_on_real
from goldline.gold.alternatives import expand_gold
from goldline.gold.answers import Answer
from goldline.gold.catalog import Catalog
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.clock import parse_now
from goldline.gold.engines.database import Database
from goldline.gold.examine import examine
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.generation import SuiteGenerator
from goldline.scoring.judging import Gold, Judge

MIRRORED = {exp.EQ: exp.EQ, exp.NEQ: exp.NEQ, exp.GT: exp.LT, exp.GTE: exp.LTE, exp.LT: exp.GT, exp.LTE: exp.GTE}


@dataclass
class Results:
    lists_cases: bool
    totals: Counter[str] = field(default_factory=Counter)
    suites: Tally = field(default_factory=Tally)
    mutants: Tally = field(default_factory=Tally)
    wrong_edits: Tally = field(default_factory=Tally)
    rewards: Tally = field(default_factory=Tally)
    right_queries: Tally = field(default_factory=Tally)

    def note(self, title: str, *queries: str) -> None:
        if self.lists_cases:
            print(title, *queries, sep="\n    ")


def respell(node: exp.Expr) -> exp.Expr:
    """Return another way to write a comparison or a count."""
    if isinstance(node, exp.Between):
        return exp.paren(exp.and_(node.this >= node.args["low"], node.this <= node.args["high"]))
    if isinstance(node, exp.ILike) and not node.args.get("negate"):
        return exp.func("lower", node.this).like(exp.func("lower", node.expression))
    if isinstance(node, exp.Count) and node.this.is_star:
        return exp.Count(this=exp.Literal.number(1))
    if type(node) in MIRRORED:
        return MIRRORED[type(node)](this=node.expression.copy(), expression=node.this.copy())
    return node


def rewrite_harmlessly(sql: str, catalog: Catalog) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of queries that mean the same as this one."""
    tree = sqlglot.parse_one(sql, dialect="postgres")
    schema: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for table in catalog.tables:
        schema[table.schema][table.bare_name] = {column.name: column.type for column in table.columns}
    options = {"schema": schema, "db": "public", "dialect": "postgres"}
    yield "other comparisons and counts", tree.transform(respell).sql("postgres")
    yield "inside a CTE", f"WITH answer AS ({tree.sql('postgres')}) SELECT * FROM answer"
    for kind, rewrite in (("every name qualified and quoted", qualify), ("sqlglot's optimizer", optimize)):
        try:
            yield kind, rewrite(tree.copy(), **options).sql("postgres")
        except sqlglot.errors.SqlglotError:
            continue


def measure_question(queries: Sequence[str], golds: Sequence[Gold], judge: Judge, results: Results) -> None:
    sandbox, gold = judge.sandbox, golds[0]
    gold.others = golds[1:]
    results.suites.add("questions", gold.suite.databases)
    if not gold.suite.databases:
        results.note(gold.suite.problem, queries[0])
    for sql, own in zip(queries, golds, strict=True):
        results.suites.add("accepted golds", own.suite.databases)
        # A judge passes the gold's own text without running it, so the checker is asked directly.
        results.right_queries.add("accepted golds", judge.checker.examine(own.suite, sql))
        results.rewards.add("accepted golds", judge.reward(f"{sql}\n-- Another text.", gold))
    if not gold.answer.rows:
        return

    for kind, sql in rewrite_harmlessly(queries[0], sandbox.catalog):
        if passes_on_real(sql, gold.answer, sandbox):
            outcome = judge.checker.examine(gold.suite, sql)
            results.right_queries.add(kind, outcome)
            if outcome:
                results.note(f"Not passed: {kind}", queries[0], sql)
    for mutant in mutate(queries[0], OpenDatabase(sandbox)):
        if passes_on_real(mutant.sql, gold.answer, sandbox):
            is_rejected = judge.judge(mutant.sql, sandbox.run(mutant.sql), gold).rejection
            results.mutants.add("harmless" if mutant.is_harmless else "others", is_rejected)
            if not mutant.is_harmless:
                results.wrong_edits.add(mutant.kind, is_rejected)
                if not is_rejected:
                    results.note(f"Survivor: {mutant.kind}", queries[0], mutant.sql)


def measure_database(sandbox: Sandbox, questions: Sequence[list[str]], results: Results) -> None:
    database, judge = OpenDatabase(sandbox), Judge(sandbox)
    answers = {sql: Answer.from_json(examine(sql, database).answer) for queries in questions for sql in queries}
    start = time.monotonic()
    generator = SuiteGenerator(sandbox)
    texts = {sql: generator.generate(sql, answer).to_json() for sql, answer in answers.items()}
    results.totals.update(seconds=time.monotonic() - start, bytes=sum(map(len, texts.values())))
    for queries in questions:
        measure_question(queries, [Gold(answers[sql], texts[sql]) for sql in queries], judge, results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("server")
    parser.add_argument("--now", required=True, type=parse_now)
    parser.add_argument("--every", type=int, default=1, help="use only every Nth question")
    parser.add_argument("--list", action="store_true", help="print each survivor, and each right query that fails")
    arguments = parser.parse_args()
    files = sorted(arguments.questions.glob("*.csv"))
    rows = [row for path in files for row in csv.DictReader(path.read_text().splitlines(keepends=True))]
    by_database = defaultdict(list)
    for row in rows[:: arguments.every]:
        by_database[row["db_name"]].append(expand_gold(row["query"]))

    results = Results(arguments.list)
    for name, questions in by_database.items():
        with Database.from_reference(f"{arguments.server.rstrip('/')}/{name}", arguments.now).open() as sandbox:
            measure_database(sandbox, questions, results)
    results.suites.show("With a suite")
    results.rewards.show("Rewarded with 1")
    results.mutants.show("Mutants that pass on the real database, rejected", with_total=True)
    results.wrong_edits.show("Those that aren't known to be harmless, by kind")
    results.right_queries.show("Right queries, rejected or not checked", with_total=True)
    print(f"\nThe suites took {results.totals['seconds']:.0f} s and {results.totals['bytes'] / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
