"""The parts of an audit that need predictions or test suites. A plain audit starts faster without importing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from goldline.commands.audit_options import AuditOptions
from goldline.gold.answers import Answer
from goldline.gold.audit import build_findings_table
from goldline.gold.engines.database import Place
from goldline.gold.verdicts import EXCUSABLE_CHECKS
from goldline.kinds.sql.predictions import read_systems
from goldline.kinds.sql.suites import find_dropping_checks, knows_its_ties
from goldline.progress import Progress
from goldline.scoring.batches import AnsweredQuestion, map_questions
from goldline.scoring.disagreement import MIN_VOTES, find_disagreement
from goldline.scoring.marking import can_judge_by_suite
from goldline.scoring.predictions import System

if TYPE_CHECKING:
    from goldline.commands.audit import AuditTables


def read_voters(predictions: object, questions: pa.Table, places: Sequence[Place], progress: Progress) -> list[System]:
    """Read the predictions of the systems that may outvote a gold."""
    systems = read_systems(predictions, questions, progress, places)
    if 0 < len(systems) < MIN_VOTES:
        progress.warn("One system can't outvote a gold, so its predictions change nothing. Give those of several.")
    return systems


def find_outvoted(
    audited: AuditTables, voters: Sequence[System], options: AuditOptions, progress: Progress
) -> pa.Table:
    """Return a finding for each gold that most systems agree against."""
    limits, cache_folder, workers = options.limits, options.cache_folder, options.workers
    answered = list_answered(audited, voters)
    outvoted = map_questions(find_disagreement, answered, audited.databases, limits, cache_folder, workers, progress)
    return build_findings_table((row, finding) for row, finding in outvoted.items() if finding)


def find_excused(audited: AuditTables, options: AuditOptions, progress: Progress) -> pa.Array:
    """Return whether each question has a tied, empty or zero gold that would be dropped, but that its suite judges."""
    checks = find_dropping_checks(audited.findings, options.drop)
    candidates = [
        AnsweredQuestion(position, row["database"], row["gold_sql"], row["answer"], problem=None, predictions=())
        for position, row in enumerate(audited.questions.select(["database", "gold_sql", "answer"]).to_pylist())
        if row["answer"]
        and checks[position]
        and checks[position].issubset(EXCUSABLE_CHECKS)
        and knows_its_ties(Answer.from_json(row["answer"]), checks[position])
    ]
    limits, cache_folder, workers = options.limits, options.cache_folder, options.workers
    excused = map_questions(can_judge_by_suite, candidates, audited.databases, limits, cache_folder, workers, progress)
    return pa.array([excused.get(position, False) for position in range(len(audited.questions))], pa.bool_())


def list_answered(audited: AuditTables, systems: Sequence[System]) -> list[AnsweredQuestion]:
    """Pair each question that has a database and a gold with the systems' predictions for it."""
    rows = audited.questions.select(["database", "gold_sql", "answer", "other_golds", "reason", "detail"]).to_pylist()
    return [
        AnsweredQuestion(
            position,
            row["database"],
            row["gold_sql"],
            row["answer"],
            problem=explain_drop(row["reason"], row["detail"]) if row["reason"] else None,
            predictions=[system.predictions[position] for system in systems],
            other_golds=row["other_golds"],
        )
        for position, row in enumerate(rows)
        if row["gold_sql"] and row["database"] in audited.databases
    ]


def explain_drop(check: str, detail: str) -> str:
    return f"The question fails the audit's check {check}. {detail}"
