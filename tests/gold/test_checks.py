"""Each check, on queries over the small shop database whose faults and repaired answers are known."""

import pytest

from goldline.gold.checks.registry import CHECK_FUNCTIONS
from goldline.schemas.findings import CHECKS, Verdict
from tests.gold.proofs import as_multiset, audit_query, run_script
from tests.shop import make_database

JOINED = "customers AS c JOIN orders AS o ON c.id = o.customer_id"

# Each case is a check and a query that it must flag.
UNDETERMINED = [
    ("tie-at-limit", "SELECT name FROM customers ORDER BY age DESC LIMIT 1"),
    ("tie-at-limit", "SELECT name, age AS years FROM customers ORDER BY years DESC LIMIT 1;"),
    ("tie-at-limit", "SELECT name, age FROM customers ORDER BY 2 DESC LIMIT 1 -- the oldest"),
    ("tie-at-limit", "SELECT * FROM customers ORDER BY age DESC LIMIT 1, 2"),
    # Three orders tie, and the offset lands on the middle one.
    ("tie-at-limit", "SELECT id FROM orders ORDER BY size LIMIT 1 OFFSET 2"),
    ("tie-at-limit", "SELECT DISTINCT name, age FROM customers ORDER BY age DESC LIMIT 1"),
    (
        "tie-at-limit",
        "SELECT total FROM orders WHERE customer_id = (SELECT id FROM customers ORDER BY age DESC LIMIT 1)",
    ),
    # Only the middle one of three tied rows changes the answer.
    ("tie-at-limit", "SELECT (SELECT id FROM orders WHERE size = 2 ORDER BY size LIMIT 1) = 3, 'x' FROM returns"),
    ("tie-at-limit", "WITH top AS (SELECT * FROM customers ORDER BY age DESC LIMIT 1) SELECT name FROM top"),
    ("tie-at-limit", "SELECT name FROM oldest"),
    ("tie-at-limit", "SELECT name, age FROM customers UNION SELECT 'Zed', 1 ORDER BY age DESC LIMIT 1"),
    ("tie-at-limit", "SELECT name FROM (SELECT * FROM customers ORDER BY age DESC) LIMIT 1"),
    (
        "tie-at-limit",
        "SELECT town, (SELECT name FROM customers WHERE town = c.town ORDER BY age LIMIT 1) FROM customers c",
    ),
    ("tie-at-limit", "SELECT id, size FROM orders UNION SELECT 9, 9 ORDER BY size LIMIT 1 OFFSET 2"),
    ("tie-at-limit", "SELECT name FROM (SELECT * FROM customers ORDER BY age DESC LIMIT 3) LIMIT 1"),
    ("scalar-subquery", "SELECT name FROM customers WHERE id IN ((SELECT customer_id FROM orders))"),
    ("scalar-subquery", "SELECT (SELECT name FROM customers WHERE CAST(age AS NUMERIC) / 30 = 1)"),
    ("order-dependent", f"SELECT c.town, o.total FROM ({JOINED}) GROUP BY c.town"),
    ("order-dependent", "SELECT * FROM (SELECT town, id + 1 FROM customers) GROUP BY town"),
    ("order-dependent", "SELECT count(*) FROM orders WHERE id < 4 GROUP BY 'all' HAVING sum(total) > 0.6"),
    ("limit-without-order", "SELECT name FROM customers LIMIT 2"),
    ("limit-without-order", "SELECT sum(total) FROM (SELECT total FROM orders LIMIT 2)"),
    ("bare-column", "SELECT name, count(*) FROM customers GROUP BY town"),
    ("bare-column", "SELECT name, count(*) FROM customers"),
    ("bare-column", "SELECT * FROM customers GROUP BY town"),
    ("bare-column", "SELECT upper(name), town AS place FROM customers GROUP BY place"),
    ("bare-column", "SELECT name, max(age) FROM customers"),
    ("bare-column", "SELECT name, max(age), min(age) FROM customers WHERE town = 'Oak'"),
    ("bare-column", f"SELECT c.name, max(o.size) FROM {JOINED} WHERE o.size < 4"),
    ("bare-column", "SELECT n FROM (SELECT name AS n, count(*) FROM customers GROUP BY town)"),
    ("scalar-subquery", "SELECT total FROM orders WHERE customer_id = (SELECT id FROM customers WHERE name = 'Ada')"),
    ("scalar-subquery", "SELECT name, (SELECT total FROM orders WHERE customer_id = c.id) FROM customers AS c"),
    ("order-dependent", "SELECT group_concat(name) FROM customers"),
    ("order-dependent", "SELECT name, row_number() OVER (ORDER BY age) FROM customers"),
    ("order-dependent", "SELECT town FROM customers GROUP BY town HAVING age > 25"),
    ("order-dependent", "SELECT cause FROM returns WHERE rowid = 2"),
    ("volatile", "SELECT strftime('%Y', 'now') - age FROM customers"),
    ("volatile", "SELECT CURRENT_DATE"),
    ("volatile", "SELECT name FROM customers ORDER BY random() LIMIT 1"),
]

# Each case is a check, a query that it must flag, and the rows that the repaired query must return.
SUSPECT = [
    ("literal-not-found", "SELECT name FROM customers WHERE town IN ('elm ', 'Ash')", [[b"Ada"], [b"Ada"], [b"Bo"]]),
    ("literal-not-found", 'WITH c AS (SELECT town AS t FROM customers) SELECT count(*) FROM c WHERE t != "OAK"', [[3]]),
    ("text-as-number", "SELECT max(points) FROM customers", [[80]]),
    ("text-as-number", "SELECT name FROM customers WHERE points > 8", [[b"Ada"], [b"Bo"], [b"Cy"]]),
    ("text-as-number", "SELECT name, points AS p FROM customers ORDER BY p LIMIT 1", [[b"Eli", b"7"]]),
    ("null-first", "SELECT town FROM customers ORDER BY age LIMIT 1", [[b"Oak"]]),
    ("not-in-null", "SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders)", [[b"Cy"], [b"Eli"]]),
    ("not-in-null", "SELECT count(*) FROM customers WHERE id NOT IN (1, NULL)", [[4]]),
    ("join-without-condition", "SELECT DISTINCT name FROM customers, orders WHERE total > 5", [[b"Ada"]]),
    ("join-off-key", "SELECT sum(o.size) FROM customers c JOIN orders o ON c.id = o.id WHERE town = 'Elm'", [[5]]),
    ("join-fanout", "SELECT sum(size) FROM orders JOIN returns ON order_id = id", [[5]]),
    ("join-fanout", f"SELECT c.name, c.town FROM {JOINED}", [[b"Ada", b"Elm"], [b"Bo", b"Elm"], [b"Ada", b"Ash"]]),
    ("join-fanout", f"SELECT count(c.id) FROM {JOINED}", [[3]]),
    ("count-per-group", "SELECT count(*) FROM orders GROUP BY size HAVING count(*) > 1", [[1]]),
    ("limit-after-aggregate", "SELECT count(*) FROM customers ORDER BY age DESC LIMIT 1", [[2]]),
    ("limit-after-aggregate", "SELECT sum(o.id) FROM orders o WHERE id > 1 ORDER BY total DESC LIMIT 2", [[9]]),
    (
        "missing-zero-groups",
        f"SELECT c.id FROM {JOINED} GROUP BY o.customer_id HAVING count(*) < 2",
        [[2], [3], [4], [5]],
    ),
    ("group-by-name", f"SELECT c.name, count(*) FROM {JOINED} GROUP BY c.name", [[b"Ada", 2], [b"Ada", 1], [b"Bo", 1]]),
    ("join-fanout", "SELECT sum(size) FROM orders LEFT JOIN returns ON order_id = id", [[11]]),
    ("join-off-key", "SELECT sum(size) FROM customers JOIN orders USING (id) WHERE town = 'Elm'", [[5]]),
    ("group-by-name", "SELECT sum(id) FROM customers GROUP BY name", [[1], [2], [3], [4], [5]]),
    ("literal-not-found", "SELECT id FROM customers WHERE lower(town) = 'Ash' OR id = 1", [[1], [4]]),
    ("literal-not-found", "SELECT sum(CASE town WHEN 'oak' THEN 2 ELSE 1 END) FROM customers", [[7]]),
    ("integer-division", "SELECT CAST(sum(size) AS DECIMAL(10, 2)) / count(*) FROM orders", [[2.2]]),
    ("integer-division", "SELECT size / 8 FROM orders GROUP BY size", [[0.125], [0.25], [0.5]]),
    ("integer-division", "SELECT sum(size) / count(*) FROM orders", [[2.2]]),
    (
        "and-or-precedence",
        "SELECT name FROM customers WHERE age > 25 AND town = 'Elm' OR town = 'Oak'",
        [[b"Ada"], [b"Bo"], [b"Cy"]],
    ),
]

# These queries resemble the faulty ones, but no check may flag them.
SOUND = [
    "SELECT size, count(*) FROM orders GROUP BY size HAVING count(*) > 1",
    "SELECT max(age) FROM customers ORDER BY age DESC LIMIT 1",
    'SELECT name FROM customers WHERE town = "Elm"',
    "SELECT town FROM customers ORDER BY age DESC LIMIT 1",
    "SELECT name FROM customers ORDER BY age DESC LIMIT 2",
    "SELECT name FROM customers ORDER BY age DESC",
    "SELECT name FROM customers LIMIT 50",
    "SELECT name, min(`age`) FROM customers c WHERE town = 'Oak' GROUP BY town ORDER BY MIN(c.age)",
    "WITH s AS MATERIALIZED (SELECT * FROM customers ORDER BY id) SELECT group_concat(name) FROM s",
    "WITH a AS (SELECT * FROM orders ORDER BY total), b AS (SELECT * FROM a) SELECT id FROM b LIMIT 1",
    "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT x FROM n LIMIT 5",
    "SELECT id, size FROM orders UNION SELECT 9, 9 ORDER BY 2 DESC LIMIT 1 OFFSET 1",
    "SELECT sum(total), avg(total) FROM orders",
    "SELECT name, min(age) FROM customers",
    "SELECT town, max(age), count(*) FROM customers",
    f"SELECT c.name, count(*) FROM {JOINED} GROUP BY o.customer_id",
    "SELECT name FROM customers WHERE age = (SELECT age FROM customers WHERE town = 'Elm')",
    "SELECT (SELECT total FROM orders ORDER BY total DESC)",
    "SELECT total FROM (SELECT total FROM orders ORDER BY total DESC) LIMIT 1",
    "SELECT name FROM customers WHERE EXISTS (SELECT total FROM orders LIMIT 1)",
    "SELECT group_concat(total) FROM (SELECT total FROM orders ORDER BY total)",
    "SELECT name, rank() OVER (ORDER BY age DESC), count(*) OVER (PARTITION BY town) FROM customers",
    "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 5) SELECT x FROM n",
    "SELECT date('2020-01-31', '+1 day'), 'now', 'random()'",
    "SELECT name FROM customers WHERE rowid = 2",
    "SELECT age / 10 * 10, count(*) FROM customers GROUP BY 1",
    "SELECT name FROM customers WHERE (age > 25 AND town = 'Elm') OR town = 'Oak'",
    "SELECT count(*) FILTER (WHERE age > 25), max(age, 3) FROM customers GROUP BY age",
]


@pytest.mark.parametrize(("check", "sql"), UNDETERMINED)
def test_an_undetermined_gold_has_a_proof_with_two_answers(shop, check, sql):
    findings = audit_query(shop.database, sql)
    assert [name for name in findings if CHECKS[name] != Verdict.SUSPECT] == [check]
    first, second = run_script(shop.database, findings[check].proof)
    assert as_multiset(first) != as_multiset(second)


@pytest.mark.parametrize(("check", "sql", "repaired"), SUSPECT)
def test_a_suspect_gold_gets_a_repair_that_returns_the_expected_rows(shop, check, sql, repaired):
    finding = audit_query(shop.database, sql)[check]
    assert as_multiset(run_script(shop.database, finding.suggestion + ";")[0]) == as_multiset(repaired)
    *_, rows_before, rows_after = run_script(shop.database, finding.proof)
    assert as_multiset(rows_before) != as_multiset(rows_after)


@pytest.mark.parametrize(
    ("sql", "repaired"),
    [
        (f"SELECT c.town FROM {JOINED}", [[b"Elm"], [b"Elm"], [b"Ash"]]),
        (f"SELECT sum(c.age), sum(o.size) FROM {JOINED}", [[80, 9]]),
        ("SELECT sum(size) FROM orders CROSS JOIN returns", [[11]]),
    ],
)
def test_a_fanout_with_no_plain_repair_is_proved_and_gets_no_suggestion(shop, sql, repaired):
    finding = audit_query(shop.database, sql)["join-fanout"]
    assert finding.suggestion is None
    assert as_multiset(run_script(shop.database, finding.proof)[-1]) == as_multiset(repaired)


def test_the_fanout_of_a_sum_is_repaired_with_exists(shop):
    finding = audit_query(shop.database, f"SELECT sum(c.age) FROM {JOINED} WHERE c.age > 1")["join-fanout"]
    exists = "EXISTS (SELECT 1 FROM orders AS o WHERE c.id = o.customer_id)"
    assert finding.suggestion == f"SELECT SUM(c.age) FROM customers AS c WHERE c.age > 1 AND {exists}"


def test_sorting_one_total_by_itself_is_suspect_though_its_groups_are_unknown(shop):
    findings = audit_query(shop.database, "SELECT count(*) FROM orders ORDER BY count(*) DESC LIMIT 1")
    assert findings["limit-after-aggregate"].suggestion is None


def test_keys_that_differ_by_padding_are_suspect_only_if_that_changes_the_answer(tmp_path):
    database = make_database(
        tmp_path / "air.db",
        """CREATE TABLE ports (code TEXT); CREATE TABLE trips (start TEXT, stop TEXT, via TEXT);
        INSERT INTO ports VALUES ('A'), ('B'), ('C'); INSERT INTO trips VALUES (' A', 'B ', ' Z')""",
    )
    repaired_by_gold = {
        "SELECT code FROM ports WHERE code NOT IN (SELECT start FROM trips UNION SELECT stop FROM trips)": [(b"C",)],
        "SELECT code FROM ports WHERE NOT EXISTS (SELECT 1 FROM trips WHERE start = code)": [(b"B",), (b"C",)],
        "SELECT code FROM ports JOIN trips ON stop = code": [(b"B",)],
    }
    for sql, repaired in repaired_by_gold.items():
        assert run_script(database, audit_query(database, sql)["padded-key"].suggestion + ";") == [repaired]
    assert audit_query(database, "SELECT code FROM ports WHERE code NOT IN (SELECT via FROM trips)") == {}


@pytest.mark.parametrize("sql", SOUND)
def test_a_sound_query_has_no_findings(shop, sql):
    assert audit_query(shop.database, sql) == {}


@pytest.mark.parametrize(
    ("sql", "checks"),
    [
        ("SELECT name FROM customers WHERE age > 99", ["empty"]),
        ("SELECT name FROM customers WHERE town = 'elm'", ["empty", "literal-not-found"]),
        ("SELECT max(age), NULL FROM customers WHERE age > 99", ["null-answer"]),
        ("SELECT count(*) FROM customers WHERE age > 99", ["zero-count"]),
        ("SELECT nothing_here FROM customers", ["error"]),
        ("SELECT hex(randomblob(4))", ["volatile"]),
    ],
)
def test_an_empty_null_zero_failing_or_random_answer_is_flagged(shop, sql, checks):
    assert list(audit_query(shop.database, sql)) == checks


def test_a_gold_that_cannot_be_parsed_gets_the_checks_that_need_no_parse(shop, monkeypatch):
    monkeypatch.setattr("goldline.gold.checks.gold_query.parse_query", lambda sql, dialect: None)
    assert list(audit_query(shop.database, "SELECT name FROM customers ORDER BY age DESC LIMIT 1")) == ["tie-at-limit"]
    assert list(audit_query(shop.database, "SELECT name FROM customers GROUP BY town")) == ["order-dependent"]
    assert audit_query(shop.database, "SELECT name FROM customers ORDER BY age") == {}


def test_a_probe_over_its_budget_gives_not_checked(tmp_path):
    rows = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 50000) SELECT x FROM n"
    database = make_database(tmp_path / "big.db", f"CREATE TABLE t AS {rows}")
    assert list(audit_query(database, "SELECT x FROM t LIMIT 1", steps=10_000)) == ["not-checked"]
    assert list(audit_query(database, "SELECT x FROM t LIMIT 1")) == ["limit-without-order"]


def test_checks_handle_quoted_names_invalid_utf8_and_collations(tmp_path):
    database = make_database(
        tmp_path / "odd.db",
        """CREATE TABLE "order" ("a ""b" TEXT COLLATE NOCASE, "group" INT);
        INSERT INTO "order" VALUES ('x', 1), ('X', 1), (CAST(x'ff41' AS TEXT), 2)""",
    )
    assert audit_query(database, 'SELECT * FROM "order"') == {}
    assert list(audit_query(database, 'SELECT DISTINCT [a "b] FROM `order`')) == ["order-dependent"]
    assert list(audit_query(database, 'SELECT [a "b] FROM `order` GROUP BY "group"')) == ["bare-column"]
    assert list(audit_query(database, 'SELECT * FROM "order" ORDER BY "group" LIMIT 1')) == ["tie-at-limit"]


def test_a_crashing_check_is_reported_as_not_checked_and_the_others_still_run(shop, monkeypatch):
    monkeypatch.setitem(CHECK_FUNCTIONS, "null-first", lambda gold: gold.no_such_thing)
    findings = audit_query(shop.database, "SELECT name FROM oldest")
    assert list(findings) == ["tie-at-limit", "not-checked"]
    assert "null-first failed" in findings["not-checked"].detail


def test_every_listed_check_is_registered_or_reported_elsewhere():
    elsewhere = {"invalid", "missing-database", "no-gold", "answer-mismatch", "conflicting-gold", "not-checked"}
    elsewhere |= {"models-disagree", "broken-alternative", "broken-script", "no-rows"}
    assert CHECKS.keys() - CHECK_FUNCTIONS.keys() == elsewhere | {"error", "not-read-only", "timeout", "too-large"}
