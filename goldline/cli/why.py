"""Format one row for `goldline why`: its outcome, its fields and findings, and its sequences with their targets."""

import json
from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from rich.text import Text

from goldline.cli.summaries import format_table
from goldline.commands.query import RowLineage
from goldline.errors import format_count
from goldline.escaping import escape_control_characters
from goldline.gold.suites.suite import Suite
from goldline.store.decoded import DecodedSequence

_MAX_SEGMENT_CHARACTERS = 4000
_MAX_SEQUENCES = 10
_TARGET_STYLE = "green"
_MAX_FIELD_CHARACTERS = 1000
_BUILD_COLUMNS = {
    "row_id",
    "source",
    "position",
    "split",
    "fate",
    "token_count",
    "sequence_lengths",
    "targets",
    "rejected_sequences",
    "record_hash",
    "answer",
    "prompt",
    "expects_reasoning",
}
"""The columns that a build adds to a row. `why` leaves them out, and shows the record's own fields."""


def format_lineage(lineage: RowLineage) -> str:
    """Format a row's outcome, then its fields, its findings and its test suite."""
    entry = lineage.ledger_entry
    outcome = f"dropped in {entry['stage']} as {entry['reason']}" if entry["reason"] else f"kept in {entry['fate']}"
    heading = f"{entry['source']}:{entry['row_id']}, at position {entry['position']}, was {outcome}."
    sections = [f"{heading}\n{entry['detail'] or ''}".rstrip()]
    fields = [
        (name, _truncate(str(value)))
        for name, value in lineage.row.items()
        if value is not None and name not in _BUILD_COLUMNS
    ]
    if fields:
        sections.append(format_table(fields))
    sections += [_format_finding(finding) for finding in lineage.findings]
    if lineage.suite:
        sections.append(_format_suite(lineage.suite))
    return "\n\n".join(sections)


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_FIELD_CHARACTERS else text[:_MAX_FIELD_CHARACTERS] + "…"


def _format_finding(finding: Mapping[str, Any]) -> str:
    """Format a row of the findings table, with its proof and the results that the proof returns."""
    lines = [f"{finding['check']} ({finding['verdict']}): {finding['detail']}"]
    for result in json.loads(finding["shows"]):
        lines.append(f"  {result['title']}, {format_count(result['total'], 'row')}:")
        lines.append(format_table([result["columns"], *result["rows"]], "    "))
    if finding["proof"]:
        lines.append(f"  Proof, to paste into sqlite3 or psql:\n{indent(finding['proof'], '    ')}")
    if finding["suggestion"]:
        lines.append(f"  Suggested fix:\n    {finding['suggestion']}")
    return "\n".join(lines)


def _format_suite(suite: Suite) -> str:
    """Describe a question's test suite, and list the mutants of its gold that it lets through."""
    if not suite.databases:
        return escape_control_characters(f"No test suite. {suite.problem}")
    heading = (
        f"Test suite: {format_count(len(suite.databases), 'generated database')}. Mutants that survive it: "
        f"{len(suite.survivors):,} of {suite.mutant_count:,}. {suite.problem or ''}"
    )
    return "\n  ".join(map(escape_control_characters, [heading.rstrip(), *suite.survivors]))


def format_sequences(sequences: Sequence[DecodedSequence]) -> Text:
    """Format sequences with brackets around each target, and also with colour where the terminal has it."""
    opener, closer = "⟦", "⟧"
    while any(opener in part.text or closer in part.text for sequence in sequences for part in sequence.segments):
        opener, closer = f"{opener}⟦", f"{closer}⟧"
    text = Text(f"What the model reads. The loss is computed on the targets, which are in {opener}brackets{closer}.")
    for number, sequence in enumerate(sequences[:_MAX_SEQUENCES], 1):
        text.append(f"\n\nSequence {number} of {len(sequences)} ({sequence.describe()}):\n", "bold")
        for segment in sequence.segments:
            shown = escape_control_characters(segment.shorten(_MAX_SEGMENT_CHARACTERS))
            if segment.is_target:
                text.append(opener + shown + closer, _TARGET_STYLE)
            else:
                text.append(shown)
    if len(sequences) > _MAX_SEQUENCES:
        text.append(f"\n\nThese are the first {_MAX_SEQUENCES} sequences. Add --json to print them all.")
    return text
