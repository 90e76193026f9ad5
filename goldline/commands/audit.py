"""Audit the gold SQL of a set of questions, without a recipe. This serves `goldline.audit` and `goldline audit`."""

import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.commands.audit_corrections import apply_decisions, correct_questions, read_corrections_file
from goldline.commands.audit_options import AuditOptions, make_options
from goldline.engine import marks
from goldline.engine.pool import ProcessPool
from goldline.errors import InputError, format_count
from goldline.files import sha256_of
from goldline.gold.alternatives import read_other_golds
from goldline.gold.audit import build_findings_table
from goldline.gold.databases import list_database_files
from goldline.gold.engines.database import Database, Place, list_available_names, locate_databases, parse_places
from goldline.gold.engines.postgres.address import ServerDatabase
from goldline.gold.engines.postgres.snapshots import Snapshots
from goldline.gold.sandbox import Limits
from goldline.gold.verdicts import assign_verdicts
from goldline.kinds.fields import normalize_name
from goldline.kinds.sql.advice import advise_on_names
from goldline.kinds.sql.corrections import Correction
from goldline.kinds.sql.golds import audit_golds
from goldline.kinds.sql.questions import FIELDS, SCRIPT_FIELD, choose_fields, list_script_databases, read_question_file
from goldline.progress import LoggingProgress, Progress
from goldline.schemas.findings import DEFAULT_DROP, NOT_APPLICABLE, Finding, Verdict
from goldline.schemas.manifest import fingerprint
from goldline.scoring.predictions import System
from goldline.sources.readers.options import ReadOptions
from goldline.sources.replacing import Replacement
from goldline.tasks.validate.rows import list_row_ids

_QUESTION_COLUMNS = [
    "position",
    *(field.name for field in FIELDS),
    "parsed",
    "verdict",
    "reason",
    "other_golds",
    "source",
    "row_id",
    "decision",
    "is_corrected",
]


@dataclass(frozen=True, repr=False)
class AuditResult:
    """The verdict on each question and the findings behind it, as two Arrow tables that join on `position`."""

    questions: pa.Table
    """One row for each input record, in order.

    `position` counts from 0, and is followed by the question's fields. `parsed` says whether the gold SQL could be
    parsed. `verdict` is ok, suspect, undetermined or unusable. `reason` names the check for which a build would drop
    the question, and is null if it would be kept. `source` and `row_id` name it as a build does. `decision` is a
    correction's keep or drop, and `is_corrected` says whether a correction replaced the gold.
    """
    findings: pa.Table
    """One row for each failed check, ordered by `position` and then worst first.

    Each has the `check`, its `verdict`, a `detail` in words, a `proof` for sqlite3 or psql, the rows that the proof
    returns as JSON in `shows`, and sometimes a corrected query in `suggestion`. `table_column` names the column
    whose values cause the fault, if there is one.
    """
    corrections: Sequence[Correction] = ()
    """The records of the corrections file, if one was given."""
    not_applicable: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each database whose engine rules out some checks, those checks with the reason."""

    @property
    def counts(self) -> dict[str, int]:
        """The number of questions with each verdict, from the best verdict to the worst."""
        counts = Counter(self.questions["verdict"].to_pylist())
        return {verdict.value: counts[verdict] for verdict in Verdict}

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items())
        return f"<AuditResult of {len(self.questions):,} questions: {counts}; {len(self.findings):,} findings>"


def audit(
    questions: object,
    databases: str | Path | Iterable[str | Path] | None = None,
    *,
    now: str | date | None = None,
    predictions: object = None,
    corrections: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    drop: str | Iterable[str] | None = None,
    max_steps: int = Limits.steps,
    max_rows: int = Limits.rows,
    max_bytes: int = Limits.bytes,
    workers: int | None = None,
    cache: bool = True,
    encoding: str | None = None,
    sheet: str | None = None,
    quoted: bool | None = None,
    records_key: str | None = None,
) -> AuditResult:
    """Run each question's gold SQL, and find the queries that can't be used to score a model fairly.

    Args:
        questions: The path of a file of questions, a list of dicts, or a pandas, Arrow or `datasets` table.
        databases: A SQLite file, a folder of them or a PostgreSQL address, or a list of these. Without it, each
            question carries the CREATE and INSERT statements of its own database.
        now: The date or time that queries see as the present.
        predictions: Several systems' predictions, as `score` takes them. A gold that they agree against is suspect.
        corrections: The path of a file that replaces gold queries, or keeps or drops questions, as in a recipe.
        columns: The column to read for each field whose name isn't recognized, as in `{"gold_sql": "answer"}`.
        drop: The verdicts and checks that give a question a `reason`. The default is unusable and undetermined.
        max_steps: Stop a query after this many steps of SQLite's virtual machine.
        max_rows: Stop a query that returns more rows than this.
        max_bytes: Stop a query whose result is larger than this.
        workers: The number of processes. The default is one for each core.
        cache: Whether to reuse and store verdicts in the user's cache folder.
        encoding: The file's text encoding, such as "windows-1252", if it isn't Unicode.
        sheet: The sheet to read, if the file is a workbook.
        quoted: Whether double quotes enclose cells, if the file is TSV or CSV.
        records_key: The key that holds the questions, if the file is a JSON object.

    Raises:
        InputError: If an argument is invalid, or the questions or the databases can't be read.
    """
    places = [] if databases is None else parse_places(databases)
    read_options = ReadOptions(encoding, sheet, quoted, records_key)
    options = make_options(columns, drop, Limits(max_steps, max_rows, max_bytes), workers, cache, read_options, now)
    return run_audit(questions, predictions, places, options, LoggingProgress(), corrections)


def run_audit(
    questions: object,
    predictions: object,
    places: Sequence[Place],
    options: AuditOptions,
    progress: Progress,
    corrections_file: str | Path | None = None,
    started_pool: ProcessPool | None = None,
) -> AuditResult:
    """Audit a file of questions, or an in-memory table of them. `predictions` may be None."""
    corrections = read_corrections_file(Path(corrections_file).expanduser(), progress) if corrections_file else []
    table = read_questions(questions, places, options, progress)
    table = marks.with_columns(table, row_id=strings(list_row_ids(table, choose_fields(places))))
    path = Path(questions).expanduser() if isinstance(questions, str | os.PathLike) else None
    table = correct_questions(table, path, corrections, progress)
    systems = []
    if predictions is not None:
        from goldline.commands.audit_predictions import read_voters

        systems = read_voters(predictions, table, places, progress)
    with open_databases(table, places, options) as databases:
        tables = audit_table(table, databases, places, options, progress, systems, started_pool=started_pool)
    positions = tables.questions["position"].take(tables.findings["row"])
    findings = tables.findings.drop_columns("row").add_column(0, "position", positions)
    not_applicable = {name: checks for name, item in databases.items() if (checks := NOT_APPLICABLE[item.dialect])}
    decided = apply_decisions(tables.questions).select(_QUESTION_COLUMNS)
    return AuditResult(decided, findings, corrections, not_applicable)


def read_questions(questions: object, places: Sequence[Place], options: AuditOptions, progress: Progress) -> pa.Table:
    """Read and validate a file of questions, or an in-memory table of them."""
    if isinstance(questions, str | os.PathLike):
        path = Path(questions).expanduser()
        fields = choose_fields(places)
        if unread := options.columns.keys() - {field.name for field in fields}:
            raise InputError(
                f"The field {min(unread)} is not read here. A question has either a {SCRIPT_FIELD.name}, or a "
                "database among those that --databases gives."
            )
        return read_question_file(path, options.columns, (), options.read_options, progress.warn, fields)

    from goldline.sources.tables import write_table_source

    with tempfile.TemporaryDirectory(prefix="goldline-") as folder:
        path = write_table_source(questions, Path(folder))
        try:
            return read_questions(path, places, options, progress)
        except InputError as error:
            # The caller has never seen the temporary file, so the message names their argument instead.
            raise type(error)(str(error).replace(str(path), "questions")) from None


@dataclass(frozen=True)
class AuditTables:
    """An audit in the form that `goldline.gold` uses, where a finding's `row` is an index into `questions`."""

    questions: pa.Table
    findings: pa.Table
    databases: dict[str, Database]


@contextmanager
def open_databases(
    questions: pa.Table, places: Sequence[Place], options: AuditOptions
) -> Iterator[dict[str, Database]]:
    """Find the databases that the questions name. Those on a server keep their current data until the block ends."""
    if not places:
        yield list_script_databases(questions, options.now)
        return
    with Snapshots() as snapshots:
        databases = {}
        locations = locate_databases(places, questions["database"].to_pylist())
        on_servers = [location for location in locations.values() if isinstance(location, ServerDatabase)]
        taken = iter(snapshots.take_all(on_servers, options.workers))
        for name, location in locations.items():
            if isinstance(location, ServerDatabase):
                snapshot = next(taken)
                databases[name] = Database(snapshot, snapshot.to_json(), options.now)
            else:
                digest = _database_digest(location) if options.cache_folder else None
                databases[name] = Database(location, digest, options.now)
        yield databases


def audit_table(
    questions: pa.Table,
    databases: dict[str, Database],
    places: Sequence[Place],
    options: AuditOptions,
    progress: Progress,
    voters: Sequence[System] = (),
    keep_with_suite: bool = False,
    started_pool: ProcessPool | None = None,
) -> AuditTables:
    """Run the checks on each gold query, and give each question its verdict.

    `voters` may outvote a gold. `keep_with_suite` works as the recipe key of that name does.
    """
    limits, cache_folder, workers = options.limits, options.cache_folder, options.workers
    is_valid = questions["problem"].is_null().to_pylist()
    audited = audit_golds(questions, is_valid, databases, limits, cache_folder, workers, progress, started_pool)
    invalid = build_findings_table(
        (row, Finding("invalid", Verdict.UNUSABLE, problem))
        for row, problem in enumerate(questions["problem"].to_pylist())
        if problem
    )
    questions = audited.rows
    for warning, count in audited.warnings.items():
        progress.warn(f"In {format_count(count, 'question')}, {warning}")
    findings = _withdraw_no_rows(pa.concat_tables([audited.findings, invalid]), progress)
    if pc.any(pc.equal(findings["check"], "missing-database")).as_py():
        findings = advise_on_names(questions, findings, list_available_names(places, list(databases)))

    if "decision" in questions.column_names:
        # A question that a reviewer drops must not count as conflicting with one that is kept.
        is_dropped = pc.fill_null(pc.equal(questions["decision"], "drop"), False)
        questions = marks.with_columns(questions, answer=pc.if_else(is_dropped, None, questions["answer"]))
    if keep_with_suite:
        from goldline.commands.audit_predictions import find_excused

        excused = find_excused(AuditTables(questions, findings, databases), options, progress)
        questions = marks.with_columns(questions, excused=excused)

    def judge(findings: pa.Table, drop: Collection[str]) -> AuditTables:
        judged = assign_verdicts(questions, findings, drop)
        columns = {name: judged.verdicts[name] for name in ("verdict", "reason", "detail")}
        return AuditTables(marks.with_columns(questions, **columns), judged.findings, databases)

    if voters:
        from goldline.commands.audit_predictions import find_outvoted

        # Systems can only be said to contradict a gold that has one definite answer, whatever the user drops.
        outvoted = find_outvoted(judge(findings, DEFAULT_DROP), voters, options, progress)
        findings = pa.concat_tables([findings, outvoted])
    return judge(findings, options.drop)


def _withdraw_no_rows(findings: pa.Table, progress: Progress) -> pa.Table:
    """Replace the `no-rows` findings with one warning. Whether they stand is known only once there are test suites."""
    others = findings.filter(pc.not_equal(findings["check"], "no-rows"))
    if count := len(findings) - len(others):
        progress.warn(
            f"In {format_count(count, 'question')}, the script inserts no rows. The audit only checks that such a gold "
            "runs, and only a test suite can judge a prediction."
        )
    return others


def _database_digest(database: Path) -> str:
    """Hash a database together with its write-ahead log, so that cached verdicts expire when either changes."""
    return fingerprint([sha256_of(file) for file in list_database_files(database)])


def json_records(result: AuditResult) -> Iterator[dict[str, object]]:
    """Yield the object that `goldline audit --json` prints for each question."""
    findings_by_position = defaultdict(list)
    for finding in result.findings.drop_columns("shows").to_pylist():
        findings_by_position[finding.pop("position")].append(finding)
    for question in result.questions.select(
        ["position", "verdict", "id", "difficulty", "parsed", "row_id", "decision", "database"]
    ).to_pylist():
        checks = result.not_applicable.get(question.pop("database"))
        record = question | {"findings": findings_by_position[question["position"]]}
        yield record | {"not_applicable": checks} if checks else record


def count_at_least(result: AuditResult, threshold: Verdict) -> int:
    """Count the questions whose verdict is `threshold` or worse, apart from those that a reviewer keeps or drops."""
    undecided = result.questions.filter(result.questions["decision"].is_null())
    return sum(Verdict(verdict).severity >= threshold.severity for verdict in undecided["verdict"].to_pylist())


def list_replacements(result: AuditResult, options: AuditOptions) -> dict[int, list[Replacement]]:
    """Return the corrections' changes to each record, by position. An old gold's answer and reasoning are cleared."""
    names = {field.name: field.column_names for field in FIELDS}
    names |= {field: (normalize_name(column),) for field, column in options.columns.items()}
    cleared = [Replacement(names[field], None) for field in ("gold_answer", "reasoning")]
    changes = {}
    for row in result.questions.filter(result.questions["is_corrected"]).to_pylist():
        others = [other.sql for other in read_other_golds(row["other_golds"])]
        gold = json.dumps([row["gold_sql"], *others], ensure_ascii=False) if others else row["gold_sql"]
        changes[row["position"]] = [Replacement(names["gold_sql"], gold), *cleared]
    return changes
