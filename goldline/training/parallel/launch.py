"""Start a training's processes on this machine, pass on what they report, and stop them all if one fails."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import TypeAlias

from goldline.cores import available_cores
from goldline.errors import TransientError
from goldline.progress import Advance, Progress
from goldline.schemas.manifest import Manifest
from goldline.schemas.run import StepMetrics
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import DatasetFolder
from goldline.store.runs import Run
from goldline.training.devices import choose_device, count_gpus
from goldline.training.distributed import get_world_size
from goldline.training.parallel import strategy
from goldline.training.signals import on_sigterm

WORKER_COMMAND = [sys.executable, "-P", "-m", "goldline.training.parallel.worker"]
_STOP_SECONDS = 5
"""How long an interrupted process gets to release the run's lock, before it is killed."""
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Job:
    """What each process is sent when it starts."""

    dataset_folder: DatasetFolder
    manifest: Manifest
    settings: TrainSettings
    resume_from: Run | None
    init_method: str
    """The address at which the processes find each other."""


@dataclass(frozen=True)
class Message:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class BarOpened:
    title: str
    total: int


@dataclass(frozen=True)
class BarAdvanced:
    done: int
    status: str


@dataclass(frozen=True)
class BarClosed:
    pass


Event: TypeAlias = Message | BarOpened | BarAdvanced | BarClosed | StepMetrics | Run | BaseException
"""What a process reports. Its last event is the finished run, or the exception that ended it."""


def should_launch(settings: TrainSettings, progress: Progress) -> bool:
    """Return whether this process must start others to train in. Raises if `train.processes` can't be followed."""
    strategy.check_processes(settings)
    if get_world_size() > 1:
        return False
    if settings.processes is None and (gpu_count := count_gpus(choose_device(settings.device))) > 1:
        progress.log(f"Training on one of {gpu_count} GPUs. To use them all, set `train.processes` to {gpu_count}.")
    return (settings.processes or 1) > 1


def launch(
    dataset: Dataset,
    settings: TrainSettings,
    progress: Progress,
    resume_from: Run | None,
    on_step: Callable[[StepMetrics], None] | None,
) -> Run:
    """Train in `settings.processes` new processes, and return the run or raise the error that stopped it.

    SIGTERM is passed on, so the processes save a checkpoint first. None of them outlives this call or this process.
    """
    assert settings.processes
    workers: list[_Worker] = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as bars:
        job = Job(dataset.home, dataset.manifest, settings, resume_from, f"file://{Path(folder, 'rendezvous')}")
        try:
            for rank in range(settings.processes):
                workers.append(_Worker(rank, settings.processes))
            with on_sigterm(lambda: _send_signal(workers, signal.SIGTERM)):
                for worker in workers:
                    with suppress(ConnectionError):  # `receive` reports a process that has died.
                        worker.connection.send(job)
                return _follow(workers, _Reporter(progress, on_step, bars))
        except BaseException:
            _send_signal(workers, signal.SIGINT)
            raise
        finally:
            _reap(workers)


class _Worker:
    """One rank's process, and the connection to it."""

    def __init__(self, rank: int, count: int) -> None:
        self.rank = rank
        self.connection, child_end = Pipe()
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        defaults = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        defaults["OMP_NUM_THREADS"] = str(max(available_cores() // count, 1))
        environment = defaults | os.environ | {"WORLD_SIZE": str(count), "RANK": str(rank), "LOCAL_RANK": str(rank)}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with child_end:
            self.process = subprocess.Popen(
                [*WORKER_COMMAND, str(child_end.fileno())],
                env=environment,
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is kept for the command's result.
                start_new_session=True,  # Ctrl-C then reaches only this process, which stops the others.
            )

    def receive(self) -> Event:
        """Return the process's next event or, if it has ended without a last one, an exception that says how."""
        try:
            event: Event = self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.process.wait()
        else:
            return event
        if code == -signal.SIGTERM:
            return SystemExit(128 + signal.SIGTERM)
        cause = f"exited with code {code}" if code >= 0 else f"was stopped by signal {-code}"
        if code == -signal.SIGKILL:
            cause = "was killed, perhaps because the machine ran out of memory"
        return TransientError(f"The training process of rank {self.rank} {cause}. Run again to resume.")


class _Reporter:
    """Shows the main process's events in this process."""

    def __init__(self, progress: Progress, on_step: Callable[[StepMetrics], None] | None, bars: ExitStack) -> None:
        self._progress = progress
        self._on_step = on_step
        self._bars = bars
        self._open_bars: list[tuple[ExitStack, Advance]] = []

    def show(self, event: Event) -> None:
        match event:
            case Message(text, is_warning):
                (self._progress.warn if is_warning else self._progress.log)(text)
            case BarOpened(title, total):
                bar = self._bars.enter_context(ExitStack())
                self._open_bars.append((bar, bar.enter_context(self._progress.bar(title, total))))
            case BarAdvanced(done, status):
                _, advance = self._open_bars[-1]
                advance(done, status)
            case BarClosed():
                bar, _ = self._open_bars.pop()
                bar.close()
            case StepMetrics() if self._on_step:
                self._on_step(event)


def _follow(workers: list[_Worker], reporter: _Reporter) -> Run:
    """Show the events until every process has finished, or one has failed."""
    running: dict[Connection, _Worker] = {worker.connection: worker for worker in workers}
    runs: list[Run] = []
    errors: list[BaseException] = []
    while running:
        ready = wait(list(running), _POLL_SECONDS)
        if errors and not ready:
            break
        for worker in [worker for connection, worker in running.items() if connection in ready]:
            event = worker.receive()
            if isinstance(event, Run):
                runs.append(event)
            elif isinstance(event, BaseException):
                errors.append(event)
            else:
                reporter.show(event)
                continue
            del running[worker.connection]
    if errors:
        # One rank's failure makes the others' collectives fail with a RuntimeError, which says nothing of the cause.
        raise min(errors, key=lambda error: type(error) is RuntimeError)
    return runs[0]


def _send_signal(workers: list[_Worker], signal_number: int) -> None:
    for worker in workers:
        worker.process.send_signal(signal_number)


def _reap(workers: list[_Worker]) -> None:
    """Wait briefly for the processes to end, and kill those that don't, such as one that waits in a collective."""
    deadline = time.monotonic() + _STOP_SECONDS
    try:
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(deadline - time.monotonic(), 0))
    finally:
        _send_signal(workers, signal.SIGKILL)
        for worker in workers:
            worker.process.wait()
            worker.connection.close()
