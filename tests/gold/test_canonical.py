"""The canonical form of a query ignores its aliases, and nothing that changes its result."""

import pytest

from goldline.gold.canonical import canonicalize_sql, mask_literals

JOIN = "SELECT {0}.name FROM customers {1} JOIN orders {3} ON {0}.id = {2}.customer_id"
SAME = [
    [
        "SELECT name FROM customers WHERE town = 'Elm' ORDER BY age",
        'select T1.name from customers AS T1 where T1.town = "Elm" order by T1.age ASC;',
        "SELECT `customers`.`name` FROM customers WHERE customers.town == 'Elm' ORDER BY [age] -- by age",
    ],
    [
        JOIN.format("T1", "AS T1", "T2", "AS T2"),
        JOIN.format("T2", "AS T2", "T1", "AS T1"),
        JOIN.format("c", "c INNER", '"o o"', '"o o"'),
        JOIN.format("customers", "", "orders", ""),
    ],
    [
        "SELECT town, count(*) FROM customers GROUP BY town HAVING count(*) > 1 ORDER BY count(*) DESC",
        "SELECT c.town AS place, count(*) AS n FROM customers c GROUP BY place HAVING n > 1 ORDER BY n DESC",
    ],
    [
        "SELECT id FROM customers UNION SELECT id FROM orders",
        "SELECT T1.id FROM customers AS T1 UNION SELECT T1.id FROM orders AS T1",
    ],
    [
        "SELECT a.n FROM (SELECT max(id) AS n FROM orders x) a, orders b WHERE EXISTS (SELECT 1 FROM t c WHERE b.id)",
        "SELECT p.n FROM (SELECT max(y.id) AS n FROM orders y) p, orders q WHERE EXISTS (SELECT 1 FROM t WHERE q.id)",
    ],
    [
        "SELECT CAST(count(*) AS float) / CAST(CAST(a AS text) AS numeric(9, 2)), tags[n] FROM t WHERE b = 'it''s'",
        "SELECT count(*)::float / x.a::text::numeric(9,2), x.tags[x.n] FROM public.t x WHERE b = $$it's$$",
        "SELECT count(*)::float / a::text::numeric(9,2), tags[n] FROM t WHERE public.t.b = E'it\\'s'",
    ],
    [
        f"SELECT a FROM t ORDER BY a {limit}"
        for limit in ("LIMIT 1 OFFSET 5", "OFFSET 5 LIMIT 1", "OFFSET 5 ROWS FETCH FIRST ROW ONLY")
    ],
    [f"SELECT a FROM t WHERE d > {date}" for date in ("DATE '2020'", "'2020'::date", "CAST('2020' AS date)")],
    [
        "SELECT DISTINCT ON (a) max(b) FROM s.t WHERE s.t.c IS DISTINCT FROM d GROUP BY a ORDER BY a, max(b)",
        "SELECT DISTINCT ON (x.a) max(b) AS m FROM s.t x WHERE x.c IS DISTINCT FROM x.d GROUP BY a ORDER BY a, m",
    ],
    [f"SELECT {value} FROM t" for value in ("a::int", "a::INTEGER", "CAST(a AS int4)", "CAST(t.a AS BIGINT) AS n")],
    [f"SELECT {value} FROM t" for value in ("a::float8 / 2", "a::double precision / 2", "CAST(a AS REAL) / 2")],
    [
        f"SELECT a::{name}(9, 2)::{text}(5) FROM t"
        for name, text in (("decimal", "varchar"), ("numeric", "char varying"))
    ],
    [f"SELECT a::{name} FROM t" for name in ("timestamptz(3)", "timestamp(3) with time zone")],
]
DIFFERENT = [
    [f"SELECT a::{name} FROM t" for name in ("timestamp", "timestamp with time zone", "numeric", "numeric(9, 2)")],
    [f"SELECT CAST((SELECT int FROM (SELECT a AS {name} FROM t)) AS int) FROM u" for name in ("int", "bigint")],
    [f"SELECT {value} FROM t" for value in ("(a / b)::float", "a / b::float", "a::float / b", "$$A$$", "$$a$$")],
    [f"SELECT a FROM {table}" for table in ("sales.t", "stock.t", "t", "t OFFSET 1")],
    [f"SELECT a FROM t ORDER BY a FETCH FIRST 2 ROWS {ending}" for ending in ("ONLY", "WITH TIES")],
    [f"SELECT 1 FROM t WHERE {test}" for test in ("a > 5", "a < 5", "a > -5", "a > 5.5", "a = 'x'", "a = 'X'")],
    [f"SELECT {name}.id FROM t a JOIN t b ON a.boss = b.id" for name in "ab"],
    [f"SELECT id FROM t a WHERE x > (SELECT avg(x) FROM t b WHERE b.y = {name}.y)" for name in "ab"],
    [f"SELECT a FROM (SELECT x AS {first}, y AS {second} FROM t)" for first, second in ("ab", "ba")],
    [f"SELECT x AS {first}, y AS {second} FROM t ORDER BY a" for first, second in ("ab", "ba")],
    [f"SELECT sum({name}) AS {name} FROM t" for name in "xy"],
    [f"SELECT CAST(x AS {name}) FROM t" for name in ("int", "real")],
    [f"SELECT 1 FROM a {join} b" for join in ("JOIN", "LEFT JOIN", "NATURAL JOIN")],
    [f'SELECT "{name}" FROM t' for name in ("inner", "outer", "asc")],
    [f"SELECT 1 FROM t WHERE a IS DISTINCT FROM b {word} c" for word in ("AND", "OR")],
    [f"SELECT x FROM t ORDER BY x {direction}" for direction in ("ASC", "DESC")],
]


@pytest.mark.parametrize("queries", SAME, ids=range(len(SAME)))
def test_queries_that_differ_in_aliases_are_the_same(queries):
    assert [canonicalize_sql(sql) for sql in queries] == [canonicalize_sql(queries[0])] * len(queries)


@pytest.mark.parametrize("queries", DIFFERENT, ids=range(len(DIFFERENT)))
def test_queries_that_can_give_different_results_stay_apart(queries):
    assert len(set(map(canonicalize_sql, queries))) == len(queries)


def test_any_part_of_a_query_has_a_canonical_form():
    words = SAME[4][0].replace("(", " ( ").replace(")", " ) ").replace(".", " . ").split()
    parts = [" ".join(words[start:stop]) for stop in range(len(words)) for start in range(stop + 1)]
    assert [part for part in parts if not canonicalize_sql(part)] == [""] * len(words)


def test_a_template_has_no_strings_or_numbers():
    sql = 'SELECT T1.a - 1 FROM t T1 WHERE b = "it\'s" AND c > -2.5 LIMIT 3'
    assert mask_literals(sql) == "select a - ? from t where b = ? and c > ? limit ?"
