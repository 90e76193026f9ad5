"""Exports, indexed back with the libraries that they are meant for."""

import json
import warnings

import numpy as np
import pytest

from goldline import InputError
from goldline.commands.export import export
from tests.corpus import documents, prose, token_ids_by_row
from tests.shop import run_cli, valid_questions


@pytest.fixture
def dataset(corpus, small_shards):
    return corpus.build(documents(range(80)), split={"validation": 0.2, "test": 0})


@pytest.mark.slow
def test_megatron_reads_each_document(dataset, tmp_path, skip_missing):
    try:
        with warnings.catch_warnings(action="ignore"):
            from megatron.core.datasets.indexed_dataset import IndexedDataset
    except ImportError:
        skip_missing("needs megatron-core")
    export(dataset, "megatron", tmp_path / "out")
    indexed = IndexedDataset(str(tmp_path / "out/train"))
    assert [indexed[n].tolist() for n in range(len(indexed))] == list(token_ids_by_row(dataset).values())
    assert indexed.document_indices.tolist() == list(range(len(indexed) + 1))


def test_nanogpt_gets_the_token_streams_and_an_export_never_overwrites(dataset, tmp_path):
    assert run_cli("export", dataset.address, "--to", "nanogpt", tmp_path / "out").returncode == 0
    for split, name in (("train", "train.bin"), ("validation", "val.bin")):
        assert np.memmap(tmp_path / "out" / name, np.uint16, "r").tolist() == dataset.tokens(split)[:].tolist()
    again = run_cli("export", dataset.address, "--to", "nanogpt", tmp_path / "out")
    assert (again.returncode, "already exists" in again.stderr) == (2, True)


def test_datasets_loads_the_folder_and_the_json_lines(dataset, corpus, tmp_path):
    import datasets

    export(dataset, "datasets", tmp_path / "folder")
    loaded = datasets.load_from_disk(tmp_path / "folder")
    assert set(loaded) == {"train", "validation"}
    assert {row["id"]: row["input_ids"] for row in loaded["train"]} == token_ids_by_row(dataset)
    assert corpus.build(sources=[str(tmp_path / "folder/train")]).rows("train")["text"] == dataset.rows("train")["text"]
    export(dataset, "jsonl", tmp_path / "lines")
    rows = [json.loads(line) for line in (tmp_path / "lines/validation.jsonl").read_text().splitlines()]
    assert {row["id"]: row["text"] for row in rows} == {
        name: prose(int(name[1:])) for name in token_ids_by_row(dataset, "validation")
    }


def test_questions_export_with_labels_but_not_as_a_token_stream(shop, tmp_path):
    import datasets

    dataset = shop.build(valid_questions(range(3)))
    with pytest.raises(InputError, match="has no loss mask"):
        export(dataset, "megatron", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["shop"]
    export(dataset, "datasets", tmp_path / "out")
    assert (
        datasets.load_from_disk(tmp_path / "out")["train"][0]["labels"]
        == dataset.examples("train")[0].labels().tolist()
    )
