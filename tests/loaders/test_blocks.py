"""The loader of `(x, y)` blocks for text datasets."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest

from goldline import InputError
from goldline.loaders.order import shuffled_indices
from tests.corpus import documents, prose


@pytest.fixture
def dataset(corpus, small_shards):
    return corpus.build(documents(range(80)))


def input_blocks(batches):
    """Return the rows of `x` from all the batches, each as a tuple of token ids."""
    return [tuple(row) for x, _ in batches for row in x.tolist()]


@pytest.mark.parametrize("count", [1, 2, 3, 17, 1024, 1025])
def test_each_epoch_of_the_shuffle_is_an_independent_permutation(count):
    epochs = shuffled_indices(np.arange(3 * count), count, "seed").reshape(3, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    if count > 1000:
        correlations = np.corrcoef([*epochs, np.arange(count), np.roll(epochs[0], 1)])
        assert np.abs(correlations - np.eye(5)).max() < 0.1


def test_blocks_are_contiguous_across_files_and_y_is_x_shifted(dataset):
    stream = dataset.tokens("train")[:]
    loader = dataset.loader("train", context=50, batch_size=7, shuffle=False)
    assert len(dataset.paths("tokens", "train")) > 2
    x, y = (np.concatenate(arrays) for arrays in zip(*loader, strict=True))
    assert x.shape == ((len(stream) - 1) // 50, 50)
    assert (x.ravel() == stream[: x.size]).all()
    assert (y.ravel() == stream[1 : x.size + 1]).all()
    assert x.dtype == np.int64
    assert len(loader) == np.ceil(len(x) / 7)


def test_each_epoch_has_each_block_once_in_its_own_seeded_order(dataset):
    unshuffled = input_blocks(dataset.loader("train", context=50, shuffle=False))
    two_epochs = input_blocks(dataset.loader("train", context=50, epochs=2))
    other_seed = input_blocks(dataset.loader("train", context=50, seed=1))
    first_epoch, second_epoch = two_epochs[: len(unshuffled)], two_epochs[len(unshuffled) :]
    assert sorted(first_epoch) == sorted(second_epoch) == sorted(unshuffled)
    assert len({tuple(order) for order in (unshuffled, first_epoch, second_epoch, other_seed)}) == 4
    thirds_of_stream = {unshuffled.index(block) * 3 // len(unshuffled) for block in first_epoch[:20]}
    assert thirds_of_stream == {0, 1, 2}


def test_ranks_and_workers_together_get_the_batches_of_a_single_process(dataset):
    options = {"context": 50, "epochs": 2}
    expected_steps = [input_blocks([batch]) for batch in dataset.loader("train", batch_size=15, **options)]
    steps = [[] for _ in expected_steps]
    for rank in range(3):
        for worker in range(2):
            loader = dataset.loader("train", batch_size=5, rank=rank, world_size=3, worker=worker, workers=2, **options)
            assert len(loader) == len(list(loader))
            for index, batch in enumerate(pickle.loads(pickle.dumps(loader))):
                steps[2 * index + worker] += input_blocks([batch])
    assert steps == expected_steps


def test_a_state_resumes_exactly_in_any_epoch_and_with_another_batch_size(dataset):
    options = {"context": 200, "epochs": 3}
    loader = dataset.loader("train", **options)
    all_blocks = input_blocks(loader)
    assert list(dataset.loader("train", state=loader.state(), **options)) == []
    for batches_taken in (1, len(loader) // 2, len(loader) - 1):
        list(islice(loader, batches_taken))
        state = json.loads(json.dumps(loader.state()))
        remaining = all_blocks[8 * batches_taken :]
        assert input_blocks(dataset.loader("train", state=state, batch_size=3, **options)) == remaining
        assert input_blocks(dataset.loader("train", start=batches_taken, **options)) == remaining
    with pytest.raises(InputError, match="state has seed 1337, and this loader has 1"):
        dataset.loader("train", state=state, seed=1, **options)


def test_weights_set_each_sources_share_and_a_source_is_used_up_before_it_repeats(corpus):
    corpus.write("big/1.jsonl", documents(range(50)))
    corpus.write("big/2.jsonl", documents(range(50, 100)))
    corpus.write("small.jsonl", [{"text": prose(seed).upper()} for seed in range(200, 210)])
    dataset = corpus.build(sources=[{"path": "big", "weight": 1}, {"path": "small.jsonl", "weight": 3}])
    blocks = input_blocks(islice(dataset.loader("train", context=40, epochs=None), 400))
    tokenizer = dataset.tokenizer()
    from_small = [block for block in blocks if tokenizer.decode(block).isupper()]
    assert len(from_small) == 2400
    small_block_count = (dataset.manifest.sources[-1].tokens["train"] - 1) // 40
    assert len(set(from_small[:small_block_count])) == small_block_count == len(set(from_small))


@pytest.mark.parametrize(
    ("options", "message"), [({"context": 10**6}, "too few for one block"), ({"rank": 1}, "rank is 1")]
)
def test_a_loader_that_could_yield_nothing_is_refused(dataset, options, message):
    with pytest.raises(InputError, match=message):
        dataset.loader("train", **options)
