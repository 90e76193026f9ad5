"""The `Kind` class for decisions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.engines.database import Place
from goldline.kinds.decisions import tables
from goldline.kinds.decisions.distinct import map_distinct
from goldline.kinds.decisions.encoding import shard_encoder_for
from goldline.kinds.decisions.guess import guess_decisions
from goldline.kinds.decisions.records import (
    GOLD_FIELD,
    ID_FIELD,
    QUESTIONS_FIELD,
    STATE_FIELD,
    WORKFLOW_FIELD,
    parse_decisions,
    parse_table,
)
from goldline.kinds.decisions.settings import DecisionSettings
from goldline.kinds.decisions.states import States
from goldline.kinds.fields import Field, normalize_name
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Checked, Encoded, Keys, Kind
from goldline.kinds.validation import drop_failures, find_failures, read_and_validate
from goldline.matching.exact import digests
from goldline.schemas.decisions import MARKERS, read_questions, state_text
from goldline.schemas.folding import fold
from goldline.schemas.leaks import LeakKey
from goldline.schemas.manifest import LABELS, Json
from goldline.schemas.nested import escape_surrogates, find_leaves, parse_if_json
from goldline.schemas.recipe_locations import RecipeLocations
from goldline.schemas.tables import SEQUENCES
from goldline.sources.readers.records import read_records
from goldline.store.dataset import Dataset
from goldline.tokenizing.decisions import DUMMY_LABEL, DecisionEncoder
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema


class Decisions(Kind):
    """Questions about a state, read from `state`, `questions` and `gold` columns or from a plain labelled table."""

    Settings = DecisionSettings
    settings: DecisionSettings
    derived_columns = ("state", "questions", "gold", SEQUENCES)
    layout = LABELS
    has_leak_keys = True
    large_group_advice = "give each row an id of its own"
    small_model = "sentence-transformers/all-MiniLM-L6-v2"
    markers = MARKERS
    default_shares: ClassVar = {"validation": 0.15}

    def __init__(self, settings: DecisionSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self._labels = tables.load_labels(settings, locations)
        self._is_plain_table = bool(settings.state)
        if self._is_plain_table:
            content_fields = [*tables.make_state_fields(settings.state), *tables.make_gold_fields(settings)]
        else:
            content_fields = [STATE_FIELD, QUESTIONS_FIELD, GOLD_FIELD]
        self.fields = (ID_FIELD, WORKFLOW_FIELD, *content_fields)
        self.prose_fields = [field.name for field in content_fields if field.name.startswith("state")]
        self.judge_columns = ("gold",) if self._is_plain_table and not self._labels else ()

    def cache_settings(self) -> dict[str, Json]:
        return super().cache_settings() | {"labels": self._labels}

    def schema(self) -> DataFrameSchema:
        from goldline.schemas.rows.decisions import record_schema

        return record_schema(field.name for field in self.fields)

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """Give each row a `state`, `questions` and `gold`, and drop it if they are invalid."""
        from goldline.schemas.rows.decisions import DECISION

        if self._is_plain_table:
            questions = tables.make_question(self._labels, self.settings) if self._labels else None
            facts = parse_table(rows, questions, self.settings)
        else:
            facts = parse_decisions(rows["state"], rows["questions"], rows["gold"])
        rows = marks.with_columns(rows, state=facts["state"], questions=facts["questions"], gold=facts["gold"])
        return Checked(drop_failures(rows, facts, DECISION))

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        """For a plain table whose labels the recipe doesn't list, build the question from the kept rows' labels."""
        rows = checked.rows
        golds = pc.unique(rows["gold"].filter(marks.is_kept(rows)).drop_null()).to_pylist()
        labels = {label for gold in golds for label in tables.list_gold_labels(gold, self.settings)}
        location = self.locations.line_of("decisions")
        if len(labels) < 2:
            raise InputError(
                f"{location}: the rows have fewer than two labels. Check the column, or list the labels as `labels`."
            )
        for first, second in pairwise(sorted(labels, key=lambda label: (fold(label), label))):
            if fold(first) == fold(second):
                raise InputError(
                    f'{location}: the labels "{first}" and "{second}" differ only in case, spacing or Unicode form. '
                    "Spell them the same way, or if they really are different, list all the labels as `labels`."
                )
        questions = pa.repeat(tables.make_question(labels, self.settings), len(rows))
        return Checked(marks.with_columns(rows, questions=questions), checked.findings)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        """Compare rows by state for leaks, and by state, questions and gold for duplicates. Rows are grouped by id."""
        states = States(rows["state"]).fold_keeping_numbers()
        hashes = [map_distinct(_hash_json, rows[name].fill_null("null")) for name in ("questions", "gold")]
        without_id = States(pc.if_else(rows["id"].is_null(), rows["state"], None))
        return Keys(
            group=pc.coalesce(contiguous(rows["id"]), without_id.fold()),
            leak=digests(states),
            duplicate=digests(pc.binary_join_element_wise(*hashes, states, "")),
        )

    def list_leak_keys(self, rows: pa.Table) -> list[list[LeakKey]]:
        return States(rows["state"]).list_leak_keys()

    def match_texts(self, rows: pa.Table) -> pa.Array:
        """Return the states. Of one that is JSON only the values count, because every row has the same keys."""
        return strings([state and escape_surrogates(_list_values(state)) for state in rows["state"].to_pylist()])

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        list_question_texts = cache(_list_question_texts)
        for state, questions in zip(rows["state"].to_pylist(), rows["questions"].to_pylist(), strict=True):
            yield state_text(state)
            yield from list_question_texts(questions)

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        slots, max_questions = self.settings.slots, self.settings.max_questions
        return shard_encoder_for(encoder.vocabulary, encoder.context, slots, max_questions).encode(rows)

    def target_texts(self, rows: pa.Table) -> pa.Array:
        """Return each kept row's state and questions, because a label is chosen by reading both."""
        states, questions = (pc.if_else(marks.is_kept(rows), rows[name], None) for name in ("state", "questions"))
        question_texts = map_distinct(lambda text: "".join(_list_question_texts(text)), questions)
        return pc.binary_join_element_wise(States(states).as_texts(), question_texts, "")

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        return guess_decisions(sample)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Sequence[Place]) -> pa.Table:
        """Return each record's `state` and `questions`.

        If the dataset was a plain table, the records only need its state columns, and are asked its question.
        """
        from goldline.schemas.rows.decisions import DECISION, record_schema

        settings = dataset.settings("decisions")
        state_columns = settings["state"]
        fields = [ID_FIELD, *_choose_prediction_fields(path, state_columns)]
        table = read_and_validate(path, str(path), fields, record_schema(field.name for field in fields))
        if state_columns:
            questions = dataset.rows("train", ["questions"]).column(0)[0].as_py()
            facts = parse_decisions(tables.read_states(table, state_columns), pa.repeat(questions, len(table)))
        else:
            facts = parse_decisions(table["state"], table["questions"])
        problems = pc.coalesce(table["problem"], find_failures(facts, DECISION).details).to_pylist()

        # Some problems, such as questions that are too long, only show when the row is tokenized.
        encoder = DecisionEncoder.from_stored(dataset.tokenizer_files(), dataset.manifest.tokenizer, settings)
        for index, record in enumerate(facts.select(["state", "questions"]).to_pylist()):
            if not problems[index]:
                try:
                    encoder(record)
                except InputError as error:
                    problems[index] = str(error).rstrip(".")
        return marks.with_columns(
            table.select(["position", "id"]),
            state=facts["state"],
            questions=facts["questions"],
            problem=strings(problems),
        )


def _list_question_texts(questions: str) -> list[str]:
    """Return the text of each question with its labels, each of which is tokenized with a space before it."""
    return [
        " " + " ".join([question.instructions, DUMMY_LABEL, *question.labels, *question.descriptions])
        for question in read_questions(questions)
    ]


def _hash_json(text: str) -> str:
    """Return a hash of fixed length that doesn't depend on the order of keys or on spacing."""
    return xxh3_128_hexdigest(state_text(text).encode(errors="surrogatepass"))


def _choose_prediction_fields(path: Path, state_columns: Sequence[str]) -> list[Field]:
    """Return the fields to read for a prediction. A column named `text` can replace a table's only state column."""
    if not state_columns:
        return [STATE_FIELD, QUESTIONS_FIELD]
    fields = tables.make_state_fields(state_columns)
    if len(state_columns) == 1:
        batches = read_records(path, str(path))
        file_columns = {normalize_name(name) for batch in batches for name in batch.table.column_names}
        if normalize_name(state_columns[0]) not in file_columns and "text" in file_columns:
            return [replace(fields[0], column="text")]
    return fields


def _list_values(state: str) -> str:
    value = parse_if_json(state)
    return "\n".join(map(str, find_leaves(value))) if isinstance(value, Mapping | list) else state
