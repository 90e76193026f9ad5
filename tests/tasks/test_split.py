"""Assigning SQL rows to splits, and dropping leaks and duplicates."""

import pytest

from goldline import InputError
from tests.shop import ledger, make_database, outcomes, question, valid_questions

SHARES = {"validation": 0.2, "test": 0.2}


def test_adding_removing_and_reordering_rows_moves_no_row_to_another_split(shop):
    before = outcomes(shop.build(valid_questions(range(100)), split=SHARES))
    after = outcomes(shop.build(valid_questions(range(200, 20, -1)), split=SHARES))
    assert all(after[name] == before[name] for name in before.keys() & after.keys())
    assert 10 <= list(before.values()).count("test") <= 30
    assert outcomes(shop.build(valid_questions(range(100)), split=SHARES | {"seed": 1})) != before


def test_questions_with_the_same_gold_share_a_split(shop):
    reworded = [question(f"Again {n}?", f"select COUNT(*)+{n}  from `orders`;", id=f"again{n}") for n in range(30)]
    outcome = outcomes(shop.build([*valid_questions(range(30)), *reworded], split=SHARES))
    assert [outcome[f"q{n}"] for n in range(30)] == [outcome[f"again{n}"] for n in range(30)]


def test_rows_with_the_same_value_in_the_group_column_share_a_split(shop):
    records = [record | {"author": n % 20} for n, record in enumerate(valid_questions(range(60)))]
    outcome = outcomes(shop.build(records, split=SHARES | {"group": "author"}))
    assert all(outcome[f"q{n}"] == outcome[f"q{n % 20}"] for n in range(60))
    with pytest.raises(InputError, match="position 60 has no author"):
        shop.build([*records, *valid_questions([99])], split=SHARES | {"group": "author"})
    with pytest.raises(InputError, match='Did you mean "author"'):
        shop.build(records, split={"group": "autor"})


def test_a_copy_of_a_held_out_row_is_a_leak_even_if_that_row_was_dropped(shop):
    make_database(shop.databases / "other.db")
    train = [
        question("HOW  many\u00a0\uff4frders?", id="folded", db_id="other"),
        question("Who is over 99?", id="of-dropped"),
        *valid_questions([1]),
    ]
    test = [question("How many orders?", id="t1"), question("Who is over 99?", "SELECT 1 WHERE 0", id="t2")]
    dataset = shop.build(train, test)
    assert outcomes(dataset) == {"folded": "leak", "of-dropped": "leak", "q1": "train", "t1": "test", "t2": "empty"}
    assert "test.jsonl:t1" in ledger(dataset)["folded"]["detail"]


def test_a_duplicate_needs_the_same_database_evidence_and_gold(shop):
    make_database(shop.databases / "other.db")
    records = [
        question("How many?", id="a"),
        question("how many?", "select COUNT(*) from orders", id="b"),
        question("How many?", id="database", db_id="other"),
        question("How many?", id="evidence", evidence="Count orders."),
        question("How many?", "SELECT count(id) FROM orders", id="gold"),
    ]
    outcome = outcomes(shop.build(records))
    assert sorted([outcome["a"], outcome["b"]]) == ["duplicate", "train"]
    assert [outcome[name] for name in ("database", "evidence", "gold")] == ["train"] * 3
    assert outcomes(shop.build(records[::-1])) == outcome


def test_a_pinned_split_takes_no_other_rows_unless_its_share_is_given(shop):
    assert shop.build(valid_questions(range(200)), valid_questions([999]), split={}).manifest.rows["test"] == 1
    assert (
        shop.build(valid_questions(range(200)), valid_questions([999]), split={"test": 0.1}).manifest.rows["test"] > 1
    )


def test_a_requested_split_that_is_empty_is_an_error(shop):
    with pytest.raises(InputError, match=r"validation split is empty.*Raise `split.validation`"):
        shop.build(valid_questions(range(3)), split={"validation": 0.0001})
    with pytest.raises(InputError, match=r"train split is empty.*leak \(1\)"):
        shop.build(valid_questions([1]), valid_questions([1]))


def test_a_train_row_with_a_conflicting_gold_does_not_drop_the_test_row(shop):
    train = [*valid_questions([1]), question("How big?", "SELECT sum(size) FROM orders", id="rival")]
    assert outcomes(shop.build(train, [question("How big?", id="held")])) == {
        "q1": "train",
        "rival": "leak",
        "held": "test",
    }
