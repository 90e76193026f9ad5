import shutil

import pytest

import goldline
from tests.corpus import Corpus, documents
from tests.shop import Shop, question, sound


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    long = question("How many, " * 60, "SELECT count(*), count(size) FROM orders")
    questions = Shop(tmp_path_factory.mktemp("shop")).build([*sound(range(6)), long], sound([9]))
    text = Corpus(tmp_path_factory.mktemp("corpus"))
    text.write("train.jsonl", documents(range(3), 12))
    held_out = [
        {"path": text.write(f"{s}.jsonl", documents([s, s * 2], 40)).name, "split": s} for s in ("validation", "test")
    ]
    return {
        "sft": questions,
        "pretrain": text.build(sources=["train.jsonl", *held_out], tokenizer={"train": 300, "context": 16}),
    }


@pytest.fixture
def datasets(built, tmp_path):
    """For each objective, a dataset with no runs, in which an epoch is under five steps of three."""
    return {name: goldline.open(shutil.copytree(one.folder, tmp_path / name)) for name, one in built.items()}


@pytest.fixture
def dataset(datasets):
    return datasets["sft"]
