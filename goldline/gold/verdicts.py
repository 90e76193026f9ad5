"""From findings to verdicts and kept rows, in DuckDB."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from goldline.gold.answers import Answer, same_rows
from goldline.gold.audit import findings_table
from goldline.gold.findings import CHECKS, DEFAULT_DROP, Finding, Verdict
from goldline.gold.probing import side_by_side
from goldline.gold.spelling import one_line, script
from goldline.schemas.folding import fold

ALWAYS_DROPPED = ("invalid", "missing-database", "no-gold")
"""Without these there is no example to make."""

RIVALS = """
    SELECT list("row" ORDER BY gold_sql, "row") AS rows
    FROM questions
    WHERE answer IS NOT NULL AND "row" NOT IN (SELECT "row" FROM findings WHERE verdict = 'unusable')
    GROUP BY database, question, evidence, pinned
    HAVING count(DISTINCT answer) > 1
"""

RANKED = """
    SELECT * FROM findings ORDER BY "row", list_position($checks, "check")
"""

VERDICTS = """
    WITH ranked AS (
        SELECT *, list_position($checks, "check") AS rank,
            list_contains($drop, "check") OR list_contains($drop, verdict) AS drops
        FROM findings
    )
    SELECT
        coalesce(arg_min(verdict, rank), 'ok') AS verdict,
        arg_min("check", rank) FILTER (drops) AS reason,
        arg_min(detail, rank) FILTER (drops) AS detail
    FROM questions LEFT JOIN ranked USING ("row")
    GROUP BY "row"
    ORDER BY "row"
"""


@dataclass(frozen=True)
class Verdicts:
    findings: pa.Table
    """By row, and within a row the worst first."""
    verdicts: pa.Table
    """For each question: `verdict`, and the `reason` and `detail` if it is to be dropped."""


def assign_verdicts(questions: pa.Table, findings: pa.Table, drop: Collection[str] = DEFAULT_DROP) -> Verdicts:
    """Judge a table with `question`, `database`, `evidence`, `gold_sql` and `answer`.

    Rows that are `pinned` to different splits are no rivals: that is a leak, and the held-out copy stays.
    """
    columns = {name: questions[name] for name in ("database", "gold_sql", "answer")}
    columns["pinned"] = questions["pinned"] if "pinned" in questions.column_names else pa.repeat("", len(questions))
    for name in ("question", "evidence"):
        columns[name] = pa.array([fold(text or "") for text in questions[name].to_pylist()], pa.string())
    questions = pa.table(columns | {"row": pa.array(range(len(questions)), pa.int64())})
    with duckdb.connect() as connection:
        connection.register("questions", questions)
        connection.register("findings", findings)
        groups = [rows for (rows,) in connection.execute(RIVALS).fetchall()]
        conflicts = findings_table(found for rows in groups for found in _conflicts(questions.take(rows)))
        connection.register("findings", pa.concat_tables([findings, conflicts]))
        checks = {"checks": list(CHECKS)}
        return Verdicts(
            connection.sql(RANKED, params=checks).to_arrow_table().cast(findings.schema),
            connection.sql(VERDICTS, params=checks | {"drop": [*drop, *ALWAYS_DROPPED]}).to_arrow_table(),
        )


def _conflicts(rivals: pa.Table) -> Iterator[tuple[int, Finding]]:
    """Two golds agree if either one would be marked right as an answer to the other."""
    records = rivals.to_pylist()
    golds = {record["gold_sql"]: Answer.from_json(record["answer"]) for record in records}
    for record in records:
        sql, ours = record["gold_sql"], golds[record["gold_sql"]]
        for other, theirs in golds.items():
            if not same_rows(ours, theirs) and not same_rows(theirs, ours):
                detail = f"The same question also has this gold, with another answer: {one_line(other)}"
                proof = script(("This gold", sql), ("The other gold", other))
                shows = side_by_side("This gold", ours, "The other gold", theirs)
                yield record["row"], Finding("conflicting-gold", Verdict.UNDETERMINED, detail, proof, shows)
                break
