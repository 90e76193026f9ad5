"""Format the comparison of two runs for the terminal."""

from statistics import fmean

from goldline.cli.summaries import format_evaluation, format_table
from goldline.commands.run_diff.command import Curve, RunDiff
from goldline.errors import format_count
from goldline.escaping import escape_control_characters
from goldline.schemas.evaluations.paired import PairedTest

_CURVE_COLUMNS = 5
_SMALLEST_P_VALUE = 1e-4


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
