"""The sql kind's filter: audit verdicts, difficulty and corrections."""

import pytest

from goldline import InputError
from tests.shop import ledger, make_database, outcomes, question, valid_questions

TIED_QUERY = "SELECT name FROM customers ORDER BY age DESC LIMIT 1"
MIXED_QUESTIONS = [
    *valid_questions([1]),
    question("Oldest?", TIED_QUERY, id="tie"),
    question("Most points?", "SELECT max(points) FROM customers", id="suspect"),
    question("Nobody?", "SELECT 1 WHERE 0", id="empty"),
]


def test_each_broken_gold_is_dropped_under_its_checks_name(shop):
    make_database(shop.folder / "outside.sqlite")
    (shop.databases / "corrupt.db").write_bytes(b"x" * 4096)
    broken = {
        "missing-database": question("Outside?", db_id="../outside"),
        "no-gold": question("Blank?", " "),
        "error": question("Corrupt?", db_id="corrupt"),
        "not-read-only": question("Drop?", "DROP TABLE orders"),
        "timeout": question("Ever?", "WITH n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT sum(x) FROM n"),
        "too-large": question("All?", "SELECT * FROM orders, customers"),
        "null-answer": question("Null?", "SELECT NULL"),
        "answer-mismatch": question("Stored?", gold_answer=[[6]]),
    }
    records = [
        question("Fine?", id="train", gold_answer=5),
        *(record | {"id": name} for name, record in broken.items()),
    ]
    fates = outcomes(shop.build(records, sql={"limits": {"steps": 100_000, "rows": 10}}))
    assert fates == {name: name for name in ("train", *broken)}


def test_the_drop_setting_takes_verdicts_and_check_names(shop):
    assert outcomes(shop.build(MIXED_QUESTIONS)) == {
        "q1": "train",
        "tie": "tie-at-limit",
        "suspect": "train",
        "empty": "empty",
    }
    dataset = shop.build(MIXED_QUESTIONS, sql={"drop": ["unusable", "text-as-number"]})
    assert outcomes(dataset) == {"q1": "train", "tie": "train", "suspect": "text-as-number", "empty": "empty"}
    assert dataset.findings()["row_id"].to_pylist() == ["tie", "suspect", "empty"]


def test_conflicting_gold_drops_both_but_equal_answers_and_other_evidence_do_not(shop):
    records = [
        question("How big?", id="a"),
        question("how  BIG?", "SELECT sum(size) FROM orders", id="b"),
        question("How big?", "SELECT max(size) FROM orders", id="c", evidence="The largest."),
        question("Which?", "SELECT id, size FROM orders", id="d"),
        question("Which?", "SELECT size, id FROM orders ORDER BY id DESC", id="e"),
    ]
    assert list(outcomes(shop.build(records)).values()) == ["conflicting-gold"] * 2 + ["train"] * 3


def test_all_gold_broken_and_no_database_at_all_are_errors(shop):
    with pytest.raises(InputError, match=r"every question's gold is broken: error \(1\)"):
        shop.build([question("Hm?", "SELECT nothing")])
    with pytest.raises(InputError, match="has none of the databases"):
        shop.build([question("Hm?", db_id="absent")])


def test_difficulty_prefers_a_records_own_label_and_does_not_filter_test_sources(shop):
    train = [question("Own?", id="own", hardness="HARD"), question("Derived?", id="derived")]
    test = [question("Held out?", "SELECT count(*) FROM returns", id="test", difficulty="extra")]
    fates = outcomes(shop.build(train, test, sql={"difficulty": ["Easy"]}))
    assert fates == {"own": "difficulty", "derived": "train", "test": "test"}
    with pytest.raises(
        InputError, match=r'recipe.yaml:4: no question has difficulty "simple".\ntrain.jsonl has: easy \(1\), hard'
    ):
        shop.build(train, test, sql={"difficulty": "simple"})
    with pytest.raises(InputError, match='difficulty "hrad"'):
        shop.build(train, test, sql={"difficulty": ["easy", "hrad"]})


def test_corrections_replace_keep_and_drop(shop):
    fixes = [
        {"id": "empty", "gold_sql": "SELECT name FROM customers"},
        {"id": "train.jsonl:tie", "decision": "keep"},
        {"id": "suspect", "decision": "drop", "note": "Asks for a name."},
    ]
    dataset = shop.build(MIXED_QUESTIONS, sql={"corrections": shop.write("fixes.jsonl", fixes).name})
    assert outcomes(dataset) == {"q1": "train", "tie": "train", "suspect": "reviewed", "empty": "train"}
    assert ledger(dataset)["empty"]["detail"] == "corrected: the gold was: SELECT 1 WHERE 0"
    assert ledger(dataset)["suspect"]["detail"] == "Asks for a name."
    assert "SELECT name FROM customers" in dataset.rows("train")["gold_sql"].to_pylist()
    shop.write("fixes.jsonl", [{"id": "empty", "gold_sql": TIED_QUERY}])
    assert outcomes(shop.build(MIXED_QUESTIONS, sql={"corrections": "fixes.jsonl"}))["empty"] == "tie-at-limit"


@pytest.mark.parametrize(
    ("fix", "message"),
    [
        ({"id": "absent", "decision": "drop"}, 'no row has the id "absent"'),
        ({"id": "q1", "decision": "drop"}, "train.jsonl:q1 or test.jsonl:q1"),
        ({"id": "tie", "decision": "kep"}, 'Did you mean "keep"'),
        ({"id": "tie"}, "changes nothing"),
        ({"id": "empty", "decision": "keep"}, "its gold is unusable"),
    ],
)
def test_a_bad_correction_is_an_error(shop, fix, message):
    with pytest.raises(InputError, match=message):
        shop.build(
            MIXED_QUESTIONS, [question("Held?", id="q1")], sql={"corrections": shop.write("fixes.jsonl", [fix]).name}
        )
