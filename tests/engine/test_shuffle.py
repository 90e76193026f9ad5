"""A build that is partitioned, or that runs through a bucket, gives the same version as a single process."""

import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline.engine import shuffle
from goldline.engine.executor import Executor
from goldline.engine.shards import read_table
from goldline.files import user_cache
from goldline.progress import SILENT
from goldline.tasks.build import build_without_prefect, run_stages
from goldline.tasks.plan import make_plan
from tests.corpus import documents, prose


def overlapping_records(seed, count):
    """Return records among which duplicates, near duplicates, versions and repeated ids are scattered at random."""
    rng = random.Random(seed)

    def random_record():
        words = prose(rng.randrange(120), 80).split()
        words[rng.randrange(80)] = rng.choice(["", "x", "y"])
        name = f"d{rng.randrange(200)}{rng.choice(['', '', '', '@1', '@2', '#2'])}"
        return {"id": name, "text": rng.choice([" ".join(words)] * 3 + [prose(rng.randrange(40), 80), " "])}

    return [random_record() for _ in range(count)]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_version_does_not_depend_on_the_partitions(corpus, small_shards, monkeypatch, tmp_path, seed):
    recipe = corpus.recipe(
        overlapping_records(seed, 400), overlapping_records(-seed - 9, 20), split={"validation": 0.2}
    )
    expected = goldline.build(recipe)
    assert {"leak", "duplicate", "near-duplicate"} <= expected.manifest.reasons.keys()
    entries = expected.ledger().to_pylist()
    assert len({(entry["source"], entry["row_id"]) for entry in entries}) == 420
    assert any("##" in entry["row_id"] for entry in entries)
    assert any("Another version" in (entry["detail"] or "") for entry in entries)

    monkeypatch.setattr(shuffle, "PARTITION_ROWS", 90)
    assert goldline.build(recipe, store=tmp_path / "partitioned").version == expected.version
    rows_by_partition = [
        [len(read_table(path)) for path in tmp_path.glob(f"partitioned/.goldline-cache/hash-keys/*/{n}.arrow")]
        for n in range(5)
    ]
    assert all(0.1 < sum(received) / sum(map(sum, rows_by_partition)) < 0.3 for received in rows_by_partition)


class RemoteExecutor(Executor):
    """Runs each batch as a Ray worker would: without the sources, and without keeping what it downloads."""

    is_cluster = True

    def __init__(self, cache, source_folder):
        super().__init__(cache)
        self.source_folder = source_folder

    def run_batches(self, batches):
        hidden = self.source_folder.rename(self.source_folder.with_name("hidden"))
        try:
            return iter([batch.run() for batch in batches])
        finally:
            self.cache.remove_downloads()
            hidden.rename(self.source_folder)


def test_chunks_of_every_format_reach_a_worker_through_the_bucket(corpus, small_shards, s3):
    pq.write_table(pa.Table.from_pylist(documents(range(80))), corpus.folder / "a.parquet", row_group_size=10)
    corpus.write("b.jsonl", documents(range(70, 120)))
    corpus.write("c.csv", ["text", prose(500)])
    for n in range(5):
        corpus.write(f"notes/{n}.txt", [prose(600 + n)])
    corpus.write("test.jsonl", [{"text": f"{prose(500)}?"}, {"text": prose(3, 61)}, {"text": prose(601, 30)}])
    recipe = corpus.recipe(sources=["a.parquet", "b.jsonl", "c.csv", "notes", {"path": "test.jsonl", "split": "test"}])
    expected = goldline.build(recipe)
    assert expected.manifest.reasons["leak"] == 3
    shutil.rmtree(corpus.folder / ".goldline")
    plan = make_plan(recipe, s3.store, ray="auto")
    built = run_stages(plan, RemoteExecutor(plan.cache, corpus.folder), SILENT)
    assert (built.version, built.verify()) == (expected.version, [])
    s3.flip_a_byte(max(s3.listed(f"{s3.store}/.goldline-cache/write"), key=lambda address: len(s3.get(address))))
    for address in s3.listed(f"{s3.store}/corpus"):
        s3.client.delete_object(**s3.named(address))
    with pytest.raises(OSError, match="does not match its checksum"):
        build_without_prefect(make_plan(recipe, s3.store, ray="auto"), SILENT)
    assert build_without_prefect(make_plan(recipe, s3.store, ray="auto"), SILENT).verify() == []
    assert not [*user_cache().rglob("tokens-*"), *user_cache().rglob("in-use/*")]


def test_sources_are_compressed_in_the_bucket_and_a_damaged_file_of_a_shuffle_is_made_again(corpus, s3):
    recipe = corpus.recipe(documents(range(200)))
    expected = goldline.build(recipe)
    build_without_prefect(make_plan(recipe, s3.store, ray="auto"), SILENT)
    cache = f"{s3.store}/.goldline-cache"
    (uploaded,) = s3.listed(f"{cache}/inputs")
    assert len(s3.get(uploaded)) < 0.7 * sum(len(document["text"]) for document in documents(range(200)))

    s3.flip_a_byte(max(s3.listed(f"{cache}/hash-keys"), key=lambda address: len(s3.get(address))))
    for address in [*s3.listed(f"{s3.store}/corpus"), *s3.listed(f"{cache}/repeated-keys")]:
        s3.client.delete_object(**s3.named(address))
    with pytest.raises(OSError, match="does not match its checksum"):
        build_without_prefect(make_plan(recipe, s3.store, ray="auto"), SILENT)
    assert build_without_prefect(make_plan(recipe, s3.store, ray="auto"), SILENT).version == expected.version
