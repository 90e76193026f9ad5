"""Datasets and runs that an earlier release stored still open and work.

The folders in stored/ are never changed. A new storage format adds a folder of its own.
"""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import goldline
from goldline.progress import LogProgress
from goldline.store.runs import Run
from goldline.training import loop
from tests.shop import invoke_cli

STORED = Path(__file__).with_name("stored")
FORMATS = sorted(path.name for path in STORED.iterdir())


@pytest.fixture(params=FORMATS)
def old_store(request, tmp_path):
    """A copy of the store of each format, which a test may modify."""
    return shutil.copytree(STORED / request.param, tmp_path / "store")


@pytest.mark.parametrize("name", ["shop", "corpus", "rooms", "support"])
def test_an_old_dataset_of_each_kind_is_read_unchanged(old_store, name):
    dataset = goldline.open(old_store / name)
    expected = json.loads((old_store / "expected.json").read_text())[name]
    assert dataset.version == expected["version"]
    assert dataset.verify() == []
    assert dataset.rows("train")["row_id"].to_pylist() == expected["train"]
    train_ids = dataset.tokens("train")[:].tolist()
    assert dataset.tokenizer().decode(train_ids, skip_special_tokens=False) == expected["text"]
    assert len(dataset.ledger()) == expected["read"]
    assert len(list(dataset.loader("train", batch_size=1))) == expected["batches"]
    assert len(dataset.to_datasets()["test"]) == 1
    assert expected["version"] in dataset._repr_html_()
    assert json.loads(invoke_cli("why", dataset.address, expected["train"][0], "--json"))["fate"] == "train"
    invoke_cli("report", dataset.address, "--out", old_store / "report.html")


def test_an_old_run_is_found_predicts_and_resumes_from_its_checkpoint(old_store):
    dataset = goldline.open(old_store / "shop")
    run = Run.open(old_store / "shop")
    assert run == Run.of(dataset, run.record.settings)
    assert run.finished
    assert len(run.evaluations()) == 1
    assert goldline.predict(run.path, [{"question": "Who?", "db": "shop"}])[0]["problem"] is None

    # Take away the final model and the last checkpoint, so that the last two steps are trained again.
    original_losses = [step.loss for step in run.metrics()]
    original_weights = load_file(shutil.move(run.model, old_store / "model") / "model.safetensors")
    shutil.rmtree(run.checkpoints / "step-00000004")
    log_lines = []
    loop.train(dataset, run.record.settings, LogProgress(log_lines.append))

    assert "Resuming from step 2 of 4." in log_lines
    assert [step.loss for step in run.metrics()] == pytest.approx(original_losses, abs=1e-3)
    for name, tensor in load_file(run.model / "model.safetensors").items():
        assert tensor.allclose(original_weights[name], atol=2e-4), name
