"""Questions and their gold as token ids, of which only the answer's are targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from goldline.engine import marks
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.spelling import one_line
from goldline.kinds.protocol import Encoded
from goldline.kinds.sql.prompt import Prompter, Question
from goldline.schemas.tables import TARGETS
from goldline.tokenizing.encoder import Encoder


@dataclass(frozen=True)
class _Row:
    ids: list[int] = field(default_factory=list)
    answer_at: int = 0
    prompt: str | None = None
    request: str | None = None
    shortened: str | None = None
    reason: str | None = None
    detail: str | None = None


def question_of(record: Mapping[str, Any]) -> Question:
    return Question(record["question"], record["evidence"], record["database"])


def encode_questions(rows: pa.Table, databases: Mapping[str, Path], prompter: Prompter, encoder: Encoder) -> Encoded:
    names = ["question", "evidence", "database", "gold_sql", "split", "reason", "answer"]
    done = [_encode(record, databases, prompter, encoder) for record in rows.select(names).to_pylist()]

    def texts(name: str) -> pa.Array:
        return pa.array([getattr(row, name) for row in done], pa.string())

    spans = [[{"start": row.answer_at, "stop": len(row.ids)}] if row.ids else [] for row in done]
    rows = marks.with_columns(rows, prompt=texts("prompt"), request=texts("request"), targets=pa.array(spans, TARGETS))
    rows = marks.drop(rows, "tokenize", texts("reason"), texts("detail"))
    rows = marks.note(rows, "tokenize", "shortened", texts("shortened"))
    return Encoded(rows, pa.array([row.ids for row in done], pa.list_(pa.uint32())))


def _encode(record: Mapping[str, Any], databases: Mapping[str, Path], prompter: Prompter, encoder: Encoder) -> _Row:
    """A held-out row gets its tokens even if it was dropped, since the whole file is scored too."""
    trains = record["split"] == "train"
    if (record["reason"] and trains) or not (record["question"] and record["gold_sql"]):
        return _Row()
    if record["split"] is None or record["database"] not in databases:
        return _Row()
    fitted = prompter.fit(question_of(record), encoder)
    start = len(fitted.prompt.ids)
    ids = fitted.prompt.ids + encoder.answer(fitted.prompt, one_line(record["gold_sql"]))
    if trains and len(ids) > encoder.context:
        taken = f"The prompt takes {start:,} tokens and the answer {len(ids) - start:,}"
        detail = f"{taken}; the context is {encoder.context:,}."
        return _Row(reason="too-long", detail=detail)
    if trains and fitted.lost and (needed := _needed(databases[record["database"]], record["gold_sql"], fitted.lost)):
        detail = f"The gold reads {', '.join(needed)}, for which a context of {encoder.context:,} tokens has no room."
        return _Row(reason="lost-table", detail=detail)
    shortened = f"the prompt leaves out {', '.join(fitted.lost)}." if fitted.lost else None
    return _Row(ids, start, fitted.prompt.text, fitted.request, shortened)


def _needed(database: Path, sql: str, lost: list[str]) -> list[str]:
    with Sandbox(database) as sandbox:
        try:
            return sorted(sandbox.tables_named(sql) & {*lost})
        except QueryError:  # A recipe may keep gold that doesn't run.
            return []
