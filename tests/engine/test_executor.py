"""The result of a build does not depend on how its work is divided among shards and worker processes."""

import pytest

import goldline
from goldline.engine import executor
from goldline.tokenizing.vocabulary import Vocabulary
from tests.corpus import documents, prose


@pytest.mark.slow
def test_several_workers_give_the_same_version_as_one_process(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "MIN_BATCH_SHARE", 0)
    for n in range(4):
        corpus.write(f"parts/{n}.jsonl", documents(range(300 * n, 300 * n + 300)))
    recipe = corpus.recipe(sources=["parts"], tokenizer={"name": "./tokenizer"})
    (corpus.folder / "tokenizer").mkdir()
    for name, text in Vocabulary.train([prose(0, 3000)], 500, None).files.items():
        (corpus.folder / "tokenizer" / name).write_text(text)
    assert goldline.build(recipe, workers=3).version == goldline.build(recipe, store=tmp_path / "alone").version


def test_positions_line_numbers_and_repeated_ids_are_counted_across_shards(corpus, small_shards):
    records = [*documents(range(100)), "", "{broken", *documents(range(100, 200)), {"id": "d3", "text": "Other."}]
    entries = corpus.build(records).ledger().to_pylist()
    assert [entry["position"] for entry in entries] == list(range(202))
    assert entries[100]["detail"].startswith("line 102, column 2: not JSON")
    assert {entries[3]["row_id"], entries[201]["row_id"]} == {"d3", "d3#2"}
