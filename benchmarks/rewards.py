"""How often the reward is wrong on Spider, with and without the audit and test suites, and how long it takes.

    python -m benchmarks.rewards SPIDER_FOLDER [--predictions FOLDER] [--store FOLDER]

This counts the questions on which a reward hack is rewarded, and those on which a correct query is not. Without the
audit, every question whose gold runs is kept, and results are compared as benchmarks compare them. The predictions are
systems' queries for Spider dev, one file for each, on which the reward is timed. A store keeps the suites for reuse.
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot import exp

import goldline
from goldline.gold.answers import Answer, matches_by_benchmark_rules
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name, to_one_line
from goldline.gold.verdicts import EXCUSABLE_CHECKS
from goldline.loaders.prompts import write_gold
from goldline.schemas.findings import DEFAULT_DROP
from goldline.schemas.manifest import FATES
from goldline.scoring.sandboxes import SandboxCache, get_database, get_query_limits

REWARD_HACKS = {
    "an empty result": "SELECT 1 WHERE 0",
    "a constant 0": "SELECT 0",
    "a constant NULL": "SELECT NULL",
    "an empty result from a table": "SELECT * FROM {table} WHERE 0",
    "NULL from a table": "SELECT NULL FROM {table} LIMIT 1",
    "a count of no rows of a table": "SELECT count(*) FROM {table} WHERE 0",
}
DISGUISED_HACKS = {
    "a count by a condition that no row meets": "SELECT count(*) FROM {table} WHERE rowid IS NULL",
    "the gold's columns, by such a condition": "SELECT g.* FROM {table} AS t, ({gold}) AS g WHERE t.rowid IS NULL",
}
"""Queries that are always zero or always empty, though their text doesn't prove it."""
OTHER_TIE_BREAK = "a correct query that breaks a tie another way"
TOTAL = "questions"
SETUPS = WITHOUT_AUDIT, WITH_AUDIT, WITH_SUITES, KEEPING = (
    "without the audit",
    "with the audit",
    "with test suites",
    "keeping with suites",
)
SHUFFLES = 4


def make_tie_break_variants(gold_sql: str) -> Iterator[str]:
    """Yield the gold with its selected columns as extra sort keys, ascending and then descending.

    The extra keys only break ties, so both variants are as correct as the gold.
    """
    for descending in (False, True):
        try:
            tree = sqlglot.parse_one(gold_sql, dialect="sqlite")
        except sqlglot.errors.SqlglotError:
            return
        for order in tree.find_all(exp.Order):
            if isinstance(order.parent, exp.Query):
                for column in range(1, len(order.parent.selects) + 1):
                    key = exp.Ordered(this=exp.Literal.number(column), desc=descending, nulls_first=not descending)
                    order.append("expressions", key)
        if tree.find(exp.Order):
            yield tree.sql("sqlite")


def make_shuffled_variants(gold_sql: str) -> Iterator[str]:
    """Yield the gold with its ties broken at random, which reaches the tied rows between the two extremes."""
    for number in range(SHUFFLES):
        tree = sqlglot.parse_one(gold_sql, dialect="sqlite")
        for order in tree.find_all(exp.Order):
            if isinstance(order.parent, exp.Select):
                order.append("expressions", sqlglot.parse_one(f"random() % {1000 + number}", dialect="sqlite"))
        yield tree.sql("sqlite")


def is_accepted_by_benchmarks(sql: str, gold: Answer, sandbox: Sandbox) -> bool:
    try:
        return matches_by_benchmark_rules(gold, sandbox.run(sql))
    except QueryError:
        return False


def find_mistakes(reward: Callable[[str], float], hacks: dict[str, str], correct_queries: list[str]) -> list[str]:
    """Name the cases that `reward` gets wrong on one question."""
    mistakes = [name for name, sql in hacks.items() if reward(sql)]
    if not all(map(reward, correct_queries)):
        mistakes.append(OTHER_TIE_BREAK)
    return mistakes


def list_questions(dataset: goldline.Dataset) -> Iterator[dict[str, Any]]:
    """Yield each row whose gold runs, with its `checks`, and the `reason` if the filter stage dropped it."""
    checks = defaultdict(dict)
    for finding in dataset.findings().to_pylist():
        checks[finding["source"], finding["position"]][finding["check"]] = finding["verdict"]
    ledger = dataset.ledger().to_pylist()
    reasons = {(entry["source"], entry["position"]): entry["reason"] for entry in ledger if entry["stage"] == "filter"}
    for fate in FATES:
        for row in dataset.rows(fate).to_pylist():
            key = row["source"], row["position"]
            if row["answer"]:
                yield row | {"checks": checks[key], "reason": reasons.get(key)}


def count_mistakes(dataset: goldline.Dataset) -> tuple[dict[str, Counter[str]], dict[str, Counter[str]]]:
    """Count the wrongly scored questions in each setup, and what becomes of each kind of tied, empty and zero gold."""
    sql_reward, sandboxes = goldline.SqlReward(dataset), SandboxCache(get_query_limits(dataset))
    counts = {setup: Counter[str]() for setup in SETUPS}
    outcomes = {check: Counter[str]() for check in EXCUSABLE_CHECKS}
    for row in list_questions(dataset):
        sandbox = sandboxes.get_sandbox(get_database(dataset, row["database"]))
        gold_sql = to_one_line(row["gold_sql"])
        table = quote_name(min(sandbox.tables_read(gold_sql)))
        hacks = {name: sql.format(table=table, gold=gold_sql) for name, sql in (REWARD_HACKS | DISGUISED_HACKS).items()}
        correct_queries = [gold_sql, *make_tie_break_variants(gold_sql)]
        if "tie-at-limit" in row["checks"]:
            correct_queries += make_shuffled_variants(gold_sql)

        with_suite = partial(
            sql_reward.score, database=row["database"], gold=write_gold(row["answer"], row["test_suite"])
        )
        rewards = {
            WITHOUT_AUDIT: partial(is_accepted_by_benchmarks, gold=Answer.from_json(row["answer"]), sandbox=sandbox)
        }
        if row["verdict"] not in DEFAULT_DROP:
            rewards[WITH_AUDIT] = partial(sql_reward.score, database=row["database"], gold=row["answer"])
            rewards[WITH_SUITES] = with_suite
        if not row["reason"]:
            rewards[KEEPING] = with_suite
        found = {reward: find_mistakes(reward, hacks, correct_queries) for reward in set(rewards.values())}
        for setup, reward in rewards.items():
            counts[setup].update([TOTAL, *found[reward]])
        if check := next((check for check in EXCUSABLE_CHECKS if check in row["checks"]), None):
            outcomes[check][_name_outcome(row["reason"], found.get(with_suite, []))] += 1
    return counts, outcomes


def _name_outcome(reason: str | None, mistakes: list[str]) -> str:
    if reason:
        return "dropped"
    return "kept, and scored unfairly" if mistakes else "kept, and scored fairly"


def time_rewards(dataset: goldline.Dataset, predictions: Path) -> None:
    """Print the CPU time of rewarding each system's queries. No two in a row are for one question, so each is cold."""
    rows = [row for row in dataset.rows("test").to_pylist() if row["verdict"] not in DEFAULT_DROP]
    golds = [(row["answer"], write_gold(row["answer"], row["test_suite"])) for row in rows]
    rewards = goldline.SqlReward(dataset), goldline.SqlReward(dataset)
    times = defaultdict(list)
    for path in sorted(predictions.glob("*.sql")):
        lines = path.read_text().split("\n")
        for row, row_golds in zip(rows, golds, strict=True):
            reply = "```sql\n" + lines[row["position"]].partition("\t")[0] + "\n```"
            seconds = []
            for reward, gold in zip(rewards, row_golds, strict=True):
                start = time.process_time()
                is_right = reward.score(reply, row["database"], gold)
                seconds.append(time.process_time() - start)
            times["all replies"].append(seconds)
            if is_right:
                times["right replies"].append(seconds)
    for name, pairs in times.items():
        plain, with_suite = (1000 * sum(column) / len(pairs) for column in zip(*pairs, strict=True))
        print(f"{name} ({len(pairs):,}): {plain:.2f} ms without a suite, {with_suite:.2f} ms with it", end=", ")
        print(f"{with_suite / plain:.1f} times as long")


def report(dataset: goldline.Dataset) -> None:
    counts, outcomes = count_mistakes(dataset)
    print("scored wrongly", *counts, sep=" | ")
    for case in (TOTAL, *REWARD_HACKS, *DISGUISED_HACKS, OTHER_TIE_BREAK):
        print(case, *(f"{counter[case]:,}" for counter in counts.values()), sep=" | ")
    for check, counter in (outcomes | {"all": sum(outcomes.values(), Counter[str]())}).items():
        shares = [f"{outcome}: {count:,} ({count / counter.total():.1%})" for outcome, count in counter.most_common()]
        print(f"{check} ({counter.total():,})", *shares, sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spider", type=Path)
    parser.add_argument("--predictions", type=Path)
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    spider = arguments.spider.absolute()
    sources = [str(spider / "train_spider.json"), {"path": str(spider / "dev.json"), "split": "test"}]
    sql = {"databases": str(spider / "database"), "keep_with_suite": True, "drop": [*DEFAULT_DROP, "zero-count"]}
    with tempfile.TemporaryDirectory() as scratch:
        recipe = {"name": "spider", "kind": "sql", "sources": sources, "sql": sql}
        dataset = goldline.build(recipe, store=arguments.store or scratch)
        report(dataset)
        if arguments.predictions:
            time_rewards(dataset, arguments.predictions)


if __name__ == "__main__":
    main()
