"""The validate stage: invalid records, row ids, column names, and the recipe's `where`."""

import pytest

import goldline
from goldline import InputError
from goldline.commands.query import run_query
from tests.shop import ledger, outcomes, question, valid_questions


def test_a_bad_record_drops_one_row_and_the_ledger_names_the_cause(shop):
    bad = ['{"question": "cut', "[1]", question(" "), question(["a"]), {"question": "Where?", "query": "SELECT 1"}]
    lines = shop.build([*valid_questions([0]), *bad, *valid_questions([1])]).ledger().to_pylist()
    assert [(line["position"], line["fate"]) for line in lines] == list(enumerate(["train", *["dropped"] * 5, "train"]))
    causes = ["line 2", "not a JSON object", "question is missing", "holds a list", "database is missing"]
    for line, cause in zip(lines[1:6], causes, strict=True):
        assert (line["stage"], line["reason"]) == ("validate", "invalid")
        assert cause in line["detail"]
    assert len({line["row_id"] for line in lines}) == 7


def test_too_many_invalid_records_stop_the_build(shop):
    records = [*valid_questions(range(20)), *[question("")] * 11]
    assert shop.build(records[:-1]).manifest.reasons == {"invalid": 10}
    with pytest.raises(InputError, match=r"(?s)11 invalid records in 31.*max_invalid.*position 20"):
        shop.build(records)
    assert shop.build(records, max_invalid=0.5).manifest.reasons == {"invalid": 11}


def test_ids_do_not_depend_on_position(shop):
    records = [
        question(f"Q{n}", **({"id": name} if name else {})) for n, name in enumerate(["a", "a", "a#2", "007", None])
    ]

    def ids_by_question(dataset):
        rows = dataset.rows("train")
        return dict(zip(rows["question"].to_pylist(), rows["row_id"].to_pylist(), strict=True))

    forwards = ids_by_question(shop.build(records))
    assert forwards == ids_by_question(shop.build(records[::-1]))
    assert len(set(forwards.values())) == 5
    assert (forwards["Q2"], forwards["Q3"]) == ("a#2", "007")


def test_extra_columns_are_kept_and_where_filters_on_them(shop):
    extras = [{"score": 1, "tag": "007", "split": "x"}, {"score": 2.5, "meta": {"a": [1]}}, {}]
    records = [record | extra for record, extra in zip(valid_questions(range(3)), extras, strict=True)]
    dataset = shop.build(records, where="score >= 1 AND db_id = 'shop'")
    assert outcomes(dataset) == {"q0": "train", "q1": "train", "q2": "where"}
    assert dataset.rows("train", ["score", "tag", "meta", "split_"]).to_pydict() == {
        "score": [1.0, 2.5],
        "tag": ["007", None],
        "meta": [None, '{"a":[1]}'],
        "split_": ["x", None],
    }


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("scoer > 1", "The columns are: id"),
        ("id = 'none'", "no record is left"),
        ("random() < 0.5", "uses random"),
        ('"random"() < 0.5', "uses random"),
        ("age(DATE '2020-01-01') > INTERVAL 1 DAY", "uses age"),
        ("length(id)", "true or false"),
        ("true; DROP TABLE x", "fails"),
    ],
)
def test_a_bad_where_is_an_error(shop, where, message):
    with pytest.raises(InputError, match=message):
        shop.build(valid_questions(range(3)), where=where)


def test_where_may_use_date_functions(shop):
    records = [
        record | {"day": day}
        for record, day in zip(valid_questions(range(2)), ("2019-12-31", "2020-01-01"), strict=True)
    ]
    dataset = shop.build(records, where="year(strptime(day, '%Y-%m-%d')) = 2020 AND strftime(day::DATE, '%d') = '01'")
    assert outcomes(dataset) == {"q0": "where", "q1": "train"}


def test_columns_can_be_named_and_two_that_disagree_are_an_error(shop):
    shop.write("a.jsonl", [{"utterance": "Hm?", "db": " shop ", "query": "SELECT 1", "SQL": "SELECT 2"}])
    with pytest.raises(InputError, match='"query" and "SQL"'):
        shop.build(sources=[{"path": "a.jsonl", "columns": {"question": "utterance"}}])
    dataset = shop.build(sources=[{"path": "a.jsonl", "columns": {"question": "utterance", "gold_sql": "SQL"}}])
    assert dataset.rows("train", ["question", "gold_sql"]).to_pylist() == [{"question": "Hm?", "gold_sql": "SELECT 2"}]


def test_files_with_the_same_name_are_distinguished_and_listing_a_file_twice_is_an_error(shop):
    shop.write("a/data.jsonl", valid_questions([1]))
    shop.write("b/data.jsonl", valid_questions([2]))
    lines = ledger(goldline.build(shop.recipe(sources=["a/data.jsonl", "b"])))
    assert [line["source"] for line in lines.values()] == ["a/data.jsonl", "b/data.jsonl"]
    with pytest.raises(InputError, match="Name each file once"):
        shop.build(sources=["a", "*/data.jsonl"])


def test_a_column_that_has_one_of_goldlines_names_has_the_same_other_name_in_where_and_in_the_dataset(shop):
    names = ["source", "position", "row_id", "fate", "verdict", "labels", "split"]
    records = [
        record | dict.fromkeys(names, value) | {"split_": "own"}
        for record, value in zip(valid_questions(range(2)), ["web", "book"], strict=True)
    ]
    stored_names = ["source_", "position_", "row_id_", "fate_", "verdict_", "labels_", "split__"]
    condition = " AND ".join(f"{name} = 'web'" for name in stored_names) + " AND split_ = 'own'"
    dataset = shop.build(records, where=f"{condition} AND source_file = 'train.jsonl'")
    assert (outcomes(dataset), dataset.warnings) == ({"q0": "train", "q1": "where"}, [])
    with run_query(dataset, f"SELECT row_id FROM rows WHERE {condition} AND source = 'train.jsonl'") as reader:
        assert reader.read_all()["row_id"].to_pylist() == ["q0"]

    by_own_name = shop.build(records, where="source = 'book' AND verdict = 'book'")
    assert outcomes(by_own_name) == {"q0": "where", "q1": "train"}
    assert "Write `source_` for your column" in by_own_name.warnings[0]


def test_a_large_integer_is_not_rounded_because_another_file_has_a_fraction_in_its_column(shop):
    shop.write("a.jsonl", [valid_questions([1])[0] | {"n": 2**53 + 1, "m": 2**53 + 1}])
    shop.write("b.jsonl", [valid_questions([2])[0] | {"n": 0.5, "m": 1}])
    rows = shop.build(sources=["a.jsonl", "b.jsonl"]).rows("train", ["n", "m"])
    assert rows.to_pydict() == {"n": ["9007199254740993", "0.5"], "m": [9007199254740993, 1]}
