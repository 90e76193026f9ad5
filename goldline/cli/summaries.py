"""Format datasets, training runs, evaluations and findings for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from goldline.errors import format_count
from goldline.escaping import escape_control_characters
from goldline.locations.protocol import Location
from goldline.schemas.cleaning_summary import StepSummary
from goldline.schemas.evaluations import MODEL_STAGES, AnyEvaluation, SqlEvaluation
from goldline.schemas.findings import MEANINGS
from goldline.schemas.manifest import FATES, Manifest
from goldline.schemas.reasons import NOTES, REASONS
from goldline.schemas.run import RunRecord

_MAX_EXAMPLE_CHARACTERS = 160


def format_table(rows: Iterable[Sequence[object]], prefix: str = "  ") -> str:
    """Format rows as a table whose lines start with `prefix`. Integers are right-aligned, and the rest left-aligned."""
    table = list(rows)
    texts = [
        [f"{cell:,}" if type(cell) is int else escape_control_characters(str(cell)) for cell in row] for row in table
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    lines = []
    for row, row_texts in zip(table, texts, strict=True):
        padded = (
            text.rjust(width) if type(cell) is int else text.ljust(width)
            for cell, text, width in zip(row, row_texts, widths, strict=True)
        )
        lines.append(prefix + "  ".join(padded).rstrip())
    return "\n".join(lines)


def format_location(location: Location) -> str:
    """Format a location relative to the working directory if it is inside it, and in full otherwise."""
    if not location.remote and location.local.is_relative_to(Path.cwd()):
        return str(location.local.relative_to(Path.cwd()))
    return str(location)


def summarize_version(manifest: Manifest) -> dict[str, object]:
    """Return the summary of a dataset version that `--json` prints."""
    return {
        "name": manifest.name,
        "version": manifest.version,
        "rows": {key: manifest.rows[key] for key in ("read", *FATES)},
        "reasons": _sort_by_count(manifest.reasons),
    }


def format_dataset(manifest: Manifest, heading: str | None = None) -> str:
    """Describe a dataset version: how many rows each split has, and why rows were dropped."""
    counts = ", ".join(f"{manifest.rows[fate]:,} {fate}" for fate in FATES)
    heading = heading or f"{manifest.name}@{manifest.version}"
    sections = [f"{heading}\n{manifest.rows['read']:,} records read: {counts}"]
    if manifest.reasons:
        sections.append("Dropped:\n" + _format_counts(manifest.reasons, {**MEANINGS, **REASONS}))
    if manifest.notes:
        sections.append("Kept, with a note:\n" + _format_counts(manifest.notes, NOTES))
    return "\n\n".join(sections)


def format_cleaning(steps: Sequence[StepSummary], with_examples: bool = False) -> str:
    """Say how many rows each cleaning step dropped and changed, or return "" if there are no steps."""
    if not steps:
        return ""
    counts = [(step.name, step.rows, step.dropped, step.changed) for step in steps]
    lines = ["Cleaning:", format_table([("step", "rows", "dropped", "changed"), *counts])]
    for step in steps if with_examples else ():
        for key, rule in step.rules.items():
            if rule.examples:
                example, effect = rule.examples[0], "dropped" if rule.dropped else "changed"
                heading = f"{step.name}, {key}, {effect} {format_count(rule.dropped or rule.changed, 'row')}, such as"
                texts = [example.row_id, example.detail, example.after or example.before]
                excerpts = [[" ".join(text.split())[:_MAX_EXAMPLE_CHARACTERS]] for text in texts if text]
                lines.append(f"\n{heading}\n{format_table(excerpts)}")
    return "\n".join(lines)


def _format_counts(counts: Mapping[str, int], meanings: Mapping[str, str]) -> str:
    return format_table((count, name, meanings.get(name, "")) for name, count in _sort_by_count(counts).items())


def _sort_by_count(counts: Mapping[str, int]) -> dict[str, int]:
    """Order the entries from the largest count to the smallest, and by name where counts are equal."""
    return {name: counts[name] for name in sorted(counts, key=lambda name: (-counts[name], name))}


def format_run(record: RunRecord) -> str:
    """Describe a training run in one line."""
    settings = record.settings
    origin = "from scratch" if settings.from_scratch else f"from {settings.model}"
    if record.continued_from:
        origin = f"from the run {record.continued_from}"
    elif settings.sft_first:
        origin += f", after {settings.sft_first.steps:,} steps of sft"
    if record.lineage and len(record.lineage) > 1:
        origin += f", after training on {', '.join(record.lineage[:-1])}"
    steps = f"{record.steps_done:,}" if record.finished else f"{record.steps_done:,} of {settings.steps:,}"
    speed = f"{record.seconds:,.0f} s on {record.device}, {record.tokens_per_second:,.0f} tokens/s"
    return f"Trained {record.parameters:,} parameters {origin}: {steps} steps in {speed}"


def format_evaluation(evaluation: AnyEvaluation) -> str:
    """Format an evaluation of any kind of dataset as a captioned table, with its notes on rows seen in training."""
    return "\n  ".join([_format_scores(evaluation), *evaluation.describe_seen()])


def _format_scores(evaluation: AnyEvaluation) -> str:
    if isinstance(evaluation, SqlEvaluation):
        return _format_sql_evaluation(evaluation)
    heading, *rows = evaluation.format_table()
    has_scores = any(cell for row in rows for cell in row[1:])
    if not has_scores:
        return f"{evaluation.caption()}."
    return f"{evaluation.caption()}:\n{format_table([heading, *rows])}"


def _format_sql_evaluation(evaluation: SqlEvaluation) -> str:
    # The scores are too many to stand side by side.
    table = format_table(zip(*evaluation.format_table(), strict=True))
    lines = [f"{evaluation.describe_scores()}:", table]
    if evaluation.unscorable:
        lines.append(f"  Not scored, because the database is missing or the gold SQL fails: {evaluation.unscorable:,}.")
    cut_off = {stage: getattr(evaluation, stage).cut_off for stage in MODEL_STAGES}
    if any(cut_off.values()):
        counts = ", ".join(f"{count:,} {stage}" for stage, count in cut_off.items())
        lines.append(
            f"  Answers cut off at {evaluation.max_new_tokens:,} tokens or at the end of the context: {counts}."
        )
    return "\n".join(lines)
