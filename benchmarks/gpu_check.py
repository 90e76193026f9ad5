"""Check every objective and fast path on CUDA, and measure their speed beside plain transformers.

    python -m benchmarks.gpu_check [cuda|cpu] [--only WORD ...] [--results FILE] [--minutes 8]

It needs only the training libraries, and no network. It goes on after a failure, and then exits with 1. With `cpu`, the
CPU imitates a GPU and every size is tiny, which shows that the checks run but measures nothing.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.gpu import fast_paths, objectives, speed
from benchmarks.gpu.runner import Check, run_checks
from goldline.errors import InputError
from goldline.schemas.objectives import OBJECTIVES
from goldline.schemas.train import LoraSettings
from goldline.training.devices import choose_device, describe_device

RESULTS_PATH = Path("gpu-check.jsonl")
MINUTES = 8
_START_AND_EXIT_SECONDS = 30

CHECKS = [
    Check("packed rows", fast_paths.check_packed_rows),
    Check("shared prompts", fast_paths.check_shared_prompts),
    Check("compiled loss", fast_paths.check_compiled_loss),
    Check("static KV cache", fast_paths.check_static_cache),
    Check("halving on out of memory", fast_paths.check_halving),
    Check("default micro-batch", fast_paths.check_default_size),
    Check("speed of sampling", speed.measure_sampling),
    Check("speed of sft", speed.measure_sft),
    Check("speed of pretrain", speed.measure_pretraining, max_seconds=210),
    *(Check(name, partial(objectives.check_objective, objective=name)) for name in OBJECTIVES),
    *(
        Check(f"{name} with LoRA", partial(objectives.check_objective, objective=name, lora=LoraSettings()))
        for name, spec in OBJECTIVES.items()
        if not spec.uses_encoder
    ),
    Check("sft with NF4", objectives.check_nf4),
    Check("sft with Muon", partial(objectives.check_objective, objective="sft", optimizer="muon")),
    Check("DDP on two processes", partial(objectives.check_two_processes, strategy="ddp")),
    Check("FSDP on two processes", partial(objectives.check_two_processes, strategy="fsdp")),
    Check(
        "pretrain with FSDP on two processes",
        partial(objectives.check_two_processes, strategy="fsdp", objective="pretrain"),
    ),
]


def main(
    device: str = "cuda", only: Sequence[str] = (), results_path: Path = RESULTS_PATH, minutes: float = MINUTES
) -> bool:
    """Run the checks whose names contain a word in `only`, or else all of them, and return whether they passed."""
    for word in only:
        if not any(word.lower() in check.name.lower() for check in CHECKS):
            names = ", ".join(check.name for check in CHECKS)
            raise InputError(f'No check has "{word}" in its name. The checks are: {names}.')
    checks = [check for check in CHECKS if not only or any(word.lower() in check.name.lower() for word in only)]
    chosen_device = choose_device(device)
    card = describe_device(chosen_device)
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    results_path.write_text(json.dumps({"device": card, **versions}) + "\n")
    print(f"{card}, torch {torch.__version__}. The results are also written to {results_path}.", flush=True)
    return run_checks(checks, chosen_device, results_path, 60 * minutes - _START_AND_EXIT_SECONDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", nargs="?", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", default=(), metavar="WORD", help="run the checks with one in their name")
    parser.add_argument("--results", dest="results_path", type=Path, default=RESULTS_PATH, metavar="FILE")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the time limit for all the checks")
    try:
        sys.exit(0 if main(**vars(parser.parse_args())) else 1)
    except (InputError, OSError) as error:
        sys.exit(str(error))
