import json
import pickle
from itertools import islice

import numpy as np
import pytest

from goldline import InputError
from goldline.loaders.order import shuffled
from tests.corpus import documents, prose


@pytest.fixture
def dataset(corpus, small_shards):
    return corpus.build(documents(range(80)))


def blocks(batches):
    return [tuple(row) for x, _ in batches for row in x.tolist()]


@pytest.mark.parametrize("count", [1, 2, 3, 17, 1024, 1025])
def test_each_pass_is_a_permutation(count):
    passes = shuffled(np.arange(3 * count), count, "seed").reshape(3, count)
    assert (np.sort(passes) == np.arange(count)).all()
    if count > 1000:
        assert np.abs(np.corrcoef([*passes, np.arange(count), np.roll(passes[0], 1)]) - np.eye(5)).max() < 0.1


def test_blocks_are_contiguous_across_files_and_y_is_x_shifted(dataset):
    stream, loader = dataset.tokens("train")[:], dataset.loader("train", context=50, batch_size=7, shuffle=False)
    assert len(dataset.paths("tokens", "train")) > 2
    x, y = (np.concatenate(side) for side in zip(*loader, strict=True))
    assert x.shape == ((len(stream) - 1) // 50, 50)
    assert (x.ravel() == stream[: x.size]).all()
    assert (y.ravel() == stream[1 : x.size + 1]).all()
    assert (x.dtype, len(loader)) == (np.int64, -(-len(x) // 7))


def test_each_epoch_has_each_block_once_in_its_own_seeded_order(dataset):
    plain = blocks(dataset.loader("train", context=50, shuffle=False))
    both = blocks(dataset.loader("train", context=50, epochs=2))
    first, second = both[: len(plain)], both[len(plain) :]
    assert sorted(first) == sorted(second) == sorted(plain)
    assert (
        len({tuple(order) for order in (plain, first, second, blocks(dataset.loader("train", context=50, seed=1)))})
        == 4
    )
    assert {plain.index(block) * 3 // len(plain) for block in first[:20]} == {0, 1, 2}


def test_ranks_and_workers_part_the_batches_of_one_process(dataset):
    options = {"context": 50, "epochs": 2}
    whole = [blocks([batch]) for batch in dataset.loader("train", batch_size=15, **options)]
    steps = [[] for _ in whole]
    for rank in range(3):
        for worker in range(2):
            loader = dataset.loader("train", batch_size=5, rank=rank, world_size=3, worker=worker, workers=2, **options)
            assert len(loader) == len(list(loader))
            for n, batch in enumerate(pickle.loads(pickle.dumps(loader))):
                steps[2 * n + worker] += blocks([batch])
    assert steps == whole


def test_a_state_resumes_exactly_in_any_epoch_and_with_another_batch_size(dataset):
    options = {"context": 200, "epochs": 3}
    loader = dataset.loader("train", **options)
    whole = blocks(loader)
    assert list(dataset.loader("train", state=loader.state(), **options)) == []
    for taken in (1, len(loader) // 2, len(loader) - 1):
        list(islice(loader, taken))
        state = json.loads(json.dumps(loader.state()))
        assert blocks(dataset.loader("train", state=state, batch_size=3, **options)) == whole[8 * taken :]
        assert blocks(dataset.loader("train", start=taken, **options)) == whole[8 * taken :]
    with pytest.raises(InputError, match="state has seed 1337, and this loader has 1"):
        dataset.loader("train", state=state, seed=1, **options)


def test_weights_set_each_sources_share_and_all_of_a_source_comes_before_a_repeat(corpus):
    corpus.write("big/1.jsonl", documents(range(50)))
    corpus.write("big/2.jsonl", documents(range(50, 100)))
    corpus.write("small.jsonl", [{"text": prose(n).upper()} for n in range(200, 210)])
    dataset = corpus.build(sources=[{"path": "big", "weight": 1}, {"path": "small.jsonl", "weight": 3}])
    drawn = blocks(islice(dataset.loader("train", context=40, epochs=None), 400))
    small = [block for block in drawn if dataset.tokenizer().decode(block).isupper()]
    assert len(small) == 2400
    count = (dataset.manifest.sources[-1].tokens["train"] - 1) // 40
    assert len(set(small[:count])) == count == len(set(small))


@pytest.mark.parametrize(
    ("options", "message"), [({"context": 10**6}, "too few for one block"), ({"rank": 1}, "rank is 1")]
)
def test_a_loader_that_could_give_nothing_is_refused(dataset, options, message):
    with pytest.raises(InputError, match=message):
        dataset.loader("train", **options)
