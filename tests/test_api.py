"""Goldline from Python: in-memory tables as sources, and training and scoring without Prefect."""

import json
import os

import datasets
import pandas as pd
import pyarrow as pa
import pytest

import goldline
from goldline import InputError
from tests.corpus import documents
from tests.shop import TINY_MODEL, invoke_cli, valid_questions

TABLE_TYPES = {
    "pandas": pd.DataFrame,
    "arrow": pa.Table.from_pylist,
    "datasets": datasets.Dataset.from_list,
    "list": list,
}


def test_a_table_in_place_of_a_recipe_is_shown_where_it_goes():
    with pytest.raises(InputError, match=r"not a DataFrame\. A table goes in the recipe"):
        goldline.build(pd.DataFrame({"text": ["a"]}))


def test_a_datasets_bare_name_is_pointed_to_its_store(corpus):
    corpus.build(documents(range(2)))
    with pytest.raises(InputError, match=r"Did you mean .*\.goldline/corpus\?"):
        goldline.open(corpus.folder / "corpus")
    with pytest.raises(InputError, match="This is a file"):
        goldline.open(corpus.folder / "recipe.yaml")


def text_recipe(*sources):
    split = {"validation": 0, "test": 0}
    return {"name": "notes", "kind": "text", "sources": list(sources), "split": split, "tokenizer": {"train": 300}}


@pytest.mark.parametrize("make_table", TABLE_TYPES.values(), ids=TABLE_TYPES)
def test_a_table_gives_the_version_that_a_file_of_its_records_gives(corpus, tmp_path, make_table):
    train = [record | {"year": 2000 + n} for n, record in enumerate(documents(range(12)))]
    test = documents([3, 50])
    from_files = text_recipe(corpus.write("a.jsonl", train), {"path": corpus.write("b.jsonl", test), "split": "test"})
    from_tables = text_recipe(
        {"table": make_table(train), "name": "a.jsonl"}, {"table": make_table(test), "name": "b.jsonl", "split": "test"}
    )
    dataset = goldline.build(from_tables, store=tmp_path / "tables", workers=1)
    assert dataset.manifest.reasons == {"leak": 1}
    assert dataset.version == goldline.build(from_files, store=tmp_path / "files", workers=1).version


def test_a_changed_table_gives_a_new_version_and_gc_keeps_the_current_one(tmp_path):
    frame = pd.DataFrame(documents(range(5)))
    first = goldline.build(text_recipe({"table": frame}), store=tmp_path)
    frame.loc[0, "text"] = "Something else entirely."
    second = goldline.build(text_recipe({"table": frame}), store=tmp_path)
    assert second.version != first.version
    assert set(second.ledger()["source"].to_pylist()) == {"table-1"}
    invoke_cli("gc", tmp_path)
    tables = list(tmp_path.glob(".goldline-cache/tables/*"))
    assert len(tables) == 2  # A build that is just starting could need either of them.
    for table in tables:
        os.utime(table, (0, 0))
    invoke_cli("gc", tmp_path)
    assert len(list(tmp_path.glob(".goldline-cache/tables/*"))) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"text": ["a"]}), 'must be given as {"table"'),
        ({"table": [{"text": "a"}], "path": "a.jsonl"}, "path is for a file"),
        ({"path": "a.jsonl", "name": "a"}, "name is only for a `table`"),
        ({"table": "a.jsonl"}, "^recipe: .*table"),
        ({"table": [{"body": "a"}]}, "table-1: no column holds the text"),
    ],
)
def test_a_mistake_in_a_table_source_is_named(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        goldline.build(text_recipe(source), store=tmp_path)


def test_python_trains_and_scores_the_run_that_the_commands_find(shop):
    recipe = shop.recipe(valid_questions(range(5)), valid_questions([9]), training={"model": TINY_MODEL, "steps": 50})
    dataset = goldline.build(recipe)
    run = goldline.train(recipe, dataset=dataset, overrides={"train.steps": 3})
    assert (run.finished, [line.step for line in run.metrics()]) == (True, [1, 2, 3])
    assert (run.model / "config.json").is_file()
    assert goldline.train(recipe, overrides={"train.steps": 3}).address == run.address

    scores = goldline.evaluate(run, max_new_tokens=4)
    assert scores["after"]["audited"]["questions"] == 1
    assert scores == json.loads(invoke_cli("evaluate", run.address, "--max-new-tokens", 4, "--json"))
    assert goldline.evaluate(dataset, max_new_tokens=4) == scores

    questions = pd.DataFrame({"question": ["Who?", None], "database": "shop"})
    assert [answer["problem"] is None for answer in goldline.predict(run, questions)] == [True, False]


def test_training_needs_a_train_section(shop):
    with pytest.raises(InputError, match="no `train` section"):
        goldline.train(shop.recipe(valid_questions([1])))
