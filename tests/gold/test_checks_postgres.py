"""Each check on PostgreSQL, over a small database whose faults are known. The proofs and repairs are run in psql."""

import pytest

from goldline.gold.answers import Answer
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.checks.registry import CHECK_FUNCTIONS
from goldline.gold.clock import parse_now
from goldline.gold.constants import is_constant_trick
from goldline.gold.engines.database import Database
from goldline.gold.examine import examine
from goldline.schemas.findings import CHECKS, NOT_APPLICABLE, Verdict

SCHEMA = """
CREATE TABLE customers (id int PRIMARY KEY, name text, town varchar(9), age int, points text, notes json, born date);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers, total float8, size int, weight real);
CREATE SCHEMA "After Sales";
CREATE TABLE "After Sales"."Returns" ("Order" int REFERENCES orders, "user" text, "Town" text);
CREATE VIEW oldest AS SELECT name FROM customers WHERE age > 0 ORDER BY age DESC LIMIT 1;
INSERT INTO customers VALUES
    (1, 'Ada', 'Elm', 40, '9', '[1]', '1990-05-01'), (2, 'Bo', 'Elm', 40, '10', '[2]', '1990-06-01'),
    (3, 'Cy', 'Oak', 30, '80', '[3]', '2000-01-01'), (4, 'Ada', 'Ash', NULL, 'null', '[4]', NULL),
    (5, 'Eli', 'Oak', 20, '7', '[5]', '2010-01-01');
INSERT INTO orders VALUES
    (1, 1, 0.1, 1, 0.1), (2, 1, 0.2, 2, 0.7), (3, 2, 0.3, 2, 0.3), (4, 4, 9.5, 4, 1.1), (5, NULL, 1, 2, 0.9);
INSERT INTO "After Sales"."Returns" VALUES (1, 'late', ' Elm'), (1, 'broken', ' Elm'), (4, 'late', 'Ash')
"""
JOINED = "customers AS C JOIN orders AS O ON c.id = o.customer_id"
RETURNS = '"After Sales"."Returns"'
AGED = "FROM customers WHERE age > 0"

UNDETERMINED = [
    ("tie-at-limit", f"SELECT name {AGED} ORDER BY age DESC LIMIT 1"),
    ("tie-at-limit", f"SELECT name {AGED} ORDER BY age DESC FETCH FIRST ROW ONLY"),
    ("tie-at-limit", f"SELECT name {AGED} ORDER BY age OFFSET 3"),
    ("tie-at-limit", f"SELECT notes {AGED} ORDER BY age DESC LIMIT 1"),
    ("tie-at-limit", f"SELECT * {AGED} ORDER BY age DESC OFFSET 1 ROW FETCH NEXT 2 ROWS ONLY"),
    ("tie-at-limit", "SELECT id FROM orders ORDER BY size OFFSET 2 LIMIT 1"),
    ("tie-at-limit", "SELECT DISTINCT id, size FROM orders ORDER BY size LIMIT 1 OFFSET 2"),
    ("tie-at-limit", "SELECT id, size FROM orders UNION SELECT 9, 9 ORDER BY size LIMIT 1 OFFSET 2"),
    ("tie-at-limit", f"(SELECT name {AGED} ORDER BY age DESC LIMIT 1) UNION ALL (SELECT $$it's -- me$$)"),
    ("tie-at-limit", "SELECT (SELECT id FROM orders WHERE size = 2 ORDER BY size LIMIT 1) = 3, 'x'::text"),
    ("tie-at-limit", f'SELECT t."N" FROM (SELECT Name AS "N" {AGED} ORDER BY Age DESC LIMIT 1) T'),
    ("tie-at-limit", "SELECT name FROM oldest"),
    (
        "tie-at-limit",
        "SELECT c.id, o.size FROM customers c,"
        " LATERAL (SELECT * FROM orders WHERE customer_id = c.id ORDER BY customer_id LIMIT 1) o",
    ),
    ("limit-without-order", f'SELECT "user" FROM {RETURNS} FETCH FIRST 1 ROW ONLY'),
    ("bare-column", "SELECT DISTINCT ON (town) town, name FROM customers ORDER BY town, age"),
    ("bare-column", "SELECT DISTINCT ON (town) notes FROM customers"),
    ("bare-column", "WITH o AS (SELECT DISTINCT ON (size) size, total FROM orders) SELECT sum(total) FROM o"),
    ("order-dependent", "SELECT string_agg(name, ',') FROM public.customers"),
    ("order-dependent", f'SELECT array_agg("user") FROM {RETURNS}'),
    ("order-dependent", "SELECT ARRAY(SELECT id FROM orders)"),
    ("order-dependent", "SELECT name, row_number() OVER (ORDER BY age) FROM customers"),
    ("order-dependent", f"SELECT c.name, json_agg(o.size) FROM {JOINED} GROUP BY c.id"),
    ("order-dependent", "SELECT count(*) FROM (SELECT FROM orders WHERE id < 4 HAVING sum(total) > 0.6) AS t"),
    ("volatile", "SELECT extract(year FROM age(born)) FROM customers"),
    ("volatile", "SELECT now()::date - born FROM customers"),
    ("volatile", "SELECT name FROM customers ORDER BY random() LIMIT 1"),
]

# Each case is a check, a query that it must flag, and the lines that psql must print for the repaired query.
SUSPECT = [
    ("literal-not-found", "SELECT name FROM customers WHERE town IN ($$elm $$, 'Ash')", "Ada Ada Bo"),
    ("literal-not-found", "SELECT id FROM customers WHERE name LIKE 'ad%'", "1 4"),
    ("literal-not-found", f"""SELECT count(*) FROM {RETURNS} WHERE "user" NOT LIKE 'LATE'""", "1"),
    ("padded-key", f'SELECT id FROM customers WHERE town IN (SELECT "Town" FROM {RETURNS})', "1 2 4"),
    ("text-as-number", "SELECT max(points) FROM customers", "80"),
    ("text-as-number", "SELECT name FROM customers WHERE points > '8'", "Ada Bo Cy"),
    ("text-as-number", "SELECT name FROM customers WHERE points = (SELECT max(points) FROM customers)", "Cy"),
    ("text-as-number", "SELECT DISTINCT points FROM customers ORDER BY points DESC LIMIT 1", "80"),
    ("null-first", "SELECT town FROM customers ORDER BY age DESC LIMIT 1", "Elm"),
    ("null-first", "SELECT DISTINCT ON (name) id FROM customers ORDER BY name, born DESC", "1 2 3 5"),
    ("not-in-null", "SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders)", "Cy Eli"),
    ("not-in-null", "SELECT name FROM customers WHERE id <> ALL (SELECT customer_id FROM orders)", "Cy Eli"),
    ("not-in-null", "SELECT count(*) FROM customers WHERE id NOT IN (NULL)", "5"),
    ("join-without-condition", "SELECT DISTINCT name FROM customers, orders WHERE total > 5", "Ada"),
    ("join-off-key", f'SELECT sum(O.id) FROM orders O JOIN {RETURNS} "R" ON "R"."Order" = O.customer_id', "6"),
    ("join-fanout", f'SELECT sum(size) FROM orders JOIN {RETURNS} ON "Order" = id', "5"),
    ("join-fanout", f'SELECT sum(size) FROM orders LEFT JOIN {RETURNS} ON "Order" = id', "11"),
    ("join-fanout", f'SELECT count(r."user") FROM {RETURNS} r JOIN customers ON "Order" <= id AND id > 3', None),
    ("join-fanout", f"SELECT c.name, c.town FROM {JOINED}", "Ada|Ash Ada|Elm Bo|Elm"),
    (
        "join-fanout",
        f"SELECT c.town, sum(c.age), sum(o.size) FROM {JOINED.replace('JOIN', 'LEFT JOIN')} GROUP BY 1",
        None,
    ),
    ("count-per-group", "SELECT count(*) FROM orders GROUP BY size HAVING count(*) > 1", "1"),
    ("limit-after-aggregate", "SELECT count(*) FROM orders ORDER BY count(*) LIMIT 1", None),
    (
        "missing-zero-groups",
        f"SELECT c.name, o.customer_id FROM {JOINED} GROUP BY 2, 1 HAVING count(*) < 2",
        "Ada|4 Bo|2 Cy|3 Eli|5",
    ),
    ("group-by-name", f"SELECT c.name, count(*) FROM {JOINED} GROUP BY c.name", "Ada|1 Ada|2 Bo|1"),
    ("integer-division", "SELECT round(sum(size) / count(*), 1) FROM orders", "2.2"),
    (
        "integer-division",
        "SELECT DISTINCT round(size / 8, 2) FROM orders ORDER BY round(size / 8, 2)",
        "0.13 0.25 0.50",
    ),
    ("and-or-precedence", "SELECT name FROM customers WHERE age > 25 AND town = 'Elm' OR town = 'Oak'", "Ada Bo Cy"),
]

# These queries resemble the faulty ones, but no check may flag them.
SOUND = [
    "SELECT town FROM customers ORDER BY age LIMIT 1",
    f"SELECT name {AGED} ORDER BY age DESC FETCH FIRST 1 ROW WITH TIES",
    "SELECT name, notes, notes -> 0 FROM customers ORDER BY id LIMIT ALL",
    "SELECT DISTINCT ON (town) town, name FROM customers ORDER BY town, id LIMIT 2",
    "SELECT DISTINCT ON (town) town, age FROM customers WHERE town <> 'Oak'",
    f"SELECT c.name, c.town, string_agg(o.id::text, ',' ORDER BY o.id) FROM {JOINED} GROUP BY c.id",
    "SELECT name, rank() OVER (ORDER BY age DESC NULLS LAST), lag(id) OVER (ORDER BY id) FROM customers",
    "SELECT name FROM customers WHERE age = (SELECT max(age) FROM customers) AND id = ANY (SELECT id FROM orders)",
    "SELECT name FROM customers WHERE name ILIKE 'ad%' OR born = '1999-01-01' OR id = '77' OR name LIKE 'z%'",
    "SELECT weight / weight * 3, weight / 3::real, total / 3, size / 3.0, interval '1 day' / size FROM orders",
    "SELECT born + age / 3 FROM customers WHERE born < DATE '2005-01-01' ORDER BY born, age",
    "SELECT size, sum(weight), sum(total), avg(size) FROM orders GROUP BY ROLLUP (size) ORDER BY sum(total), 1",
    "SELECT n, t.b FROM generate_series(1, 9) AS n, unnest(ARRAY['x']) AS t(b) LIMIT 3",
    "SELECT a FROM customers AS c(a, b) WHERE b = 'Bo'",
    "WITH RECURSIVE n(x) AS (SELECT min(id) FROM orders UNION SELECT x + 1 FROM n WHERE x < 4)"
    " SELECT array_agg(x ORDER BY x) FROM n",
    "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY age), count(*) FILTER (WHERE age > 25) FROM customers",
]


@pytest.fixture(scope="module")
def address(postgres):
    return postgres.create(SCHEMA)


@pytest.fixture(scope="module")
def database(address):
    with Database.from_reference(address).open() as sandbox:
        yield OpenDatabase(sandbox)


def find(database, sql):
    return {finding.check: finding for finding in examine(sql, database).findings}


def run_in_psql(postgres, address, script):
    """Return the sorted lines of each query's result. Each query of a proof comes after a comment."""
    output = postgres.psql(address, ("\n" + script).replace("\n-- ", "\n\\echo NEXT\n-- "))
    return [sorted(part.splitlines()) for part in output.split("NEXT\n")[1:]]


@pytest.mark.parametrize(("check", "sql"), UNDETERMINED)
def test_an_undetermined_gold_has_a_proof_with_two_answers(postgres, address, database, check, sql):
    findings = find(database, sql)
    assert [name for name in findings if CHECKS[name] != Verdict.SUSPECT or name == "not-checked"] == [check]
    first, second = run_in_psql(postgres, address, findings[check].proof)
    assert first != second


@pytest.mark.parametrize(("check", "sql", "repaired"), SUSPECT)
def test_a_suspect_gold_has_a_proof_and_a_repair_that_run(postgres, address, database, check, sql, repaired):
    findings = find(database, sql)
    assert "not-checked" not in findings
    results = run_in_psql(postgres, address, findings[check].proof)
    assert len(results) == 1 or results[-2] != results[-1]
    if repaired:
        assert findings[check].proof.endswith(f"\n{findings[check].suggestion};")
        assert results[-1] == repaired.split()


@pytest.mark.parametrize("sql", SOUND)
def test_a_sound_query_is_parsed_and_has_no_findings(database, sql):
    examination = examine(sql, database)
    assert (examination.findings, examination.parsed) == ((), True)


def test_every_check_is_tested_here_or_said_not_to_apply(database):
    tested = {check for check, *_ in UNDETERMINED + SUSPECT} | {"empty", "null-answer", "zero-count"}
    assert CHECK_FUNCTIONS.keys() - tested == NOT_APPLICABLE["postgres"].keys()
    assert list(find(database, "SELECT (SELECT name FROM customers)")) == ["error"]


@pytest.mark.parametrize(("limit", "all_tied"), [("FETCH FIRST 1 ROW ONLY", 2), ("FETCH FIRST 1 ROW WITH TIES", None)])
def test_any_of_the_rows_that_tie_at_a_fetch_is_right(database, limit, all_tied):
    answer = Answer.from_json(examine(f"SELECT name {AGED} ORDER BY age DESC {limit}", database).answer)
    assert (answer.with_ties or answer).ties == (2,)
    assert (answer.with_ties and len(answer.with_ties.rows)) == all_tied


def test_a_set_clock_settles_a_date_question_and_is_written_into_its_proof(postgres, address):
    with Database(Database.from_reference(address).location, now=parse_now("2000-01-08")).open() as sandbox:
        findings = find(OpenDatabase(sandbox), "SELECT (current_date - born) / 2 FROM customers WHERE id = 3")
    assert list(findings) == ["integer-division"]
    assert "CURRENT_DATE" in findings["integer-division"].suggestion
    assert run_in_psql(postgres, address, findings["integer-division"].proof) == [["3"], ["3.5000000000000000"]]


def test_a_gold_with_a_psql_command_is_not_offered_as_a_proof(database):
    assert find(database, "SELECT 1 \\! echo hello")["error"].proof == ""


@pytest.mark.parametrize(
    ("sql", "is_constant"),
    [
        ("SELECT 4::double precision, $$a$$, DATE '2020-01-01', ARRAY[1] FROM orders FETCH FIRST ROW ONLY", True),
        ("SELECT DISTINCT ON (size) 4 FROM orders", True),
        ("SELECT count(*) FROM orders WHERE false OFFSET 0", True),
        (f"SELECT count(*) FROM (SELECT * FROM {RETURNS} FETCH FIRST 0 ROWS ONLY) AS r", True),
        (f'SELECT "user"::text FROM {RETURNS}', False),
        ("SELECT count(*)::int FROM orders WHERE 'a' ILIKE 'A'", False),
        ("SELECT (ARRAY[4, 5])[size] FROM orders", False),
    ],
)
def test_a_constant_is_recognized_in_postgres_syntax(database, sql, is_constant):
    assert is_constant_trick(sql, Answer(("n",), ((4,),)), database.sandbox) == is_constant
