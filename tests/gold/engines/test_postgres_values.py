"""Answers from PostgreSQL compare as its own values do, at a fixed time, and its catalog is read in full."""

import pickle

import pytest

from goldline.gold.answers import Answer, have_same_rows, to_literal
from goldline.gold.catalog import ForeignKey
from goldline.gold.clock import parse_now
from goldline.gold.engines.database import Database
from goldline.gold.exploring import run_tool_call, write_demonstration_turns
from goldline.gold.schema_text import SchemaText


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("1.50", "1.5::float8"),
        ("2.000", "2"),
        ("12345678901234567.89", "12345678901234567.88"),
        ("12345678901234567.890", "12345678901234567.89"),
        ("12345678901234567.25", "12345678901234567"),
        ("123456789012345678901234567890", "123456789012345678901234567891"),
        ("'NaN'::numeric", "'NaN'::float8"),
        ("'Infinity'::numeric", "'Infinity'::float8"),
        ("DATE '2024-03-01'", "date_trunc('month', DATE '2024-03-31')"),
        ("DATE '2024-03-01'", "TIMESTAMP '2024-03-01 00:00:00.5'"),
        ("DATE 'infinity'", "TIMESTAMP 'infinity'"),
        ("DATE '0044-03-15 BC'", "TIMESTAMP '0044-03-15 BC'"),
        ("TIMESTAMPTZ '2024-03-01 09:00+09'", "TIMESTAMPTZ '2024-02-29 19:00-05'"),
        ("TIMESTAMPTZ '2024-03-01 09:00+09'", "TIMESTAMPTZ '2024-03-01 09:00+08'"),
        ("INTERVAL '1 day'", "INTERVAL '24 hours'"),
        ("INTERVAL '1 year 1 month -1 day'", "INTERVAL '389 days'"),
        ("INTERVAL '-1 day +2 hours'", "INTERVAL '-22 hours'"),
        ("INTERVAL '-1 day -0.25 seconds'", "INTERVAL '-1 day'"),
        ("'a'::char(4)", "'a'::text"),
        ("'a '::text", "'a'::text"),
        ("ARRAY[1.0, 2.50, NULL]", "ARRAY[1, 2.5, NULL]"),
        ("ARRAY[1, 2]", "ARRAY[2, 1]"),
        ("ARRAY[[1.0], [2.0]]", "ARRAY[1.0, 2.0]"),
        ("ARRAY['NULL']", "ARRAY[NULL::text]"),
        ("ARRAY[INTERVAL '1 day']", "ARRAY[INTERVAL '24 hours']"),
        ("""'{"b": 1.0, "aa": [1e2, "é"]}'::jsonb""", """'{"aa":[100,"\\u00e9"],"b":1}'::json::jsonb"""),
        ("""ARRAY['{"a": "x\\"y"}'::jsonb]""", """ARRAY['{"a": 1}'::jsonb]"""),
        ("'[1]'::jsonb", """'["1"]'::jsonb"""),
        (r"'\x00ff'::bytea", r"'\x00fe'::bytea"),
        ("true", "false"),
    ],
)
def test_stored_answers_are_equal_exactly_if_postgresql_says_so(sandbox, left, right):
    answer = sandbox.run(f"SELECT {left}")
    stored = Answer.from_json(pickle.loads(pickle.dumps(answer)).to_json())
    ((is_equal,),) = sandbox.run(f"SELECT {left} = {right}").rows
    assert have_same_rows(stored, sandbox.run(f"SELECT {right}")) == is_equal
    assert sandbox.run(f"SELECT {left} = {to_literal(stored.rows[0][0], 'postgres')}").rows == ((True,),)


def test_json_text_and_a_rounded_division_match_their_other_forms(sandbox):
    exact = sandbox.run("""SELECT 10 / 3.0, 100000000000 / 3.0, '{"b":1.0,"a":2}'::json""")
    other = sandbox.run("""SELECT 10 / 3.0::float8, 1e11 / 3.0::float8, '{"a": 2, "b": 1}'::jsonb""")
    assert have_same_rows(exact, other)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("CURRENT_DATE - 1", "2024-03-30"),
        ("pg_catalog.now() - INTERVAL '1 month'", "2024-02-29 09:30:00"),
        ("current_timestamp(0)", "2024-03-31 09:30:00"),
        ("localtime", "09:30:00"),
        ("clock_timestamp()::date", "2024-03-31"),
        ("extract(year FROM age(DATE '2000-04-01'))", 23),
        ("extract(year FROM age(DATE '2010-01-01', make_date(2000, 1, 1)))", 10),
        ("'now'::timestamp", "2024-03-31 09:30:00"),
        ("DATE 'tomorrow'", "2024-04-01"),
        ("name FROM customers WHERE joined = 'yesterday'", "Ada"),
        ("'today' AS current_date", "today"),
        ("n FROM recent_count", 2),
        ("sales.recent.name FROM sales.recent ORDER BY recent.name LIMIT 1", "Ada"),
    ],
)
def test_the_clock_stands_at_now(sandbox, expression, value):
    assert sandbox.run(f"SELECT {expression}").rows == ((value,),)


def test_dates_are_those_of_the_servers_time_zone(warehouse):
    address = f"{warehouse}?options=-cTimeZone%3DAmerica/New_York"
    with Database.from_reference(address, parse_now("2024-03-31")).open() as sandbox:
        assert sandbox.run("SELECT current_date, now()").rows == (("2024-03-31", "2024-03-31"),)
        repeated_hour = "SELECT TIMESTAMPTZ '2024-11-03 05:30+00', TIMESTAMPTZ '2024-11-03 06:30+00'"
        assert sandbox.run(repeated_hour).rows == (("2024-11-03 01:30:00-04", "2024-11-03 01:30:00"),)
    with Database.from_reference(address, parse_now("2024-03-31T02:00Z")).open() as sandbox:
        assert sandbox.run("SELECT now()").rows == (("2024-03-30 22:00:00",),)


def test_random_depends_only_on_the_seed(sandbox):
    first, again, other = (sandbox.run("SELECT random()", seed=seed).rows for seed in (1, 1, 2))
    assert first == again != other


def test_the_catalog_has_what_the_role_can_read(sandbox):
    customers, orders = (table for table in sandbox.catalog.tables if not table.is_view)
    assert (customers.name, customers.comment, customers.unique_keys) == ("customers", "People who buy", (("name",),))
    assert customers.find_column("mood").enum_values == ("sad", "glad")
    assert customers.find_column("joined").comment == "The first visit"
    assert (orders.name, orders.quoted, orders.primary_key) == ("sales.Orders", '"sales"."Orders"', ("id",))
    assert orders.foreign_keys == (ForeignKey(("customer_id",), "customers", ("id",)),)


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ('SELECT 1 FROM (customers c JOIN sales."Orders" ON true), payroll', {"customers", "sales.Orders", "payroll"}),
        ("SELECT * FROM recent_count", {"recent_count", "sales.recent", "customers"}),
        ("SELECT 1 AS customers, extract(day FROM payroll) FROM (SELECT now() AS payroll) t", set()),
        ("WITH customers AS (SELECT 1) SELECT * FROM customers", set()),
        ("WITH customers AS (SELECT id FROM customers) SELECT * FROM customers", {"customers"}),
        ("SELECT * FROM generate_series(1, 2)", set()),
    ],
)
def test_only_names_in_a_from_clause_count_as_read(sandbox, sql, tables):
    assert sandbox.tables_read(sql) == tables
    assert sandbox.run(sql).reads_table == bool(tables)


def test_the_tools_find_a_table_in_another_schema(sandbox, warehouse):
    schema = SchemaText(Database.from_reference(warehouse), 0)
    describe, _ = write_demonstration_turns('SELECT max(total) FROM sales."Orders"', sandbox, 3)
    assert describe == 'DESCRIBE sales."Orders"'
    assert run_tool_call(describe, schema, sandbox).text.startswith('CREATE TABLE sales."Orders" (id integer PRIMARY')
    assert run_tool_call('SAMPLE sales."Orders"', schema, sandbox).text.splitlines()[1] == "1 | 1 | 10.5"
    error = run_tool_call("QUERY SELECT c.total FROM customers c", schema, sandbox).error
    assert (error.kind, error.meta["name"]) == ("no_such_column", "c.total")
