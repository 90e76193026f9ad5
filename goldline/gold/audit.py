"""Audit a table of questions. Each distinct gold query is examined once, in worker processes if there are many.

The workers import this module, so it imports Arrow only inside the functions that build tables.
"""

from __future__ import annotations

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from goldline.engine.pool import ProcessPool, wait_for_result
from goldline.gold.answers import Answer
from goldline.gold.cache import VerdictCache
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.checks.stored_answer import check_stored_answer
from goldline.gold.databases import copy_standalone, is_safe_name, list_database_files
from goldline.gold.engines.database import Database, limit_workers
from goldline.gold.examine import Examination, difficulty_label, examine
from goldline.gold.failures import FileState
from goldline.gold.sandbox import Limits
from goldline.progress import SILENT, Progress
from goldline.schemas.findings import Finding, Verdict

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_QUERIES_PER_JOB = 24
_MAX_QUERIES_PER_CONNECTION = 50
"""A job on a server is larger, because a new connection costs as much as a dozen queries."""
_MAX_BYTES_PER_JOB = 64 << 20
"""The limit on a job's number of queries times its database's size. It spreads a few slow queries over all cores."""
_MIN_SECONDS_FOR_WORKERS = 3.0
"""Each worker takes most of a second to start, so less work than this is done in the calling process."""
_MIN_SECONDS_TO_ESTIMATE = 0.3


@dataclass(frozen=True)
class AuditTables:
    """The results of auditing a table of questions."""

    answers: pa.Table
    """One row for each question, with all the fields of its `Examination` but the findings."""
    findings: pa.Table
    """One row for each finding. Its `row` column is the index of the question."""


@dataclass(frozen=True)
class AuditJob:
    """A batch of gold queries on one database, which one worker examines."""

    database_name: str
    database: Database
    file: FileState | None
    """A SQLite database's file as it was when the audit began, which is what the cache's key describes."""
    queries: Sequence[str]
    limits: Limits
    cache: VerdictCache | None


def audit_questions(
    questions: pa.Table,
    databases: Mapping[str, Database],
    limits: Limits,
    cache: Path | None = None,
    workers: int = 1,
    progress: Progress = SILENT,
    started_pool: ProcessPool | None = None,
) -> AuditTables:
    """Run and check the gold query of every question.

    `questions` needs the columns `database`, `gold_sql` and `gold_answer`. Rows whose `database` is null are skipped.
    `cache` is the folder of the verdict cache. If there is a `started_pool`, this process shares the work with it.
    """
    names = questions["database"].to_pylist()
    queries = questions["gold_sql"].to_pylist()
    stored_answers = questions["gold_answer"].to_pylist()

    queries_by_database: dict[str, list[str]] = defaultdict(list)
    for name, sql in dict.fromkeys(zip(names, queries, strict=True)):
        if sql and name in databases:
            queries_by_database[name].append(sql)
    examinations = _examine_queries(queries_by_database, databases, limits, cache, workers, progress, started_pool)

    results = [
        _add_record_findings(name, sql, stored_answer, examinations.get((name, sql)))
        for name, sql, stored_answer in zip(names, queries, stored_answers, strict=True)
    ]
    findings = ((row, finding) for row, result in enumerate(results) for finding in result.findings)
    return AuditTables(_build_answers_table(results), build_findings_table(findings))


def _examine_queries(
    queries_by_database: Mapping[str, Sequence[str]],
    databases: Mapping[str, Database],
    limits: Limits,
    cache_folder: Path | None,
    workers: int,
    progress: Progress,
    started_pool: ProcessPool | None,
) -> dict[tuple[str, str], Examination]:
    """Examine the queries in a process pool, and return the results by database name and query."""
    examinations: dict[tuple[str, str], Examination] = {}
    with (
        progress.bar("audit", sum(map(len, queries_by_database.values()))) as advance,
        tempfile.TemporaryDirectory(prefix="goldline-") as scratch,
    ):
        standalone = {
            name: _make_standalone(databases[name], Path(scratch, str(number)))
            for number, name in enumerate(queries_by_database)
        }
        jobs = list(_plan_jobs(queries_by_database, standalone, limits, cache_folder))
        workers = limit_workers(min(workers, len(jobs)), databases.values())
        with started_pool or ProcessPool(workers, preload=[__name__]) as pool:
            for job, results in _share_jobs(jobs, pool) if pool.is_running else _run_jobs(jobs, pool):
                for sql, examination in results.items():
                    examinations[job.database_name, sql] = examination
                advance(len(results))
    return examinations


def _run_jobs(jobs: Sequence[AuditJob], pool: ProcessPool) -> Iterator[tuple[AuditJob, dict[str, Examination]]]:
    """Yield each job with its results. The last and smallest jobs run here, until their pace calls for workers."""
    remaining = list(jobs)
    start = time.monotonic()
    while remaining:
        job = remaining.pop()
        yield job, run_audit_job(job)
        elapsed = time.monotonic() - start
        seconds_left = elapsed / (len(jobs) - len(remaining)) * len(remaining)
        if elapsed > _MIN_SECONDS_TO_ESTIMATE and seconds_left > _MIN_SECONDS_FOR_WORKERS:
            break
    yield from zip(remaining, pool.map(run_audit_job, remaining), strict=True)


def _share_jobs(jobs: Sequence[AuditJob], pool: ProcessPool) -> Iterator[tuple[AuditJob, dict[str, Examination]]]:
    """Yield each job with its results. This process is one of the workers, and feeds the others between its jobs."""
    remaining = sorted(jobs, key=lambda job: len(job.queries))
    submitted: dict[Future[dict[str, Examination]], AuditJob] = {}
    helpers = pool.workers - 1
    while remaining:
        # Each helper has a second job waiting, except near the end, when that would leave this process idle.
        while len(remaining) > 1 and len(submitted) < (2 * helpers if len(remaining) > pool.workers else helpers):
            job = remaining.pop()
            submitted[pool.submit(run_audit_job, job)] = job
        job = remaining.pop()
        yield job, run_audit_job(job)
        for future in [future for future in submitted if future.done() or not remaining]:
            yield submitted.pop(future), wait_for_result(future)


def _make_standalone(database: Database, copy_path: Path) -> Database:
    """Merge any write-ahead log into a copy of the database, so that each job doesn't have to do that again."""
    if not isinstance(database.location, Path) or len(list_database_files(database.location)) == 1:
        return database
    copy_standalone(database.location, copy_path)
    return replace(database, location=copy_path)


def _plan_jobs(
    queries_by_database: Mapping[str, Sequence[str]],
    databases: Mapping[str, Database],
    limits: Limits,
    cache_folder: Path | None,
) -> Iterator[AuditJob]:
    """Split the queries into jobs. The largest databases come first, so that no slow job runs alone at the end."""
    locations = {name: database.location for name, database in databases.items()}
    files = {name: FileState.read(path) for name, path in locations.items() if isinstance(path, Path)}
    sizes = {name: files[name].status.st_size if name in files else 0 for name in databases}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        database, queries = databases[name], queries_by_database[name]
        cache = VerdictCache(cache_folder, database.cache_key, limits) if cache_folder and database.cache_key else None
        max_queries = _MAX_QUERIES_PER_CONNECTION if database.dialect == "postgres" else _MAX_QUERIES_PER_JOB
        batch_size = max(1, min(max_queries, _MAX_BYTES_PER_JOB // (sizes[name] + 1)))
        for start in range(0, len(queries), batch_size):
            yield AuditJob(name, database, files.get(name), queries[start : start + batch_size], limits, cache)


def run_audit_job(job: AuditJob) -> dict[str, Examination]:
    """Return the examination of each of a job's queries, from the cache where possible."""
    cached = job.cache.get(job.queries) if job.cache else {}
    missing = [sql for sql in job.queries if sql not in cached]
    if not missing:
        return cached
    with job.database.open(job.limits) as sandbox, sandbox.batch():
        database = OpenDatabase(sandbox)
        examined = {sql: examine(sql, database) for sql in missing}
    if job.file:
        job.file.check_unchanged()
    if job.cache:
        job.cache.put({sql: result for sql, result in examined.items() if not result.may_be_due_to_load})
    return cached | examined


def _add_record_findings(
    database_name: str | None, sql: str | None, stored_answer: str | None, examination: Examination | None
) -> Examination:
    """Return one question's result: its query's examination, plus any fault of the record itself."""
    if database_name is None:
        return Examination(findings=())
    if sql is None:
        return Examination((Finding("no-gold", Verdict.UNUSABLE, "The record has no gold SQL."),))
    if examination is None:
        if is_safe_name(database_name):
            detail = f'There is no database "{database_name}".'
        else:
            detail = f'The name "{database_name}" leads out of the folder of databases.'
        return Examination((Finding("missing-database", Verdict.UNUSABLE, detail),), difficulty=difficulty_label(sql))
    if stored_answer and examination.answer:
        mismatch = check_stored_answer(stored_answer, Answer.from_json(examination.answer), sql)
        if mismatch:
            return replace(examination, findings=(*examination.findings, mismatch))
    return examination


def _build_answers_table(results: Sequence[Examination]) -> pa.Table:
    import pyarrow as pa

    return pa.table(
        {
            "answer": pa.array([result.answer for result in results], pa.string()),
            "parsed": pa.array([result.parsed for result in results], pa.bool_()),
            "difficulty": pa.array([result.difficulty for result in results], pa.string()),
            "may_be_due_to_load": pa.array([result.may_be_due_to_load for result in results], pa.bool_()),
        }
    )


def build_findings_table(findings: Iterable[tuple[int, Finding]]) -> pa.Table:
    """Build a table of findings from pairs of a question's row index and a finding."""
    import pyarrow as pa

    from goldline.schemas.tables import ROW_FINDINGS

    records = []
    for row, finding in findings:
        texts = {name: _escape_invalid_utf8(value) for name, value in vars(finding).items() if isinstance(value, str)}
        previews = json.dumps([asdict(preview) for preview in finding.shows])
        records.append({**texts, "row": row, "shows": previews})
    return pa.Table.from_pylist(records, ROW_FINDINGS)


def _escape_invalid_utf8(text: str) -> str:
    # A name or value from a database may hold bytes that aren't UTF-8, which Arrow can't store in a string.
    return text.encode(errors="backslashreplace").decode()
