"""The `audit` command, which checks gold SQL without a recipe or Prefect."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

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
from goldline.cores import available_cores
from goldline.engine.pool import ProcessPool
from goldline.errors import InputError, format_count, suggest
from goldline.gold.engines import MAX_SERVER_WORKERS
from goldline.gold.sandbox import Limits
from goldline.imports import paused_garbage_collection
from goldline.schemas.findings import CHECKS, MEANINGS, Verdict
from goldline.sources.readers.options import ReadOptions

if TYPE_CHECKING:
    from goldline.commands.audit import AuditResult

_FAILING_VERDICTS = [verdict.value for verdict in Verdict if verdict != Verdict.OK]
_MIN_BYTES_FOR_WORKERS = 20_000


def audit(
    questions: Questions,
    databases: Databases = None,
    now: Now = None,
    predictions: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A system's predictions. Give several, to find golds that they agree against."),
    ] = None,
    corrections: Annotated[
        Path | None,
        Option(metavar="FILE", help="Apply this file of corrections first. The report downloads one."),
    ] = None,
    json: Json = False,
    fail_on: Annotated[
        str | None,
        Option(metavar="VERDICT", help="Exit with status 1 if any question gets this verdict or a worse one."),
    ] = None,
    out_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="Write the questions that pass to this file, in the input's format."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A verdict or check whose questions --out omits. Repeatable. Default: unusable, undetermined.",
        ),
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the findings to this HTML file.")] = None,
    column: Columns = None,
    max_steps: MaxSteps = Limits.steps,
    max_rows: MaxRows = Limits.rows,
    max_bytes: MaxBytes = Limits.bytes,
    workers: Workers = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Don't read or write cached verdicts.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    quoted: Quoted = None,
    records_key: RecordsKey = None,
) -> None:
    """Find broken or ambiguous gold SQL in a file of questions.

    Gold SQL is the reference query that a model's answer is scored against. Each query is run and checked, and its
    question gets a verdict. From best to worst, these are ok, suspect (the gold is probably wrong), undetermined (it
    has more than one valid answer) and unusable (it fails, or returns nothing).
    """
    if fail_on is not None and fail_on not in _FAILING_VERDICTS:
        raise InputError(f'--fail-on can\'t be "{fail_on}". {suggest(fail_on, _FAILING_VERDICTS)}')
    for path in (out_path, report):
        if path:
            check_output(path, [questions, *(predictions or []), *([corrections] if corrections else [])])
    with _start_workers_for_server(questions, databases or [], workers) as pool:
        with paused_garbage_collection():
            from goldline.commands.audit import count_at_least, json_records, list_replacements, run_audit
            from goldline.commands.audit_options import make_options
            from goldline.gold.engines.database import parse_places
            from goldline.sources.rewrite import rewrite

        limits = Limits(max_steps, max_rows, max_bytes)
        read_options = ReadOptions(encoding, sheet, quoted, records_key)
        options = make_options(
            parse_columns(column or []), drop or None, limits, workers, not no_cache, read_options, now
        )
        places = parse_places(databases) if databases else []
        with progress_bars() as progress:
            result = run_audit(questions, predictions or None, places, options, progress, corrections, pool)

    if json:
        for record in json_records(result):
            print_json(record)
    else:
        out.print(_format_summary(result))
    if out_path:
        is_kept = result.questions["reason"].is_null().to_pylist()
        rewrite(questions.expanduser(), is_kept, out_path, read_options, list_replacements(result, options))
        err.print(f"Wrote {sum(is_kept):,} of {len(is_kept):,} questions to {out_path}")
    if report:
        from goldline.report.pages import write_audit_report

        write_audit_report(questions.name, result.questions, result.findings, report, result.corrections)
        err.print(f"Wrote {report}")
    if fail_on and (failures := count_at_least(result, Verdict(fail_on))):
        err.print(f"Questions that are {fail_on} or worse: {failures:,}.")
        raise Exit(1)


def _start_workers_for_server(
    questions: Path, databases: list[str], workers: int | None
) -> AbstractContextManager[ProcessPool | None]:
    """Start the workers for a server's questions at once, so that they import their libraries while this process does.

    They are worth it for all but a few questions, because each query waits for the server.
    """
    has_many = questions.is_file() and questions.stat().st_size > _MIN_BYTES_FOR_WORKERS
    if (
        not has_many
        or not databases
        or not all(place.startswith(("postgresql://", "postgres://")) for place in databases)
    ):
        return nullcontext()
    modules = ["goldline.gold.audit", "goldline.gold.engines.postgres.sandbox", "sqlglot.dialects.postgres"]
    pool = ProcessPool(min(workers or available_cores(), MAX_SERVER_WORKERS), preload=modules)
    pool.start(caller_works=True)
    return pool


def _format_summary(result: AuditResult) -> str:
    """Count the questions by verdict, and the findings by check with the worst verdicts first."""
    from goldline.cli.summaries import format_table

    verdict_counts = ", ".join(f"{count:,} {verdict}" for verdict, count in result.counts.items())
    sections = [f"{format_count(len(result.questions), 'question')}: {verdict_counts}"]
    check_counts = Counter(result.findings["check"].to_pylist()).most_common()
    for verdict in reversed(Verdict):
        rows = [(count, check, MEANINGS[check]) for check, count in check_counts if CHECKS[check] == verdict]
        if rows:
            sections.append(f"{verdict.capitalize()}:\n{format_table(rows)}")
    if result.corrections:
        decisions = result.questions["decision"].to_pylist()
        replaced = sum(result.questions["is_corrected"].to_pylist())
        sections.append(
            f"Corrections: {format_count(replaced, 'gold')} replaced, {decisions.count('keep'):,} kept, "
            f"{decisions.count('drop'):,} dropped."
        )
    if unparsed := result.questions["parsed"].to_pylist().count(False):
        sections.append(f"Queries that could not be parsed, and so were only partly checked: {unparsed:,}.")
    for check, reason in sorted({pair for checks in result.not_applicable.values() for pair in checks.items()}):
        sections.append(f"The check {check} does not apply. {reason}")
    if check_counts:
        sections.append("A question can have several findings. To see their proofs, add --report FILE.html or --json.")
    return "\n\n".join(sections)
