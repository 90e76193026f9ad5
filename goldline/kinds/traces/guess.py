"""Recognize a file of chats in any of their forms, for `goldline init`."""

from collections.abc import Mapping

from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.traces.cells import read_label
from goldline.kinds.traces.forms import ANSWER_FIELDS, PROMPT_FIELDS
from goldline.kinds.traces.records import FIELDS, TURNS_FIELD

_CHAT_PATTERN = r"""\[\s*\{.*["'](role|from)["']\s*:.*["'](content|value)["']|\[\s*\{.*["']role["']\s*:"""
_SYNONYMS = {
    "system": ("system_prompt", "system_message", "systemprompt"),
    "instruction": ("question", "query", "problem", "user", "human"),
    "input": ("context",),
    "output": ("response", "answer", "assistant", "reply", "solution"),
    "chosen": ("chosen_response", "response_chosen", "preferred", "accepted"),
    "rejected": ("rejected_response", "response_rejected", "dispreferred"),
    "tools": ("functions",),
}
"""Other usual names for the fields' columns. They mean too many things to be read unless the recipe names them."""
_DATABASE_COLUMNS = ("db_id", "database", "db")


def guess_chats(sample: Sample) -> Guess | None:
    """Propose how to read the sample as conversations, or return None if it doesn't look like any."""
    named = {field.name: column for field in FIELDS if field != TURNS_FIELD and (column := sample.find_field(field))}
    columns = {
        name: column
        for name, synonyms in _SYNONYMS.items()
        if name not in named and (column := sample.find_column(*synonyms))
    }
    turns_column = sample.find_field(TURNS_FIELD)
    chat_columns = sample.matching(_CHAT_PATTERN)
    unnamed_chats = [column for column in chat_columns if column not in (named | columns).values()]
    has_turns = bool(turns_column or unnamed_chats)
    is_pair = {"chosen", "rejected"} <= (named | columns).keys()

    unwanted = set() if is_pair else {"chosen", "rejected"}
    if has_turns or "prompt" in named:
        unwanted |= {"instruction"}
    if has_turns:
        unwanted |= {"input"}
    if has_turns or is_pair or "completion" in named:
        unwanted |= {"output"}
    columns = {name: column for name, column in columns.items() if name not in unwanted}
    if (instructions := sample.find_column("instructions")) and named.get("input") in chat_columns:
        columns["system"] = instructions  # The Responses API's name for it.
    fields = named | columns
    is_exchange = bool(fields.keys() & PROMPT_FIELDS and fields.keys() & ANSWER_FIELDS)
    if turns_column not in chat_columns and unnamed_chats and not (turns_column and is_exchange):
        columns["turns"] = unnamed_chats[0]

    if is_pair or (has_turns and (chat_columns or is_exchange)):
        fit = Fit.STRONG
    elif is_exchange:
        fit = _rate_exchange(sample, fields, is_named=named.keys() >= fields.keys() & {"instruction", "output"})
    elif has_turns:
        fit = Fit.BY_CONTENT
    else:
        return None
    group_columns = [sample.find_column("task_id") or ""]
    if not group_columns[0] and not has_turns:
        group_columns = [fields[name] for name in PROMPT_FIELDS if name in fields]
    return Guess(
        fit,
        columns,
        settings={"ignore": ["label"]} if _has_other_labels(sample, fields.get("label")) else {},
        group=lambda record: tuple(filter(None, map(record.get, group_columns))),
    )


def _rate_exchange(sample: Sample, fields: Mapping[str, str], is_named: bool) -> Fit:
    """Say how surely a column of prompts and one of answers are chat data, and not questions in SQL or with labels."""
    if sample.find_column(*_DATABASE_COLUMNS):
        return Fit.BY_CONTENT
    has_request = bool(fields.keys() & {"instruction", "prompt"})
    if is_named and has_request:
        return Fit.CERTAIN
    answers = sample.values[next(fields[name] for name in ANSWER_FIELDS if name in fields)]
    if len(set(answers)) <= len(answers) / 2:
        return Fit.ANY_TEXT
    return Fit.STRONG if has_request and not sample.find_column("text") else Fit.BY_CONTENT


def _has_other_labels(sample: Sample, column: str | None) -> bool:
    """Return whether a column of labels holds categories or ratings, in which a 0 would not mean a bad reply."""
    values = sample.values[column] if column else []
    return sum(read_label(value) is None for value in values) > len(values) / 10
