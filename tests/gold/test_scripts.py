"""The sandbox in which a record's CREATE and INSERT statements run."""

import pytest

from goldline.gold.clock import parse_now
from goldline.gold.engines import scripts
from goldline.gold.engines.database import Database
from goldline.gold.engines.scripts import Script
from goldline.gold.sandbox import QueryError

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def run(script, sql="SELECT * FROM t"):
    with Database(Script(script), now=parse_now("2024-05-10 08:00")).open() as sandbox:
        return sandbox.run(sql).rows


def test_a_dump_with_pragmas_a_transaction_and_a_trigger_runs():
    script = """PRAGMA foreign_keys=OFF; BEGIN TRANSACTION;; CREATE TABLE t (a); CREATE TABLE u (a); -- a; comment
        CREATE TRIGGER copy AFTER INSERT ON u BEGIN INSERT INTO t VALUES (new.a); INSERT INTO t VALUES (2); END;
        INSERT INTO u VALUES ('a;b'); COMMIT; -- the end"""
    assert run(script) == (("a;b",), (2,))


def test_a_script_sees_the_fixed_clock_and_the_same_random_numbers():
    script = """CREATE TABLE t (a, b, c DEFAULT CURRENT_TIMESTAMP, d DEFAULT (date('now')));
        INSERT INTO t (a, b) VALUES (random(), date(CURRENT_DATE, '-1 day'))"""
    assert run(script) == run(script)
    assert run(script)[0][1:] == ("2024-05-09", "2024-05-10 08:00:00", "2024-05-10")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("ATTACH '{file}' AS other", "opens another database"),
        ("VACUUM INTO '{file}'", "Statement 2"),
        ("SELECT load_extension('{file}')", "calls load_extension"),
        ("CREATE TEMP TABLE u (a)", "creates a temporary table"),
        (f"{ENDLESS} SELECT count(*) FROM n", "takes more work than"),
        (f"PRAGMA max_page_count = 999999; {ENDLESS} INSERT INTO t SELECT zeroblob(99999) FROM n", "larger than"),
        ("INSERT INTO t VALUES ('a\0b'); SELECT 1", "Statement 2"),
        ("DROP TABLE t", "creates no table"),
    ],
)
def test_a_script_that_oversteps_is_broken_and_writes_no_file(tmp_path, monkeypatch, statement, message):
    monkeypatch.setattr(scripts, "MAX_SCRIPT_STEPS", 500_000)
    with pytest.raises(QueryError, match=message) as raised:
        run(f"CREATE TABLE t (a); {statement.format(file=tmp_path / 'out')}")
    assert (raised.value.check, list(tmp_path.iterdir())) == ("broken-script", [])


def test_a_query_cannot_change_a_scripts_database():
    with pytest.raises(QueryError) as raised:
        run("CREATE TABLE t (a)", "DELETE FROM t")
    assert raised.value.check == "not-read-only"
