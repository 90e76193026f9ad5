"""A script that trains each job twice: once uninterrupted, and once killed and resumed several times.

Its argument is a JSON list of `[dataset address, train settings]` jobs, and it prints one line of JSON for each.
Every attempt at training runs in a forked process of its own.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from itertools import count

import peft  # noqa: F401 (imported once here, rather than in each forked process)
import torch

import goldline
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import loop
from goldline.training.checkpoints import tensors
from goldline.training.trainer import Trainer


@dataclass(frozen=True)
class Kill:
    """A signal that the training process sends itself at the start of a function's nth call."""

    owner: object
    function_name: str
    call_number: int
    signal_number: int

    def install(self):
        function = getattr(self.owner, self.function_name)
        call_numbers = count(1)

        def signal_and_call(*arguments):
            if next(call_numbers) == self.call_number:
                os.kill(os.getpid(), self.signal_number)
            return function(*arguments)

        setattr(self.owner, self.function_name, signal_and_call)


KILLS = [
    Kill(Trainer, "train_step", 2, signal.SIGKILL),  # Before the first checkpoint.
    Kill(Trainer, "train_step", 4, signal.SIGKILL),  # Between checkpoints.
    Kill(tensors, "save_file", 4, signal.SIGKILL),  # Halfway through writing a checkpoint.
    Kill(Trainer, "train_step", 3, signal.SIGTERM),
    Kill(loop, "save_model", 1, signal.SIGKILL),  # While saving the final model.
]


def train_in_child_process(dataset, settings, kill=None):
    """Train in a forked process, and return its exit code."""
    child_pid = os.fork()
    if child_pid:
        _, status = os.waitpid(child_pid, 0)
        return os.waitstatus_to_exitcode(status)
    torch.set_num_threads(2)
    if kill:
        kill.install()
    try:
        loop.train(dataset, settings)
    except SystemExit as stop:
        os._exit(stop.code)
    os._exit(0)


def summarize(run):
    return {
        "weights": hashlib.sha256((run.model / "model.safetensors").read_bytes()).hexdigest(),
        "losses": [metrics.loss for metrics in run.metrics()],
    }


def compare_runs(dataset, settings):
    run = Run.of(dataset, settings)
    train_in_child_process(dataset, settings)
    uninterrupted = summarize(run)
    shutil.rmtree(run.path)

    exit_codes_and_steps = []
    for kill in [*KILLS, None]:
        exit_code = train_in_child_process(dataset, settings, kill)
        exit_codes_and_steps.append((exit_code, run.record.steps_done))
    return {"uninterrupted": uninterrupted, "interrupted": summarize(run), "exit_codes_and_steps": exit_codes_and_steps}


if __name__ == "__main__":
    for address, fields in json.loads(sys.argv[1]):
        print(json.dumps(compare_runs(goldline.open(address), TrainSettings.from_fields(fields))), flush=True)
