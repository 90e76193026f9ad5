"""Measure the wall-clock time and peak memory of whole processes."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Command = list[str | Path]

GOLDLINE: Command = [sys.executable, "-m", "goldline"]
ROUNDS = 5


@dataclass(frozen=True)
class Measurement:
    """The time, memory and standard output of one command."""

    seconds: float
    bytes: int
    """The peak resident memory of the process and its children together."""
    output: str


def measure(command: Command) -> Measurement:
    """Run a command to its end, and sample its memory every 50 ms. Raise `CalledProcessError` if it fails."""
    start = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):  # A process may exit between being listed and being sampled.
                tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Measurement(time.perf_counter() - start, peak_bytes, output.read())


def time_alternately(*candidates: list[Command], rounds: int = ROUNDS) -> list[float]:
    """Return the median seconds that each candidate's list of commands takes.

    The candidates alternate for some rounds, so that a slow spell on the machine affects them all alike.
    """
    seconds = [[_time_commands(commands) for commands in candidates] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*seconds, strict=True)]


def _time_commands(commands: list[Command]) -> float:
    """Run the commands one after another, and return the total seconds."""
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start
