"""Predictions run on a suite as safely as on the real database, and each rejection has a short proof."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from goldline.errors import InputError

GOLD = "SELECT title FROM songs JOIN singers ON singers.id = singer_id WHERE age > 30"


def test_a_proof_is_a_short_script_that_gives_the_two_answers(music):
    lucky = GOLD.replace(">", ">=")
    proof = music.checker.prove(music.check(GOLD, lucky))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(proof.script)
        assert tuple(connection.execute(GOLD)) == proof.gold_answer.rows
        assert tuple(connection.execute(lucky)) == proof.predicted_answer.rows
        # One song by a singer over 30 keeps the gold from being empty, and one by a singer of 30 shows the mistake.
        assert connection.execute("SELECT count(*) FROM songs").fetchone() == (2,)
        assert connection.execute("SELECT count(*), min(age) FROM singers").fetchone() == (2, 30)
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    assert proof.script.endswith(f"-- The gold\n{GOLD};\n-- The prediction\n{lucky};")


def test_a_proof_does_not_shrink_into_a_tie(music):
    gold = "SELECT city FROM singers GROUP BY city ORDER BY count(*) DESC LIMIT 1"
    proof = music.checker.prove(music.check(gold, "SELECT city FROM singers ORDER BY age LIMIT 1"))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(proof.script)
        counts = [count for (count,) in connection.execute("SELECT count(*) FROM singers GROUP BY city")]
    assert counts.count(max(counts)) == 1


@pytest.mark.parametrize(
    ("sql", "check"),
    [
        ("DELETE FROM songs", "not-read-only"),
        ("WITH x AS (SELECT 1) UPDATE singers SET age = 0", "not-read-only"),
        ("SELECT 1; DROP TABLE songs", "not-read-only"),
        ("SELECT * FROM pragma_table_info('songs')", "not-read-only"),
        ("WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT max(x) FROM n", "timeout"),
        ("SELECT nothing_here FROM songs", "error"),
        ("", "error"),
    ],
)
def test_a_query_that_is_stopped_is_rejected_and_changes_nothing(music, sql, check):
    rejection = music.check(GOLD, sql)
    assert rejection.error.check == check
    proof = music.checker.prove(rejection)
    assert proof.predicted_answer is None
    assert proof.script.endswith(f"-- The gold\n{GOLD};")
    assert music.check(GOLD, GOLD) is None


def test_a_prediction_sees_the_sandbox_clock(music):
    assert music.check(GOLD, f"{GOLD} AND date('now') = '2026-01-01'") is None


def test_repeats_count_only_if_the_gold_removes_them_on_purpose(music):
    plain = "SELECT country FROM singers WHERE age > 45 AND age < 60"
    distinct = plain.replace("SELECT", "SELECT DISTINCT")
    assert music.check(plain, distinct) is None
    assert music.check(distinct, plain)


def test_row_order_counts_only_if_the_gold_has_one(music):
    assert music.check("SELECT name, age FROM singers", "SELECT age, name FROM singers ORDER BY name DESC") is None
    assert music.check("SELECT name FROM labels ORDER BY founded", "SELECT name FROM labels ORDER BY name")


def test_a_prediction_that_needs_a_virtual_table_is_not_judged(open_database):
    real = open_database(
        """CREATE VIRTUAL TABLE search USING fts5(body); INSERT INTO search VALUES ('red'), ('blue');
           CREATE TABLE search_log (body TEXT); INSERT INTO search_log VALUES ('red'), ('blue')"""
    )
    assert real.check("SELECT body FROM search_log", "SELECT body FROM search") is None
    assert "not an ordinary table" in real.get_suite("SELECT body FROM search").problem


def test_a_suite_for_another_database_is_refused(music, open_database):
    other = open_database("CREATE TABLE songs (title TEXT); CREATE TABLE singers (id INT)")
    with pytest.raises(InputError, match="don't fit this database"):
        other.checker.check(music.get_suite(GOLD), GOLD)


def test_checking_does_not_import_sqlglot():
    program = "import sys, goldline.gold.suites.checking; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
