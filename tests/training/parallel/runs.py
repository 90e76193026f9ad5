"""Settings, comparisons and faults for the tests of training on several processes."""

import os
import shutil
import signal
from dataclasses import replace
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file

from goldline.schemas.train import TrainSettings
from goldline.training.trainer import Trainer
from tests.shop import TINY_MODEL

# An odd width divides unevenly between two ranks. With one token in a micro-batch, three rows make two micro-batches
# on one rank and one on the other. The gradient norm is above the clipping limit.
MODEL = TINY_MODEL | {"num_hidden_layers": 2, "intermediate_size": 33}
PLAIN = TrainSettings(
    MODEL,
    steps=4,
    batch_size=3,
    learning_rate=0.001,
    gradient_clip=0.01,
    checkpoint_every=2,
    micro_batch_tokens=1,
    device="cpu",
)


def sharded(settings, processes=2):
    return replace(settings, processes=processes, distributed="fsdp")


class Result(NamedTuple):
    weights: dict
    metrics: list


def take_result(run):
    """Return a run's final weights and its metrics without timings, and delete it so that it can be trained again."""
    weights = {name: tensor.clone() for name, tensor in load_file(run.model / "model.safetensors").items()}
    metrics = [
        {"loss": step.loss, "gradient_norm": step.gradient_norm, "validation_loss": step.validation_loss or 0}
        | {name: value for name, value in step.objective.items() if name != "reward_seconds"}
        for step in run.metrics()
    ]
    run.location.remove([entry.key for entry in run.location.list_files()])
    shutil.rmtree(run.path, ignore_errors=True)
    return Result(weights, metrics)


def assert_close(actual, expected):
    for actual_step, expected_step in zip(actual.metrics, expected.metrics, strict=True):
        assert actual_step == pytest.approx(expected_step, rel=1e-3, abs=1e-6)
    torch.testing.assert_close(actual.weights, expected.weights, atol=2e-5, rtol=1e-4)


def before_step(step_number, action):
    """Make this process call `action` with its trainer before it takes that step."""
    train_step = Trainer.train_step

    def act_and_step(trainer, step, batch):
        if step == step_number:
            action(trainer)
        return train_step(trainer, step, batch)

    Trainer.train_step = act_and_step


def kill_rank_1_at_step_4(rank):
    if rank == 1:
        before_step(4, lambda trainer: os.kill(os.getpid(), signal.SIGKILL))
