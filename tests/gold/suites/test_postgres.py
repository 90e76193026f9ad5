"""Suites on a real PostgreSQL server, under a role that can only SELECT."""

import subprocess
import sys
from functools import cache

import pytest

from goldline.errors import InputError
from goldline.gold.clock import parse_now
from goldline.gold.engines.database import Database
from goldline.gold.engines.postgres import connection
from goldline.gold.suites.checking import Rejection, SuiteChecker
from goldline.gold.suites.generation import SuiteGenerator
from goldline.gold.suites.postgres import executor
from goldline.gold.suites.postgres.pipeline import Execute, Failure, Prepare, send
from goldline.gold.suites.suite import Suite
from goldline.scoring.judging import Gold, Judge

SHOP = r"""
    CREATE SCHEMA sales; CREATE SCHEMA archive; CREATE SCHEMA private;
    CREATE TYPE tier AS ENUM ('tin', 'silver', 'gold');
    CREATE DOMAIN years AS int CHECK (VALUE BETWEEN 18 AND 99);
    CREATE TABLE people (id int PRIMARY KEY, name varchar(40) NOT NULL, age years, tier tier, profile json);
    INSERT INTO people VALUES (1, 'Ada Brook', 25, 'tin', '{}'), (2, 'Ben O''Cole', 41, 'gold', '{"a": 1}'),
        (3, 'Cy "$1" \Dunn', 25, 'tin', '[]'), (4, 'today', 52, 'gold', '{}'), (5, E'Ed); --\n\\q', 33, 'tin', '{}');
    CREATE TABLE sales."Orders" (
        "Id" uuid PRIMARY KEY, person_id int REFERENCES people, placed timestamptz, wait interval, tags text[],
        details jsonb, is_paid boolean, price numeric(8, 2) CHECK (price >= 10), quantity int,
        total numeric GENERATED ALWAYS AS (price * quantity) STORED);
    INSERT INTO sales."Orders"
        SELECT md5(n::text)::uuid, 1 + n * n % 4, timestamptz '2031-05-20 09:30' - n * interval '11 days',
            n * interval '7 hours', ARRAY['a b', 't' || n % 3], jsonb_build_object('size', n % 4), n % 3 = 0,
            10 + n * 3.25, 1 + n % 3
        FROM generate_series(1, 8) AS n;
    CREATE TABLE archive."Orders" (code int PRIMARY KEY);
    INSERT INTO archive."Orders" VALUES (1), (2);
    CREATE TABLE refunds (id int PRIMARY KEY, amount numeric(6, 2), day date, wait interval, place point);
    CREATE TABLE visits (id int, minutes int) PARTITION BY RANGE (id);
    CREATE TABLE all_visits PARTITION OF visits DEFAULT;
    INSERT INTO visits VALUES (1, 5), (2, 20), (3, 45);
    CREATE VIEW sales.adults AS SELECT name, age FROM people;
    CREATE MATERIALIZED VIEW listed AS SELECT * FROM sales.adults;
    CREATE FUNCTION age_of(int) RETURNS int STABLE LANGUAGE sql AS 'SELECT age FROM people WHERE id = $1';
    CREATE TABLE private.pay (id int, amount int);
    INSERT INTO private.pay VALUES (1, 50), (2, 150), (3, 400);
    CREATE VIEW pay AS SELECT * FROM private.pay;
    CREATE VIEW wages AS SELECT * FROM private.pay
"""
OVER_30 = "SELECT name FROM people WHERE age > 30"
ORDERS = 'sales."Orders"'


class Shop:
    def __init__(self, address, sandbox):
        self.address, self.sandbox, self.checker = address, sandbox, SuiteChecker(sandbox)
        generator = SuiteGenerator(sandbox)
        self.get_suite = cache(lambda gold: Suite.from_json(generator.generate(gold).to_json()))

    def examine(self, gold, prediction):
        """Return the suite's outcome for a prediction that the real rows can't tell from the gold."""
        assert sorted(self.sandbox.run(prediction).rows) == sorted(self.sandbox.run(gold).rows)
        suite = self.get_suite(gold)
        assert suite.databases, suite.problem
        return self.checker.examine(suite, prediction)


@pytest.fixture(scope="module")
def shop(postgres):
    address = postgres.create(SHOP, name="suites_shop")
    with Database.from_reference(address, parse_now("2031-05-20")).open() as sandbox:
        yield Shop(address, sandbox)


@pytest.mark.parametrize(
    "template",
    [
        "SELECT name FROM public.people WHERE age {} 30",
        'SELECT suites_shop.public.people.name FROM suites_shop . "public"/**/.PEOPLE WHERE public.people.age {} 30',
        r'SELECT name FROM U&"publi\0063".people position WHERE position.age {} 30;',
        "SELECT name FROM ONLY (public.people) WHERE age {} 30 -- The end",
        "SELECT name FROM (TABLE public.people) AS p WHERE age {} 30",
        "SELECT name FROM unnest(ARRAY[1]) WITH ORDINALITY AS one, public.people WHERE age {} 30",
        "WITH people AS (SELECT * FROM people WHERE age {} 30) SELECT name FROM people",
        "WITH people AS (SELECT 30 AS n) SELECT name FROM public.people AS p, people WHERE age {} n",
        "WITH RECURSIVE people AS (SELECT 1 AS n UNION SELECT n + 1 FROM people WHERE n < 30)"
        " SELECT name FROM public.people WHERE age {} (SELECT max(n) FROM people)",
        "(WITH old AS (SELECT name FROM people WHERE age {} 30) SELECT * FROM old)",
        "SELECT name FROM sales.adults WHERE age {} 30",
        "SELECT a.name FROM sales.adults a WHERE a.age {} 30",
        "SELECT name FROM (TABLE sales.adults) AS a WHERE age {} 30",
        "WITH people AS (SELECT 1) SELECT name FROM listed, people WHERE age {} 30",
        "SELECT p.name FROM people AS p GROUP BY id HAVING age {} 30",
        "SELECT (SELECT p.name GROUP BY 1) FROM people AS p GROUP BY p.id HAVING max(age) {} 30",
    ],
)
def test_every_way_to_name_a_table_reads_the_generated_rows(shop, template):
    assert shop.examine(OVER_30, template.format(">")) is None
    rejection = shop.examine(OVER_30, template.format(">="))
    assert isinstance(rejection, Rejection)
    assert rejection.error is None


@pytest.mark.parametrize(
    ("gold", "right", "lucky"),
    [
        ("tier = 'gold' FROM people", "tier > 'silver' FROM people", "tier > 'tin' FROM people"),
        (
            "id FROM visits WHERE minutes > 9",
            "id FROM all_visits WHERE minutes > 9",
            "id FROM all_visits WHERE minutes > 8",
        ),
        ("id FROM pay WHERE amount > 100", "id FROM public.pay WHERE 100 < amount", "id FROM pay WHERE amount >= 100"),
        (
            "id FROM refunds WHERE amount > 5",
            "id FROM refunds WHERE amount >= 5.01",
            "id FROM refunds WHERE amount > 6",
        ),
        (
            f'"Id", tags, details, wait, total FROM {ORDERS} WHERE price > 20',
            f'"Id"::text, tags[:], details::json, wait * 1, price * quantity FROM {ORDERS} WHERE price >= 20.01',
            f'"Id", tags, details, wait, total FROM {ORDERS} WHERE price >= 20',
        ),
        (
            f"placed FROM {ORDERS} WHERE placed >= CURRENT_DATE - INTERVAL '30 days'",
            f"placed FROM {ORDERS} WHERE placed BETWEEN now() - INTERVAL '30 days' AND now()",
            f"placed FROM {ORDERS} WHERE placed >= CURRENT_DATE - INTERVAL '29 days'",
        ),
        (
            f"p.name, count(*) FROM people p JOIN {ORDERS} o ON o.person_id = p.id WHERE age > 30 GROUP BY p.id",
            f"name, count(*) FROM people JOIN {ORDERS} ON person_id = id WHERE age > 30 GROUP BY id, name",
            f"name, count(*) FROM people JOIN {ORDERS} ON person_id = id WHERE age >= 30 GROUP BY id",
        ),
        (
            f'count(*) FROM {ORDERS} AS a, archive."Orders" AS b WHERE b.code > 0 AND a.price > 20',
            f'count(*) FROM {ORDERS}, archive."Orders" WHERE archive."Orders".code > 0 AND price > 20',
            f'count(*) FROM {ORDERS}, archive."Orders" WHERE code > 0 AND {ORDERS}.price >= 20',
        ),
    ],
    ids=["enum", "partition", "view-only", "empty", "types", "clock", "group-by-key", "namesakes"],
)
def test_a_suite_passes_a_right_query_and_rejects_a_lucky_one(shop, gold, right, lucky):
    assert shop.examine(f"SELECT {gold}", f"SELECT {right}") is None
    rejection = shop.examine(f"SELECT {gold}", f"SELECT {lucky}")
    assert isinstance(rejection, Rejection)
    assert rejection.error is None


def test_generated_rows_keep_the_constraints(shop):
    suite = shop.get_suite(f"SELECT price FROM {ORDERS} WHERE price <= 10 OR quantity = 2")
    prices = [row[7] for database in suite.databases for row in database.tables["sales.Orders"]]
    assert min(prices) == 10


@pytest.mark.parametrize(
    ("gold", "prediction", "reason"),
    [
        (OVER_30, f"{OVER_30} AND ctid IS NOT NULL", 'column "ctid" does not exist'),
        (OVER_30, "SELECT name FROM people WHERE age_of(id) > 30", "calls age_of()"),
        ("SELECT id FROM pay WHERE amount > 100", "SELECT id FROM wages WHERE amount > 100", "reads wages"),
    ],
)
def test_a_query_that_shadows_cannot_serve_is_unchecked(shop, gold, prediction, reason):
    expected = Gold(shop.sandbox.run(gold), shop.get_suite(gold).to_json())
    judgement = Judge(shop.sandbox).judge(prediction, shop.sandbox.run(prediction), expected)
    assert judgement.is_right
    assert reason in judgement.unchecked


def test_an_unchecked_query_earns_nothing_for_an_empty_answer(shop):
    assert isinstance(
        shop.examine("SELECT id FROM refunds WHERE amount > 5", "SELECT 1 FROM refunds WHERE ctid IS NULL"), Rejection
    )


def test_a_gold_that_reads_real_rows_through_a_function_has_no_suite(shop):
    suite = shop.get_suite("SELECT age_of(id) FROM people")
    assert (suite.databases, suite.problem) == ((), "The gold calls age_of(), which reads the real tables.")


def test_a_proof_runs_in_psql_and_text_stays_text(shop, postgres):
    lucky = "SELECT p.name FROM public.people AS p GROUP BY id HAVING age >= 30"
    proof = shop.checker.prove(shop.examine(OVER_30, lucky))
    assert len(proof.predicted_answer.rows) == len(proof.gold_answer.rows) + 1 == 2
    names = [name for (name,) in proof.gold_answer.rows + proof.predicted_answer.rows]
    assert sorted(postgres.psql(shop.address, proof.script).splitlines()) == sorted("\n".join(names).splitlines())

    real = [name for (name,) in shop.sandbox.run("SELECT name FROM people").rows]
    shadows = shop.checker._sandbox
    shadows.load({"people": [[number, name, 40, "tin", None] for number, name in enumerate(real)]})
    assert [name for (name,) in shadows.run(OVER_30).rows] == real
    assert postgres.psql(shop.address, shadows.write_proof((), [("Names", OVER_30)])) == "\n".join(real) + "\n"


def test_a_failing_or_endless_statement_does_not_disturb_its_neighbours(shop):
    endless = "WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT * FROM r) SELECT count(*) FROM r"
    statements = [
        Prepare("bad", "SELEC", 0),
        Prepare("divide", "SELECT 6 / $1::int", 1),
        Prepare("endless", endless, 0),
    ]
    runs = [Execute("divide", [b"0"]), Execute("divide", [b"2"]), Execute("endless", []), Execute("divide", [b"3"])]
    syntax_error, *_ = shop.sandbox.with_connection(lambda connection: send(connection, statements))
    outcomes = shop.sandbox.with_connection(lambda connection: send(connection, runs, seconds=0.5))
    assert syntax_error.state == "42601"
    results = [outcome.state if isinstance(outcome, Failure) else outcome.get_value(0, 0) for outcome in outcomes]
    assert results == ["22012", b"3", "57014", b"2"]


def test_a_lost_connection_changes_no_suite(shop, postgres, monkeypatch):
    expected, calls = shop.get_suite(OVER_30), []

    def send_after_a_cut(connection, *arguments):
        calls.append(connection)
        if len(calls) == 12:
            postgres.execute(shop.address, f"SELECT pg_terminate_backend({connection.info.backend_pid}, 5000)")
        return send(connection, *arguments)

    monkeypatch.setattr(executor, "send", send_after_a_cut)
    assert SuiteGenerator(shop.sandbox).generate(OVER_30).to_json() == expected.to_json()
    assert len(set(calls)) == 2


def test_a_stall_of_the_server_changes_no_suite(shop, monkeypatch):
    expected, stalls = shop.get_suite(OVER_30), [Failure("57014", "canceling statement due to statement timeout", -1)]

    def send_with_a_stall(connection, commands, *arguments):
        if stalls and commands and isinstance(commands[0], Execute):
            return [stalls.pop()] * len(commands)
        return send(connection, commands, *arguments)

    monkeypatch.setattr(executor, "send", send_with_a_stall)
    assert (SuiteGenerator(shop.sandbox).generate(OVER_30).to_json(), stalls) == (expected.to_json(), [])


def test_a_server_that_is_gone_gives_no_verdict(shop, postgres, monkeypatch):
    suite = shop.get_suite(OVER_30)
    monkeypatch.setattr(connection, "RETRY_DELAYS", ())
    postgres.execute(
        shop.address,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND usename = 'reader'",
    )
    with pytest.raises(OSError, match="failure of the server"):
        shop.checker.check(suite, f"{OVER_30} AND id > 0")


@pytest.mark.parametrize("change", ["ADD note text", "ALTER size TYPE int USING length(size)"])
def test_a_changed_table_is_reported_and_not_held_against_a_prediction(postgres, change):
    address = postgres.create("CREATE TABLE t (id int, size text); INSERT INTO t VALUES (1, 'big'), (2, 'small')")
    with Database.from_reference(address).open() as sandbox:
        suite = SuiteGenerator(sandbox).generate("SELECT id, size FROM t")
    postgres.execute(address, f"ALTER TABLE t {change}")
    with Database.from_reference(address).open() as sandbox, pytest.raises(InputError, match="don't fit the table t"):
        SuiteChecker(sandbox).check(suite, "SELECT size, id FROM t")


def test_checking_needs_no_sqlglot(shop):
    script = f"""
import sys
sys.modules["sqlglot"] = None
from goldline.gold.engines.database import Database
from goldline.gold.suites.checking import SuiteChecker
from goldline.gold.suites.suite import Suite
checker, suite = SuiteChecker(Database.from_reference({shop.address!r}).open()), Suite.from_json(input())
queries = [f"SELECT name FROM people GROUP BY id HAVING age {{sign}} 30" for sign in (">", ">=")]
print([bool(checker.check(suite, sql)) for sql in queries])
"""
    text = shop.get_suite(OVER_30).to_json()
    assert subprocess.check_output([sys.executable, "-c", script], input=text, text=True) == "[False, True]\n"
