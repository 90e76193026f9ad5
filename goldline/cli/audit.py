"""audit: the gold audit alone, with no recipe and no Prefect."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from goldline.cli.options import Json, Workers
from goldline.cli.terminal import bars, check_writable, err, out, print_json
from goldline.errors import InputError, suggest
from goldline.gold.findings import CHECKS, DEFAULT_DROP, MEANINGS, Verdict
from goldline.gold.sandbox import Limits

if TYPE_CHECKING:
    from goldline.commands.audit import Audit

_FAULTS = [verdict.value for verdict in Verdict if verdict != Verdict.OK]


def audit(
    questions: Annotated[Path, Argument(metavar="QUESTIONS", help="A file of questions with their gold SQL.")],
    databases: Annotated[Path, Option(metavar="DIR", help="The folder of their SQLite databases.")],
    json: Json = False,
    fail_on: Annotated[
        str | None, Option(metavar="VERDICT", help="Exit 1 if any question is this bad or worse.")
    ] = None,
    out_path: Annotated[
        Path | None, Option("--out", help="Write the clean questions, in the form they came in.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option(help="A verdict or check that --out leaves out. By default unusable and undetermined.")
    ] = None,
    report: Annotated[Path | None, Option(help="Write the findings as one HTML file.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="FIELD=COLUMN", help="A column that the aliases don't find.")
    ] = None,
    max_steps: Annotated[int, Option(min=1, help="The work limit of a query, in SQLite's steps.")] = Limits.steps,
    max_rows: Annotated[int, Option(min=1, help="The most rows of an answer.")] = Limits.rows,
    max_bytes: Annotated[int, Option(min=1, help="The most bytes of an answer.")] = Limits.bytes,
    workers: Workers = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor store verdicts.")] = False,
) -> None:
    """Find the gold queries that can't be scored fairly, and prove it."""
    if fail_on is not None and fail_on not in _FAULTS:
        raise InputError(f'--fail-on can\'t be "{fail_on}". {suggest(fail_on, _FAULTS)}')
    dropping = [name.strip() for names in drop or DEFAULT_DROP for name in names.split(",")]
    for name in (name for name in dropping if name not in (*_FAULTS, *CHECKS)):
        raise InputError(f'--drop can\'t be "{name}". {suggest(name, [*_FAULTS, *CHECKS])}')
    for path in filter(None, (out_path, report)):
        check_writable(path, questions)
        if path.is_file() and (path.suffix in (".sqlite", ".sqlite3", ".db")):
            raise InputError(f"{path}: this is a database, which would be lost. Name another file.")
    from goldline.commands.audit import audit_file
    from goldline.cores import available_cores
    from goldline.files import user_cache
    from goldline.sources.rewrite import rewrite

    cache = user_cache() / "verdicts"
    with bars() as progress:
        limits = Limits(max_steps, max_rows, max_bytes)
        found = audit_file(
            questions,
            databases,
            _columns(column or []),
            dropping,
            limits,
            None if no_cache else cache,
            workers or available_cores(),
            progress,
        )
    (_print_lines if json else _print_summary)(found)
    if out_path:
        clean = found.questions["reason"].is_null().to_pylist()
        rewrite(questions, clean, out_path)
        err.print(f"Wrote {sum(clean):,} of {len(clean):,} questions to {out_path}")
    if report:
        from goldline.report.pages import write_audit_report

        write_audit_report(questions.name, found.questions, found.findings, report)
        err.print(f"Wrote {report}")
    verdicts = map(Verdict, found.questions["verdict"].to_pylist())
    if fail_on and (failing := sum(verdict.severity >= Verdict(fail_on).severity for verdict in verdicts)):
        err.print(f"Questions that are {fail_on} or worse: {failing:,}.")
        raise Exit(1)


def _columns(pairs: list[str]) -> dict[str, str]:
    from goldline.kinds.sql.questions import FIELDS

    columns, known = {}, [field.name for field in FIELDS]
    for field, _, name in (pair.partition("=") for pair in pairs):
        if field not in known or not name:
            raise InputError(
                f'--column takes FIELD=COLUMN, and "{field}" has no column or is no field. {suggest(field, known)}'
            )
        columns[field] = name
    return columns


def _print_lines(found: Audit) -> None:
    findings = defaultdict(list)
    for finding in found.findings.drop_columns("shows").to_pylist():
        findings[finding.pop("row")].append(finding)
    for record in found.questions.select(["position", "verdict", "id", "difficulty", "parsed"]).to_pylist():
        print_json(record | {"findings": findings[record["position"]]})


def _print_summary(found: Audit) -> None:
    from goldline.cli.summaries import aligned

    verdicts = Counter(found.questions["verdict"].to_pylist())
    checks = Counter(found.findings["check"].to_pylist())
    parts = [f"{verdicts.total():,} questions: " + ", ".join(f"{verdicts[one]:,} {one}" for one in Verdict)]
    for verdict in reversed(Verdict):
        if lines := [(count, name, MEANINGS[name]) for name, count in checks.most_common() if CHECKS[name] == verdict]:
            parts.append(f"{verdict.capitalize()}:\n{aligned(lines)}")
    if unparsed := found.questions["parsed"].to_pylist().count(False):
        parts.append(f"Could not be parsed, and so got only the checks that need no parse: {unparsed:,}.")
    if checks:
        parts.append("A question can have several findings. --report FILE.html and --json give each with its proof.")
    out.print("\n\n".join(parts))
