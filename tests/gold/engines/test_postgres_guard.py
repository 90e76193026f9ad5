"""No query has a side effect on a PostgreSQL server, even as a superuser, and none exceeds the limits."""

import pytest

from goldline.gold.engines.database import Database
from goldline.gold.engines.postgres.guard import SideEffectGuard
from goldline.gold.sandbox import QueryError

STATE = """
    SELECT (SELECT string_agg(c::text, ' ' ORDER BY id) FROM customers c), (SELECT count(*) FROM private.salaries),
        (SELECT last_value FROM customers_id_seq), (SELECT count(*) FROM pg_class),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
"""


@pytest.fixture(scope="module")
def superuser(warehouse):
    with Database.from_reference(warehouse.replace("reader@", "postgres@")).open() as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM customers",
        "COMMIT; DROP TABLE customers",
        "SELECT 1; SET default_transaction_read_only = off",
        "COPY customers TO STDOUT",
        "WITH gone AS (DELETE FROM private.salaries RETURNING 1) SELECT count(*) FROM gone",
        "SELECT * INTO copied FROM customers",
        "SELECT * FROM customers FOR UPDATE",
        "SELECT pg_sleep(9)",
        'SELECT pg_catalog . "pg_sleep" /* /* */ */ (9)',
        r'SELECT U&"pg_sl\0065ep"(9)',
        r"SELECT E'\'', PG_SLEEP(9) --'",
        "SELECT $a$'$a$, pg_sleep(9) --'",
        "SELECT (9).pg_sleep",
        "SELECT n.pg_sleep FROM generate_series(9, 9) AS n",
        "SELECT nextval('customers_id_seq')",
        "SELECT set_config('statement_timeout', '0', false)",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT * FROM pg_ls_dir('.')",
        "SELECT * FROM pg_hba_file_rules",
        "SELECT pg_advisory_lock(1)",
        "SELECT pg_notify('a', 'b')",
        "SELECT txid_current()",
        "SELECT dblink_get_connections()",
        "SELECT query_to_xml('SELECT pg_sleep(9)', true, true, '')",
        "SELECT table_to_xml('napping', true, true, '')",
        "SELECT wipe()",
        "SELECT evaluate('SELECT 1')",
        "SELECT * FROM outer_napping",
        "SELECT * FROM private.customers",
        "SELECT 1 <=> 2",
        "SELECT nap_sum(id) FROM customers",
        "SELECT 1::sleepy",
    ],
)
def test_a_query_with_a_side_effect_is_refused_and_changes_nothing(postgres, warehouse, superuser, sql):
    before = postgres.execute(warehouse, STATE)
    with pytest.raises(QueryError) as error:
        superuser.run(sql)
    assert error.value.check == "not-read-only"
    assert postgres.execute(warehouse, STATE) == before
    assert superuser.run("SELECT count(*) FROM customers").rows == ((3,),)


@pytest.mark.parametrize("sql", ["SELECT wipe()", "SELECT nextval('customers_id_seq')"])
def test_the_transaction_stops_a_write_without_the_guard(superuser, monkeypatch, sql):
    monkeypatch.setattr(SideEffectGuard, "check", lambda *_: None)
    with pytest.raises(QueryError, match="read-only transaction"):
        superuser.run(sql)


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("SELECT doubled(2) + tripled(1)", 7),
        ("SELECT 'pg_sleep(9); DELETE' -- nextval(1)", "pg_sleep(9); DELETE"),
        ("SELECT t.nap FROM (SELECT 1 AS nap) t", 1),
        ("SELECT $$100% of $1$$", "100% of $1"),
        ("(SELECT max(id) FROM customers);", 3),
        ("SELECT total FROM payroll", 12),
    ],
)
def test_a_harmless_query_runs(sandbox, sql, value):
    assert sandbox.run(sql).rows == ((value,),)


@pytest.mark.parametrize(
    ("sql", "check", "message"),
    [
        ("WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r", "timeout", "0.5 s"),
        ("WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT * FROM r", "too-large", "1,000 rows"),
        ("SELECT repeat('x', 60000) FROM customers", "too-large", "100,000 bytes"),
        ("SELECT 1), other AS (SELECT 2", "error", "syntax error"),
        ("SELECT id FROM customers WHERE", "error", "syntax error at end of input"),
        ("SELECT 'open", "error", "syntax error"),
        ("SELECT $1", "error", "syntax error"),
        ("SELECT '\0'", "error", "NUL"),
        ("SELECT '\udc80'", "error", "invalid byte sequence"),
        ("SELECT * FROM private.salaries", "error", "permission denied"),
        ("SELECT 1 / (id - 1) FROM customers", "error", "division by zero"),
    ],
)
def test_a_fault_of_the_query_is_named_and_the_next_query_runs(sandbox, sql, check, message):
    with pytest.raises(QueryError, match=message) as error:
        sandbox.run(sql)
    assert error.value.check == check
    assert sandbox.run("SELECT 1").rows == ((1,),)


def test_rows_past_the_wanted_ones_are_not_computed(sandbox):
    assert sandbox.run("SELECT 10 / (10 - n) FROM generate_series(1, 10) n", max_rows=2).rows == ((1,), (1,))
