"""Spider's and BIRD's marks. `benchmarks/official.py` runs the benchmarks' own scorers on these cases too."""

import pytest

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Limits
from goldline.scoring.official import OfficialMarks, OfficialScorer

NAMES = "SELECT name FROM customers"
NOTHING = "SELECT id FROM orders WHERE 0"
CASES = [
    # gold, prediction, Spider's mark, BIRD's mark
    (NAMES, f"{NAMES} ORDER BY name DESC;", True, True),
    (NAMES, "SELECT DISTINCT name FROM customers", True, True),
    (NAMES, f"{NAMES} GROUP BY name", False, True),
    ("SELECT count(DISTINCT name) FROM customers", "SELECT count(name) FROM customers", True, False),
    ("SELECT 'distinct'", "SELECT ''", False, False),
    ("SELECT name, age FROM customers", "SELECT age, name FROM customers", True, False),
    ("SELECT id, 6 - id FROM orders", "SELECT min(id, 6 - id), max(id, 6 - id) FROM orders", False, False),
    (f"{NAMES} ORDER BY age", f"{NAMES} ORDER BY age, name DESC", False, True),
    (f"{NAMES} ORDER  BY age", NAMES, True, True),
    (f"SELECT * FROM ({NAMES} ORDER BY name)", NAMES, False, True),
    ("SELECT 0.1 + 0.2", "SELECT 0.3", False, False),
    ("SELECT count(*) FROM orders", "SELECT 5.0", True, True),
    ("SELECT 1, 10", "SELECT 1.0, 10", False, True),
    (NOTHING, "SELECT 1, 2 WHERE 0", True, True),
    (NOTHING, "-- I don't know", True, True),
    (f"{NAMES} WHERE age >= 30", f"{NAMES} WHERE age > = 30", True, False),
    (f"{NAMES} WHERE id = 1", f"{NAMES} WHERE id = value", True, False),
    (NAMES, "SELECT name AS value FROM customers", False, True),
    ("SELECT 2020", "SELECT YEAR(CURDATE())", True, False),
    (NAMES, f"{NAMES}; SELECT 1", True, False),
    ("SELECT CAST(x'41ff' AS TEXT)", "SELECT CAST(x'41ff' AS TEXT)", True, False),
    ("SELECT CAST(x'41ff' AS TEXT)", "SELECT 'A'", True, False),
    (NAMES, "SELECT a.name FROM customers AS a, orders, returns", False, True),
    (NAMES, "SELECT nobody FROM customers", False, False),
    ("SELECT nobody FROM customers", NAMES, None, False),
]


@pytest.mark.parametrize(("gold", "prediction", "spider", "bird"), CASES)
def test_each_quirk_of_the_official_scorers_is_reproduced(shop, gold, prediction, spider, bird):
    with SqliteSandbox(shop.database, Limits(rows=20)) as sandbox:
        assert OfficialScorer(sandbox).mark(prediction, gold) == OfficialMarks(spider, bird)


def test_no_answer_and_a_write_are_wrong_even_if_the_gold_returns_nothing(shop):
    with SqliteSandbox(shop.database) as sandbox:
        marks = [OfficialScorer(sandbox).mark(sql, NOTHING) for sql in (None, "DELETE FROM orders")]
    assert marks == [OfficialMarks(False, False)] * 2
