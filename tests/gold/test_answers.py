import pytest

from goldline.gold.answers import Answer, matches, matches_as_benchmarks_do
from goldline.gold.examine import examine
from goldline.gold.extraction import extract_sql
from goldline.gold.probing import Site
from goldline.gold.sandbox import Sandbox
from goldline.gold.stored import mismatch

SPENT = "SELECT customer_id FROM orders GROUP BY customer_id"
BY_AGE = "SELECT name, age FROM customers ORDER BY age DESC"


def compared(shop, gold, prediction, comparison=matches):
    with Sandbox(shop.database) as sandbox:
        return comparison(Answer.from_json(examine(gold, Site(sandbox)).answer), sandbox.run(prediction))


@pytest.mark.parametrize(
    ("gold", "prediction", "right"),
    [
        ("SELECT name FROM customers", "SELECT name FROM customers ORDER BY name DESC", True),
        ("SELECT name FROM customers", "SELECT DISTINCT name FROM customers", False),
        (BY_AGE, f"{BY_AGE}, name DESC", True),
        # 0.1 + 0.2 against 0.3.
        (f"{SPENT} ORDER BY sum(total)", f"{SPENT} ORDER BY round(sum(total), 2), customer_id", True),
        (f"{SPENT} ORDER BY sum(total)", f"{SPENT} ORDER BY sum(total) DESC", False),
        (BY_AGE, "SELECT age AS a, name FROM customers ORDER BY age DESC, name", True),
        (BY_AGE, "SELECT name, age FROM customers ORDER BY age", False),
        ("SELECT name FROM customers ORDER BY age DESC", "SELECT name FROM customers ORDER BY age DESC, id DESC", True),
        ("SELECT * FROM (SELECT id FROM orders ORDER BY id)", "SELECT id FROM orders ORDER BY id DESC", True),
        ("SELECT id, 6 - id FROM orders", "SELECT id, id FROM orders", False),
        ("SELECT count(*) FROM orders", "SELECT count(*) * 1.0000001 FROM orders", True),
        ("SELECT count(*) FROM orders", "SELECT count(*) * 1.00001 FROM orders", False),
        ("SELECT count(*) FROM orders", "SELECT count(*) || '' FROM orders", False),
        ("SELECT count(*) FROM orders", "SELECT 5", False),
        ("SELECT count(*) FROM orders", "WITH orders AS (SELECT 5 AS n) SELECT n FROM orders", False),
        ("SELECT 2 + 3", "SELECT 5", True),
        ("SELECT age FROM customers", "SELECT coalesce(age, 0) FROM customers", False),
        ("SELECT age FROM customers", "SELECT coalesce(age, 'None') FROM customers", False),
        ("SELECT id FROM orders WHERE 0", "SELECT id FROM orders WHERE 0", False),
        ("SELECT x'ff', CAST(x'ff' AS TEXT) FROM orders", "SELECT x'ff', CAST(x'ff' AS TEXT) FROM orders", True),
    ],
)
def test_comparing_answers(shop, gold, prediction, right):
    assert compared(shop, gold, prediction) is right


def test_the_plain_comparison_takes_empty_answers_and_one_order_only(shop):
    assert compared(shop, "SELECT id FROM orders WHERE 0", "SELECT 1 WHERE 0", matches_as_benchmarks_do)
    assert not compared(shop, BY_AGE, f"{BY_AGE}, name DESC", matches_as_benchmarks_do)


@pytest.mark.parametrize(
    ("rows", "stored", "fits"),
    [
        (((5,),), "5", True),
        (((5,),), "[[5.0]]", True),
        (((5,),), "[(5,)]", True),
        (((5,),), "6", False),
        (((5.5,),), str(10**400), False),
        (((5,),), '{"columns": ["n"], "rows": [[5]]}', True),
        ((("007",),), "007", True),
        ((("a",), ("b",)), '["b", "a"]', True),
        ((("a", 1),), '[{"name": "a", "n": 1}]', True),
        ((("a", 1),), '["a", 1]', True),
        ((("a", 1),), '[["a"], [1, [2]]]', False),
        ((("a",),), "[]", False),
    ],
)
def test_a_stored_answer_in_its_usual_forms(rows, stored, fits):
    assert (mismatch(stored, Answer(("x",) * len(rows[0]), rows), "SELECT 1") is None) is fits


@pytest.mark.parametrize(
    "reply",
    [
        "SELECT a FROM t",
        "  SELECT a\nFROM t; SELECT b FROM u",
        "```sql\nSELECT a FROM t;\n```",
        "Here it is:\n```\n-- the column\nSELECT a FROM t\n```\nIt returns:\n```\n1\n```",
        "```sql\nSELECT b FROM t\n```\nNo, rather:\n```SQL\nSELECT a FROM t\n```",
        "```SELECT a FROM t```",
        "```sql\nSELECT a FROM t",
        "<think>Try ```sql\nSELECT b FROM t\n```</think>\nSELECT a FROM t",
        "Select the right table first.</think><answer>SELECT a FROM t</answer>",
        "The query is SELECT a FROM t; it lists them.",
        "With this schema, use: `SELECT a FROM t` to list them.",
        "SELECT a FROM t\n\nThis query lists them.",
        "SELECT a FROM t\nExplanation: it's short.\n\n**Note**: more",
        "Select the names with this query:\n\nSELECT a FROM t;",
    ],
)
def test_the_query_is_taken_out_of_a_reply(reply):
    assert extract_sql(reply) == "SELECT a FROM t"


def test_extraction_leaves_a_querys_own_text_alone_and_takes_nothing_from_an_open_thought():
    sql = "WITH x AS (SELECT '<think>; ```  </think>' AS a) SELECT a FROM x"
    assert extract_sql(sql) == sql
    assert extract_sql("```sql\nSELECT a\n\nFrom t\n```") == "SELECT a From t"
    assert extract_sql("SELECT a FROM t\nWHERE a IN (SELECT 1") == "SELECT a FROM t WHERE a IN (SELECT 1"
    assert extract_sql("<think>Perhaps SELECT a FROM t") == ""
