"""Format the comparison of two dataset versions, or of two runs, for `goldline diff`."""

from statistics import fmean

from goldline.cli.summaries import format_evaluation, format_table
from goldline.commands.diff import VersionDiff
from goldline.commands.run_diff.command import Curve, RunDiff
from goldline.errors import format_count
from goldline.escaping import escape_control_characters
from goldline.schemas.evaluations.paired import PairedTest

_MAX_REASON_CHARACTERS = 200
_CHANGES_OF_FATE = ("moved", "newly_dropped", "restored")
_CURVE_COLUMNS = 5
_SMALLEST_P_VALUE = 1e-4


def format_version_diff(result: VersionDiff) -> str:
    heading = f"From {result.before} to {result.after}"
    sections = [heading if any(result.counts.values()) else f"{heading}: no row differs."]
    if result.settings:
        sections.append(
            "Settings:\n" + format_table((key, f"{old} -> {new}") for key, (old, new) in result.settings.items())
        )
    sections += [_format_change(result, change) for change, count in result.counts.items() if count]
    return "\n\n".join(sections)


def _format_change(result: VersionDiff, change: str) -> str:
    """Format the count of one type of change, and a table of the rows that are listed for it."""
    total = result.counts[change]
    title = f"{total:,} {change.replace('_', ' ')}"
    if reasons := result.reasons.get(change):
        title += " (dropped: " + ", ".join(f"{count:,} {reason}" for reason, count in reasons.items()) + ")"
    if change == "crossed":
        title += " between train and a held-out split, by content"
    listed = [row for row in result.rows if row["change"] == change]
    # The line of a changed row shows its old and new split already.
    shown_as_changed = {(row["source"], row["row_id"]) for row in result.rows if row["change"] == "changed"}
    skipped = shown_as_changed if change in _CHANGES_OF_FATE else set()
    rows = [_format_changed_row(row) for row in listed if (row["source"], row["row_id"]) not in skipped]
    if len(rows) < len(listed):
        title += f", with {len(listed) - len(rows):,} listed as changed"
    if 0 < len(listed) < total:
        rows.append((f"and {total - len(listed):,} more", "", ""))
    return f"{title}\n{format_table(rows)}".rstrip()


def _format_changed_row(row: dict[str, str | None]) -> tuple[str, str, str]:
    """Return a row's name, its old and new split, and the reason if it is now dropped."""
    splits = " -> ".join(split for split in (row["before"], row["after"]) if split)
    reason = " ".join(f"{row['reason']}: {row['detail']}".split()) if row["reason"] else ""
    return f"{row['source']}:{row['row_id']}", splits, reason[:_MAX_REASON_CHARACTERS]


def format_run_diff(result: RunDiff) -> str:
    changes = [(key, f"{_format_value(old)} -> {_format_value(new)}") for key, (old, new) in result.settings.items()]
    sections = [
        f"Before: {result.before}\nAfter:  {result.after}",
        f"Settings:\n{format_table(changes)}" if changes else "No setting differs.",
    ]
    if result.curves:
        sections.append(f"Curves, as the mean over each range of steps:\n{_format_curves(result.curves)}")
    if result.scores:
        sections.append(_format_scores(result))
    else:
        for label, evaluation in zip(("Before", "After"), result.evaluations, strict=True):
            if evaluation:
                sections.append(f"{label}, on its own rows and so not paired. {format_evaluation(evaluation)}")
    return escape_control_characters("\n\n".join([*sections, *result.notes]))


def _format_value(value: object) -> str:
    return "unset" if value is None else str(value)


def _format_curves(curves: dict[str, tuple[Curve, Curve]]) -> str:
    last_step = max(step for pair in curves.values() for curve in pair for step, _ in curve)
    width = -(-last_step // _CURVE_COLUMNS)
    ranges = [range(start, min(start + width, last_step + 1)) for start in range(1, last_step + 1, width)]
    rows = [["", "", *(f"{steps[0]:,}-{steps[-1]:,}" if len(steps) > 1 else f"{steps[0]:,}" for steps in ranges)]]
    for name, (before, after) in curves.items():
        for labels, curve in (((name, "before"), before), (("", "after"), after)):
            groups = [[value for step, value in curve if step in steps] for steps in ranges]
            rows.append([*labels, *(f"{fmean(values):.4g}" if values else "" for values in groups)])
    return format_table(rows)


def _format_scores(result: RunDiff) -> str:
    counts = result.counts
    heading = ("score", "rows", "before", "after", "difference", "95% interval", "p-value")
    rows = [(name, *_format_test(test)) for name, test in result.scores.items()]
    lines = [f"Final models on the {format_count(counts['shared'], 'row')} that both were scored on:"]
    lines.append(format_table([heading, *rows]))
    if counts["only_before"] or counts["only_after"]:
        lines.append(
            f"  Left out, because only one run was scored on them: {counts['only_before']:,} before, "
            f"{counts['only_after']:,} after."
        )
    return "\n".join(lines)


def _format_test(test: PairedTest) -> tuple[object, ...]:
    spec = ".1%" if test.test == "mcnemar" else ".4f"
    cells = (test.rows, f"{test.before:{spec}}", f"{test.after:{spec}}", f"{test.difference:+{spec}}")
    if test.p_value is None:
        return (*cells, "too few rows", "")
    p_value = f"{test.p_value:.2g}" if test.p_value >= _SMALLEST_P_VALUE else f"below {_SMALLEST_P_VALUE}"
    return (*cells, f"{test.low:+{spec}} to {test.high:+{spec}}", p_value)
