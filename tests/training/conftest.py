"""Tiny datasets for the training tests."""

import shutil

import pytest

import goldline
from tests.corpus import Corpus, documents
from tests.shop import Shop, question, valid_questions


@pytest.fixture(scope="session")
def built_datasets(tmp_path_factory):
    """A sql dataset for `sft` and a text dataset for `pretrain`, built once for the whole session."""
    long_question = question("How many, " * 60, "SELECT count(*), count(size) FROM orders")
    sql_dataset = Shop(tmp_path_factory.mktemp("shop")).build(
        [*valid_questions(range(6)), long_question], valid_questions([9])
    )

    corpus = Corpus(tmp_path_factory.mktemp("corpus"))
    corpus.write("train.jsonl", documents(range(3), 12))
    held_out_sources = [
        {"path": corpus.write(f"{split}.jsonl", documents([split, split * 2], 40)).name, "split": split}
        for split in ("validation", "test")
    ]
    text_dataset = corpus.build(sources=["train.jsonl", *held_out_sources], tokenizer={"train": 300, "context": 16})
    return {"sft": sql_dataset, "pretrain": text_dataset}


@pytest.fixture
def datasets(built_datasets, tmp_path):
    """A fresh copy of each dataset, by objective. With a batch size of 3, an epoch takes fewer than five steps."""
    return {
        objective: goldline.open(shutil.copytree(dataset.folder, tmp_path / objective))
        for objective, dataset in built_datasets.items()
    }


@pytest.fixture
def dataset(datasets):
    """A fresh copy of the sql dataset."""
    return datasets["sft"]
