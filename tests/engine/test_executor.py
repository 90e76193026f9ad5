"""The result of a build does not depend on how its work is divided among shards and worker processes."""

from dataclasses import dataclass

import pytest

import goldline
from goldline.engine import executor
from goldline.engine.cache import LocalCache
from goldline.engine.work import WorkUnit, read_summary, write_summary
from goldline.locations.disk import Disk
from goldline.tokenizing.vocabulary import Vocabulary
from tests.corpus import documents, prose


@dataclass(frozen=True)
class WriteNumber(WorkUnit):
    number: int
    work_share: float = 1.0
    name = label = "number"

    def cache_key(self):
        return self.number

    def run(self, folder):
        write_summary(folder, self.number)


@pytest.mark.slow
def test_several_workers_give_the_same_version_as_one_process(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "MIN_BATCH_SHARDS", 0)
    for n in range(4):
        corpus.write(f"parts/{n}.jsonl", documents(range(300 * n, 300 * n + 300)))
    recipe = corpus.recipe(sources=["parts"], tokenizer={"name": "./tokenizer"})
    (corpus.folder / "tokenizer").mkdir()
    for name, text in Vocabulary.train([prose(0, 3000)], 500, None).files.items():
        (corpus.folder / "tokenizer" / name).write_text(text)
    assert goldline.build(recipe, workers=3).version == goldline.build(recipe, store=tmp_path / "alone").version


@pytest.mark.parametrize(
    ("shares", "workers", "sizes"),
    [
        ([1.0] * 40, 2, [8, 8, 6, 4, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1]),
        ([1.0] * 40, 32, [1] * 40),
        ([0.1] * 7, 2, [3, 3, 1]),
    ],
)
def test_batches_shrink_so_that_every_worker_has_work_until_the_end(tmp_path, shares, workers, sizes):
    batch_sizes = []

    class CountingExecutor(executor.Executor):
        def choose_batch_size(self, remaining_shards):
            return executor.choose_shrinking_batch_size(remaining_shards, workers)

        def run_batches(self, batches):
            batch_sizes.extend(len(batch.units) for batch in batches)
            return super().run_batches(batches)

    units = [WriteNumber(number, share) for number, share in enumerate(shares)]
    results = CountingExecutor(LocalCache(Disk(tmp_path))).run(units)
    assert batch_sizes == sizes
    assert list(map(read_summary, results)) == list(range(len(shares)))


def test_positions_line_numbers_and_repeated_ids_are_counted_across_shards(corpus, small_shards):
    records = [*documents(range(100)), "", "{broken", *documents(range(100, 200)), {"id": "d3", "text": "Other."}]
    entries = corpus.build(records).ledger().to_pylist()
    assert [entry["position"] for entry in entries] == list(range(202))
    assert entries[100]["detail"].startswith("line 102, column 2: not JSON")
    assert {entries[3]["row_id"], entries[201]["row_id"]} == {"d3", "d3#2"}
