"""Training from a dataset in a bucket, on machines that share only that bucket."""

import json
import os
import subprocess
import sys

import pytest

import goldline
from goldline import InputError
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import loop
from tests.corpus import documents
from tests.s3 import credentials_for
from tests.shop import TINY_MODEL, invoke_cli
from tests.training.runs import weights

pytestmark = pytest.mark.slow

TRAIN_AND_DIE_AT_STEP_6 = """
import os, runpy, signal
from goldline.training.trainer import Trainer

train_step = Trainer.train_step

def dying_step(trainer, step, batch):
    if step == 6:
        trainer.checkpoints.wait()
        os.kill(os.getpid(), signal.SIGKILL)
    return train_step(trainer, step, batch)

Trainer.train_step = dying_step
runpy.run_module("goldline.training", run_name="__main__")
"""


def train_on_new_machine(home, python_arguments, dataset_address):
    """Run the training command with an empty home folder and caches, as a newly rented machine would have."""
    home.mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "HF_HOME"))}
    environment |= credentials_for("trainer") | {"HOME": str(home)}
    flags = ["--model", json.dumps(TINY_MODEL), "--steps", "9", "--checkpoint-every", "2"]
    flags += ["--device", "cpu", "--evaluate-prompts", "1"]
    command = [sys.executable, *python_arguments, dataset_address, *flags]
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


def checkpoint_files(run):
    return [entry.key for entry in (run.location / "checkpoints").list_files()]


def test_a_second_machine_trains_is_killed_and_a_third_resumes_from_the_bucket(corpus, s3, tmp_path):
    recipe = corpus.recipe(documents(range(9)), documents([90]), tokenizer={"train": 300, "context": 16})
    address = goldline.build(recipe, store=s3.store).address

    second = train_on_new_machine(tmp_path / "second", ["-c", TRAIN_AND_DIE_AT_STEP_6], f"{s3.store}/corpus")
    assert second.returncode == -9
    damaged_checkpoint = f"{Run.open(address)}/checkpoints/step-00000004/weights.safetensors"
    s3.flip_a_byte(damaged_checkpoint)
    third = train_on_new_machine(tmp_path / "third", ["-m", "goldline.training"], f"{s3.store}/corpus")
    assert third.returncode == 0, third.stderr
    assert f"{damaged_checkpoint}: the file does not match its checksum" in third.stderr
    assert "Resuming from step 2 of 9" in third.stderr
    assert not list((tmp_path / "third").rglob("ledger-*"))

    resumed = Run.open(json.loads(third.stdout)["run"])
    local = loop.train(goldline.build(recipe), TrainSettings(TINY_MODEL, steps=9, checkpoint_every=2, device="cpu"))
    assert str(resumed) == f"{s3.store}/corpus/runs/{local.name}"
    assert weights(resumed) == weights(local)
    assert [metrics.loss for metrics in resumed.metrics()] == [metrics.loss for metrics in local.metrics()]
    assert checkpoint_files(resumed) == checkpoint_files(local)

    invoke_cli("copy", address, tmp_path / "back", "--runs")
    copied = Run.open(tmp_path / "back/corpus")
    assert weights(copied) == weights(resumed)
    assert copied.metrics() == resumed.metrics()
    assert copied.evaluations() == resumed.evaluations()
    assert len(copied.evaluations()) == 1

    damaged_model = f"{resumed}/model/model.safetensors"
    s3.flip_a_byte(damaged_model)
    (resumed.path / "model/model.safetensors").unlink()
    with pytest.raises(InputError, match=damaged_model):
        goldline.predict(address, [{"text": "Once"}])
