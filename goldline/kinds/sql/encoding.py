"""Tokenize questions with their gold queries. Only the answer is trained on: any reasoning, and then the query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import to_one_line
from goldline.kinds.protocol import Encoded
from goldline.kinds.sql.prompt import FittedPrompt, PromptBuilder, Question
from goldline.loaders.prompts import THINKING_COLUMN
from goldline.schemas.tables import TARGETS
from goldline.tokenizing.encoder import Encoder

_MAX_LISTED_TABLES = 30


@dataclass(frozen=True)
class _EncodedQuestion:
    """The token ids of one row, or the ledger reason and detail if it is dropped."""

    ids: list[int] = field(default_factory=list)
    answer_start: int = 0
    prompt: str | None = None
    request: str | None = None
    shortened_note: str | None = None
    reasoning_note: str | None = None
    reason: str | None = None
    detail: str | None = None


def encode_questions(rows: pa.Table, prompt_builder: PromptBuilder, encoder: Encoder) -> Encoded:
    """Tokenize each row, add its `prompt` and `request` columns, and drop the train rows that don't fit the context."""
    records = rows.select(["gold_sql", "reasoning", THINKING_COLUMN, "split", "reason"]).to_pylist()
    results = [_EncodedQuestion()] * len(rows)
    for name, questions in groupby(prompt_builder.read_questions(rows), key=lambda pair: pair[1].database):
        with prompt_builder.databases[name].open() as sandbox:
            for index, question in questions:
                results[index] = _encode_question(question, records[index], prompt_builder, encoder, sandbox)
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
    rows = marks.note(rows, "tokenize", "reasoning", strings([row.reasoning_note for row in results]))
    ids = pa.array([row.ids for row in results], pa.list_(pa.uint32()))
    return Encoded(rows, ids, warnings=prompt_builder.warnings)


def mark_thinking(rows: pa.Table, learns_reasoning: bool) -> pa.Table:
    """Give all of a dataset's rows one value for `THINKING_COLUMN`: whether any that may be trained on has reasoning.

    A prompt can't depend on its own row's reasoning, because a new question has none.
    """
    may_train = pc.and_(marks.is_kept(rows), pc.fill_null(pc.equal(rows["pinned"], "train"), True))
    thinking = learns_reasoning and bool(pc.any(pc.and_(may_train, rows["has_reasoning"])).as_py())
    return marks.with_columns(rows, **{THINKING_COLUMN: pa.repeat(thinking, len(rows))})


def list_answer_texts(rows: pa.Table) -> list[str | None]:
    """Return what the model learns from each row, as plain text: any reasoning, and then the gold on one line."""
    texts = []
    for row in rows.select(["gold_sql", "reasoning", THINKING_COLUMN]).to_pylist():
        sql = row["gold_sql"] and to_one_line(row["gold_sql"])
        texts.append(f"{row['reasoning']}\n{sql}" if sql and row["reasoning"] and row[THINKING_COLUMN] else sql)
    return texts


def _encode_question(
    question: Question, record: Mapping[str, Any], prompt_builder: PromptBuilder, encoder: Encoder, sandbox: Sandbox
) -> _EncodedQuestion:
    """Tokenize one row. A held-out row is tokenized even if it was dropped, because the whole file is scored too."""
    is_train = record["split"] == "train"
    if not record["gold_sql"] or record["split"] is None or (is_train and record["reason"]):
        return _EncodedQuestion()
    thinking = record[THINKING_COLUMN]
    fitted = prompt_builder.fit(question, encoder, thinking)
    prompt_ids = fitted.prompt.ids
    reasoning = record["reasoning"].strip() if thinking and record["reasoning"] else None
    answer_ids = encoder.answer(fitted.prompt, to_one_line(record["gold_sql"], sandbox.dialect), reasoning)
    if is_train and len(prompt_ids) + len(answer_ids) > encoder.context:
        return _EncodedQuestion(
            reason="too-long",
            detail=f"The prompt takes {len(prompt_ids):,} tokens and the answer {len(answer_ids):,}; "
            f"the context is {encoder.context:,}.",
        )
    omitted = fitted.omitted_tables
    if is_train and omitted and (needed := _find_used_tables(sandbox, record["gold_sql"], omitted)):
        detail = f"The gold reads {', '.join(needed)}, for which a context of {encoder.context:,} tokens has no room."
        return _EncodedQuestion(reason="lost-table", detail=detail)
    return _EncodedQuestion(
        ids=prompt_ids + answer_ids,
        answer_start=len(prompt_ids),
        prompt=fitted.prompt.text,
        request=fitted.request,
        shortened_note=_describe_shortening(fitted),
        reasoning_note=f"with it, the answer has {len(answer_ids):,} tokens." if reasoning else None,
    )


def _describe_shortening(fitted: FittedPrompt) -> str | None:
    """Return the ledger's note on what a prompt leaves out, or None if it is complete."""
    parts = [_list_tables(fitted.omitted_tables)] if fitted.omitted_tables else []
    if fitted.undescribed_tables:
        parts.append(f"the descriptions of {_list_tables(fitted.undescribed_tables)}")
    return f"the prompt leaves out {', and '.join(parts)}." if parts else None


def _list_tables(names: Sequence[str]) -> str:
    rest = len(names) - _MAX_LISTED_TABLES
    return ", ".join(names[:_MAX_LISTED_TABLES]) + (f" and {rest:,} more" if rest > 0 else "")


def _find_used_tables(sandbox: Sandbox, sql: str, tables: Sequence[str]) -> list[str]:
    """Return those of `tables` that the query reads."""
    try:
        return sorted(sandbox.tables_named(sql).intersection(tables))
    except QueryError:  # A recipe may keep gold that doesn't run.
        return []
