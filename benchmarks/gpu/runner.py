"""Run checks in a worker process, which is replaced if a check raises, crashes or hangs.

A new process is the only sure way to go on after an error in CUDA.
"""

import json
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from benchmarks.gpu.context import CheckContext, Finding
from goldline.progress import SILENT, WarningRecorder
from goldline.training import devices

PASSING_STATUSES = ("ok", "measured", "skipped")
PROCESSES = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[CheckContext], Finding]
    max_seconds: float = 90


def run_checks(checks: Sequence[Check], device: torch.device, results_path: Path, seconds: float) -> bool:
    """Run the checks until `seconds` have passed, and return whether all of them passed.

    Each result is printed, and added to `results_path` as a line of JSON, as soon as it is known.
    """
    deadline = time.monotonic() + seconds
    passed, worker = True, _Worker()
    with tempfile.TemporaryDirectory() as folder:
        try:
            for number, check in enumerate(checks):
                started = time.monotonic()
                if started < deadline:
                    limit = min(check.max_seconds, deadline - started)
                    finding = worker.run(check, device, Path(folder, str(number)), limit)
                else:
                    finding = Finding("NOT RUN", "there was no time left; run it with --only", {})
                elapsed = round(time.monotonic() - started, 1)
                print(f"{finding.status:8} {check.name} ({elapsed:.0f} s): {finding.summary}", flush=True)
                with results_path.open("a") as results:
                    results.write(json.dumps({"check": check.name, **asdict(finding), "seconds": elapsed}) + "\n")
                passed &= finding.status in PASSING_STATUSES
        finally:
            worker.stop()
    return passed


class _Worker:
    """A process that runs one check after another. It is started when it is first needed, and again after `stop`."""

    def __init__(self) -> None:
        self._process: multiprocessing.process.BaseProcess | None = None

    def run(self, check: Check, device: torch.device, folder: Path, seconds: float) -> Finding:
        if self._process is None:
            self._connection, worker_end = PROCESSES.Pipe()
            self._process = PROCESSES.Process(target=_serve, args=(worker_end,))
            self._process.start()
            worker_end.close()
        try:
            self._connection.send((check, device, folder))
            if self._connection.poll(seconds):
                finding: Finding = self._connection.recv()
            else:
                finding = Finding("ERROR", f"it was stopped after {seconds:.0f} s", {})
        except (EOFError, ConnectionError):
            self._process.join(5)
            finding = Finding("ERROR", f"its process ended with status {self._process.exitcode}", {})
        if finding.status == "ERROR":
            self.stop()
        return finding

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None


def _serve(connection: Connection) -> None:
    while True:
        connection.send(run_check(*connection.recv()))


def run_check(check: Check, device: torch.device, folder: Path) -> Finding:
    """Run one check in this process. It is wrong if it gives a warning, as a fast path that can't be used does."""
    progress = WarningRecorder(SILENT)
    try:
        torch.compiler.reset()
        devices.release_memory()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        finding = check.run(CheckContext(device, folder, progress))
    except Exception as error:
        traceback.print_exc()
        finding = Finding("ERROR", " ".join(f"{type(error).__name__}: {error}".split())[:500], {})
    if not progress.warnings:
        return finding
    status = "ERROR" if finding.status == "ERROR" else "WRONG"
    return replace(finding, status=status, summary=f"{finding.summary}. {' '.join(progress.warnings)}")
