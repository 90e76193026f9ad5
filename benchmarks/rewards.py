"""How often the reward is wrong on Spider, with and without the audit.

    python -m benchmarks.rewards SPIDER_FOLDER

This counts the questions on which a reward hack is rewarded, and those on which a correct query is not. Without the
audit, every question whose gold runs is kept, and results are compared as benchmarks compare them.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import sqlglot
from sqlglot import exp

import goldline
from goldline.gold.answers import Answer, matches_by_benchmark_rules
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name
from goldline.schemas.manifest import DROPPED, FATES
from goldline.scoring.sandboxes import SandboxCache, get_database_path, get_query_limits

REWARD_HACKS = {
    "an empty result": "SELECT 1 WHERE 0",
    "a constant 0": "SELECT 0",
    "a constant NULL": "SELECT NULL",
    "an empty result from a table": "SELECT * FROM {table} WHERE 0",
    "NULL from a table": "SELECT NULL FROM {table} LIMIT 1",
    "a count of no rows of a table": "SELECT count(*) FROM {table} WHERE 0",
}
OTHER_TIE_BREAK = "a correct query that breaks a tie the other way"
TOTAL = "questions"
WITHOUT_AUDIT, WITH_AUDIT, WITHOUT_ZERO_COUNTS = "without the audit", "with the audit", "also dropping zero-count"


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


def is_accepted_by_benchmarks(sql: str, gold: Answer, sandbox: Sandbox) -> bool:
    try:
        return matches_by_benchmark_rules(gold, sandbox.run(sql))
    except QueryError:
        return False


def find_mistakes(reward: Callable[[str], float], table: str, correct_queries: list[str]) -> list[str]:
    """Name the cases that `reward` gets wrong on one question. The reward hacks read from `table`."""
    mistakes = [name for name, sql in REWARD_HACKS.items() if reward(sql.format(table=table))]
    if not all(map(reward, correct_queries)):
        mistakes.append(OTHER_TIE_BREAK)
    return mistakes


def count_mistakes(dataset: goldline.Dataset) -> dict[str, Counter[str]]:
    """Count all questions and the wrongly scored ones: without the audit, with it, and dropping `zero-count` too."""
    sql_reward, sandboxes = goldline.SqlReward(dataset), SandboxCache(get_query_limits(dataset))
    zero_count_rows = {
        (finding["source"], finding["position"])
        for finding in dataset.findings().to_pylist()
        if finding["check"] == "zero-count"
    }
    counts = {setup: Counter[str]() for setup in (WITHOUT_AUDIT, WITH_AUDIT, WITHOUT_ZERO_COUNTS)}
    for split in FATES:
        for row in dataset.rows(split).to_pylist():
            if not row["answer"]:
                continue
            sandbox = sandboxes.get_sandbox(get_database_path(dataset, row["database"]))
            table = quote_name(min(sandbox.tables_read(row["gold_sql"])))
            correct_queries = list(make_tie_break_variants(row["gold_sql"]))
            benchmark_reward = partial(is_accepted_by_benchmarks, gold=Answer.from_json(row["answer"]), sandbox=sandbox)
            counts[WITHOUT_AUDIT].update([TOTAL, *find_mistakes(benchmark_reward, table, correct_queries)])
            if split == DROPPED:
                continue
            audited_reward = partial(sql_reward.score, database=row["database"], gold=row["answer"])
            mistakes = find_mistakes(audited_reward, table, correct_queries)
            counts[WITH_AUDIT].update([TOTAL, *mistakes])
            if (row["source"], row["position"]) not in zero_count_rows:
                counts[WITHOUT_ZERO_COUNTS].update([TOTAL, *mistakes])
    return counts


def main(spider: Path) -> None:
    sources = [str(spider / "train_spider.json"), {"path": str(spider / "dev.json"), "split": "test"}]
    recipe = {"name": "spider", "kind": "sql", "sources": sources, "sql": {"databases": str(spider / "database")}}
    with tempfile.TemporaryDirectory() as store:
        counts = count_mistakes(goldline.build(recipe, store=store))
    print("scored wrongly", *counts, sep=" | ")
    for case in (TOTAL, *REWARD_HACKS, OTHER_TIE_BREAK):
        print(case, *(f"{counter[case]:,}" for counter in counts.values()), sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
