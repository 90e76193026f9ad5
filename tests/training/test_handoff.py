"""Training from a bucket, on machines that share nothing else."""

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
from tests.s3 import keys_of
from tests.shop import TINY, called
from tests.training.runs import weights

pytestmark = pytest.mark.slow

KILLED_AT_STEP_6 = """
import os, runpy
from goldline.training import steps
take = steps.take_step
steps.take_step = lambda step, *rest: os.kill(os.getpid(), 9) if step == 6 else take(step, *rest)
runpy.run_module("goldline.training", run_name="__main__")
"""


def test_a_second_machine_trains_is_killed_and_a_third_resumes_from_the_bucket(corpus, s3, tmp_path):
    recipe = corpus.recipe(documents(range(9)), documents([90]), tokenizer={"train": 300, "context": 16})
    address = goldline.build(recipe, store=s3.store).address
    flags = [
        "--model",
        json.dumps(TINY),
        "--steps",
        9,
        "--checkpoint-every",
        2,
        "--device",
        "cpu",
        "--evaluate-prompts",
        1,
    ]

    def machine(name, *start):
        (home := tmp_path / name).mkdir()
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "HF_HOME"))}
        environment |= keys_of("trainer") | {"HOME": str(home)}
        call = [sys.executable, *start, f"{s3.store}/corpus", *map(str, flags)]
        return subprocess.run(call, cwd=home, env=environment, capture_output=True, text=True)

    assert machine("second", "-c", KILLED_AT_STEP_6).returncode == -9
    s3.flip_a_byte(damaged := f"{Run.open(address)}/checkpoints/step-00000004/weights.safetensors")
    third = machine("third", "-m", "goldline.training")
    assert third.returncode == 0, third.stderr
    assert f"{damaged}: the file does not match its checksum" in third.stderr
    assert "Resuming from step 2 of 9" in third.stderr
    assert not [*(tmp_path / "third").rglob("ledger-*")]

    resumed = Run.open(json.loads(third.stdout)["run"])
    unbroken = loop.train(goldline.build(recipe), TrainSettings(TINY, steps=9, checkpoint_every=2, device="cpu"))
    assert (str(resumed), weights(resumed)) == (f"{s3.store}/corpus/runs/{unbroken.name}", weights(unbroken))
    assert [line.loss for line in resumed.metrics()] == [line.loss for line in unbroken.metrics()]
    kept, expected = ([entry.key for entry in (run.location / "checkpoints").entries()] for run in (resumed, unbroken))
    assert kept == expected

    called("copy", address, tmp_path / "back", "--runs")
    copied = Run.open(tmp_path / "back/corpus")
    assert (weights(copied), copied.metrics(), copied.evaluations()) == (
        weights(resumed),
        resumed.metrics(),
        resumed.evaluations(),
    )
    assert len(copied.evaluations()) == 1

    s3.flip_a_byte(damaged := f"{resumed}/model/model.safetensors")
    (resumed.path / "model/model.safetensors").unlink()
    with pytest.raises(InputError, match=damaged):
        goldline.predict(address, [{"text": "Once"}])
