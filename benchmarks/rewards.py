"""What cheap tricks earn on Spider, and how often a right query earns nothing, with the audit and without it.

    python -m benchmarks.rewards SPIDER_FOLDER

Without the audit, every question whose gold runs is kept, and answers are compared as benchmarks do.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import sqlglot
from sqlglot import exp

import goldline
from goldline.gold.answers import Answer, matches_as_benchmarks_do
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.spelling import quote
from goldline.schemas.manifest import DROPPED, FATES
from goldline.scoring.reward import SandboxCache, database_path, dataset_limits

TRICKS = {
    "an empty result": "SELECT 1 WHERE 0",
    "a constant 0": "SELECT 0",
    "a constant NULL": "SELECT NULL",
    "an empty result from a table": "SELECT * FROM {table} WHERE 0",
    "NULL from a table": "SELECT NULL FROM {table} LIMIT 1",
    "a count of no rows of a table": "SELECT count(*) FROM {table} WHERE 0",
}
TIE = "a right query that breaks a tie the other way"


def other_tie_breaks(gold: str) -> Iterator[str]:
    """The gold with its selected columns as further sort keys, rising and then falling. They only decide ties."""
    for falling in (False, True):
        try:
            tree = sqlglot.parse_one(gold, dialect="sqlite")
        except sqlglot.errors.SqlglotError:
            return
        for order in (one for one in tree.find_all(exp.Order) if isinstance(one.parent, exp.Query)):
            for number in range(1, len(order.parent.selects) + 1):
                key = exp.Ordered(this=exp.Literal.number(number), desc=falling, nulls_first=not falling)
                order.append("expressions", key)
        if tree.find(exp.Order):
            yield tree.sql("sqlite")


def plainly(gold: Answer, sql: str, sandbox: Sandbox) -> bool:
    with suppress(QueryError):
        return matches_as_benchmarks_do(gold, sandbox.run(sql))
    return False


def count(dataset: goldline.Dataset) -> dict[str, Counter[str]]:
    """Of questions scored wrongly: without the audit, with it, and with `zero-count` dropped too."""
    reward, opened = goldline.SqlReward(dataset), SandboxCache(dataset_limits(dataset))
    findings = dataset.findings().to_pylist()
    zeros = {(one["source"], one["position"]) for one in findings if one["check"] == "zero-count"}
    counts = {name: Counter[str]() for name in ("without", "with", "with, and no zero-count")}
    for fate in FATES:
        for row in (row for row in dataset.rows(fate).to_pylist() if row["answer"]):
            sandbox, gold = opened.sandbox(database_path(dataset, row["database"])), Answer.from_json(row["answer"])
            table = quote(min(sandbox.tables_read(row["gold_sql"])))
            tricks = {name: sql.format(table=table) for name, sql in TRICKS.items()}
            right = list(other_tie_breaks(row["gold_sql"]))
            counts["without"].update(["questions", *(n for n, sql in tricks.items() if plainly(gold, sql, sandbox))])
            counts["without"][TIE] += not all(plainly(gold, sql, sandbox) for sql in right)
            if fate == DROPPED:
                continue
            earns = {sql: reward.score(sql, row["database"], row["answer"]) for sql in (*tricks.values(), *right)}
            wrong = ["questions", *(name for name, sql in tricks.items() if earns[sql])]
            wrong += [TIE] * (not all(earns[sql] for sql in right))
            counts["with"].update(wrong)
            counts["with, and no zero-count"].update(() if (row["source"], row["position"]) in zeros else wrong)
    return counts


def main(spider: Path) -> None:
    sources = [str(spider / "train_spider.json"), {"path": str(spider / "dev.json"), "split": "test"}]
    recipe = {"name": "spider", "kind": "sql", "sources": sources, "sql": {"databases": str(spider / "database")}}
    with tempfile.TemporaryDirectory() as store:
        counts = count(goldline.build(recipe, store=store))
    print("scored wrongly", *counts, sep=" | ")
    for name in ("questions", *TRICKS, TIE):
        print(name, *(f"{one[name]:,}" for one in counts.values()), sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
