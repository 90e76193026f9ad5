"""The sandbox rejects harmful queries and never modifies the user's files."""

import sqlite3
from contextlib import closing

import pytest

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Limits, QueryError
from tests.shop import make_database

ENDLESS_CTE = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"


def read_all_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("sql", "check"),
    [
        ("DROP TABLE orders", "not-read-only"),
        ("ATTACH 'made.db' AS made", "not-read-only"),
        ("VACUUM INTO 'made.db'", "not-read-only"),
        ("PRAGMA journal_mode = WAL", "not-read-only"),
        ("SELECT 1; DELETE FROM orders", "not-read-only"),
        ("WITH x AS (SELECT 1) DELETE FROM orders", "not-read-only"),
        (f"{ENDLESS_CTE} SELECT count(*) FROM n", "timeout"),
        (f"SELECT count(*) FROM {', '.join(['orders'] * 20)}", "timeout"),
        (f"{ENDLESS_CTE} SELECT x FROM n", "too-large"),
        ("SELECT zeroblob(900000000)", "too-large"),
        ("SELECT randomblob(900000000)", "too-large"),
        ("SELECT FROM", "error"),
    ],
)
def test_a_harmful_query_is_refused_and_changes_no_file(shop, monkeypatch, sql, check):
    monkeypatch.chdir(shop.folder)
    before = read_all_files(shop.folder)
    with SqliteSandbox(shop.database, Limits(steps=5_000_000)) as sandbox:
        with pytest.raises(QueryError) as raised:
            sandbox.run(sql)
        assert sandbox.run("SELECT count(*), ';' FROM orders;").rows == ((5, ";"),)
    assert raised.value.check == check
    assert read_all_files(shop.folder) == before


def test_a_write_ahead_log_is_read_and_left_alone(tmp_path):
    path = make_database(tmp_path / "data" / "live.db")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; DELETE FROM orders WHERE id > 2")
        before = read_all_files(path.parent)
        with SqliteSandbox(path) as sandbox:
            assert sandbox.run("SELECT count(*) FROM orders").rows == ((2,),)
        assert read_all_files(path.parent) == before


def test_a_query_on_a_corrupt_database_fails_with_sqlites_message(tmp_path):
    path = tmp_path / "bad.db"
    path.write_bytes(b"not a database" * 100)
    with SqliteSandbox(path) as sandbox, pytest.raises(QueryError, match="not a database"):
        sandbox.run("SELECT 1")
