"""Tokenize questions with their gold queries. Only the query's tokens are trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.gold.engines.database import Database
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import to_one_line
from goldline.kinds.protocol import Encoded
from goldline.kinds.sql.prompt import PromptBuilder, Question
from goldline.schemas.tables import TARGETS
from goldline.tokenizing.encoder import Encoder


@dataclass(frozen=True)
class _EncodedQuestion:
    """The token ids of one row, or the ledger reason and detail if it is dropped."""

    ids: list[int] = field(default_factory=list)
    answer_start: int = 0
    prompt: str | None = None
    request: str | None = None
    shortened_note: str | None = None
    reason: str | None = None
    detail: str | None = None


def encode_questions(
    rows: pa.Table, databases: Mapping[str, Database], prompt_builder: PromptBuilder, encoder: Encoder
) -> Encoded:
    """Tokenize each row, add its `prompt` and `request` columns, and drop the train rows that don't fit the context."""
    records = rows.select(["question", "evidence", "database", "gold_sql", "split", "reason"]).to_pylist()
    results = [_encode_question(record, databases, prompt_builder, encoder) for record in records]
    targets = [[{"start": row.answer_start, "stop": len(row.ids)}] if row.ids else [] for row in results]
    rows = marks.with_columns(
        rows,
        prompt=strings([row.prompt for row in results]),
        request=strings([row.request for row in results]),
        targets=pa.array(targets, TARGETS),
    )
    reasons = strings([row.reason for row in results])
    rows = marks.drop(rows, "tokenize", reasons, strings([row.detail for row in results]))
    rows = marks.note(rows, "tokenize", "shortened", strings([row.shortened_note for row in results]))
    return Encoded(rows, pa.array([row.ids for row in results], pa.list_(pa.uint32())))


def _encode_question(
    record: Mapping[str, Any], databases: Mapping[str, Database], prompt_builder: PromptBuilder, encoder: Encoder
) -> _EncodedQuestion:
    """Tokenize one row. A held-out row is tokenized even if it was dropped, because the whole file is scored too."""
    is_train = record["split"] == "train"
    is_complete = record["question"] and record["gold_sql"] and record["database"] in databases
    if not is_complete or record["split"] is None or (is_train and record["reason"]):
        return _EncodedQuestion()
    fitted = prompt_builder.fit(Question.from_record(record), encoder)
    prompt_ids = fitted.prompt.ids
    answer_ids = encoder.answer(fitted.prompt, to_one_line(record["gold_sql"]))
    if is_train and len(prompt_ids) + len(answer_ids) > encoder.context:
        return _EncodedQuestion(
            reason="too-long",
            detail=f"The prompt takes {len(prompt_ids):,} tokens and the answer {len(answer_ids):,}; "
            f"the context is {encoder.context:,}.",
        )
    omitted = fitted.omitted_tables
    if (
        is_train
        and omitted
        and (needed := _find_used_tables(databases[record["database"]], record["gold_sql"], omitted))
    ):
        detail = f"The gold reads {', '.join(needed)}, for which a context of {encoder.context:,} tokens has no room."
        return _EncodedQuestion(reason="lost-table", detail=detail)
    return _EncodedQuestion(
        ids=prompt_ids + answer_ids,
        answer_start=len(prompt_ids),
        prompt=fitted.prompt.text,
        request=fitted.request,
        shortened_note=f"the prompt leaves out {', '.join(omitted)}." if omitted else None,
    )


def _find_used_tables(database: Database, sql: str, tables: Sequence[str]) -> list[str]:
    """Return those of `tables` that the query reads."""
    with database.open() as sandbox:
        try:
            return sorted(sandbox.tables_named(sql) & set(tables))
        except QueryError:  # A recipe may keep gold that doesn't run.
            return []
