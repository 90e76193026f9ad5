"""Audit questions that may have several equally right gold queries, and choose the primary one to train on.

Every query is audited. The first with the best verdict is the primary one, and its findings are the question's. Each
of the others is accepted as a right answer too, unless it is unusable.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.engine.pool import ProcessPool
from goldline.gold.alternatives import NotationError, OtherGold, expand_gold, write_other_golds
from goldline.gold.audit import audit_questions, build_findings_table
from goldline.gold.engines.database import Database
from goldline.gold.sandbox import Limits
from goldline.gold.sql_text import to_one_line
from goldline.kinds.checked import Checked
from goldline.kinds.sql.advice import warn_about_clock
from goldline.progress import SILENT, Progress
from goldline.schemas.findings import CHECKS, Finding, Verdict
from goldline.schemas.tables import ROW_FINDINGS

_FindingRecord: TypeAlias = dict[str, Any]
"""A row of a table of findings."""

_LOAD_WARNING = (
    "the gold or one of its checks reached the time limit. The server may have been busy, so the next run tries again. "
    "If this recurs, raise `sql.limits.steps` or --max-steps, or drop the question with a correction."
)


@dataclass
class _AuditedGold:
    """One of a question's gold queries, with what the audit found."""

    sql: str | None
    answer: str | None
    parsed: bool | None
    difficulty: str | None
    may_be_due_to_load: bool
    findings: list[_FindingRecord]

    @property
    def rank(self) -> tuple[bool, int]:
        """A key that is lowest for the query that is best to train on."""
        severities = (Verdict(finding["verdict"]).severity for finding in self.findings)
        return self.answer is None, max(severities, default=0)

    @property
    def checks(self) -> set[str]:
        return {finding["check"] for finding in self.findings}


def audit_golds(
    questions: pa.Table,
    is_audited: Sequence[bool],
    databases: Mapping[str, Database],
    limits: Limits,
    cache: Path | None = None,
    workers: int = 1,
    progress: Progress = SILENT,
    started_pool: ProcessPool | None = None,
) -> Checked:
    """Audit the questions for which `is_audited` is true, and return all of them with the findings.

    `gold_sql` becomes the primary query, and `other_golds` gets the rest. The columns `answer` and `parsed` are added,
    and a missing `difficulty` is filled in.
    """
    queries, rows_of_queries, notation_errors = _expand_questions(questions, is_audited)
    audit = audit_questions(queries, databases, limits, cache, workers, progress, started_pool)

    findings_by_query = defaultdict(list)
    for finding in audit.findings.to_pylist():
        findings_by_query[finding["row"]].append(finding)
    golds_by_row = defaultdict(list)
    texts = queries["gold_sql"].to_pylist()
    for index, results in enumerate(audit.answers.to_pylist()):
        gold = _AuditedGold(texts[index], **results, findings=findings_by_query[index])
        golds_by_row[rows_of_queries[index]].append(gold)

    primary_golds, other_golds, findings = [], [], []
    for row, golds in golds_by_row.items():
        primary, others = _choose_primary(golds)
        primary_golds.append(primary)
        other_golds.append(write_other_golds([_accept_unless_unusable(other, primary) for other in others]))
        findings += [finding | {"row": row} for finding in _merge_findings(primary, others)]
    labels = questions["difficulty"].to_pylist()
    questions = marks.with_columns(
        questions,
        gold_sql=strings([gold.sql for gold in primary_golds]),
        other_golds=strings(other_golds),
        answer=strings([gold.answer for gold in primary_golds]),
        parsed=pa.array([gold.parsed for gold in primary_golds], pa.bool_()),
        difficulty=strings([label or gold.difficulty for label, gold in zip(labels, primary_golds, strict=True)]),
    )
    tables = [pa.Table.from_pylist(findings, ROW_FINDINGS), build_findings_table(notation_errors)]
    all_findings = pa.concat_tables(tables)
    warnings = warn_about_clock(questions, all_findings, databases)
    if timeout_count := _count_timeouts(questions, golds_by_row):
        warnings[_LOAD_WARNING] = timeout_count
    return Checked(questions, all_findings, warnings, is_provisional=timeout_count > 0)


def _expand_questions(
    questions: pa.Table, is_audited: Sequence[bool]
) -> tuple[pa.Table, list[int], list[tuple[int, Finding]]]:
    """Return a table with one row for each gold query, each query's question, and the golds that can't be expanded.

    A query that is not to be audited has a null `database`.
    """
    columns = questions.select(["database", "gold_sql", "gold_answer"])
    queries, rows_of_queries, notation_errors = [], [], []
    for row, record in enumerate(columns.to_pylist()):
        database = record["database"] if is_audited[row] else None
        try:
            texts = expand_gold(record["gold_sql"] or "")
        except NotationError as error:
            if database is not None:
                notation_errors.append((row, Finding("error", Verdict.UNUSABLE, str(error))))
            texts, database = [record["gold_sql"]], None
        for sql in texts or [""]:
            rows_of_queries.append(row)
            queries.append(record | {"database": database, "gold_sql": sql or None})
    return pa.Table.from_pylist(queries, columns.schema), rows_of_queries, notation_errors


def _count_timeouts(questions: pa.Table, golds_by_row: Mapping[int, Sequence[_AuditedGold]]) -> int:
    """Count the questions that reached a server's time limit, apart from those that a correction drops anyway."""
    rows = [row for row, golds in golds_by_row.items() if any(gold.may_be_due_to_load for gold in golds)]
    has_decisions = "decision" in questions.column_names
    return sum(not has_decisions or questions["decision"][row].as_py() != "drop" for row in rows)


def _choose_primary(golds: Sequence[_AuditedGold]) -> tuple[_AuditedGold, list[_AuditedGold]]:
    """Return the first query with the best verdict, and the others."""
    matching = [gold for gold in golds if gold.answer and "answer-mismatch" not in gold.checks]
    primary = min(matching or golds, key=lambda gold: gold.rank)
    if matching:
        # A stored answer is that of one query, and says nothing against those with other columns.
        for gold in golds:
            gold.findings = [finding for finding in gold.findings if finding["check"] != "answer-mismatch"]
    return primary, [gold for gold in golds if gold is not primary]


def _is_accepted(other: _AuditedGold, primary: _AuditedGold) -> bool:
    """Return whether a prediction may match this query instead. A fault that both have is left to `drop`."""
    own_checks = other.checks - primary.checks
    return other.answer is not None and all(CHECKS[check] != Verdict.UNUSABLE for check in own_checks)


def _accept_unless_unusable(other: _AuditedGold, primary: _AuditedGold) -> OtherGold:
    return OtherGold(other.sql or "", other.answer if _is_accepted(other, primary) else None)


def _merge_findings(primary: _AuditedGold, others: Sequence[_AuditedGold]) -> list[_FindingRecord]:
    """Return the primary query's findings, and the first of each other kind from the rest.

    A suspect query is rewarded, so its finding is the question's. A worse one must not drop a question that has a
    sound query, and becomes a `broken-alternative`.
    """
    merged = {finding["check"]: finding for finding in primary.findings}
    broken = []
    for other in others:
        sql = to_one_line(other.sql or "")
        for finding in other.findings:
            if finding["verdict"] == Verdict.SUSPECT and _is_accepted(other, primary):
                detail = f"{finding['detail']} This is about another of the question's golds: {sql}"
                # A correction replaces all of a question's golds, so a repair of this one is not suggested.
                merged.setdefault(finding["check"], finding | {"detail": detail, "suggestion": None})
        faults = [finding for finding in other.findings if finding["verdict"] != Verdict.SUSPECT]
        if primary.answer and (own := next((fault for fault in faults if fault["check"] not in primary.checks), None)):
            outcome = "It is not learnt, but still scores" if _is_accepted(other, primary) else "It is not accepted"
            broken.append(own | {"detail": f"{outcome}, and fails {own['check']}: {own['detail']} The query: {sql}"})
    if broken:
        count = f"{len(broken)} of the question's {len(others) + 1} golds"
        detail = f"The audit faults {count}. {'The first: ' if len(broken) > 1 else ''}{broken[0]['detail']}"
        changes = {"check": "broken-alternative", "verdict": Verdict.SUSPECT, "detail": detail, "suggestion": None}
        merged["broken-alternative"] = broken[0] | changes
    return list(merged.values())
