"""Weighted sources, for the kinds that are loaded as whole rows."""

import json
from collections import Counter

import numpy as np
import pytest

from goldline.loaders.mixing import SourceMix
from tests.traces import build_traces, reply, user


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Sources of 4 and 36 train rows, with weights 3 and 1, and 8 test rows."""
    folder = tmp_path_factory.mktemp("mix")
    for name, count in (("small", 4), ("large", 36), ("test", 8)):
        chats = [{"messages": [user(f"{name} {n}?"), reply(f"{name} {n}.")]} for n in range(count)]
        (folder / f"{name}.json").write_text(json.dumps(chats))
    sources = [
        {"path": folder / "small.json", "weight": 3},
        {"path": folder / "large.json"},
        {"path": folder / "test.json", "split": "test"},
    ]
    return build_traces(folder, None, sources=sources)


def drawn_rows(loader):
    return np.concatenate(list(loader.row_numbers())).tolist()


@pytest.mark.parametrize("shuffle", [True, False])
def test_sources_are_drawn_by_weight_and_used_up_before_a_row_repeats(dataset, shuffle):
    rows = drawn_rows(dataset.loader("train", batch_size=7, epochs=4, shuffle=shuffle))
    assert [Counter(rows)[row] for row in range(4)] == [30] * 4
    from_large = [row for row in rows if row >= 4]
    assert len(from_large) == 40
    assert sorted(from_large[:36]) == list(range(4, 40))
    assert (from_large[:36] == list(range(4, 40))) != shuffle


def test_a_weighted_loader_resumes_at_any_batch(dataset):
    batches = [rows.tolist() for rows in dataset.loader("train", batch_size=7, epochs=2).row_numbers()]
    for start in range(len(batches)):
        resumed = dataset.loader("train", batch_size=7, epochs=2, start=start)
        assert [rows.tolist() for rows in resumed.row_numbers()] == batches[start:]


def test_held_out_rows_are_not_weighted(dataset):
    assert sorted(drawn_rows(dataset.loader("test"))) == list(range(8))


def test_a_source_without_examples_is_named_and_gets_no_draws():
    mix = SourceMix(np.array([0, 2, 2]), {0: 1.0, 1: 5.0, 2: 1.0})
    assert mix.empty_sources == [1]
    assert mix.draw(np.arange(6), seed=None).tolist() == [0, 1, 0, 2, 0, 1]
