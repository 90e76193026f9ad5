"""Spider's difficulty labels."""

import json

import pytest
import sqlglot

from goldline.gold.parsing.difficulty import classify_difficulty


def classify(sql):
    return classify_difficulty(sqlglot.parse_one(sql, dialect="sqlite"))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(*) FROM t WHERE a BETWEEN 1 AND 2", "easy"),
        ("SELECT a FROM t GROUP BY a HAVING count(*) > 1", "easy"),
        ("SELECT a, b FROM t", "medium"),
        ("SELECT a FROM t WHERE b LIKE 'x%'", "medium"),
        ("SELECT a FROM t WHERE b = 1 OR b = 2", "medium"),
        ("SELECT a FROM t GROUP BY a ORDER BY count(*) DESC LIMIT 1", "hard"),
        ("SELECT a FROM t WHERE b > (SELECT avg(b) FROM t WHERE c = 1 OR c LIKE 'x')", "hard"),
        ("SELECT a FROM t UNION SELECT a FROM u EXCEPT SELECT a FROM v ORDER BY a LIMIT 1", "hard"),
        ("SELECT a, b FROM t UNION SELECT a, b FROM u", "extra"),
        ("SELECT a FROM t JOIN u ON t.k = u.k GROUP BY a ORDER BY count(*) LIMIT 1", "extra"),
    ],
)
def test_the_label_depends_on_clauses_nesting_and_extras(sql, expected):
    assert classify(sql) == expected


def test_a_negated_condition_counts_as_an_aggregate():
    assert classify("SELECT count(*) FROM t WHERE a IN (SELECT a FROM u)") == "hard"
    assert classify("SELECT count(*) FROM t WHERE a NOT IN (SELECT a FROM u)") == "extra"
    assert classify("SELECT count(*), a FROM t WHERE a LIKE 'x'") == "medium"
    assert classify("SELECT count(*), a FROM t WHERE a NOT LIKE 'x'") == "extra"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1", "easy"),
        ("VALUES (1, 2), (3, 4)", "easy"),
        ("(SELECT a FROM t) UNION (SELECT a FROM u)", "hard"),
        ("((SELECT a, b FROM t))", "medium"),
        ("WITH c AS (SELECT a, b FROM t) SELECT a FROM c ORDER BY b LIMIT 1", "medium"),
        ("SELECT a FROM t WHERE EXISTS (SELECT 1 FROM u UNION SELECT 2)", "hard"),
        ("SELECT a, rank() OVER (ORDER BY b) FROM t, u", "medium"),
    ],
)
def test_syntax_that_spider_does_not_use_still_gets_a_label(sql, expected):
    assert classify(sql) == expected


def test_every_label_of_spider_dev_equals_the_reference(spider):
    questions = json.loads((spider / "dev.json").read_text())
    reference = json.loads((spider / "dev_reference.json").read_text())
    assert [classify(question["query"]) for question in questions] == [row["difficulty"] for row in reference]
