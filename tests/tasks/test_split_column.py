"""Sources that have a column which says what split each record is in."""

import pytest

from goldline import InputError
from tests.corpus import documents
from tests.shop import outcomes


def with_splits(values, column="split"):
    return [record | {column: value} for record, value in zip(documents(range(len(values))), values, strict=True)]


def build(corpus, records, split=None, **keys):
    corpus.write("a.jsonl", records)
    return corpus.build(sources={"path": "a.jsonl", **keys}, split=split or {})


def test_each_row_goes_to_the_split_that_its_column_names_and_leaks_are_still_dropped(corpus):
    records = with_splits(["train", " Training", "dev", "val", "VALID", "validation", "test", "hard", *["train"] * 200])
    copy = records[6] | {"id": "copy", "split": "train"}
    dataset = build(corpus, [*records, copy, "{broken"], split_column="Split", split_values={"Hard": "test"})
    expected = ["train"] * 2 + ["validation"] * 4 + ["test"] * 2 + ["train"] * 200 + ["leak", "invalid"]
    assert list(outcomes(dataset).values()) == expected
    (warning,) = dataset.warnings
    assert warning.startswith("a.jsonl: 1 of the records can't be read, and may be held out.")


def test_blank_values_and_those_mapped_to_hash_are_split_like_rows_without_a_column(corpus):
    records = with_splits([None, "", *["train"] * 38, "test"])
    shares = {"validation": 0.3, "test": 0}
    by_hash = outcomes(build(corpus, records, shares))
    dataset = build(corpus, records, shares, split_column="split", split_values={"train": "hash"})
    assert outcomes(dataset) == by_hash | {"d40": "test"}
    assert "is blank in 2 of the records" in dataset.warnings[0]
    dataset = build(corpus, records, split_column="split", split_values={"": "validation"})
    assert (dataset.manifest.rows["validation"], dataset.warnings) == (2, [])


def test_a_split_that_the_column_lacks_is_a_warning_and_one_whose_rows_are_all_dropped_is_an_error(corpus):
    records = with_splits(["train", "test"])
    (warning,) = build(corpus, records, split_column="split").warnings
    assert "The validation split is empty. No value in the `split_column` names it" in warning
    with pytest.raises(InputError, match=r"validation split is empty.*train: hash"):
        build(corpus, records, {"validation": 0.5}, split_column="split")
    with pytest.raises(InputError, match=r"validation split is empty\. All its rows were dropped: leak"):
        build(corpus, [*records, records[1] | {"id": "copy", "split": "dev"}], split_column="split")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"split_column": "fold"}, r'meant by "0", "1" in the column "fold".*split_values: \{"0": test\}'),
        ({"split_column": "flod"}, 'no column "flod" to split by. Did you mean "fold"'),
        ({"split_column": "fold", "split": "test"}, "both `split` and `split_column`"),
        ({"split_values": {"0": "test"}}, "Give `split_column` too"),
        ({"split_column": "fold", "split_values": {"0": "test", "1": "test"}}, "train split is empty"),
    ],
)
def test_a_column_that_does_not_say_where_each_row_goes_is_an_error(corpus, keys, message):
    corpus.write("a.jsonl", with_splits([0, 1], "fold"))
    with pytest.raises(InputError, match=message):
        corpus.build(sources={"path": "a.jsonl", **keys})


def test_a_build_that_ignores_such_a_column_warns(corpus):
    corpus.write("named.jsonl", with_splits(["train", "test", "test", "extra"]))
    corpus.write("other.jsonl", with_splits(["Train", "dev"], "usage"))
    corpus.write("all-train.jsonl", with_splits(["train"] * 2))
    corpus.write("status.jsonl", with_splits(["valid"] * 2, "status"))
    corpus.write("pinned.jsonl", [record | {"split": "dev"} for record in documents([9])])
    sources = [
        "named.jsonl",
        "other.jsonl",
        "all-train.jsonl",
        "status.jsonl",
        {"path": "pinned.jsonl", "split": "test"},
    ]
    named, other = corpus.build(sources=sources).warnings
    assert 'named.jsonl: the column "split" names splits: test (2), train (1)' in named
    assert "`split_column: usage`" in other
    assert corpus.build(sources="named.jsonl", where="split = 'train'").warnings == []


def test_a_source_that_filters_by_such_a_column_does_not_ignore_it(corpus):
    corpus.write("named.jsonl", with_splits(["train", "test", "test"]))
    assert corpus.build(sources={"path": "named.jsonl", "where": "split = 'train'"}).warnings == []
