"""A plain table, with a label or with votes, as rows of one `choice` question."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from goldline.errors import InputError
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.fields import Field
from goldline.schemas.decisions import CHOICE, RowError, label_text
from goldline.schemas.nested import parse_if_json
from goldline.schemas.recipe import RecipeLocations


def state_fields(columns: Sequence[str]) -> list[Field]:
    return _fields("state", columns, nested=True)


def gold_fields(settings: DecisionSettings) -> list[Field]:
    if settings.label:
        return _fields("label", [settings.label], nested=False)
    return _fields("votes", settings.votes, nested=len(settings.votes) == 1)


def _fields(name: str, columns: Sequence[str], nested: bool) -> list[Field]:
    names = [name] if len(columns) == 1 else [f"{name} {number}" for number in range(1, len(columns) + 1)]
    return [
        Field(own, required=True, stored=False, trimmed=name != "state", nested=nested, column=column)
        for own, column in zip(names, columns, strict=True)
    ]


def state_of(record: Mapping[str, Any], columns: Sequence[str]) -> str | None:
    values = [record[field.name] for field in state_fields(columns)]
    if len(values) == 1 or not any(values):
        return values[0]  # type: ignore[no-any-return]
    return json.dumps(dict(zip(columns, values, strict=True)), ensure_ascii=False, sort_keys=True)


def gold_of(record: Mapping[str, Any], settings: DecisionSettings) -> dict[str, Any] | None:
    values = [record[field.name] for field in gold_fields(settings)]
    if not any(values):
        return None
    if settings.label:
        return {"label": _spelled(values[0])}
    votes = parse_if_json(values[0]) if len(values) == 1 else dict(zip(settings.votes, values, strict=True))
    counts = (
        {_spelled(label): parse_if_json(n) for label, n in votes.items() if n is not None}
        if isinstance(votes, Mapping)
        else {}
    )
    sound = all(type(count) in (int, float) and 0 <= count < math.inf for count in counts.values())
    if not sound or not (total := sum(counts.values())):
        raise RowError("bad-gold", f'Question "{settings.name}" needs counts of votes by label, from 0 and not all 0.')
    return {"probabilities": {label: count / total for label, count in counts.items()}}


def _spelled(label: object) -> str:
    """Programs write a whole number as 1 or 1.0, and a boolean in either case."""
    text = re.sub(r"\A(-?\d+)\.0+\Z", r"\1", label_text(label))
    return text.lower() if text.lower() in ("true", "false") else text


def labels_in(gold: Mapping[str, Any]) -> list[str]:
    return [gold["label"]] if "label" in gold else list(gold["probabilities"])


def question_with(labels: Mapping[str, str | None] | Iterable[str], settings: DecisionSettings) -> str:
    criteria = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, "")
    question = {"type": CHOICE, "instructions": settings.instructions, "criteria": criteria}
    return json.dumps({settings.name: question}, ensure_ascii=False, sort_keys=True)


def named_labels(settings: DecisionSettings, locations: RecipeLocations) -> dict[str, str | None] | None:
    given: object = settings.labels or (settings.votes if len(settings.votes) > 1 else None)
    if given is None:
        return None
    with locations.error_context("decisions", "labels"):
        if isinstance(given, str):
            try:
                given = json.loads((path := locations.folder / given).read_bytes())
            except (OSError, ValueError) as error:
                raise InputError(f"{path} can't be read as JSON ({error}). Name a file of labels.") from None
        if isinstance(given, list):
            given = dict.fromkeys(map(label_text, given))
        pairs = given.items() if isinstance(given, Mapping) else ()
        if len(labels := {_spelled(label): about or "" for label, about in pairs}) < 2:
            raise InputError("there are fewer than two labels. Give a list, or a description for each.")
    return labels
