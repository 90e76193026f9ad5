"""The `score` command, which marks any system's predicted SQL without a recipe or Prefect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from goldline.cli.options import (
    Columns,
    Databases,
    Encoding,
    Json,
    MaxBytes,
    MaxRows,
    MaxSteps,
    Now,
    Questions,
    Quoted,
    RecordsKey,
    Sheet,
    Workers,
    check_output,
    parse_columns,
)
from goldline.cli.terminal import err, out, print_json, progress_bars
from goldline.errors import format_count
from goldline.gold.sandbox import Limits
from goldline.sources.readers.options import ReadOptions

if TYPE_CHECKING:
    from goldline.schemas.scores import ScoreResult


def score(
    questions: Questions,
    predictions: Annotated[
        list[Path],
        Argument(
            metavar="PREDICTIONS...",
            help="A file for each system: one query a line, BIRD's JSON, or records with id and sql or reply.",
        ),
    ],
    databases: Databases = None,
    now: Now = None,
    json: Json = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the scores and marks to this HTML file.")] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A verdict or check that makes a question unscorable. Repeatable. Default: unusable, undetermined.",
        ),
    ] = None,
    keep_with_suite: Annotated[
        bool, Option("--keep-with-suite", help="Also score tied, empty and zero golds that their suites can judge.")
    ] = False,
    column: Columns = None,
    max_steps: MaxSteps = Limits.steps,
    max_rows: MaxRows = Limits.rows,
    max_bytes: MaxBytes = Limits.bytes,
    workers: Workers = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Don't read or write cached verdicts and suites.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    quoted: Quoted = None,
    records_key: RecordsKey = None,
) -> None:
    """Score predicted SQL, and compare systems.

    A prediction is right if it gives the gold's answer on the real database and on a test suite of small generated
    ones. It is lucky if it passes only the first, and unscorable if the audit finds the gold broken or ambiguous.
    The scores that Spider's and BIRD's own scorers would give are shown too.
    """
    if report:
        check_output(report, [questions, *predictions])
    from goldline.commands.audit_options import make_options
    from goldline.commands.score import run_score
    from goldline.gold.engines.database import parse_places

    limits = Limits(max_steps, max_rows, max_bytes)
    read_options = ReadOptions(encoding, sheet, quoted, records_key)
    options = make_options(parse_columns(column or []), drop or None, limits, workers, not no_cache, read_options, now)
    places = parse_places(databases) if databases else []
    with progress_bars() as progress:
        result, audited = run_score(questions, predictions, places, options, keep_with_suite, progress)
    if json:
        print_json(result.to_dict())
    else:
        out.print(_format_result(result, audited["reason"].to_pylist()))
    if report:
        from goldline.report.scores import write_score_report

        write_score_report(questions.name, audited, result, report)
        err.print(f"Wrote {report}")
    elif not json:
        out.print("\nTo see the reason for each mark, and proofs of luck, add --report FILE.html or --json.")


def _format_result(result: ScoreResult, drop_reasons: Sequence[str | None]) -> str:
    from goldline.cli.summaries import format_table
    from goldline.report.scores import tabulate_comparisons, tabulate_difficulties, tabulate_scores

    summary = f"{format_count(len(drop_reasons), 'question')}: {drop_reasons.count(None):,} scored"
    if counts := Counter(filter(None, drop_reasons)):
        causes = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        summary += f", {counts.total():,} unscorable ({causes})"
    sections = [
        summary,
        f"Accuracy in percent, with 95% intervals:\n{format_table(tabulate_scores(result))}",
        f"Test-suite accuracy by difficulty:\n{format_table(tabulate_difficulties(result))}",
    ]
    if result.comparisons:
        sections.append(f"Each system against the next, by test suite:\n{format_table(tabulate_comparisons(result))}")
    return "\n\n".join(sections)
