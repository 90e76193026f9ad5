"""The audit of many questions: each different gold is examined once, on as many cores as asked for."""

import gc
import json
import multiprocessing
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pyarrow as pa

from goldline.gold.answers import Answer
from goldline.gold.cache import VerdictCache
from goldline.gold.databases import copy_standalone, files_of, stays_inside
from goldline.gold.examine import Examined, difficulty_label, examine
from goldline.gold.findings import Finding, Verdict
from goldline.gold.probing import Site
from goldline.gold.sandbox import Limits, Sandbox
from goldline.gold.stored import mismatch
from goldline.progress import SILENT, Progress
from goldline.schemas.tables import ROW_FINDINGS

_QUERIES_A_JOB = 24
_BYTES_A_QUERY = 64 << 20
"""On a database of this size one query is a job, so that few slow queries still use all cores."""


@dataclass(frozen=True)
class Database:
    path: Path
    digest: str | None = None
    """Of its content. Without one, nothing is cached."""


@dataclass(frozen=True)
class Audited:
    answers: pa.Table
    """For each question: `answer`, `parsed` and `difficulty`, as in `Examined`."""
    findings: pa.Table


@dataclass(frozen=True)
class _Job:
    name: str
    database: Database
    queries: Sequence[str]
    limits: Limits
    cache: Path | None

    def __call__(self) -> dict[str, Examined]:
        digest = self.database.digest
        cache = VerdictCache(self.cache, digest, self.limits) if self.cache and digest else None
        known = cache.get(self.queries) if cache else {}
        if missing := [sql for sql in self.queries if sql not in known]:
            with Sandbox(self.database.path, self.limits) as sandbox:
                site = Site(sandbox)
                fresh = {sql: examine(sql, site) for sql in missing}
            if cache:
                cache.put(fresh)
            known |= fresh
        return known


def audit_questions(
    questions: pa.Table,
    databases: Mapping[str, Database],
    limits: Limits,
    cache: Path | None = None,
    workers: int = 1,
    progress: Progress = SILENT,
) -> Audited:
    """Audit a table with `database`, `gold_sql` and `gold_answer`. Rows with no `database` are passed over."""
    rows = list(zip(*(questions[name].to_pylist() for name in ("database", "gold_sql", "gold_answer")), strict=True))
    wanted: dict[str, dict[str, None]] = defaultdict(dict)
    for name, sql, _ in rows:
        if sql and name in databases:
            wanted[name][sql] = None
    examined: dict[tuple[str, str], Examined] = {}
    with (
        progress.bar("audit", sum(map(len, wanted.values()))) as advance,
        tempfile.TemporaryDirectory(prefix="goldline-") as folder,
    ):
        whole = {name: _standalone(databases[name], Path(folder, str(number))) for number, name in enumerate(wanted)}
        jobs = list(_jobs(wanted, whole, limits, cache))
        for job, found in zip(jobs, _results(jobs, workers), strict=True):
            examined |= {(job.name, sql): one for sql, one in found.items()}
            advance(len(found))
    results = [_of_record(name, sql, stored, examined.get((name, sql))) for name, sql, stored in rows]
    types = {"answer": pa.string(), "parsed": pa.bool_(), "difficulty": pa.string()}
    answers = pa.table({name: pa.array([getattr(one, name) for one in results], kind) for name, kind in types.items()})
    return Audited(answers, findings_table((row, one) for row, found in enumerate(results) for one in found.findings))


def findings_table(findings: Iterable[tuple[int, Finding]]) -> pa.Table:
    lines = [
        {name: _valid(value) for name, value in vars(finding).items() if isinstance(value, str)}
        | {"row": row, "shows": json.dumps([asdict(shown) for shown in finding.shows])}
        for row, finding in findings
    ]
    return pa.Table.from_pylist(lines, ROW_FINDINGS)


def _valid(text: str) -> str:
    """A name or value from a database may hold bytes that aren't UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _standalone(database: Database, spare: Path) -> Database:
    """A write-ahead log is folded into a copy once, and not by each job."""
    if len(files_of(database.path)) == 1:
        return database
    copy_standalone(database.path, spare)
    return replace(database, path=spare)


def _jobs(
    wanted: Mapping[str, Iterable[str]], databases: Mapping[str, Database], limits: Limits, cache: Path | None
) -> Iterator[_Job]:
    """The largest databases first, so that no core is left alone with one at the end."""
    sizes = {name: databases[name].path.stat().st_size for name in wanted}
    for name in sorted(wanted, key=lambda name: -sizes[name]):
        queries = list(wanted[name])
        size = max(1, min(_QUERIES_A_JOB, _BYTES_A_QUERY // (sizes[name] + 1)))
        for start in range(0, len(queries), size):
            yield _Job(name, databases[name], queries[start : start + size], limits, cache)


def _results(jobs: Sequence[_Job], workers: int) -> Iterator[dict[str, Examined]]:
    if min(workers, len(jobs)) < 2:
        yield from (job() for job in jobs)
        return
    # A forked worker needn't import anything again. Only Linux forks safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(workers, len(jobs)), context, _collect_seldom)
    try:
        yield from pool.map(_Job.__call__, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _collect_seldom() -> None:
    """Parse trees are many small objects, which set off the garbage collector all the time."""
    gc.freeze()
    gc.set_threshold(50_000)


def _of_record(name: str | None, sql: str | None, stored: str | None, examined: Examined | None) -> Examined:
    if name is None:
        return Examined(())
    if sql is None:
        return Examined((Finding("no-gold", Verdict.UNUSABLE, "The record has no gold SQL."),))
    if examined is None:
        detail = f'There is no database "{name}".'
        if not stays_inside(name):
            detail = f'The name "{name}" leads out of the folder of databases.'
        return Examined((Finding("missing-database", Verdict.UNUSABLE, detail),), difficulty=difficulty_label(sql))
    if stored and examined.answer and (found := mismatch(stored, Answer.from_json(examined.answer), sql)):
        return replace(examined, findings=(*examined.findings, found))
    return examined
