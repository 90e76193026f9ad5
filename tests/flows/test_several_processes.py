"""`goldline run` starts a training's processes itself."""

import json
import os

import pytest

from goldline.store.runs import Run
from tests.corpus import documents
from tests.shop import TINY_MODEL, run_cli

pytestmark = pytest.mark.slow


def test_a_run_trains_in_two_sharded_processes_and_scores_the_model(corpus, server):
    training = {"model": TINY_MODEL, "steps": 2, "batch_size": 2, "device": "cpu", "distributed": "fsdp"}
    tokenizer = {"train": 300, "context": 16}
    recipe = corpus.recipe(documents(range(9)), documents([90]), tokenizer=tokenizer, training=training)
    result = run_cli("run", recipe, "--processes", 2, "--json", env=os.environ | server)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Training on 2 × cpu with FSDP.") == 1
    summary = json.loads(result.stdout)
    run = Run.open(summary["run"])
    assert run.record.device == "2 × cpu"
    assert (run.checkpoints / "step-00000002/weights-00001.safetensors").is_file()
    assert summary["evaluation"]["after"]["loss"] < summary["evaluation"]["before"]["loss"]
