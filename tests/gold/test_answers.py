"""Comparing a prediction's answer, or a stored answer, with the gold's."""

import pytest

from goldline.gold.answers import Answer, matches, matches_by_benchmark_rules
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.checks.stored_answer import check_stored_answer
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.examine import examine

BY_CUSTOMER = "SELECT customer_id FROM orders GROUP BY customer_id"
BY_AGE = "SELECT name, age FROM customers ORDER BY age DESC"


def is_correct(shop, gold, prediction, comparison=matches):
    with SqliteSandbox(shop.database) as sandbox:
        gold_answer = Answer.from_json(examine(gold, OpenDatabase(sandbox)).answer)
        return comparison(gold_answer, sandbox.run(prediction))


@pytest.mark.parametrize(
    ("gold", "prediction", "expected"),
    [
        ("SELECT name FROM customers", "SELECT name FROM customers ORDER BY name DESC", True),
        ("SELECT name FROM customers", "SELECT DISTINCT name FROM customers", False),
        (BY_AGE, f"{BY_AGE}, name DESC", True),
        # Two customers spent 0.1 + 0.2 and 0.3, which must count as a tie.
        (f"{BY_CUSTOMER} ORDER BY sum(total)", f"{BY_CUSTOMER} ORDER BY round(sum(total), 2), customer_id", True),
        (f"{BY_CUSTOMER} ORDER BY sum(total)", f"{BY_CUSTOMER} ORDER BY sum(total) DESC", False),
        (BY_AGE, "SELECT age AS a, name FROM customers ORDER BY age DESC, name", True),
        (BY_AGE, "SELECT name, age FROM customers ORDER BY age", False),
        ("SELECT name FROM customers ORDER BY age DESC", "SELECT name FROM customers ORDER BY age DESC, id DESC", True),
        ("SELECT * FROM (SELECT id FROM orders ORDER BY id)", "SELECT id FROM orders ORDER BY id DESC", True),
        ("SELECT id, 6 - id FROM orders", "SELECT id, id FROM orders", False),
        ("SELECT count(*) FROM orders", "SELECT count(*) * 0.1 * 3 / 0.3 FROM orders", True),
        ("SELECT count(*) FROM orders", "SELECT count(*) * 1.0000001 FROM orders", False),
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
def test_a_prediction_is_correct_if_it_has_the_gold_rows_in_an_allowed_order(shop, gold, prediction, expected):
    assert is_correct(shop, gold, prediction) is expected


def test_the_benchmark_comparison_accepts_empty_answers_but_not_reordered_ties(shop):
    assert is_correct(shop, "SELECT id FROM orders WHERE 0", "SELECT 1 WHERE 0", matches_by_benchmark_rules)
    assert not is_correct(shop, BY_AGE, f"{BY_AGE}, name DESC", matches_by_benchmark_rules)


@pytest.mark.parametrize(
    ("rows", "stored", "agrees"),
    [
        (((5,),), "5", True),
        (((5,),), "[[5.0]]", True),
        (((5,),), "[(5,)]", True),
        (((5,),), "6", False),
        (((100 / 3,),), "33.333333", True),
        (((12_000_005.75,),), "12000000.25", False),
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
def test_a_stored_answer_is_read_in_each_common_format(rows, stored, agrees):
    assert (check_stored_answer(stored, Answer(("x",) * len(rows[0]), rows), "SELECT 1") is None) is agrees
