"""The user's clock holds within suites on SQLite, and generated dates lie around the times that a gold computes."""

import sqlite3
from contextlib import closing

import pytest

from goldline.gold.clock import parse_now
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.suites.checking import SuiteChecker
from goldline.gold.suites.generation import SuiteGenerator

ORDERS = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, placed TEXT);
    INSERT INTO orders VALUES (1, '2019-01-07'), (2, '2019-02-11'), (3, '2019-05-10'), (4, '2019-05-15');
"""


@pytest.mark.parametrize(
    "condition",
    [
        "placed >= date('now', '-30 days')",
        "date(placed) >= date('now', '-30 days')",
        "julianday() - julianday(placed) <= 30",
    ],
)
def test_dates_lie_on_both_sides_of_a_period_that_ends_now(tmp_path, condition):
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as connection:
        connection.executescript(ORDERS)
    select = "SELECT id FROM orders WHERE "
    with (
        SqliteSandbox(tmp_path / "shop.sqlite", now=parse_now("2019-05-20")) as sandbox,
        SuiteChecker(sandbox) as checker,
    ):
        suite = SuiteGenerator(sandbox).generate(select + condition)

        for right in ("placed >= '2019-04-20'", "placed BETWEEN date('now', '-30 days') AND CURRENT_DATE"):
            assert checker.check(suite, select + right) is None
        for lucky in ("placed > date('now', '-30 days')", "placed >= date('now', '-31 days')"):
            assert sandbox.run(select + lucky).rows == ((3,), (4,))
            assert "date('2019-05-20 00:00:00', '-3" in checker.prove(checker.check(suite, select + lucky)).script
