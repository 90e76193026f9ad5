"""The power, fairness, size and speed of test suites, on Spider.

    python -m benchmarks.suites SPIDER_FOLDER [--predictions FOLDER] [--sample N] [--mutated N]

FOLDER holds systems' predictions for Spider dev, and labelled.json, which labels some of those that match the gold on
the real database. All times are CPU times of this one process.
"""

import argparse
import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from benchmarks.mutator import mutate
from benchmarks.rewards import REWARD_HACKS, make_tie_break_variants
from goldline.gold.answers import Answer, matches
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.examine import examine
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name
from goldline.gold.suites.checking import SuiteChecker
from goldline.gold.suites.generation import SuiteGenerator
from goldline.gold.suites.suite import Suite

KEEPABLE_CHECKS = ("tie-at-limit", "empty", "null-answer", "zero-count")
MAX_MUTANT_STEPS = 5_000_000


@dataclass
class Gold:
    """A distinct gold query of one database, and what the benchmark does with it."""

    sql: str
    question_count: int = 0
    """The number of sampled questions that have this gold."""
    is_mutated: bool = False
    labelled: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of a label and a prediction."""


@dataclass
class Tally:
    """How many cases of each kind there were, and how many of them were hits."""

    cases: Counter[str] = field(default_factory=Counter)
    hits: Counter[str] = field(default_factory=Counter)

    def add(self, kind: str, is_hit: object, count: int = 1) -> None:
        self.cases[kind] += count
        self.hits[kind] += count * bool(is_hit)

    def show(self, title: str, with_total: bool = False) -> None:
        print(f"\n{title}" if self.cases else f"\n{title}: not measured")
        lines = [(kind, self.hits[kind], count) for kind, count in self.cases.most_common()]
        if with_total and lines:
            lines.append(("all", self.hits.total(), self.cases.total()))
        for kind, hits, count in lines:
            print(f"  {kind:36} {hits:>6,} of {count:<6,} {hits / count:6.1%}")


@dataclass
class Results:
    seconds: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)
    reward_ratios: list[float] = field(default_factory=list)
    mutants: Tally = field(default_factory=Tally)
    wrong_edits: Tally = field(default_factory=Tally)
    labelled: Tally = field(default_factory=Tally)
    kept: Tally = field(default_factory=Tally)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[name] += time.process_time() - start


def choose_golds(arguments: argparse.Namespace) -> dict[str, dict[str, Gold]]:
    """Return the golds to measure, by database and SQL."""
    train, dev = (json.loads((arguments.spider / name).read_text()) for name in ("train_spider.json", "dev.json"))
    golds: dict[str, dict[str, Gold]] = defaultdict(dict)

    def get_gold(question: dict) -> Gold:
        return golds[question["db_id"]].setdefault(question["query"], Gold(question["query"]))

    questions = train + dev
    Random(arguments.seed).shuffle(questions)
    for index, question in enumerate(questions[: arguments.sample]):
        get_gold(question).question_count += 1
        get_gold(question).is_mutated |= index < arguments.mutated
    if folder := arguments.predictions:
        for entry in json.loads((folder / "labelled.json").read_text()):
            line = (folder / f"{entry['system']}.sql").read_text().split("\n")[entry["position"]]
            get_gold(dev[entry["position"]]).labelled.append((entry["label"], line.partition("\t")[0]))
    return golds


def passes_on_real(sql: str, answer: Answer, sandbox: Sandbox, max_steps: int | None = None) -> bool:
    try:
        return matches(answer, sandbox.run(sql, max_steps=max_steps, max_rows=len(answer.rows) + 1))
    except QueryError:
        return False


def is_scored_fairly(suite: Suite, checker: SuiteChecker, table: str) -> bool:
    """Return whether a suite claims to judge its gold, passes it with its ties broken either way, and stops hacks."""
    right_queries = [suite.gold_sql, *make_tie_break_variants(suite.gold_sql)]
    hacks = [sql.format(table=quote_name(table)) for sql in REWARD_HACKS.values()]
    return (
        suite.can_judge
        and not any(checker.check(suite, sql) for sql in right_queries)
        and all(checker.check(suite, sql) for sql in hacks)
    )


def time_call(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def time_rewards(
    gold: Gold, answer: str, suite: str, sandbox: Sandbox, checker: SuiteChecker, results: Results
) -> None:
    """Time the reward of a right reply, which is the slowest case: a wrong one stops at its first mismatch."""
    reply = f"```sql\n{gold.sql}\n```"
    plain = time_call(lambda: passes_on_real(extract_sql(reply), Answer.from_json(answer), sandbox))
    extra = time_call(lambda: checker.check(Suite.from_json(suite), gold.sql))
    results.seconds["plain reward"] += plain * gold.question_count
    results.seconds["reward with suite"] += (plain + extra) * gold.question_count
    results.reward_ratios += [(plain + extra) / plain] * gold.question_count


def measure_database(path: Path, golds: list[Gold], results: Results) -> None:
    with SqliteSandbox(path) as sandbox, SuiteChecker(sandbox) as checker:
        with results.timing("audit"):
            database = OpenDatabase(sandbox)
            examinations = [examine(gold.sql, database) for gold in golds]
        runnable = [(gold, found) for gold, found in zip(golds, examinations, strict=True) if found.answer]
        with results.timing("suites"):
            generator = SuiteGenerator(sandbox)
            texts = [generator.generate(gold.sql).to_json() for gold, _ in runnable]

        for (gold, examination), text in zip(runnable, texts, strict=True):
            suite, answer, count = Suite.from_json(text), Answer.from_json(examination.answer), gold.question_count
            results.totals.update(
                golds=1,
                questions=count,
                bytes=count * len(text),
                databases=count * len(suite.databases),
                without_database=count * (not suite.databases),
            )
            time_rewards(gold, examination.answer, text, sandbox, checker, results)
            for label, sql in gold.labelled:
                results.labelled.add(label, checker.check(suite, sql))
            checks = [finding.check for finding in examination.findings if finding.check in KEEPABLE_CHECKS]
            if checks and count:
                is_fair = is_scored_fairly(suite, checker, min(sandbox.tables_read(gold.sql)))
                results.kept.add(checks[0], is_fair, count)
            for mutant in mutate(gold.sql, database) if gold.is_mutated else ():
                if passes_on_real(mutant.sql, answer, sandbox, MAX_MUTANT_STEPS):
                    rejection = checker.check(suite, mutant.sql)
                    results.mutants.add("harmless" if mutant.is_harmless else "others", rejection)
                    if not mutant.is_harmless:
                        results.wrong_edits.add(mutant.kind, rejection)


def show(results: Results) -> None:
    results.mutants.show("Mutants that pass on the real database, rejected (target: 90%)", with_total=True)
    results.wrong_edits.show("Those that aren't known to be harmless, by kind")
    results.labelled.show("Labelled predictions, rejected (targets: 85% of wrong, at most 4% of right)")
    results.kept.show("Tied, empty and zero golds that a suite judges fairly (target: 80%)", with_total=True)
    seconds, totals = results.seconds, results.totals
    questions = totals["questions"]
    print(f"\n{questions:,} questions with {totals['golds']:,} distinct golds that run")
    print(f"  {totals['databases'] / questions:.1f} databases a suite; {totals['without_database']} suites have none")
    print(f"  size: {totals['bytes'] / 1e6:.1f} MB, uncompressed (target for all questions: 100)")
    print(
        f"  suites {seconds['suites']:.1f} s, audit {seconds['audit']:.1f} s:"
        f" {seconds['suites'] / seconds['audit']:.1f} times as long (target: 20)"
    )
    plain, with_suite = (1000 * seconds[name] / questions for name in ("plain reward", "reward with suite"))
    print(
        f"  reward with its suite {with_suite:.2f} ms, without {plain:.2f} ms: {with_suite / plain:.1f} times as long"
        f" (target: 5), and {statistics.median(results.reward_ratios):.1f} times for the median question"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spider", type=Path)
    parser.add_argument(
        "--predictions", type=Path, help="the folder with labelled.json; without it, that part is left out"
    )
    parser.add_argument("--sample", type=int, help="use only this many questions, chosen at random")
    parser.add_argument("--mutated", type=int, default=1000, help="make mutants of this many questions' golds")
    parser.add_argument("--seed", type=int, default=0, help="the seed that chooses the questions")
    arguments = parser.parse_args()
    results = Results()
    for name, golds in choose_golds(arguments).items():
        path = arguments.spider / "database" / name / f"{name}.sqlite"
        if path.exists():
            measure_database(path, list(golds.values()), results)
        else:
            print(f"{name} is missing, so its questions are left out.")
    show(results)


if __name__ == "__main__":
    main()
