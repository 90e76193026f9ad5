"""Run `goldline train --dry-run`, and print its report."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from typer import Exit

from goldline.cli.summaries import format_table
from goldline.cli.terminal import out, print_json
from goldline.config.load import LoadedRecipe
from goldline.training.memory.gpus import GIB, parse_gpu

if TYPE_CHECKING:
    from goldline.commands.dry_run import DryRunReport
    from goldline.training.memory.remedies import Remedy

_PART_LABELS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "reference": "reference model",
    "copies": "temporary copies",
    "activations": "activations",
    "logits": "logits",
    "kv_cache": "KV cache",
}


def print_dry_run(
    loaded: LoadedRecipe,
    gpu_name: str | None,
    gpu_count: int | None,
    dataset: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Print the estimate, and exit with status 1 if the recipe doesn't fit."""
    gpu = None if gpu_name is None else parse_gpu(gpu_name)
    from goldline.commands.dry_run import dry_run

    report = dry_run(loaded, gpu, gpu_count, dataset, store)
    if as_json:
        result = asdict(report)
        for fields, phase in zip(result["phases"], report.phases, strict=True):
            fields["memory"] = {part: round(size) for part, size in fields["memory"].items()}
            fields["peak_bytes"] = phase.memory.total
        print_json(result)
    else:
        paragraphs = [_format_setup(report), _format_phases(report), *_format_conclusion(report), *report.notes]
        out.print("\n\n".join(paragraphs))
    if not report.fits:
        raise Exit(1)


def _format_setup(report: DryRunReport) -> str:
    training = next(phase for phase in report.phases if phase.name == "training")
    hardware = f"{report.gpu_count} × {report.gpu.name}"
    if training.distributed:
        hardware += f" with {training.distributed.upper()}"
    tokens = training.micro_batch_tokens or 0
    precision = "bfloat16" if report.gpu.bfloat16 else "float32"
    rows = [
        (
            "Model:",
            f"{report.parameters:,} parameters, of which {report.objective} trains {report.trained_parameters:,}",
        ),
        ("GPUs:", f"{hardware}, in {precision}"),
        ("Longest sequence:", f"{report.longest_sequence:,} tokens"),
        ("Micro-batch:", f"up to {tokens:,} tokens{', or one longer row' if tokens < report.longest_sequence else ''}"),
    ]
    return format_table(rows, "")


def _format_phases(report: DryRunReport) -> str:
    def format_row(label: str, cells: Sequence[str]) -> list[str]:
        return [label, *(cell.rjust(len(phase.name)) for cell, phase in zip(cells, report.phases, strict=True))]

    rows = [format_row("", [phase.name for phase in report.phases])]
    for part, label in _PART_LABELS.items():
        sizes = [getattr(phase.memory, part) for phase in report.phases]
        if any(sizes):
            rows.append(format_row(label, [f"{size / GIB:,.1f}" if size else "" for size in sizes]))
    rows.append(format_row("total", [f"{phase.memory.total / GIB:,.1f}" for phase in report.phases]))
    rows.append(format_row("fits", ["yes" if phase.fits else "no" for phase in report.phases]))
    return f"Estimated GiB on each GPU, at the peak of each phase:\n{format_table(rows)}"


def _format_conclusion(report: DryRunReport) -> list[str]:
    peak = max(phase.memory.total for phase in report.phases)
    outcome = "fits" if report.fits else "doesn't fit"
    paragraphs = [
        f"The recipe {outcome}. It needs {peak / GIB:,.1f} GiB, and tensors can use {report.usable_bytes / GIB:,.1f} "
        f"of each GPU's {report.gpu.memory_bytes / GIB:,.1f}."
    ]
    too_large = {phase.name for phase in report.phases if not phase.fits}
    if too_large - {"evaluation"}:
        advice = "Choose a smaller model, or a GPU with more memory."
        paragraphs.append(_format_remedies("Training", report.training_remedies, report.gpu_count, advice))
    if "evaluation" in too_large:
        advice = "It uses one GPU, so score the run on a larger one, or with `goldline evaluate RUN --device cpu`."
        paragraphs.append(_format_remedies("Evaluation", report.evaluation_remedies, report.gpu_count, advice))
    return paragraphs


def _format_remedies(subject: str, remedies: Sequence[Remedy], gpu_count: int, advice: str) -> str:
    if not remedies:
        return f"{subject} doesn't fit with any setting that was tried. {advice}"
    lines = []
    for remedy in remedies:
        options = [f"--gpu-count {remedy.gpu_count}"] if remedy.gpu_count != gpu_count else []
        for key, value in remedy.changes.items():
            options.append(f"--set {shlex.quote(f'{key}={value if isinstance(value, str) else json.dumps(value)}')}")
        lines.append(f"  {' '.join(options)}")
    return "\n".join([f"{subject} fits with {'any one of these lines' if len(lines) > 1 else 'this'}:", *lines])
