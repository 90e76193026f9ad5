"""How often Goldline's `spider` and `bird` marks are those of the benchmarks' own scorers.

    python -m benchmarks.official SPIDER_FOLDER PREDICTIONS_FOLDER SPIDER_SCORER BIRD_SCORER

PREDICTIONS_FOLDER has a .sql file for each system, with one query for each question of dev.json. SPIDER_SCORER is your
checkout of github.com/taoyds/test-suite-sql-eval, and BIRD_SCORER one of github.com/bird-bench/mini_dev. They import
sqlparse, tqdm, func_timeout, psycopg2 and pymysql. They run any statement, so they are given copies of the databases.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.scoring.official import OfficialMarks, OfficialScorer
from tests.scoring.test_official import CASES
from tests.shop import make_database

TIME_LIMIT_SECONDS = 30
"""BIRD's own limit. Spider's scorer has one of 60 seconds, which can't interrupt a running query."""


class ReferenceScorers:
    """The two benchmarks' own code, called for one prediction at a time."""

    def __init__(self, spider_scorer: Path, bird_scorer: Path) -> None:
        sys.path += [str(spider_scorer), str(bird_scorer / "evaluation")]
        self._spider = import_module("exec_eval")
        self._bird = import_module("evaluation_ex")

    def mark(self, sql: str, gold_sql: str, database: Path) -> OfficialMarks:
        with limit_query_time():
            try:
                # Spider's evaluation.py makes this replacement as it reads the file, and passes these defaults.
                prediction = sql.replace("value", "1")
                spider = bool(self._spider.eval_exec_match(str(database), prediction, gold_sql, False, False, False))
            except AssertionError:  # The gold failed.
                spider = None
            bird = self._bird.execute_model(sql, gold_sql, str(database), 0, TIME_LIMIT_SECONDS, "SQLite")
        return OfficialMarks(spider, bool(bird["res"]))


@contextmanager
def limit_query_time() -> Iterator[None]:
    """Make the scorers' connections stop a query at the time limit. They would leave it running."""
    connect = sqlite3.connect

    def connect_with_deadline(*arguments: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(*arguments)
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        return connection

    with patch("sqlite3.connect", connect_with_deadline):
        yield


def check_test_cases(reference: ReferenceScorers, scratch: Path) -> None:
    """Check the marks that Goldline's tests expect, which cover quirks that the systems' queries don't reach."""
    database = make_database(scratch / "shop" / "shop.sqlite")
    differing = [case for case in CASES if reference.mark(case[1], case[0], database) != OfficialMarks(*case[2:])]
    print(f"{len(CASES) - len(differing)} of {len(CASES)} test cases have the scorers' marks", *differing, sep="\n")


def compare_systems(spider: Path, predictions: Path, reference: ReferenceScorers, scratch: Path) -> None:
    questions = json.loads((spider / "dev.json").read_text())
    systems = [path.read_text().splitlines() for path in sorted(predictions.glob("*.sql"))]
    counts = Counter[str]()
    for position, question in enumerate(questions):
        name, gold_sql = question["db_id"], question["query"]
        original, copy = spider / "database" / name / f"{name}.sqlite", scratch / name / f"{name}.sqlite"
        if not original.exists():
            continue
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(original, copy)
        with SqliteSandbox(original) as sandbox:
            scorer = OfficialScorer(sandbox)
            for sql, repeats in Counter(lines[position].strip().split("\t")[0] for lines in systems).items():
                ours, theirs = scorer.mark(sql, gold_sql), reference.mark(sql, gold_sql, copy)
                counts.update(marks=repeats)
                counts.update(
                    spider=repeats * (ours.spider == theirs.spider), bird=repeats * (ours.bird == theirs.bird)
                )
                if ours != theirs:
                    print(f"question {position}: {ours}, but the scorers give {theirs}, for {sql}", flush=True)
    for scorer_name in ("spider", "bird"):
        print(f"{scorer_name}: {counts[scorer_name]:,} of {counts['marks']:,} marks of {len(systems)} systems agree")


def main(spider: Path, predictions: Path, spider_scorer: Path, bird_scorer: Path) -> None:
    reference = ReferenceScorers(spider_scorer, bird_scorer)
    with tempfile.TemporaryDirectory() as scratch:
        check_test_cases(reference, Path(scratch))
        compare_systems(spider, predictions, reference, Path(scratch))


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
