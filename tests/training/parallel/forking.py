"""Starts `launch`'s workers by forking a server that has imported torch, which saves seconds for each process."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from goldline.training.parallel import worker

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [__name__, "peft", "torch.utils.tensorboard", "transformers.models.llama.modeling_llama"]
)


class ForkedWorker:
    """Takes the place of `subprocess.Popen`. `prepare` is called in the new process with its rank, to add a fault."""

    def __init__(self, command, env, pass_fds, prepare=None, **options):
        with Connection(os.dup(pass_fds[0])) as connection:
            self.process = CONTEXT.Process(target=run_worker, args=(connection, env, prepare))
            self.process.start()

    def wait(self, timeout=None):
        self.process.join(timeout)
        if self.process.exitcode is None:
            raise subprocess.TimeoutExpired("worker", timeout)
        return self.process.exitcode

    def send_signal(self, signal_number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal_number)


def run_worker(connection, environment, prepare):
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    if prepare:
        prepare(int(environment["RANK"]))
    sys.argv[1:] = [str(os.dup(connection.fileno()))]
    worker.main()
