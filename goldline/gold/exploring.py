"""What a model can do with a database before it answers, and what it is told in return."""

import re
from dataclasses import dataclass
from typing import Any

from goldline.gold.answers import Answer
from goldline.gold.catalog import Table
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.schema_text import SchemaText, shown
from goldline.gold.spelling import name_sql, one_line, quote, tokens
from goldline.schemas.traces import ToolError

SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_CHARACTERS = 5, 12, 300

_ACTION = re.compile(r"\s*(?:```\w*\s*)?(DESCRIBE|SAMPLE|QUERY)\b:?(.*?)(?:```)?\s*", re.DOTALL)
_KINDS = {
    "no_such_column": "no such column: ",
    "no_such_table": "no such table: ",
    "ambiguous_column": "ambiguous column name: ",
    "syntax_error": "(?=.*(?:syntax error|incomplete input|unrecognized token)).*",
}


@dataclass(frozen=True)
class Observation:
    text: str
    error: ToolError | None = None


def opening_message(schema: SchemaText, question: str, evidence: str | None, turns: int) -> str:
    return (
        f"Tables: {', '.join(map(name_sql, schema.names))}\n"
        f"You have {turns} turns. In each, write DESCRIBE table, SAMPLE table or QUERY sql, or give your answer.\n"
        + (f"Evidence: {evidence}\n" if evidence else "")
        + f"Write an SQLite query that answers: {question}"
    )


def demonstration_turns(gold_sql: str, sandbox: Sandbox, turns: int) -> list[str]:
    """Replies that show the way: describe the gold's tables, as far as the turns allow, and then answer."""
    named = [token.content.lower() for token in tokens(gold_sql)]
    try:
        tables = sorted(sandbox.tables_named(gold_sql), key=lambda name: named.index(name.lower()))
    except QueryError:  # A recipe may keep gold that doesn't run.
        tables = []
    return [*(f"DESCRIBE {name_sql(name)}" for name in tables[: turns - 1]), one_line(gold_sql)]


def observe(reply: str, schema: SchemaText, sandbox: Sandbox) -> Observation | None:
    """None if the reply asks for no tool, and so is an answer."""
    if not (action := _ACTION.fullmatch(reply)):
        return None
    tool, argument = action[1], action[2].strip()
    sql = extract_sql(argument) if tool == "QUERY" else ""
    try:
        if tool == "QUERY":
            return Observation(_listed(sandbox.run(sql, first=SHOWN_ROWS + 1)))
        table = _table(argument, schema)
        if tool == "DESCRIBE":
            return Observation(schema.text([table.name]))
        return Observation(_listed(sandbox.run(f"SELECT * FROM {quote(table.name)}", first=SHOWN_ROWS + 1)))
    except QueryError as refusal:
        return failure_observation(refusal, sql, schema)


def failure_observation(refusal: QueryError, sql: str, schema: SchemaText) -> Observation:
    """The error's meta holds what the schema does have, from which a hint can be written."""
    message = refusal.detail.encode(errors="replace").decode()
    message = message if len(message) <= SHOWN_CHARACTERS else message[:SHOWN_CHARACTERS] + "…"
    kind, name = "sql_error" if refusal.check == "error" else refusal.check.replace("-", "_"), ""
    for known, start in _KINDS.items():
        if found := re.match(start, message):
            kind, name = known, message[found.end() :]
    named, tables = {token.content.lower() for token in tokens(sql)}, schema.catalog.tables
    wanted = name.rpartition(".")[2]
    near = [table for table in tables if table.name.lower() in named or table.column(wanted)]
    columns = {table.name: [column.name for column in table.columns] for table in near}
    meta: dict[str, Any] = {"message": message, "name": name, "tables": schema.names, "columns": columns}
    return Observation(f"Error: {message}", ToolError(kind, meta))


def sample_errors() -> list[ToolError]:
    """One of each kind, to try hints on."""
    meta = {"message": "no such column: c", "name": "c", "tables": ["t"], "columns": {"t": ["a", "b"]}}
    return [ToolError(kind, meta) for kind in (*_KINDS, "sql_error", "not_read_only", "timeout", "too_large")]


def _table(written: str, schema: SchemaText) -> Table:
    words = tokens(written)
    table = schema.catalog.table(written) or (schema.catalog.table(words[0].content) if len(words) == 1 else None)
    if table is None:
        raise QueryError("error", f"no such table: {written}")
    return table


def _listed(answer: Answer) -> str:
    more = ["…"] * (len(answer.columns) > SHOWN_COLUMNS)
    names = [name[:SHOWN_CHARACTERS] for name in answer.columns]
    rows = [names, *([shown(cell) for cell in row[:SHOWN_COLUMNS]] for row in answer.rows[:SHOWN_ROWS])]
    end = ["(more rows)"] if len(answer.rows) > SHOWN_ROWS else [] if answer.rows else ["(no rows)"]
    return "\n".join([*(" | ".join([*row[:SHOWN_COLUMNS], *more]) for row in rows), *end])
