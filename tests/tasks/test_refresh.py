"""A rebuild after a small change to the sources redoes only the shards that the change affects."""

import gzip
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline.engine.cache import LocalCache
from tests.corpus import documents, prose, token_ids_by_row
from tests.shop import ledger

PER_SHARD_STEPS = ("validate", "inspect", "split", "tokenize")


@pytest.fixture
def units_run(monkeypatch, small_shards):
    """Count the work units that are run, by name. Units that are found in the cache are not counted."""
    counts = Counter()
    run = LocalCache.run

    def counting_run(self, unit):
        counts[unit.name] += 1
        return run(self, unit)

    monkeypatch.setattr(LocalCache, "run", counting_run)
    return counts


def write_source(records, file_format, corpus):
    """Write the records in the given format, and return the path of a recipe that reads them."""
    path = corpus.folder / f"data.{file_format}"
    if file_format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=10)
    elif file_format == "folder":
        path.mkdir(exist_ok=True)
        for record in records:
            (path / f"{record['id']}.txt").write_text(record["text"])
    else:
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        path.write_bytes(gzip.compress(lines) if file_format == "gz" else lines)
    return corpus.recipe(sources=[path.name], split={"validation": 0.1, "test": 0.1})


@pytest.mark.parametrize(
    ("file_format", "position"), [("jsonl", 300), ("jsonl", 0), ("parquet", 300), ("gz", 150), ("folder", 0)]
)
def test_a_refresh_redoes_the_shards_near_the_change_and_equals_a_fresh_build(
    corpus, units_run, file_format, position, tmp_path
):
    records = documents(range(45 if file_format == "folder" else 300))
    first = goldline.build(write_source(records, file_format, corpus))
    assert units_run["tokenize"] >= 9
    units_run.clear()
    records[position:position] = documents(range(9000, 9000 + len(records) // 100 + 1))
    refreshed = goldline.build(write_source(records, file_format, corpus))
    assert all(1 <= units_run[name] <= 4 for name in PER_SHARD_STEPS), units_run
    assert units_run["vocabulary"] == 0

    first.save_tokenizer(tmp_path / "kept")
    same_tokenizer_recipe = corpus.recipe(
        sources=[f"data.{file_format}"],
        split={"validation": 0.1, "test": 0.1},
        tokenizer={"name": str(tmp_path / "kept")},
    )
    fresh = goldline.build(same_tokenizer_recipe, store=tmp_path / "fresh")
    assert fresh.manifest.files == refreshed.manifest.files
    assert fresh.manifest.tokenizer.sha256 == refreshed.manifest.tokenizer.sha256 == first.manifest.tokenizer.sha256
    assert refreshed.manifest.rows["read"] == len(records)


def test_a_held_out_copy_of_an_old_row_drops_it_without_tokenizing_its_shard_again(corpus, units_run):
    corpus.build(documents(range(300)), documents([900]))
    units_run.clear()
    dataset = corpus.build(documents(range(300)), [*documents([900]), {"id": "copy", "text": prose(7)}])
    assert [units_run[name] for name in PER_SHARD_STEPS] == [1] * 4
    assert ledger(dataset)["d7"]["reason"] == "leak"
    assert "d7" not in token_ids_by_row(dataset)
    assert len(dataset.tokens("train")) == dataset.offsets("train")[-1]
