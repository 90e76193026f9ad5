"""A failure of the machine stops the work. It never becomes a verdict or a reward, and is never cached."""

import os
import resource
import signal
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest

import goldline
from goldline.gold import examine
from goldline.gold.databases import copy_standalone
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import QueryError
from tests.shop import make_database, question

LARGE_SCHEMA = """
CREATE TABLE t (id INTEGER PRIMARY KEY, score INTEGER, padding TEXT);
WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n WHERE x < 4500)
INSERT INTO t SELECT x, x % 10, printf('%04000d', x) FROM n;
"""
SORT_ON_DISK = "SELECT count(*) FROM (SELECT padding FROM t GROUP BY padding)"
TIE_WHOSE_PROBES_SORT_ON_DISK = "SELECT padding FROM t ORDER BY score LIMIT 2000"
ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n"


@contextmanager
def lower_limit(kind, value):
    """Lower one of this process's resource limits until the block ends."""
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, hard))
    try:
        yield
    finally:
        resource.setrlimit(kind, (soft, hard))


def audit_one(shop, sql, database="shop"):
    return goldline.audit([question("Which?", sql, db_id=database)], shop.databases, workers=1)


@pytest.mark.parametrize(("sql", "verdict"), [(SORT_ON_DISK, "ok"), (TIE_WHOSE_PROBES_SORT_ON_DISK, "undetermined")])
def test_a_temporary_file_that_cannot_grow_stops_the_audit_and_leaves_no_verdict(shop, sql, verdict):
    make_database(shop.databases / "large.sqlite", LARGE_SCHEMA)
    with lower_limit(resource.RLIMIT_FSIZE, 1 << 20), pytest.raises(OSError, match="temporary folder"):
        audit_one(shop, sql, "large")
    assert audit_one(shop, sql, "large").questions["verdict"].to_pylist() == [verdict]


def test_a_reward_is_not_zero_when_no_more_files_can_be_opened(tmp_path):
    make_database(tmp_path / "large.sqlite", LARGE_SCHEMA)
    with SqliteSandbox(tmp_path / "large.sqlite") as sandbox:
        gold = sandbox.run("SELECT count(*) FROM t").to_json()
    reward = goldline.SqlReward(tmp_path)
    assert reward.score(SORT_ON_DISK, "large", gold) == 1
    with lower_limit(resource.RLIMIT_NOFILE, 0), pytest.raises(OSError, match="open files"):
        reward.score(SORT_ON_DISK, "large", gold)


def test_a_lack_of_memory_is_told_from_the_sandboxs_own_limit(shop):
    def select_blobs(count):
        return "SELECT " + ", ".join(f"zeroblob(60000000) || {number}" for number in range(count))

    with SqliteSandbox(shop.database) as sandbox:
        in_use = psutil.Process().memory_info().vms
        with lower_limit(resource.RLIMIT_AS, in_use + (30 << 20)), pytest.raises(OSError, match="out of memory"):
            sandbox.run(select_blobs(5))
        with pytest.raises(QueryError, match="more than 512 MB"):
            sandbox.run(select_blobs(10))


def test_ctrl_c_during_a_query_is_not_a_timeout(shop):
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with SqliteSandbox(shop.database) as sandbox:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            with pytest.raises(KeyboardInterrupt):
                sandbox.run(ENDLESS)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.fixture
def interruptible():
    """Let SIGINT raise `KeyboardInterrupt`. A process that a shell starts in the background ignores it otherwise."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("callback", ["_authorize", "_draw_integer"])
def test_ctrl_c_inside_a_callback_is_not_the_querys_fault(shop, monkeypatch, callback):
    original, pending = getattr(SqliteSandbox, callback), []

    def interrupt_once(*arguments):
        if pending:
            signal.raise_signal(pending.pop())
        return original(*arguments)

    monkeypatch.setattr(SqliteSandbox, callback, interrupt_once)
    with SqliteSandbox(shop.database) as sandbox:
        with pytest.raises(QueryError):  # This makes a callback fail by itself.
            sandbox.run("SELECT randomblob(CAST(x'ff' AS TEXT))")
        pending.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            sandbox.run("SELECT random() FROM orders")


def test_a_database_that_is_overwritten_while_it_is_open_stops_the_work(shop):
    with SqliteSandbox(shop.database) as sandbox:
        os.truncate(shop.database, 4096)
        with pytest.raises(OSError, match="was changed while it was being read"):
            sandbox.run("SELECT count(*) FROM orders")


def test_a_write_ahead_log_is_not_lost_when_the_copy_cannot_grow(shop, tmp_path):
    with closing(sqlite3.connect(shop.database)) as writer:
        writer.executescript("CREATE TABLE old AS SELECT zeroblob(500000); PRAGMA journal_mode = WAL")
        writer.executescript("CREATE TABLE new AS SELECT zeroblob(500000)")
        with lower_limit(resource.RLIMIT_FSIZE, 700_000), pytest.raises(OSError, match="failure of the machine"):
            copy_standalone(shop.database, tmp_path / "copy.sqlite")


def test_a_probe_that_fails_is_reported_as_not_checked(shop, monkeypatch):
    def run_broken_probe(gold):
        gold.probe("SELECT no_such_column")
        yield from ()

    monkeypatch.setitem(examine.CHECK_FUNCTIONS, "null-first", run_broken_probe)
    findings = audit_one(shop, "SELECT count(*) FROM orders").findings.to_pylist()
    assert [(finding["check"], finding["detail"]) for finding in findings] == [
        ("not-checked", "null-first could not run one of its probes.")
    ]
