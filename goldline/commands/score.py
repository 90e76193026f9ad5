"""Score systems' predicted SQL on a set of questions. This serves `goldline.score` and `goldline score`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.commands.audit import audit_table, open_databases, read_questions
from goldline.commands.audit_options import AuditOptions, make_options
from goldline.commands.audit_predictions import explain_drop, list_answered
from goldline.engine.marks import with_columns
from goldline.gold.engines.database import Place, parse_places
from goldline.gold.sandbox import Limits
from goldline.kinds.sql.predictions import read_systems
from goldline.progress import LoggingProgress, Progress
from goldline.schemas.reasons import DIFFICULTIES
from goldline.schemas.scores import Mark, ScoreResult, SystemScores, compare_systems, compute_scores
from goldline.scoring.batches import map_questions
from goldline.scoring.marking import mark_question
from goldline.sources.readers.options import ReadOptions


def score(
    questions: object,
    predictions: object,
    databases: str | Path | Iterable[str | Path] | None = None,
    *,
    now: str | date | None = None,
    columns: Mapping[str, str] | None = None,
    drop: str | Iterable[str] | None = None,
    keep_with_suite: bool = False,
    max_steps: int = Limits.steps,
    max_rows: int = Limits.rows,
    max_bytes: int = Limits.bytes,
    workers: int | None = None,
    cache: bool = True,
    encoding: str | None = None,
    sheet: str | None = None,
    quoted: bool | None = None,
    records_key: str | None = None,
) -> ScoreResult:
    """Run each system's predicted queries, and mark them against the gold and its test suite.

    The arguments that are not described here are those of `audit`. Those about reading apply to the questions.

    Args:
        predictions: One system's predictions as a path, a list of queries, or a table with `id` and `sql` or `reply`.
            For several systems, give a list of paths, or a mapping from each system's name to its predictions.
        drop: The audit's verdicts and checks that make a question unscorable. The default is unusable and undetermined.
        keep_with_suite: Whether to score tied, empty and zero golds too, where their test suites can judge them.
        cache: Whether to reuse and store verdicts and test suites in the user's cache folder.

    Raises:
        InputError: If an argument is invalid, a file can't be read, or predictions don't line up with the questions.
    """
    places = [] if databases is None else parse_places(databases)
    read_options = ReadOptions(encoding, sheet, quoted, records_key)
    options = make_options(columns, drop, Limits(max_steps, max_rows, max_bytes), workers, cache, read_options, now)
    result, _ = run_score(questions, predictions, places, options, keep_with_suite, LoggingProgress())
    return result


def run_score(
    questions: object,
    predictions: object,
    places: Sequence[Place],
    options: AuditOptions,
    keep_with_suite: bool,
    progress: Progress,
) -> tuple[ScoreResult, pa.Table]:
    """Audit the questions and mark the predictions. Returns the result, and the audited questions for a report."""
    table = read_questions(questions, places, options, progress)
    systems = read_systems(predictions, table, progress, places)
    with open_databases(table, places, options) as databases:
        audited = audit_table(table, databases, places, options, progress, keep_with_suite=keep_with_suite)
        answered = list_answered(audited, systems)
        marked = map_questions(
            mark_question, answered, databases, options.limits, options.cache_folder, options.workers, progress
        )

    rows = audited.questions.select(["difficulty", "reason", "detail"]).to_pylist()
    difficulties = [(row["difficulty"] or "unknown").strip().lower() for row in rows]
    results = []
    for index, system in enumerate(systems):
        marks = []
        for position, (row, prediction) in enumerate(zip(rows, system.predictions, strict=True)):
            if position in marked:
                marks.append(marked[position][index])
            else:
                reason = explain_drop(row["reason"], row["detail"])
                marks.append(Mark(position, "unscorable", reason, sql=prediction.sql if prediction else None))
        results.append(_summarize(system.name, marks, difficulties))
    # Whether a suite can judge a question whose script has no rows is found out only while it is marked.
    is_unscorable = pa.array([mark.verdict == "unscorable" for mark in results[0].marks], pa.bool_())
    reasons = pc.coalesce(audited.questions["reason"], pc.if_else(is_unscorable, "no-rows", None))
    return ScoreResult(results, compare_systems(results)), with_columns(audited.questions, reason=reasons)


def _summarize(name: str, marks: list[Mark], difficulties: Sequence[str]) -> SystemScores:
    marks_by_difficulty = defaultdict(list)
    for mark, difficulty in zip(marks, difficulties, strict=True):
        marks_by_difficulty[difficulty].append(mark)
    labels = dict.fromkeys([*DIFFICULTIES, *sorted(marks_by_difficulty)])
    scores = {label: compute_scores(marks_by_difficulty[label]) for label in labels if label in marks_by_difficulty}
    return SystemScores(name, compute_scores(marks), scores, marks)
