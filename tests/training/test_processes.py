"""Training that spans processes: runs that are killed and resumed, and runs under torchrun."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.synthetic import write_synthetic_dataset
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.store.runs import Run
from goldline.training.loop import train
from tests.shop import TINY_MODEL
from tests.training.runs import SETTINGS, save_random_model

pytestmark = pytest.mark.slow


def test_a_run_that_is_killed_repeatedly_ends_bit_for_bit_like_an_uninterrupted_one(datasets, tmp_path):
    save_random_model(datasets["sft"], tmp_path / "base")
    lora_settings = replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(4, dropout=0.1))
    jobs = [
        (datasets["pretrain"].address, asdict(SETTINGS)),
        (datasets["sft"].address, asdict(SETTINGS)),
        (datasets["sft"].address, asdict(lora_settings)),
    ]
    command = [sys.executable, "-P", Path(__file__).with_name("killing.py"), json.dumps(jobs)]
    # The script's two threads would otherwise spin while they wait for a core that another test is using.
    output = subprocess.check_output(command, env=os.environ | {"OMP_WAIT_POLICY": "PASSIVE"})
    assert datasets["pretrain"].loader("train").blocks_per_epoch < 5 * SETTINGS.batch_size
    assert len(output.splitlines()) == 3
    for result in map(json.loads, output.splitlines()):
        assert result["exit_codes_and_steps"] == [[-9, 0], [-9, 2], [-9, 4], [143, 7], [-9, 9], [0, 9]]
        assert result["interrupted"] == result["uninterrupted"]


def train_with_two_processes(dataset, *flags):
    """Train the tiny model under torchrun on this machine, and return the JSON that the command prints."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", free_port]
    command += ["-m", "goldline.training", dataset.folder, *flags]
    command += ["--model", json.dumps(TINY_MODEL), "--device", "cpu", "--no-evaluate"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return json.loads(subprocess.check_output(list(map(str, command)), env=os.environ | loopback, timeout=300))


@pytest.mark.parametrize("objective", ["pretrain", "sft", "dpo"])
def test_two_processes_resume_a_single_process_run_and_reach_the_same_result(datasets, objective, tmp_path):
    """Three rows split unevenly over two processes. The third step of seven rows has one, so a process is idle."""
    dataset = datasets.get(objective) or write_synthetic_dataset(tmp_path / objective, objective, 64, 7)
    settings = TrainSettings(TINY_MODEL, objective, steps=4, batch_size=3, learning_rate=0.001, device="cpu")
    settings = replace(settings, checkpoint_every=1, keep_checkpoints=9)
    run = train(dataset, settings)
    expected_metrics = run.metrics()
    expected_weights = load_file(shutil.move(run.model, dataset.folder / "single") / "model.safetensors")
    for later_checkpoint in sorted(run.checkpoints.iterdir())[1:]:
        shutil.rmtree(later_checkpoint)

    flags = ["--steps", 4, "--batch-size", 3, "--checkpoint-every", 1, "--micro-batch-tokens", 1]
    result = train_with_two_processes(dataset, *flags, "--objective", objective, "--learning-rate", 0.001)
    assert (Run.open(result["run"]), result["device"]) == (run, "2 × cpu")
    torch.testing.assert_close(load_file(run.model / "model.safetensors"), expected_weights, atol=2e-5, rtol=1e-4)
    for actual, expected in zip(run.metrics(), expected_metrics, strict=True):
        assert (actual.loss, actual.gradient_norm) == pytest.approx((expected.loss, expected.gradient_norm), 1e-4)
        if objective != "sft":
            assert actual.validation_loss == pytest.approx(expected.validation_loss, 1e-4)


def test_two_processes_sample_the_same_rollouts_and_get_the_same_losses_as_one(dataset):
    """The last step has one question, so a process is idle."""
    fields = {"objective": "grpo", "steps": 3, "batch_size": 3, "turns": 2, "grpo": {"max_new_tokens": 24}, "sdpo": {}}
    fields["sft_first"] = {"steps": 30, "batch_size": 2, "learning_rate": 0.01}
    run = train(dataset, TrainSettings.from_fields({"model": TINY_MODEL, "device": "cpu", **fields}))
    expected_rollouts = run.rollouts_path.read_text()
    expected_metrics = run.metrics()
    shutil.rmtree(run.path)

    flags = []
    for key, value in fields.items():
        flags += [f"--{key.replace('_', '-')}", json.dumps(value) if isinstance(value, dict) else value]
    assert train_with_two_processes(dataset, *flags)["run"] == str(run.path)
    assert run.rollouts_path.read_text() == expected_rollouts
    for actual, expected in zip(run.metrics(), expected_metrics, strict=True):
        assert actual.loss == pytest.approx(expected.loss, rel=0.01, abs=1e-7)
        assert actual.gradient_norm == pytest.approx(expected.gradient_norm, rel=0.01, abs=1e-7)
    assert max(metrics.gradient_norm for metrics in expected_metrics) > 0
