"""Report what a record has and its trace lacks: fields, columns named like chat data, and keys of turns."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks, user_columns
from goldline.kinds.fields import normalize_name
from goldline.kinds.protocol import Checked
from goldline.kinds.traces.forms import FORM_FIELDS
from goldline.kinds.traces.records import ParsedTrace
from goldline.schemas.messages import find_unused_keys
from goldline.schemas.nested import escape_surrogates

_CHAT_COLUMN_NAME = re.compile(
    r"""(\w+_)?(
        system|sys|instruction|prompt|question|query|context|document|input|history|message|conversation
        |answer|response|reply|output|completion|solution|explanation|rationale|reasoning|thinking|thought|cot
        |chosen|rejected|tool|function|image|audio|video|label|kto_tag|weight|loss|mask|template_kwarg
    )s?(_(content|text|trace|url|\w))?""",
    re.VERBOSE,
)
"""Matches the names of columns that are likely to be a part of the conversation, or to say how to train on it."""
_EMPTY_CELLS = ("", "[]", "{}")
_MAX_KEY_CHARACTERS = 60
_OR_IGNORE = "or list it in `traces.ignore`"


def mark_unused(rows: pa.Table, parsed: Sequence[ParsedTrace], ignored: Collection[str]) -> Checked:
    """Note each kept row that has something unused, and count the rows for a warning about each such thing."""
    chat_columns = [name for name in rows.column_names if _looks_like_chat_column(name, ignored)]
    fields = [name for name in (*FORM_FIELDS, "tools") if rows[name].null_count < len(rows)]
    records = rows.select([*chat_columns, *fields, "reason"]).to_pylist()
    warnings = Counter[str]()
    details: list[str | None] = []
    for row, record in zip(parsed, records, strict=True):
        if record["reason"] or row.trace is None:
            details.append(None)
            continue
        columns = sorted(_find_unused_columns(row, record, chat_columns))
        messages = [*row.assembled.messages, *(row.assembled.rejected or ())]
        all_keys = {key for message in messages for key in find_unused_keys(message)}
        keys = sorted(key[:_MAX_KEY_CHARACTERS] for key in all_keys if normalize_name(key) not in ignored)
        if columns or keys:
            warnings.update([*map(_explain_column, columns), *map(_explain_key, keys)])
        names = [*(f'the column "{name}"' for name in columns), *(f'"{key}" in a turn' for key in keys)]
        details.append(escape_surrogates(f"it has {', '.join(names)}.") if names else None)
    return Checked(marks.note(rows, "filter", "unused", strings(details)), warnings=warnings)


def _looks_like_chat_column(column: str, ignored: Collection[str]) -> bool:
    name = normalize_name(column.removeprefix(user_columns.PREFIX))
    is_own_column = column.startswith(user_columns.PREFIX) and name not in ignored
    return is_own_column and bool(_CHAT_COLUMN_NAME.fullmatch(re.sub(r"[ -]", "_", name)))


def _find_unused_columns(
    row: ParsedTrace, record: Mapping[str, str | None], chat_columns: Sequence[str]
) -> Iterator[str]:
    """Yield the `chat_columns` that were not read as a field, and whose text is not in the conversation anyway."""
    if not chat_columns or row.trace is None:
        return
    used = {record.get(name) for name in (*FORM_FIELDS, "tools") if name not in row.assembled.unused_fields}
    turns = (*row.trace.turns, *row.trace.rejected)
    for column in chat_columns:
        value = record[column]
        if value is None or value in used or (text := value.strip()) in _EMPTY_CELLS:
            continue
        name = column.removeprefix(user_columns.PREFIX)
        # A short label could occur in the conversation by chance.
        if normalize_name(name) == "label" or not any(text in turn.content or text in turn.reasoning for turn in turns):
            yield name


def _explain_column(name: str) -> str:
    match normalize_name(name):
        case "label":
            return (
                f'the column "{name}" is not used where it is neither true nor false, or where the row is a pair. '
                "If it doesn't say whether the reply is good, list it in `traces.ignore`, so that it judges no row."
            )
        case "system":
            return f'the column "{name}" is not used where the conversation has its own system turn. Remove one.'
        case field if field in FORM_FIELDS:
            advice = f"Remove it, {_OR_IGNORE}."
            return f'the column "{name}" is not used, since other columns make the conversation. {advice}'
    return f'the column "{name}" is not used. Name it as a field in the source\'s `columns`, {_OR_IGNORE}.'


def _explain_key(key: str) -> str:
    return escape_surrogates(f'"{key}" in a turn is not used. Change it to a key that is read, {_OR_IGNORE}.') or ""
