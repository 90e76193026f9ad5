"""Finding bad gold from the predictions of several systems."""

import json

import goldline
from tests.gold.proofs import run_script
from tests.shop import invoke_cli, question

YOUNG = "SELECT name FROM customers WHERE age < 25"
OLD = "SELECT name FROM customers WHERE age > 25"
REPEATING_JOIN = "SELECT sum(size) FROM orders JOIN returns ON order_id = id"
CASES = [
    # gold, three systems' predictions, whether they outvote it
    (YOUNG, [OLD, "SELECT name FROM customers WHERE 25 < age", "SELECT nobody"], True),
    (OLD, [OLD.replace(">", ">=")] * 3, True),
    (OLD, [OLD.replace("age > 25", "25 < age")] * 3, False),
    (YOUNG, [OLD, OLD, YOUNG], False),
    ("SELECT sum(size) FROM orders WHERE id IN (SELECT order_id FROM returns)", [REPEATING_JOIN] * 3, False),
    ("SELECT min(id) FROM orders", ["SELECT min(id) || '' FROM orders"] * 3, False),
    (YOUNG, [OLD, "SELECT name FROM customers", "SELECT town FROM customers"], False),
    # These agree only on the real rows.
    (YOUNG, [OLD, "SELECT name FROM customers WHERE id < 4", "SELECT nobody"], False),
    (YOUNG, [YOUNG.replace("name", "age, name")] * 3, False),
    (YOUNG, [f"{YOUNG} AND town = 'Nowhere'"] * 3, False),
    ("SELECT name FROM oldest", ["SELECT name FROM customers WHERE age = 40"] * 3, False),
]


def test_a_gold_is_suspect_only_if_systems_really_agree_against_it(shop):
    questions = shop.write("dev.jsonl", [question(f"Question {n}?", case[0]) for n, case in enumerate(CASES)])
    files = [shop.write(f"{n}.sql", [case[1][n] for case in CASES]) for n in range(3)]
    options = [argument for file in files for argument in ("--predictions", file)]
    output = invoke_cli("audit", questions, "--databases", shop.databases, "--json", "--workers", 1, *options)
    records = list(map(json.loads, output.splitlines()))
    checks = [[finding["check"] for finding in record["findings"]] for record in records]
    assert ["models-disagree" in names for names in checks] == [case[2] for case in CASES]

    (finding,) = records[0]["findings"]
    assert records[0]["verdict"] == "suspect"
    assert finding["suggestion"] in CASES[0][1][:2]
    assert run_script(shop.database, finding["proof"]) == [[(b"Eli",)], [(b"Ada",), (b"Bo",), (b"Cy",)]]
    result = goldline.audit(questions, shop.databases, predictions=files, drop="models-disagree", workers=1)
    assert result.questions["reason"].to_pylist() == ["models-disagree" if case[2] else None for case in CASES]
