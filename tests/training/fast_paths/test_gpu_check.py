"""`make gpu-check` runs every check, goes on after a failure, and keeps to its time."""

import json
import multiprocessing
import os
import time

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.gpu import runner
from benchmarks.gpu.context import judge
from benchmarks.gpu.runner import Check, run_check, run_checks

CPU = torch.device("cpu")
# Starting two processes is slow, and tests/training/parallel covers it.
ONE_PROCESS_CHECKS = [check for check in gpu_check.CHECKS if "two processes" not in check.name]


@pytest.mark.slow
@pytest.mark.parametrize("check", ONE_PROCESS_CHECKS, ids=lambda check: check.name)
def test_a_check_passes_on_an_imitated_gpu(check, tmp_path):
    finding = run_check(check, CPU, tmp_path)
    assert finding.status == ("measured" if "speed" in check.name else "ok"), finding.summary


def succeed(context):
    return judge(True, "fine")


def fail(context):
    raise RuntimeError("an illegal memory access")


def crash(context):
    os._exit(3)


def hang(context):
    time.sleep(600)


def warn(context):
    context.progress.warn("The fast path can't be used.")
    return succeed(context)


def test_later_checks_run_after_an_error_a_crash_a_hang_and_a_warning_until_the_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "PROCESSES", multiprocessing.get_context("fork"))
    path = tmp_path / "results.jsonl"
    checks = [Check("a", fail), Check("b", crash), Check("c", hang, 1), Check("d", warn), Check("e", succeed)]
    assert not run_checks(checks, CPU, path, seconds=300)
    assert not run_checks([Check("f", hang), Check("g", succeed)], CPU, path, seconds=1)
    results = [json.loads(line) for line in path.read_text().splitlines()]
    assert [result["status"] for result in results] == ["ERROR", "ERROR", "ERROR", "WRONG", "ok", "ERROR", "NOT RUN"]
    assert "illegal memory access" in results[0]["summary"]
    assert "status 3" in results[1]["summary"]
