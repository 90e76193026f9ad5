"""What always holds of a published version."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import goldline
from goldline import InputError
from goldline.kinds.sql.kind import Sql
from goldline.store.layout import DatasetFolder
from tests.shop import Shop, outcomes, python, question, sound

BUILD = "import goldline, sys; print(goldline.build(sys.argv[1]).version)"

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
def inspected(monkeypatch):
    """The ids in each shard that is audited, with shards of up to five rows."""
    shards, inspect = [], Sql.inspect
    monkeypatch.setattr(Sql, "shard_rows", 5)
    monkeypatch.setattr(
        Sql,
        "inspect",
        lambda self, rows, *rest: shards.append(rows["id"].to_pylist()) or inspect(self, rows, *rest),
    )
    return shards


@pytest.mark.slow
def test_two_builds_at_once_elsewhere_with_other_hash_seeds_give_the_same_bytes(shop, tmp_path):
    records = [*sound(range(30)), question("Who?", "SELECT name FROM oldest"), question("")]
    here = shop.build(records, sound([77]))
    there = Shop(tmp_path / "other place")
    recipe = there.recipe(records, sound([77]), workers=7)
    builds = [python(BUILD, recipe, PYTHONHASHSEED=seed) for seed in "12"]
    assert [build.communicate()[0].strip() for build in builds] == [here.version] * 2
    assert goldline.open(there.dataset).verify() == []


@pytest.mark.slow
@pytest.mark.parametrize("before", ["files/ledger-*", "versions/*", "latest.json"])
def test_a_kill_leaves_the_published_version_whole(shop, before):
    first = shop.build(sound(range(5)))
    recipe = shop.recipe(sound(range(9)))
    killed = python(KILLED_BUILD, recipe, before)
    killed.communicate()
    assert killed.returncode == 9
    assert goldline.open(shop.dataset).version == first.version
    assert all(
        goldline.open(f"{shop.dataset}@{one}").verify() == [] for one in DatasetFolder.of(shop.dataset).versions()
    )
    assert goldline.build(recipe).manifest.rows["train"] == 9


def test_a_build_imports_neither_torch_nor_prefect(shop):
    code = f"{BUILD}; print(sorted({{'torch', 'prefect', 'transformers'}} & set(sys.modules)))"
    assert python(code, shop.recipe(sound([1]))).communicate()[0].splitlines()[1] == "[]"


def test_a_refresh_redoes_only_the_shards_that_changed(shop, inspected):
    first = shop.build(sound(range(12)))
    *early, last = inspected
    assert len(early) >= 2
    inspected.clear()
    assert shop.build(sound(range(12))).version == first.version
    shop.build(sound(range(12)), split={"validation": 0.5, "test": 0})
    assert inspected == []
    assert shop.build(sound(range(14))).manifest.rows["train"] == 14
    assert {name for shard in inspected for name in shard} - set(last) == {"q12", "q13"}
    assert goldline.open(f"{shop.dataset}@{first.version[:6]}").rows("train").num_rows == 12


def test_the_version_does_not_depend_on_the_size_of_shards(shop, monkeypatch):
    whole = shop.build(sound(range(12)))
    monkeypatch.setattr(Sql, "shard_rows", 5)
    assert goldline.build(shop.folder / "recipe.yaml", store=shop.folder / "other").version == whole.version


def test_a_changed_database_is_seen(shop):
    records = [*sound([1]), question("Why?", "SELECT cause FROM returns", id="returns")]
    assert outcomes(shop.build(records))["returns"] == "train"
    with closing(sqlite3.connect(shop.database)) as connection, connection:
        connection.execute("DELETE FROM returns")
    assert outcomes(shop.build(records))["returns"] == "empty"


def test_damage_is_refused_by_readers_and_mended_by_a_build(shop):
    dataset = shop.build(sound(range(5)))
    for path in (
        *dataset.paths("rows", "train"),
        *dataset.paths("database"),
        *shop.folder.glob(".goldline/.goldline-cache/*/*/*.arrow"),
    ):
        path.write_bytes(b"damaged")
    assert len(goldline.open(shop.dataset).verify()) == 2
    with pytest.raises(InputError, match="does not match its checksum"):
        goldline.open(shop.dataset).rows("train")
    mended = shop.build(sound(range(5)))
    assert (mended.version, mended.verify()) == (dataset.version, [])


def test_a_copied_dataset_stands_alone(shop, tmp_path):
    shop.build(sound(range(5)), sound([9]))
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
    path = shop.dataset / "versions" / f"{shop.build(sound([1])).version}.json"
    manifest = json.loads(path.read_text())
    for change, message in (({"format": 99}, "format 99.*Upgrade"), ({"name": "other"}, "was changed")):
        path.write_text(json.dumps(manifest | change))
        with pytest.raises(InputError, match=message):
            goldline.open(shop.dataset)


def test_a_stage_that_loses_a_row_publishes_nothing(shop, monkeypatch):
    judge = Sql.judge

    def losing(self, checked, attached):
        judged = judge(self, checked, attached)
        return type(judged)(judged.rows.slice(1), judged.findings)

    monkeypatch.setattr(Sql, "judge", losing)
    with pytest.raises(RuntimeError, match="5 rows into 4"):
        shop.build(sound(range(5)))
    assert DatasetFolder.of(shop.dataset).versions() == []
