"""Goldline starts a training's processes, passes on what they report, and stops them together."""

import os
import signal
from dataclasses import replace

import pytest

from benchmarks.synthetic import write_synthetic_dataset
from goldline import InputError
from goldline.config.load import load_recipe
from goldline.progress import SILENT, LogProgress
from goldline.schemas.train import LoraSettings
from goldline.tasks.train import check_model, plan_training
from goldline.training import devices
from goldline.training.loop import train
from tests.training.parallel.runs import MODEL, PLAIN, before_step, sharded

pytestmark = pytest.mark.slow


@pytest.fixture
def synthetic(tmp_path):
    return write_synthetic_dataset(tmp_path / "data", "pretrain", 16, 7)


def terminate_rank_1_at_step_3(rank):
    if rank == 1:
        before_step(3, lambda trainer: os.kill(os.getpid(), signal.SIGTERM))


def test_sigterm_to_one_process_saves_every_shard_and_stops_them_all(fork_workers, synthetic):
    fork_workers(terminate_rank_1_at_step_3)
    steps = []
    with pytest.raises(SystemExit, match="143"):
        train(synthetic, sharded(PLAIN), on_step=lambda metrics: steps.append(metrics.step))
    assert steps == [1, 2, 3]
    messages = []
    train(synthetic, PLAIN, LogProgress(messages.append))
    assert "Resuming from step 3 of 4." in messages


def test_an_error_in_the_processes_is_raised_as_it_is(fork_workers, synthetic):
    with pytest.raises(InputError, match="`vocab_size` is below the tokenizer's"):
        train(synthetic, sharded(replace(PLAIN, model=MODEL | {"vocab_size": 9})))


def give_rank_1_a_small_gpu(rank):
    devices.get_gpu_memory = lambda device: 10**5 if rank == 1 else 10**11


@pytest.mark.parametrize(("prepare", "expected"), [(None, "DDP"), (give_rank_1_a_small_gpu, "FSDP")])
def test_auto_shards_a_model_that_is_large_for_any_gpu(fork_workers, synthetic, prepare, expected):
    fork_workers(prepare)
    messages = []
    train(synthetic, replace(PLAIN, steps=1, processes=2), LogProgress(messages.append))
    assert f"Training on 2 × cpu with {expected}." in messages


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"processes": 4}, "a step has only 3 rows"),
        ({"distributed": "fsdp", "model": "./base", "lora": LoraSettings(nf4=True)}, "four-bit weights"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused_before_any_process_starts(synthetic, changes, message):
    with pytest.raises(InputError, match=message):
        train(synthetic, replace(PLAIN, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [("processes: 9", "a step has only 8 rows"), ("distributed: fsdp", "can't be sharded")],
)
def test_the_check_before_a_build_refuses_them_too_and_names_their_line(tmp_path, changes, message):
    path = tmp_path / "recipe.yaml"
    path.write_text(f"name: a\nkind: chat\nsources: a.jsonl\ntrain:\n  model: b/c\n  objective: sdpo\n  {changes}\n")
    loaded = load_recipe(path)
    with pytest.raises(InputError, match=f"recipe.yaml:7: .*{message}"):
        check_model(loaded, plan_training(loaded).settings, 16, SILENT)
