"""`diff` counts the rows that crossed between train and a held-out split, and a gate holds a version with many."""

import json

import pytest

import goldline
from goldline import GateError
from goldline.commands.diff import diff_versions
from goldline.flows.artifact_tables import changes_table
from goldline.lineage import fingerprints
from goldline.lineage.crossing import find_crossed_rows
from tests.corpus import documents, prose
from tests.shop import invoke_cli
from tests.tasks.test_release import build_scheduled


def renamed(numbers):
    return [{"id": f"new{n}", "text": prose(n).upper()} for n in numbers]


def test_rows_cross_by_their_content_whatever_their_ids(corpus):
    before = corpus.build(documents(range(5)), documents(range(10, 13)))
    after = corpus.build(renamed([0, 1, 10, 7]), renamed([2, 3, 11, 20]))
    diff = diff_versions(before, after, None)
    crossed = [(row["row_id"], row["before"], row["after"]) for row in diff.rows if row["change"] == "crossed"]
    assert crossed == [("new2", "train", "test"), ("new3", "train", "test"), ("new10", "test", "train")]
    assert json.loads(invoke_cli("diff", corpus.dataset, "--json"))["counts"]["crossed"] == 3
    assert "3 crossed between train and a held-out split" in invoke_cli("diff", corpus.dataset)
    assert [row["rows"] for row in changes_table(before, after) if row["change"] == "crossed"] == ["3"]


def test_train_rows_that_stay_get_no_fingerprints_although_their_file_is_written_again(corpus, monkeypatch):
    before = corpus.build(documents(range(30)), documents([50]))
    after = corpus.build(documents([*range(1, 30), 40]), documents([50, 0]))
    seen, of_train_rows = set(), fingerprints.of_train_rows
    monkeypatch.setattr(
        fingerprints,
        "of_train_rows",
        lambda rows, kind: seen.update(rows["text"].to_pylist()) or of_train_rows(rows, kind),
    )
    assert find_crossed_rows(before, after)["after"].to_pylist() == ["test"]
    assert seen == {prose(0), prose(40), prose(50)}


def test_a_row_crosses_when_only_a_cleaning_step_has_changed_its_text(corpus):
    before = corpus.build(documents(range(3)), documents([10, 11]))
    step = f"def swap(row):\n    return row | {{'text': {prose(10)!r}}} if row['text'] == {prose(0)!r} else row\n"
    (corpus.folder / "steps.py").write_text(step)
    after = corpus.build(documents(range(3)), documents([11]), clean=[{"map": "steps.py:swap"}])
    assert find_crossed_rows(before, after)["after"].to_pylist() == ["train"]


@pytest.mark.parametrize(
    ("train", "test", "gates", "failure"),
    [
        (range(40), [0, 1, *range(50, 60)], {}, None),  # Two new test rows displace their train copies.
        (range(2, 40), [0, 1, *range(50, 60)], {}, "2 of the 12 held-out rows were in train"),
        ([*range(40), 50], range(51, 60), {}, "1 train rows are among the 10 that the latest version holds out"),
        ([*range(40), 50], range(51, 60), {"crossed": 0.1}, None),
        ([*range(40), 50], range(51, 60), {"crossed": None}, None),
    ],
)
def test_a_scheduled_run_holds_a_version_in_which_rows_crossed(corpus, train, test, gates, failure):
    first = corpus.build(documents(range(40)), documents(range(50, 60)))
    recipe = corpus.recipe(renamed(train), renamed(test), gates=gates)
    if failure:
        with pytest.raises(GateError, match=f"(?s)crossed: {failure}.*goldline diff.*goldline promote"):
            build_scheduled(recipe)
        assert goldline.open(corpus.dataset).version == first.version
    else:
        assert build_scheduled(recipe).version == goldline.open(corpus.dataset).version != first.version


def test_a_version_is_held_if_the_latest_is_too_damaged_to_compare_with(corpus):
    corpus.build(documents(range(3)), documents([9])).paths("rows", "test")[0].unlink()
    with pytest.raises(GateError, match="crossed: the rows of the two versions can't be compared"):
        build_scheduled(corpus.recipe(documents(range(3)), documents([8])))
