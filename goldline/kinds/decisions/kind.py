"""The `decisions` kind, as the stages see it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.kinds.decisions import tables
from goldline.kinds.decisions.encoding import encode_decisions
from goldline.kinds.decisions.guess import guess_decisions
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.fields import Field, read_fields
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Checked, Encoded, Keys, Kind
from goldline.matching.exact import digests
from goldline.schemas.decisions import MARKERS, RowError, read_questions, state_text
from goldline.schemas.folding import fold
from goldline.schemas.manifest import LABELS, Json
from goldline.schemas.nested import parse_if_json
from goldline.schemas.recipe import RecipeLocations
from goldline.schemas.tables import SEQUENCES
from goldline.sources.readers.records import read_records
from goldline.store.dataset import Dataset
from goldline.tokenizing.decisions import DUMMY, DecisionEncoder
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

ABOUT = (Field("id", trimmed=True), Field("workflow", trimmed=True))
NATIVE = tuple(Field(name, required=True, nested=True) for name in ("state", "questions", "gold"))


class Decisions(Kind):
    Settings = DecisionSettings
    settings: DecisionSettings
    derived_columns = ("state", "questions", "gold", SEQUENCES)
    layout = LABELS
    large_group_advice = "give each row an id of its own"
    small_model = "sentence-transformers/all-MiniLM-L6-v2"
    markers = MARKERS
    default_shares: ClassVar = {"validation": 0.15}

    def __init__(self, settings: DecisionSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self._labels = tables.named_labels(settings, locations)
        own = [*tables.state_fields(settings.state), *tables.gold_fields(settings)] if settings.state else NATIVE
        self.fields = (*ABOUT, *own)
        self.judge_columns = ("gold",) if settings.state and not self._labels else ()

    def cache_settings(self) -> dict[str, Json]:
        return self.settings.model_dump() | {"labels": self._labels}

    def schema(self) -> DataFrameSchema:
        from pandera.pyarrow import Column, DataFrameSchema

        never_blank = ("state", "questions")
        return DataFrameSchema({f.name: Column(pa.string(), nullable=f.name not in never_blank) for f in self.fields})

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        seen = list(map(self._inspect, rows.select([field.name for field in self.fields]).to_pylist()))
        *native, reasons, details = map(strings, zip(*seen, strict=True))
        rows = marks.with_columns(rows, **{field.name: column for field, column in zip(NATIVE, native, strict=True)})
        return Checked(marks.drop(rows, "filter", reasons, details))

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        """A table whose labels the recipe doesn't list has those of all its kept rows."""
        rows, name = checked.rows, self.settings.name
        golds = pc.unique(rows["gold"].filter(marks.is_kept(rows)).drop_null()).to_pylist()
        if len(labels := {label for gold in golds for label in tables.labels_in(json.loads(gold)[name])}) < 2:
            raise InputError(
                f"{self.locations.line_of('decisions')}: the rows have fewer than two labels. Check the column, or list "
                "them as `labels`."
            )
        for one, other in pairwise(sorted(labels, key=lambda label: (fold(label), label))):
            if fold(one) == fold(other):
                raise InputError(
                    f'{self.locations.line_of("decisions")}: the labels "{one}" and "{other}" differ only in case or spaces. '
                    "Spell them alike, or if both are meant, list all as `labels`."
                )
        question = pa.repeat(tables.question_with(labels, self.settings), len(rows))
        return Checked(marks.with_columns(rows, questions=question), checked.findings)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        states = _storable(*(state and _folded(parse_if_json(state), state) for state in rows["state"].to_pylist()))
        records = zip(states, rows["questions"].to_pylist(), rows["gold"].to_pylist(), strict=True)
        wholes = [json.dumps([state, state_text(questions), state_text(gold)]) for state, questions, gold in records]
        return Keys(
            pc.coalesce(contiguous(rows["id"]), strings(states)), digests(strings(states)), digests(strings(wholes))
        )

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        for record in rows.select(["state", "questions"]).to_pylist():
            yield state_text(record["state"])
            for one in read_questions(record["questions"]):
                yield " ".join(["", one.instructions, DUMMY, *one.labels, *one.descriptions])

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        layout = self.settings.model_dump(include={"slots", "max_questions"})
        return encode_decisions(rows, DecisionEncoder(encoder.vocabulary, encoder.context, **layout))

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        return guess_decisions(sample)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Path | None) -> pa.Table:
        """A model of a plain table is asked its own question, about records that have the table's state."""
        settings = dataset.settings("decisions")
        fields = tables.state_fields(columns) if (columns := settings["state"]) else list(NATIVE[:2])
        if len(columns) == 1:
            seen = {
                name.strip().casefold() for some in read_records(path, str(path)) for name in some.table.column_names
            }
            if fields[0].known_as[0] not in seen and "text" in seen:
                fields = [replace(fields[0], column="text")]
        picked = pa.concat_tables(one.table for one in read_fields(path, str(path), [ABOUT[0], *fields], {}))
        encoder = DecisionEncoder.stored(dataset.tokenizer_files(), dataset.manifest.tokenizer, settings)
        own = dataset.rows("train", ["questions"]).column(0)[0].as_py() if columns else None
        records = picked.to_pylist()
        for record in records:
            record |= {"state": tables.state_of(record, columns), "questions": own} if columns else {}
            try:
                encoder(record)
            except InputError as error:
                record["problem"] = record["problem"] or str(error).rstrip(".")
        asked = {name: strings([record[name] for record in records]) for name in ("state", "questions", "problem")}
        return marks.with_columns(picked.select(["position", "id"]), **asked)

    def _inspect(self, record: Mapping[str, Any]) -> tuple[str | None, ...]:
        """The row's state, questions and gold; and why it is dropped, if it is."""
        settings, (state, questions, gold) = self.settings, (record.get(field.name) for field in NATIVE)
        try:
            if settings.state:
                state, answer = tables.state_of(record, settings.state), tables.gold_of(record, settings)
                gold = answer and json.dumps({settings.name: answer}, ensure_ascii=False)
                questions = self._labels and tables.question_with(self._labels, settings)
            if state is None:
                raise RowError("invalid", "state is missing or blank")
            read = read_questions(questions, gold) if questions else []
            json.dumps([state_text(state), gold, *map(vars, read)], ensure_ascii=False).encode()
        except RowError as fault:
            return _storable(state, questions, gold, *fault.args)
        except UnicodeEncodeError:
            return _storable(state, questions, gold, "invalid", "it holds half of a surrogate pair, which is no text")
        return state, questions, gold, None, None


def _folded(value: object, text: str | None = None) -> str:
    """Each string within JSON by itself, since its escapes and quotes would hide spaces."""
    if isinstance(value, Mapping):
        return json.dumps(sorted((fold(key), _folded(one)) for key, one in value.items()))
    return json.dumps(list(map(_folded, value))) if isinstance(value, list) else fold(text or str(value))


def _storable(*texts: str | None) -> tuple[str | None, ...]:
    return tuple(text and text.encode(errors="backslashreplace").decode() for text in texts)
