"""A published version is reproducible, is published atomically, and can be verified and copied."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import goldline
from goldline import InputError
from goldline.kinds.sql.kind import Sql
from goldline.store.layout import DatasetFolder
from tests.shop import Shop, outcomes, question, start_python, valid_questions

BUILD = "import goldline, sys; print(goldline.build(sys.argv[1]).version)"

# This build exits abruptly just before it renames a file to a path that matches its second argument.
KILLED_BUILD = """
import goldline, os, pathlib, sys
replace = pathlib.Path.replace
def die_before(draft, target):
    if target.match(sys.argv[2]):
        os._exit(9)
    return replace(draft, target)
pathlib.Path.replace = die_before
goldline.build(sys.argv[1])
"""


@pytest.fixture
def audited_shards(monkeypatch):
    """Limit shards to five rows, and record the row ids of each shard that is audited."""
    shards = []
    inspect = Sql.inspect

    def recording_inspect(self, rows, *args):
        shards.append(rows["id"].to_pylist())
        return inspect(self, rows, *args)

    monkeypatch.setattr(Sql, "shard_rows", 5)
    monkeypatch.setattr(Sql, "inspect", recording_inspect)
    return shards


@pytest.mark.slow
def test_concurrent_builds_in_another_folder_with_different_hash_seeds_give_the_same_bytes(shop, tmp_path):
    records = [*valid_questions(range(30)), question("Who?", "SELECT name FROM oldest"), question("")]
    expected = shop.build(records, valid_questions([77]))
    other_shop = Shop(tmp_path / "other place")
    recipe = other_shop.recipe(records, valid_questions([77]), workers=7)
    builds = [start_python(BUILD, recipe, PYTHONHASHSEED=seed) for seed in "12"]
    assert [build.communicate()[0].strip() for build in builds] == [expected.version] * 2
    assert goldline.open(other_shop.dataset).verify() == []


@pytest.mark.slow
@pytest.mark.parametrize("kill_before", ["files/ledger-*", "versions/*", "latest.json"])
def test_a_killed_build_leaves_the_published_version_intact(shop, kill_before):
    first = shop.build(valid_questions(range(5)))
    recipe = shop.recipe(valid_questions(range(9)))
    killed = start_python(KILLED_BUILD, recipe, kill_before)
    killed.communicate()
    assert killed.returncode == 9
    assert goldline.open(shop.dataset).version == first.version
    for version in DatasetFolder.of(shop.dataset).versions():
        assert goldline.open(f"{shop.dataset}@{version}").verify() == []
    assert goldline.build(recipe).manifest.rows["train"] == 9


def test_a_build_imports_neither_torch_nor_prefect(shop):
    code = f"{BUILD}; print(sorted({{'torch', 'prefect', 'transformers'}} & set(sys.modules)))"
    assert start_python(code, shop.recipe(valid_questions([1]))).communicate()[0].splitlines()[1] == "[]"


def test_a_refresh_redoes_only_the_shards_that_changed(shop, audited_shards):
    first = shop.build(valid_questions(range(12)))
    *early, last = audited_shards
    assert len(early) >= 2
    audited_shards.clear()
    assert shop.build(valid_questions(range(12))).version == first.version
    shop.build(valid_questions(range(12)), split={"validation": 0.5, "test": 0})
    assert audited_shards == []
    assert shop.build(valid_questions(range(14))).manifest.rows["train"] == 14
    assert {name for shard in audited_shards for name in shard} - set(last) == {"q12", "q13"}
    assert goldline.open(f"{shop.dataset}@{first.version[:6]}").rows("train").num_rows == 12


def test_the_version_does_not_depend_on_the_size_of_shards(shop, monkeypatch):
    whole = shop.build(valid_questions(range(12)))
    monkeypatch.setattr(Sql, "shard_rows", 5)
    assert goldline.build(shop.folder / "recipe.yaml", store=shop.folder / "other").version == whole.version


def test_a_changed_database_is_audited_again(shop):
    records = [*valid_questions([1]), question("Why?", "SELECT cause FROM returns", id="returns")]
    assert outcomes(shop.build(records))["returns"] == "train"
    with closing(sqlite3.connect(shop.database)) as connection, connection:
        connection.execute("DELETE FROM returns")
    assert outcomes(shop.build(records))["returns"] == "empty"


def test_damaged_files_are_rejected_by_readers_and_repaired_by_a_build(shop):
    dataset = shop.build(valid_questions(range(5)))
    for path in (
        *dataset.paths("rows", "train"),
        *dataset.paths("database"),
        *shop.folder.glob(".goldline/.goldline-cache/*/*/*.arrow"),
    ):
        path.write_bytes(b"damaged")
    assert len(goldline.open(shop.dataset).verify()) == 2
    with pytest.raises(InputError, match="does not match its checksum"):
        goldline.open(shop.dataset).rows("train")
    repaired = shop.build(valid_questions(range(5)))
    assert (repaired.version, repaired.verify()) == (dataset.version, [])


def test_a_copied_dataset_works_without_its_sources(shop, tmp_path):
    shop.build(valid_questions(range(5)), valid_questions([9]))
    copy = shutil.copytree(shop.dataset, tmp_path / "copy")
    database = shop.database.read_bytes()
    shutil.rmtree(shop.folder)
    dataset = goldline.open(copy)
    assert dataset.paths("database", "shop")[0].read_bytes() == database
    assert "plus 9?" in dataset.tokenizer().decode(dataset.tokens("test")[:].tolist())
    splits = dataset.to_datasets()
    assert splits.num_rows == {"train": 5, "test": 1}
    assert splits["test"][0]["input_ids"] == dataset.tokens("test")[:].tolist()


def test_a_newer_format_and_an_edited_manifest_are_refused(shop):
    path = shop.dataset / "versions" / f"{shop.build(valid_questions([1])).version}.json"
    manifest = json.loads(path.read_text())
    for change, message in (({"format": 99}, "format 99.*Upgrade"), ({"name": "other"}, "was changed")):
        path.write_text(json.dumps(manifest | change))
        with pytest.raises(InputError, match=message):
            goldline.open(shop.dataset)


def test_a_stage_that_loses_a_row_publishes_nothing(shop, monkeypatch):
    judge = Sql.judge

    def judge_and_lose_a_row(self, checked, attached):
        judged = judge(self, checked, attached)
        return type(judged)(judged.rows.slice(1), judged.findings)

    monkeypatch.setattr(Sql, "judge", judge_and_lose_a_row)
    with pytest.raises(RuntimeError, match="5 rows into 4"):
        shop.build(valid_questions(range(5)))
    assert DatasetFolder.of(shop.dataset).versions() == []
