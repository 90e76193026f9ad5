"""Trains unbroken, then again with kills on the way, each sitting in a process of its own. Prints what came of both."""

import hashlib
import json
import os
import shutil
import signal
import sys
from itertools import count

import peft  # noqa: F401 (imported once, not in each sitting)
import torch

import goldline
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import checkpoints, loop, steps

ENDS = [
    (steps, "take_step", 2, signal.SIGKILL),
    (steps, "take_step", 4, signal.SIGKILL),
    (checkpoints, "save_file", 4, signal.SIGKILL),
    (steps, "take_step", 3, signal.SIGTERM),
    (loop, "save_model", 1, signal.SIGKILL),
]
"""At which call of which function a sitting gets which signal."""


def sit(dataset, settings, end=None):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    torch.set_num_threads(2)
    if end:
        module, name, nth, number = end
        calls, function = count(1), getattr(module, name)
        setattr(module, name, lambda *given: (next(calls) == nth and os.kill(os.getpid(), number)) or function(*given))
    try:
        loop.train(dataset, settings)
    except SystemExit as stop:
        os._exit(stop.code)
    os._exit(0)


def outcome(run):
    return [
        hashlib.sha256((run.model / "model.safetensors").read_bytes()).hexdigest(),
        [line.loss for line in run.metrics()],
    ]


for address, fields in json.loads(sys.argv[1]):
    dataset, settings = goldline.open(address), TrainSettings.from_fields(fields)
    run = Run.of(dataset, settings)
    sit(dataset, settings)
    unbroken = outcome(run)
    shutil.rmtree(run.path)
    stops = [(sit(dataset, settings, end), run.record.steps_done) for end in [*ENDS, None]]
    print(json.dumps({"unbroken": unbroken, "broken": outcome(run), "stops": stops}), flush=True)
