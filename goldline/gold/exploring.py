"""The tools with which a model can explore a database before it answers: DESCRIBE, SAMPLE and QUERY."""

import re
from dataclasses import dataclass

from goldline.gold.answers import Answer
from goldline.gold.catalog import Table
from goldline.gold.engines import DIALECT_TITLES
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.schema_text import SchemaText, format_value
from goldline.gold.sql_text import to_one_line, tokenize_sql
from goldline.schemas.traces import ToolError

# These limit how much of a result, a column name or an error message the model sees.
_MAX_ROWS = 5
_MAX_COLUMNS = 12
_MAX_CHARACTERS = 300

_TOOL_CALL = re.compile(r"\s*(?:```\w*\s*)?(DESCRIBE|SAMPLE|QUERY)\b:?(.*?)(?:```)?\s*", re.DOTALL)
_ERROR_PATTERNS = {
    "no_such_column": 'no such column: (.*)|column "?(.*?)"? does not exist',
    "no_such_table": 'no such table: (.*)|relation "(.*)" does not exist|missing FROM-clause entry for table "(.*)"',
    "ambiguous_column": 'ambiguous column name: (.*)|column reference "(.*)" is ambiguous',
    "syntax_error": "(?=.*(?:syntax error|incomplete input|unrecognized token))()",
}
"""SQLite's and PostgreSQL's message for each kind of error. A group captures the name that caused it."""


@dataclass(frozen=True)
class Observation:
    """The result of a tool call: the text that the model sees, and the error if the call failed."""

    text: str
    error: ToolError | None = None


def write_opening_message(schema: SchemaText, question: str, evidence: str | None, turns: int) -> str:
    """Write the first user message of a rollout, which lists the tables and the tools and asks the question."""
    lines = [
        f"Tables: {', '.join(table.format_name(schema.dialect) for table in schema.catalog.tables)}",
        f"You have {turns} turns. In each, write DESCRIBE table, SAMPLE table or QUERY sql, or give your answer.",
    ]
    if evidence:
        lines.append(f"Evidence: {evidence}")
    article = "an" if schema.dialect == "sqlite" else "a"
    lines.append(f"Write {article} {DIALECT_TITLES[schema.dialect]} query that answers: {question}")
    return "\n".join(lines)


def write_demonstration_turns(gold_sql: str, sandbox: Sandbox, turns: int) -> list[str]:
    """Write the replies of an ideal rollout: DESCRIBE as many of the gold's tables as the turns allow, then answer."""
    words = [token.unquoted.lower() for token in tokenize_sql(gold_sql, sandbox.dialect)]
    try:
        tables = list(filter(None, map(sandbox.catalog.find_table, sorted(sandbox.tables_named(gold_sql)))))
    except QueryError:  # A recipe may keep gold queries that don't run.
        tables = []
    tables.sort(key=lambda table: words.index(table.bare_name.lower()))
    calls = [f"DESCRIBE {table.format_name(sandbox.dialect)}" for table in tables[: turns - 1]]
    return [*calls, to_one_line(gold_sql, sandbox.dialect)]


def run_tool_call(reply: str, schema: SchemaText, sandbox: Sandbox) -> Observation | None:
    """Run the tool that a reply calls. Return None if it calls no tool, which makes it the final answer."""
    call = _TOOL_CALL.fullmatch(reply)
    if not call:
        return None
    tool, argument = call[1], call[2].strip()
    sql = extract_sql(argument, sandbox.dialect) if tool == "QUERY" else ""
    try:
        if tool == "QUERY":
            return _observe_query(sql, sandbox)
        table = _find_table(argument, schema)
        if tool == "DESCRIBE":
            return Observation(schema.text([table.name]))
        return _observe_query(f"SELECT * FROM {table.quoted}", sandbox)
    except QueryError as error:
        return observe_failure(error, sql, schema)


def observe_failure(error: QueryError, sql: str, schema: SchemaText) -> Observation:
    """Describe a failed query. The error's metadata lists tables and columns that do exist, for use in hints."""
    message = error.detail.encode(errors="replace").decode()
    if len(message) > _MAX_CHARACTERS:
        message = message[:_MAX_CHARACTERS] + "…"

    error_kind = "sql_error" if error.check == "error" else error.check.replace("-", "_")
    bad_name = ""
    for kind, pattern in _ERROR_PATTERNS.items():
        if match := re.match(pattern, message):
            error_kind, bad_name = kind, match[match.lastindex or 0]

    words = {token.unquoted.lower() for token in tokenize_sql(sql, schema.dialect)}
    unqualified_name = bad_name.rpartition(".")[2]
    related_columns = {
        table.name: [column.name for column in table.columns]
        for table in schema.catalog.tables
        if table.bare_name.lower() in words or table.find_column(unqualified_name)
    }
    metadata = {"message": message, "name": bad_name, "tables": schema.names, "columns": related_columns}
    return Observation(f"Error: {message}", ToolError(error_kind, metadata))


def sample_errors() -> list[ToolError]:
    """Return an example of each kind of error, so that hints can be tested before training starts."""
    metadata = {"message": "no such column: c", "name": "c", "tables": ["t"], "columns": {"t": ["a", "b"]}}
    kinds = (*_ERROR_PATTERNS, "sql_error", "not_read_only", "timeout", "too_large")
    return [ToolError(kind, metadata) for kind in kinds]


def _find_table(argument: str, schema: SchemaText) -> Table:
    """Return the table that a tool's argument names, with or without quotes."""
    table = schema.catalog.find_table(argument)
    tokens = tokenize_sql(argument, schema.dialect)
    if table is None and len(tokens) == 1:
        table = schema.catalog.find_table(tokens[0].unquoted)
    if table is None and len(tokens) == 3 and tokens[1].text == "." and schema.dialect == "postgres":
        table = schema.catalog.find_table(tokens[2].unquoted, tokens[0].unquoted)
    if table is None:
        raise QueryError("error", f"no such table: {argument}")
    return table


def _observe_query(sql: str, sandbox: Sandbox) -> Observation:
    # The extra row reveals whether there are more rows than the model sees.
    return Observation(_format_rows(sandbox.run(sql, max_rows=_MAX_ROWS + 1)))


def _format_rows(answer: Answer) -> str:
    """Format the first rows and columns of a result as a text table."""
    header = [name[:_MAX_CHARACTERS] for name in answer.columns[:_MAX_COLUMNS]]
    rows = [[format_value(cell) for cell in row[:_MAX_COLUMNS]] for row in answer.rows[:_MAX_ROWS]]
    line_end = " | …" if len(answer.columns) > _MAX_COLUMNS else ""
    lines = [" | ".join(cells) + line_end for cells in (header, *rows)]
    if len(answer.rows) > _MAX_ROWS:
        lines.append("(more rows)")
    elif not answer.rows:
        lines.append("(no rows)")
    return "\n".join(lines)
