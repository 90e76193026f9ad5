"""Turn the findings into one verdict for each question, and decide which questions to drop."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from goldline.gold.alternatives import read_other_golds
from goldline.gold.answers import Answer, have_same_rows, preview_difference
from goldline.gold.audit import build_findings_table
from goldline.gold.postgres_text.spellings import choose_lexer
from goldline.gold.sql_text import format_script, to_one_line
from goldline.schemas.findings import CHECKS, DEFAULT_DROP, Finding, Verdict
from goldline.schemas.folding import fold_keeping_numbers

ALWAYS_DROPPED = ("invalid", "missing-database", "broken-script", "no-gold")
"""A question that fails one of these checks can't be made into a training example at all."""
EXCUSABLE_CHECKS = ("tie-at-limit", "empty", "null-answer", "zero-count")
"""These checks show only that the real database can't tell right queries from wrong ones, which a test suite may."""

_REPEATED_QUESTIONS_WITH_DIFFERENT_ANSWERS = """
    SELECT list("row" ORDER BY gold_sql, "row") AS rows
    FROM questions
    WHERE answer IS NOT NULL AND (excused OR NOT unusable)
    GROUP BY database, question, evidence, pinned
    HAVING count(DISTINCT answer) > 1
"""

_SORTED_FINDINGS = """
    SELECT * FROM findings ORDER BY "row", list_position($checks, "check")
"""

_VERDICT_PER_QUESTION = """
    WITH ranked AS (
        SELECT findings.*, list_position($checks, "check") AS rank,
            excused AND list_contains($excusable, "check") AS is_excused,
            list_contains($drop, "check") OR list_contains($drop, verdict) AS is_in_drop
        FROM findings JOIN questions USING ("row")
    )
    SELECT
        coalesce(arg_min(verdict, rank), 'ok') AS verdict,
        arg_min("check", rank) FILTER (is_in_drop AND NOT is_excused) AS reason,
        arg_min(detail, rank) FILTER (is_in_drop AND NOT is_excused) AS detail,
        arg_min("check", rank) FILTER (is_in_drop AND is_excused) AS excused_check
    FROM questions LEFT JOIN ranked USING ("row")
    GROUP BY "row"
    ORDER BY "row"
"""


@dataclass(frozen=True)
class Verdicts:
    """The final findings and verdicts for a table of questions."""

    findings: pa.Table
    """All findings, sorted by question and then from worst to mildest."""
    verdicts: pa.Table
    """One row for each question, with its `verdict`. `reason` and `detail` are null unless it is to be dropped.

    `excused_check` is the check that would have dropped an excused question.
    """


def assign_verdicts(questions: pa.Table, findings: pa.Table, drop: Collection[str] = DEFAULT_DROP) -> Verdicts:
    """Add the `conflicting-gold` findings, which compare questions, and give each question its verdict.

    `questions` needs the columns `question`, `database`, `evidence`, `gold_sql` and `answer`. `drop` names the
    verdicts and checks for which a question is dropped. Where an optional column `excused` is true, those of
    `EXCUSABLE_CHECKS` don't drop it.

    Copies of a question that are `pinned` to different splits don't conflict. They are a leak, which a later stage
    resolves by keeping the held-out copy.
    """
    questions = _prepare_for_grouping(questions, findings)
    with duckdb.connect() as connection:
        connection.register("questions", questions)
        connection.register("findings", findings)
        conflicts: list[tuple[int, Finding]] = []
        for (rows,) in connection.execute(_REPEATED_QUESTIONS_WITH_DIFFERENT_ANSWERS).fetchall():
            conflicts += _find_conflicts(questions.take(rows))
        connection.register("findings", pa.concat_tables([findings, build_findings_table(conflicts)]))

        checks = list(CHECKS)
        sorted_findings = connection.sql(_SORTED_FINDINGS, params={"checks": checks}).to_arrow_table()
        parameters = {"checks": checks, "drop": [*drop, *ALWAYS_DROPPED], "excusable": EXCUSABLE_CHECKS}
        verdicts = connection.sql(_VERDICT_PER_QUESTION, params=parameters)
        return Verdicts(sorted_findings.cast(findings.schema), verdicts.to_arrow_table())


def _prepare_for_grouping(questions: pa.Table, findings: pa.Table) -> pa.Table:
    """Select the columns that the queries above need, normalize the texts, and number the rows."""
    columns = {name: questions[name] for name in ("database", "gold_sql", "answer")}
    columns["pinned"] = questions["pinned"] if "pinned" in questions.column_names else pa.repeat("", len(questions))
    if "other_golds" in questions.column_names:
        columns["other_golds"] = questions["other_golds"]
    for name in ("question", "evidence"):
        columns[name] = pa.array(
            [fold_keeping_numbers(text or "") for text in questions[name].to_pylist()], pa.string()
        )
    columns["row"] = pa.array(range(len(questions)), pa.int64())
    has_excuses = "excused" in questions.column_names
    columns["excused"] = questions["excused"] if has_excuses else pa.repeat(False, len(questions))
    unusable_rows = findings["row"].filter(pc.equal(findings["verdict"], Verdict.UNUSABLE.value))
    columns["unusable"] = pc.is_in(columns["row"], unusable_rows)
    return pa.table(columns)


def _find_conflicts(copies: pa.Table) -> Iterator[tuple[int, Finding]]:
    """Yield the row index and a finding for each copy of a question whose gold disagrees with another copy's.

    Two gold queries agree if either one would be scored as a correct prediction for the other. An unusable gold
    that is excused can't count against a usable one. Copies with several golds agree if any two of those do.
    """
    records = copies.to_pylist()
    answers = {record["gold_sql"]: Answer.from_json(record["answer"]) for record in records}
    accepted = {sql: [answer] for sql, answer in answers.items()}
    for record in records:
        others = read_other_golds(record.get("other_golds"))
        accepted[record["gold_sql"]] += [Answer.from_json(other.answer) for other in others if other.answer]
    for record in records:
        sql = record["gold_sql"]
        answer = answers[sql]
        for other_sql in dict.fromkeys(copy["gold_sql"] for copy in records if not copy["unusable"]):
            other_answer = answers[other_sql]
            pairs = product(accepted[sql], accepted[other_sql])
            if not any(have_same_rows(left, right) or have_same_rows(right, left) for left, right in pairs):
                dialect = choose_lexer(f"{sql}\n{other_sql}")
                detail = f"The same question also has this gold, with another answer: {to_one_line(other_sql, dialect)}"
                proof = format_script(("This gold", sql), ("The other gold", other_sql), dialect=dialect)
                previews = preview_difference("This gold", answer, "The other gold", other_answer)
                yield record["row"], Finding("conflicting-gold", Verdict.UNDETERMINED, detail, proof, previews)
                break
