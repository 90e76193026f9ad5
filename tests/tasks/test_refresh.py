import gzip
import json
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline.commands.diff import compare
from goldline.engine import executor
from goldline.engine.cache import LocalCache
from goldline.tasks.tokenize import vocabulary
from goldline.tokenizing.vocabulary import Vocabulary
from tests.corpus import documents, ids_of, prose
from tests.shop import build_saying, command, ledger

BY_SHARD = ("validate", "inspect", "split", "tokenize")


@pytest.fixture
def done(monkeypatch, small_shards):
    """Counts the work units that are run, by name. Units that are found in the cache are not counted."""
    names, run = Counter(), LocalCache.run
    monkeypatch.setattr(LocalCache, "run", lambda self, unit: names.update([unit.name]) or run(self, unit))
    return names


def save(records, form, corpus):
    path = corpus.folder / f"data.{form}"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=10)
    elif form == "folder":
        path.mkdir(exist_ok=True)
        for record in records:
            (path / f"{record['id']}.txt").write_text(record["text"])
    else:
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        path.write_bytes(gzip.compress(lines) if form == "gz" else lines)
    return corpus.recipe(sources=[path.name], split={"validation": 0.1, "test": 0.1})


@pytest.mark.parametrize(
    ("form", "place"), [("jsonl", 300), ("jsonl", 0), ("parquet", 300), ("gz", 150), ("folder", 0)]
)
def test_a_refresh_redoes_the_shards_near_the_change_and_equals_a_fresh_build(corpus, done, form, place, tmp_path):
    records = documents(range(45 if form == "folder" else 300))
    first = goldline.build(save(records, form, corpus))
    assert done["tokenize"] >= 9
    done.clear()
    records[place:place] = documents(range(9000, 9000 + len(records) // 100 + 1))
    refreshed = goldline.build(save(records, form, corpus))
    assert all(1 <= done[name] <= 4 for name in BY_SHARD), done
    assert done["vocabulary"] == 0

    first.save_tokenizer(tmp_path / "kept")
    named = corpus.recipe(
        sources=[f"data.{form}"], split={"validation": 0.1, "test": 0.1}, tokenizer={"name": str(tmp_path / "kept")}
    )
    fresh = goldline.build(named, store=tmp_path / "fresh")
    assert fresh.manifest.files == refreshed.manifest.files
    assert fresh.manifest.tokenizer.sha256 == refreshed.manifest.tokenizer.sha256 == first.manifest.tokenizer.sha256
    assert refreshed.manifest.rows["read"] == len(records)


def test_a_held_out_copy_of_an_old_row_drops_it_without_tokenizing_its_shard_again(corpus, done):
    corpus.build(documents(range(300)), documents([900]))
    done.clear()
    dataset = corpus.build(documents(range(300)), [*documents([900]), {"id": "copy", "text": prose(7)}])
    assert [done[name] for name in BY_SHARD] == [1] * 4
    assert ledger(dataset)["d7"]["reason"] == "leak"
    assert "d7" not in ids_of(dataset)
    assert len(dataset.tokens("train")) == dataset.offsets("train")[-1]


def test_positions_lines_and_repeated_ids_run_through_the_chunks(corpus, small_shards):
    records = [*documents(range(100)), "", "{broken", *documents(range(100, 200)), {"id": "d3", "text": "Other."}]
    lines = corpus.build(records).ledger().to_pylist()
    assert [line["position"] for line in lines] == list(range(202))
    assert lines[100]["detail"].startswith("line 102, column 2: not JSON")
    assert {lines[3]["row_id"], lines[201]["row_id"]} == {"d3", "d3#2"}


def test_the_tokenizer_is_kept_until_it_is_asked_for_anew_and_never_sees_held_out_rows(corpus):
    first = corpus.build(documents(range(20)), [{"text": "QZQZ" * 500}])
    assert not any("QZ" in token for token in first.tokenizer().get_vocab())
    recipe = corpus.recipe([{"text": "WXWX" * 500}, *documents(range(20))], [{"text": "QZQZ" * 500}])
    shutil.rmtree(corpus.folder / ".goldline/.goldline-cache")
    kept, said = build_saying(recipe)
    assert "Keeping the dataset's tokenizer" in said
    assert "Rows tokenized: 22 by gigatoken." in said
    assert kept.tokenizer_files() == first.tokenizer_files()
    assert "WX" in goldline.build(recipe, retrain_tokenizer=True).tokenizer().get_vocab()


def test_the_tokenizers_sample_is_bounded_and_does_not_depend_on_order(corpus, monkeypatch, tmp_path):
    samples, train = [], Vocabulary.train
    monkeypatch.setattr(vocabulary, "SAMPLE_BYTES", 20_000)
    monkeypatch.setattr(vocabulary, "SAMPLE_ROWS", 10)
    monkeypatch.setattr(
        Vocabulary, "train", lambda texts, *rest: samples.append(list(texts)) or train(samples[-1], *rest)
    )
    records = [*documents(range(200)), *documents(range(200, 220), words=5000)]
    built = [goldline.build(corpus.recipe(records[::step]), store=tmp_path / str(step)) for step in (1, -1)]
    assert 15_000 < sum(map(len, samples[0])) <= 20_000
    assert built[0].tokenizer_files() == built[1].tokenizer_files()


def test_diff_names_each_change(corpus):
    before = corpus.build([*documents(range(5)), {"id": "back", "text": ""}], documents([9]))
    train = [
        *documents([0, 1, 7]),
        {"id": "d2", "text": prose(2), "year": 1},
        {"id": "back", "text": "b"},
        {"id": "new", "text": ""},
    ]
    after = corpus.build([*train, {"id": "d4", "text": prose(44)}], [*documents([9]), {"id": "t", "text": prose(0)}])
    found = compare(before, after, None)
    assert [(row["change"], row["row_id"]) for row in found.rows] == [
        *(("added", name) for name in ("t", "d7", "new")),
        ("removed", "d3"),
        *(("changed", name) for name in ("back", "d2", "d4")),
        ("newly_dropped", "d0"),
        ("restored", "back"),
    ]
    assert found.reasons == {"added": {"too-short": 1}, "newly_dropped": {"leak": 1}}
    assert not any(compare(after, after, 0).counts.values())
    shown = command("diff", corpus.dataset).stdout
    assert (
        "1 newly dropped (dropped: 1 leak)\n  train.jsonl:d0  train -> dropped  leak: Also in test, as test.jsonl:t"
        in shown
    )
    assert json.loads(command("diff", before.address, after.address, "--json").stdout)["counts"] == found.counts


@pytest.mark.slow
def test_workers_give_the_version_that_one_process_gives(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "MIN_BATCH_WEIGHT", 0)
    for n in range(4):
        corpus.write(f"parts/{n}.jsonl", documents(range(300 * n, 300 * n + 300)))
    recipe = corpus.recipe(sources=["parts"], tokenizer={"name": "./tokenizer"})
    (corpus.folder / "tokenizer").mkdir()
    for name, text in Vocabulary.train([prose(0, 3000)], 500, None).files.items():
        (corpus.folder / "tokenizer" / name).write_text(text)
    assert goldline.build(recipe, workers=3).version == goldline.build(recipe, store=tmp_path / "alone").version
