"""Datasets, runs and findings as text for a person."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from goldline.gold.findings import MEANINGS
from goldline.locations.protocol import Location
from goldline.schemas.evaluations import MOMENTS, AnyEvaluation, Evaluation, describe_sample
from goldline.schemas.manifest import FATES, Manifest
from goldline.schemas.reasons import NOTES, REASONS
from goldline.schemas.run import RunRecord


def aligned(rows: Iterable[Sequence[object]], prefix: str = "  ") -> str:
    """Columns, with whole numbers to the right."""
    table = list(rows)
    cells = [[f"{cell:,}" if type(cell) is int else str(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            text.rjust(width) if type(cell) is int else text.ljust(width)
            for cell, text, width in zip(row, texts, widths, strict=True)
        )
        for row, texts in zip(table, cells, strict=True)
    )
    return "\n".join(prefix + line.rstrip() for line in lines)


def build_json(manifest: Manifest) -> dict[str, object]:
    rows = {key: manifest.rows[key] for key in ("read", *FATES)}
    return {
        "name": manifest.name,
        "version": manifest.version,
        "rows": rows,
        "reasons": _largest_first(manifest.reasons),
    }


def dataset_text(manifest: Manifest) -> str:
    counts = ", ".join(f"{manifest.rows[fate]:,} {fate}" for fate in FATES)
    parts = [f"{manifest.name}@{manifest.version}\n{manifest.rows['read']:,} records read: {counts}"]
    for title, found, meanings in (
        ("Dropped", manifest.reasons, {**MEANINGS, **REASONS}),
        ("Kept, with a note", manifest.notes, NOTES),
    ):
        if found:
            lines = aligned((count, name, meanings.get(name, "")) for name, count in _largest_first(found).items())
            parts.append(f"{title}:\n{lines}")
    return "\n\n".join(parts)


def run_text(record: RunRecord) -> str:
    steps = f"{record.steps_done:,}" + ("" if record.finished else f" of {record.settings.steps:,}")
    model = "from scratch" if record.settings.from_scratch else f"from {record.settings.model}"
    model += f", after {first.steps:,} steps of sft" if (first := record.settings.sft_first) else ""
    speed = f"{record.seconds:,.0f} s on {record.device}, {record.tokens_per_second:,.0f} tokens/s"
    return f"Trained {record.parameters:,} parameters {model}: {steps} steps in {speed}"


def evaluation_text(evaluation: AnyEvaluation) -> str:
    if not isinstance(evaluation, Evaluation):
        heading, *rows = evaluation.lines()
        measured = any(cell for row in rows for cell in row[1:])
        return evaluation.caption() + (f":\n{aligned([heading, *rows])}" if measured else ".")
    title = f"Execution accuracy on {describe_sample(evaluation)} records:"
    moments = [(moment, getattr(evaluation, moment)) for moment in MOMENTS]
    lines = [title, aligned(evaluation.lines())]
    if evaluation.unscorable:
        lines.append(f"  Not scored, for want of a database or of gold that runs: {evaluation.unscorable:,}.")
    if any(scores.cut_off for _, scores in moments):
        cut = ", ".join(f"{scores.cut_off:,} {name}" for name, scores in moments)
        lines.append(f"  Answers cut off, at {evaluation.max_new_tokens:,} tokens or the context's end: {cut}.")
    return "\n".join(lines)


def prediction_text(record: Mapping[str, Any]) -> str:
    if "answers" not in record:
        return str(record.get("sql", record["reply"]) or "")
    answers = (record["answers"] or {}).items()
    return "; ".join(f"{name}: {one['label']} ({one['probabilities'][one['label']]:.0%})" for name, one in answers)


def prediction_warning(record: Mapping[str, Any]) -> str | None:
    if record.get("shortened"):
        return "the state was shortened to fit the context"
    return "the answer was cut off" if record.get("cut_off") and "sql" in record else None


def finding_text(finding: Mapping[str, Any]) -> str:
    parts = [f"{finding['check']} ({finding['verdict']}): {finding['detail']}"]
    for shown in json.loads(finding["shows"]):
        rows = aligned([shown["columns"], *shown["rows"]], "    ")
        parts.append(f"  {shown['title']}, {shown['total']:,} row{'s' * (shown['total'] != 1)}:\n{rows}")
    if finding["proof"]:
        parts.append(f"  Proof, for sqlite3:\n{indent(finding['proof'], '    ')}")
    if finding["suggestion"]:
        parts.append(f"  Suggested repair:\n    {finding['suggestion']}")
    return "\n".join(parts)


def _largest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def nearby(at: Location) -> str:
    """From the working folder, if it lies below it."""
    return str(at.local.relative_to(Path.cwd()) if not at.remote and at.local.is_relative_to(Path.cwd()) else at)
