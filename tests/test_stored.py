"""What an earlier Goldline stored opens, whole. The folders in stored/ are never changed: a new format adds its own."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import goldline
from goldline.progress import LogProgress
from goldline.store.runs import Run
from goldline.training import loop
from tests.shop import called

STORED = Path(__file__).with_name("stored")
FORMATS = sorted(path.name for path in STORED.iterdir())


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "store")


@pytest.mark.parametrize("name", ["shop", "corpus", "rooms", "support"])
def test_a_dataset_of_each_kind(stored, name):
    dataset, noted = goldline.open(stored / name), json.loads((stored / "expected.json").read_text())[name]
    assert (dataset.version, dataset.verify()) == (noted["version"], [])
    assert dataset.rows("train")["row_id"].to_pylist() == noted["train"]
    assert dataset.tokenizer().decode(dataset.tokens("train")[:].tolist(), skip_special_tokens=False) == noted["text"]
    assert len(dataset.ledger()) == noted["read"]
    assert len(list(dataset.loader("train", batch_size=1))) == noted["batches"]
    assert len(dataset.to_datasets()["test"]) == 1
    assert json.loads(called("why", dataset.address, noted["train"][0], "--json"))["fate"] == "train"
    called("report", dataset.address, "--out", stored / "report.html")


def test_a_run_is_found_again_answers_and_resumes_from_its_checkpoint(stored):
    run, dataset = Run.open(stored / "shop"), goldline.open(stored / "shop")
    assert (run, run.finished, len(run.evaluations())) == (Run.of(dataset, run.record.settings), True, 1)
    assert goldline.predict(run.path, [{"question": "Who?", "db": "shop"}])[0]["problem"] is None
    weights, losses = load_file(shutil.move(run.model, stored / "model") / "model.safetensors"), run.metrics()
    shutil.rmtree(run.checkpoints / "step-00000004")
    said = []
    loop.train(dataset, run.record.settings, LogProgress(said.append))
    assert "Resuming from step 2 of 4." in said
    assert [line.loss for line in run.metrics()] == pytest.approx([line.loss for line in losses], abs=1e-3)
    for name, tensor in load_file(run.model / "model.safetensors").items():
        assert tensor.allclose(weights[name], atol=2e-4), name
