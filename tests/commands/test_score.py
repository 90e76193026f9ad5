"""Scoring systems' predictions, with `goldline.score` and `goldline score`."""

import json
import sqlite3
from contextlib import closing

import pytest

import goldline
from goldline.gold.suites.generation import SuiteGenerator
from tests.gold.proofs import as_multiset
from tests.shop import invoke_cli, question

OLDER = "SELECT name FROM customers WHERE age > 25"
COUNT = "SELECT count(*) FROM orders"
BY_SIZE = "SELECT id FROM orders ORDER BY total"
CASES = [
    # gold, prediction, verdict, part of the reason, Spider's mark, BIRD's mark
    (OLDER, "SELECT c.name FROM customers c WHERE NOT c.age <= 25", "right", "and on the test suite", True, True),
    (OLDER, "SELECT name FROM customers WHERE age >= 25", "lucky", "only by luck", True, True),
    (OLDER, "SELECT name, age FROM customers", "wrong", "2 columns, and the gold returns 1", False, False),
    (OLDER, "SELECT name FROM customers", "wrong", "5 rows, and the gold returns 3", False, False),
    (BY_SIZE, f"{BY_SIZE} DESC", "wrong", "another order", False, True),
    (COUNT, f"{COUNT};", "right", "the gold query", True, True),
    (COUNT, "SELECT 5 FROM returns LIMIT 1", "wrong", "constant", True, True),
    (COUNT, "SELECT nobody FROM orders", "wrong", "no such column: nobody", False, False),
    (COUNT, "DELETE FROM orders", "wrong", "not a query", False, False),
    (COUNT, "", "wrong", "no query", False, False),
    (COUNT, "SELECT count(*)\tFROM orders", "right", "the gold query", False, True),
    ("SELECT id FROM orders WHERE size > 9", "SELECT 1 WHERE 0", "unscorable", "empty", True, True),
    ("SELECT nobody FROM orders", COUNT, "unscorable", "error", None, False),
]


def run_proof(script):
    """Run a proof in an empty database, and return the rows of its two queries."""
    setup, *queries = script.split("\n-- ")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(setup)
        return [connection.execute(f"-- {query}").fetchall() for query in queries]


def test_each_prediction_gets_its_verdict_reason_and_official_marks(shop):
    records = [question(f"Question {n}?", case[0], difficulty="hard" if n else "Easy") for n, case in enumerate(CASES)]
    questions = shop.write("dev.jsonl", [*records, question("Elsewhere?", db_id="nowhere")])
    predictions = shop.write("mine.sql", [*(case[1] for case in CASES), COUNT])
    arguments = ["score", questions, predictions, "--databases", shop.databases, "--workers", 1]
    result = json.loads(invoke_cli(*arguments, "--json"))

    (system,) = result["systems"]
    assert (system["name"], result["comparisons"]) == (str(predictions), [])
    expected = [*(case[2:] for case in CASES), ("unscorable", "missing-database", None, None)]
    for position, (mark, (verdict, reason, spider, bird)) in enumerate(zip(system["marks"], expected, strict=True)):
        assert (mark["position"], mark["verdict"], mark["spider"], mark["bird"]) == (position, verdict, spider, bird)
        assert reason in mark["reason"]
        assert bool(mark["proof"]) == (verdict == "lucky")
    gold_rows, predicted_rows = run_proof(system["marks"][1]["proof"])
    assert as_multiset(gold_rows) != as_multiset(predicted_rows)

    counts = {name: (score["correct"], score["questions"]) for name, score in system["scores"].items()}
    assert counts == {"test_suite": (3, 11), "audited": (4, 11), "spider": (5, 12), "bird": (7, 13)}
    by_difficulty = {label: scores["test_suite"]["correct"] for label, scores in system["by_difficulty"].items()}
    assert by_difficulty == {"easy": 1, "hard": 2}
    summary = invoke_cli(*arguments)
    assert "14 questions: 11 scored, 3 unscorable" in summary
    assert "mine.sql  27.3 (9.7 to 56.6)" in summary


def test_tied_and_empty_golds_are_scored_on_request_where_their_suites_can_judge(shop):
    oldest, large = "SELECT name FROM customers ORDER BY age DESC", "SELECT id FROM orders WHERE size > 9"
    orders_of = "SELECT id FROM orders WHERE customer_id = (SELECT id FROM customers ORDER BY age DESC{} LIMIT 1)"
    cases = [
        (f"{oldest} LIMIT 1", f"{oldest}, id LIMIT 1", "right"),
        (f"{oldest} LIMIT 1", f"{oldest}, id DESC LIMIT 1", "right"),
        (f"{oldest} LIMIT 1", "SELECT name FROM customers WHERE id = 2", "lucky"),
        (orders_of.format(""), orders_of.format(", id DESC"), "right"),
        (large, large, "right"),
        (large, "SELECT id FROM orders WHERE NOT size <= 9", "right"),
        (large, "SELECT id FROM orders WHERE size >= 9", "lucky"),
        (f"{large} AND size < 3", large, "unscorable"),
        ("SELECT name FROM customers LIMIT 1", f"{oldest} LIMIT 1", "unscorable"),
    ]
    golds, queries, expected = map(list, zip(*cases, strict=True))
    questions = shop.write("dev.jsonl", [question(f"Question {n}?", gold) for n, gold in enumerate(golds)])
    arguments = ["score", questions, shop.write("mine.sql", queries), "--databases", shop.databases, "--workers", 1]
    for flags, verdicts in (([], ["unscorable"] * len(cases)), (["--keep-with-suite"], expected)):
        (system,) = json.loads(invoke_cli(*arguments, "--json", *flags))["systems"]
        assert [mark["verdict"] for mark in system["marks"]] == verdicts
    result = goldline.score([question("How many?")], [COUNT], shop.databases, keep_with_suite=True, workers=1)
    assert result.systems[0].marks[0].verdict == "right"


def test_systems_are_compared_in_pairs_on_the_questions_where_they_differ(shop):
    questions = [question(f"Question {n}?") for n in range(12)]
    wrong = "SELECT count(*) FROM returns"
    systems = {"weak": [COUNT] * 3 + [wrong] * 9, "strong": [wrong] + [COUNT] * 11, "twin": [wrong] + [COUNT] * 11}
    result = goldline.score(questions, systems, shop.databases, workers=1)
    first, _, twins = result.comparisons
    assert (first.first, first.second, first.only_first, first.only_second) == ("weak", "strong", 1, 9)
    # Of the 1,024 ways to share ten questions, 22 are as uneven as one to nine. Three pairs are compared.
    assert (first.p_value, first.adjusted_p_value) == (22 / 1024, 66 / 1024)
    assert first.low < first.difference == -8 / 12 < first.high < 0
    assert (twins.difference, twins.p_value) == (0, 1)
    assert [(pair.first, pair.second) for pair in result.compare_neighbours()] == [("strong", "twin"), ("twin", "weak")]


def test_a_suite_is_generated_once_and_again_when_the_database_changes(shop, monkeypatch):
    generated, generate = [], SuiteGenerator.generate
    monkeypatch.setattr(SuiteGenerator, "generate", lambda *given: generated.append(given[1]) or generate(*given))

    def score():
        return goldline.score([question("Who?", OLDER)], [f"{OLDER} + 1"], shop.databases, workers=1)

    assert score() == score()
    assert generated == [OLDER]
    with closing(sqlite3.connect(shop.database)) as connection, connection:
        connection.execute("UPDATE customers SET age = 31 WHERE age = 30")
    assert score().systems[0].marks[0].verdict == "lucky"
    assert generated == [OLDER, OLDER]


def test_the_report_never_overwrites_predictions(shop):
    questions, predictions = shop.write("dev.jsonl", [question("How many?")]), shop.write("mine.sql", [COUNT])
    with pytest.raises(goldline.InputError, match="the file being read"):
        invoke_cli("score", questions, predictions, "--databases", shop.databases, "--report", predictions)
