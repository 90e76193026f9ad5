"""The gold audit of one file, with no recipe."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.files import sha256_of
from goldline.gold.audit import Database, audit_questions, findings_table
from goldline.gold.databases import files_of, find_databases
from goldline.gold.findings import Finding, Verdict
from goldline.gold.sandbox import Limits
from goldline.gold.verdicts import assign_verdicts
from goldline.kinds.sql.questions import read_questions
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint


@dataclass(frozen=True)
class Audit:
    questions: pa.Table
    """Every record with its fields, and `verdict`, `parsed` and `reason`, which is null for a clean one."""
    findings: pa.Table
    """`row` is the record's position."""


def audit_file(
    path: Path,
    folder: Path,
    columns: dict[str, str],
    drop: list[str],
    limits: Limits,
    cache: Path | None,
    workers: int,
    progress: Progress,
) -> Audit:
    questions = read_questions(path, columns)
    names = pc.if_else(pc.is_null(questions["problem"]), questions["database"], None)
    databases = {
        name: Database(file, fingerprint(list(map(sha256_of, files_of(file)))) if cache else None)
        for name, file in find_databases(folder, questions["database"].to_pylist()).items()
    }
    audited = audit_questions(
        marks.with_columns(questions, database=names), databases, limits, cache, workers, progress
    )
    problems = enumerate(questions["problem"].to_pylist())
    invalid = findings_table((row, Finding("invalid", Verdict.UNUSABLE, why)) for row, why in problems if why)
    findings = pa.concat_tables([audited.findings, invalid])
    judged = assign_verdicts(marks.with_columns(questions, answer=audited.answers["answer"]), findings, drop)
    questions = marks.with_columns(
        questions,
        difficulty=pc.coalesce(questions["difficulty"], audited.answers["difficulty"]),
        parsed=audited.answers["parsed"],
        verdict=judged.verdicts["verdict"],
        reason=judged.verdicts["reason"],
    )
    return Audit(questions, judged.findings)
