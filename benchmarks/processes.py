"""Timing whole processes."""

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
class Measured:
    seconds: float
    bytes: int
    """The peak resident memory of the process and its children together."""
    output: str


def in_turns(*rivals: list[Command]) -> list[float]:
    """The median seconds that each rival's commands take, one after the other."""

    def seconds(commands: list[Command]) -> float:
        began = time.perf_counter()
        for command in commands:
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    rounds = [list(map(seconds, rivals)) for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def measure(command: Command) -> Measured:
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Measured(time.perf_counter() - began, peak, output.read())
