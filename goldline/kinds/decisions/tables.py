"""Convert a plain table, with a label or votes for each text, into decisions with a single `choice` question."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from goldline.arrays import contiguous, strings
from goldline.errors import InputError
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.fields import Field
from goldline.schemas.decisions import CHOICE, RowError, label_text, state_text
from goldline.schemas.nested import parse_if_json
from goldline.schemas.recipe_locations import RecipeLocations


def make_state_fields(columns: Sequence[str]) -> list[Field]:
    """Make a field for each column that is part of the state."""
    return _make_fields("state", columns, nested=True, trimmed=False)


def make_gold_fields(settings: DecisionSettings) -> list[Field]:
    """Make a field for the label column, or for each column of votes."""
    if settings.label:
        return _make_fields("label", [settings.label], nested=False, trimmed=True)
    return _make_fields("votes", settings.votes, nested=len(settings.votes) == 1, trimmed=True)


def read_states(rows: pa.Table, columns: Sequence[str]) -> pa.Array:
    """Return each record's state: the text of its one column, or a JSON object of several. Null if all are blank."""
    cells = [contiguous(rows[field.name]) for field in make_state_fields(columns)]
    if len(cells) == 1:
        return cells[0]
    records = zip(*(column.to_pylist() for column in cells), strict=True)
    return strings([state_text(dict(zip(columns, values, strict=True))) if any(values) else None for values in records])


def read_gold(values: Sequence[str | None], settings: DecisionSettings) -> str | None:
    """Return the values of a record's gold fields as the JSON of a `gold` column, or None if they are all blank."""
    if not any(values):
        return None
    answer: dict[str, object]
    if settings.label:
        answer = {"label": _normalize_label(values[0])}
    else:
        votes = parse_if_json(values[0]) if len(values) == 1 else dict(zip(settings.votes, values, strict=True))
        answer = {"probabilities": _normalize_votes(votes, settings.name)}
    return json.dumps({settings.name: answer}, ensure_ascii=False)


def list_gold_labels(gold: str, settings: DecisionSettings) -> list[str]:
    """Return the labels that occur in a result of `read_gold`."""
    answer = json.loads(gold)[settings.name]
    return [answer["label"]] if "label" in answer else list(answer["probabilities"])


def make_question(labels: Mapping[str, str] | Iterable[str], settings: DecisionSettings) -> str:
    """Return the JSON of the `questions` column that every row gets. `labels` may map each label to a description."""
    criteria = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, "")
    question = {"type": CHOICE, "instructions": settings.instructions, "criteria": criteria}
    return json.dumps({settings.name: question}, ensure_ascii=False, sort_keys=True)


def load_labels(settings: DecisionSettings, locations: RecipeLocations) -> dict[str, str] | None:
    """Return the description of each label that the recipe lists, or None if the labels must come from the rows."""
    listed: object
    if settings.labels:
        listed = settings.labels
    elif len(settings.votes) > 1:
        listed = settings.votes
    else:
        return None
    with locations.error_context("decisions", "labels"):
        if isinstance(listed, str):
            listed = _read_labels_file(locations.folder / listed)
        if isinstance(listed, list):
            listed = dict.fromkeys(map(label_text, listed))
        pairs = listed.items() if isinstance(listed, Mapping) else ()
        labels = {_normalize_label(label): description or "" for label, description in pairs}
        if len(labels) < 2:
            raise InputError("there are fewer than two labels. Give a list of labels, or a description for each.")
    return labels


def _read_labels_file(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} can't be read as JSON ({error}). Name a JSON file of labels.") from None


def _make_fields(prefix: str, columns: Sequence[str], *, nested: bool, trimmed: bool) -> list[Field]:
    """Make a field for each column. A single field is named `prefix`, and several are numbered from 1."""
    names = [prefix] if len(columns) == 1 else [f"{prefix} {number}" for number in range(1, len(columns) + 1)]
    return [
        Field(name, required=True, stored=False, trimmed=trimmed, nested=nested, column=column)
        for name, column in zip(names, columns, strict=True)
    ]


def _normalize_votes(votes: object, question_name: str) -> dict[str, float]:
    """Turn vote counts by label into probabilities."""
    pairs = votes.items() if isinstance(votes, Mapping) else ()
    counts = {_normalize_label(label): parse_if_json(count) for label, count in pairs if count is not None}
    are_counts = all(type(count) in (int, float) and 0 <= count < math.inf for count in counts.values())
    total = sum(counts.values()) if are_counts else 0
    if not total:
        raise RowError("bad-gold", f'Question "{question_name}" needs vote counts by label: 0 or more, and not all 0.')
    return {label: count / total for label, count in counts.items()}


def _normalize_label(label: object) -> str:
    """Give a label one spelling, because programs write a whole number as 1 or 1.0, and a boolean in either case."""
    text = re.sub(r"\A(-?\d+)\.0+\Z", r"\1", label_text(label))
    return text.lower() if text.lower() in ("true", "false") else text
