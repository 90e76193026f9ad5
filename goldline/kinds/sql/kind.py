"""The `Kind` class for text-to-SQL questions."""

from __future__ import annotations

import json
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import pyarrow as pa

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.alternatives import list_gold_queries, read_other_golds
from goldline.gold.canonical import list_question_keys, mask_literals
from goldline.gold.engines import MAX_SERVER_WORKERS
from goldline.gold.engines.database import Database, Place
from goldline.gold.engines.scripts import get_leak_scope
from goldline.gold.sandbox import Limits
from goldline.gold.sql_text import normalize_sql
from goldline.kinds.fields import Field
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Attachment, Checked, Encoded, Keys, Kind
from goldline.kinds.sql.advice import advise_on_names
from goldline.kinds.sql.corrections import (
    CORRECTIONS_LABEL,
    CORRECTIONS_ROLE,
    Correction,
    apply_corrections,
    check_correction_ids,
    read_corrections,
    warn_about_corrections,
)
from goldline.kinds.sql.databases import DATABASE_ROLE, RecipeDatabases
from goldline.kinds.sql.describing.loading import attach_descriptions, read_attached_descriptions
from goldline.kinds.sql.encoding import encode_questions, list_answer_texts, mark_thinking
from goldline.kinds.sql.guess import guess_questions
from goldline.kinds.sql.new_questions import prepare_questions
from goldline.kinds.sql.prompt import PromptBuilder, list_hints
from goldline.kinds.sql.questions import FIELDS, name_scripts
from goldline.kinds.sql.settings import SqlSettings
from goldline.kinds.sql.template import PromptTemplate
from goldline.loaders.prompts import OTHER_GOLDS_COLUMN, SUITE_COLUMN, THINKING_COLUMN
from goldline.matching.exact import digests
from goldline.progress import Progress
from goldline.schemas.folding import fold, fold_keeping_numbers
from goldline.schemas.leaks import LeakKey
from goldline.schemas.manifest import Json
from goldline.schemas.recipe_locations import RecipeLocations
from goldline.sources.fetch.locate import SourceFile, is_remote, locate
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, ignore_warning
from goldline.sources.rewrite import copy_as_json_lines
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

_GOLD_COLUMNS = ("gold_sql", OTHER_GOLDS_COLUMN, "original_gold_sql")


class Sql(Kind):
    """Questions about SQLite or PostgreSQL databases, whose gold queries are audited before they are trained on."""

    Settings = SqlSettings
    settings: SqlSettings
    fields: Sequence[Field] = FIELDS
    derived_columns: Sequence[str] = ("verdict", "answer", OTHER_GOLDS_COLUMN, "prompt", "request", THINKING_COLUMN)
    judge_columns: Sequence[str] = (
        "question",
        "database",
        "gold_sql",
        "difficulty",
        # `inspect` adds the rest.
        "answer",
        OTHER_GOLDS_COLUMN,
        "parsed",
        "audited",
        "decision",
        "hints",
        "has_reasoning",
    )
    attachment_field: str | None = "database"
    shard_rows = 1000
    needs_exact_targets = True
    has_leak_keys = True
    has_answer_templates = True

    def __init__(self, settings: SqlSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        # This reports a bad template early. The result isn't kept, because it can't be pickled for a worker.
        template = self._compile_template()
        for key, variable in (("matching_values", "values"), ("descriptions", "schema")):
            if getattr(settings, key) and variable not in template.variables:
                raise InputError(
                    f"{locations.line_of('sql', key)}: the template has no place for {key}. "
                    f"Write {{{{ {variable} }}}} in it, or remove `{key}`."
                )
        self._databases = RecipeDatabases(settings, locations.folder)
        self.fields = self._databases.choose_fields()
        if self._databases.are_scripts:
            self.attachment_field = None
            self.derived_columns = ("database", *self.derived_columns)
        if settings.test_suite:
            self.derived_columns = (*self.derived_columns, SUITE_COLUMN)
            self.judge_columns = (*self.judge_columns, "excused", "suite_problem")

    def cache_settings(self) -> dict[str, Json]:
        settings = super().cache_settings()
        for file_key in ("databases", "databases_sha256", "corrections"):
            del settings[file_key]
        if settings["now"] is None:
            del settings["now"]
        difficulties = sorted({label.strip().lower() for label in self.settings.difficulty})
        settings["descriptions"] = bool(settings["descriptions"])
        return settings | {"difficulty": difficulties, "drop": sorted(set(self.settings.drop))}

    def engines(self) -> dict[str, str]:
        return {"sqlite": sqlite3.sqlite_version, "sqlglot": version("sqlglot")}

    def schema(self) -> DataFrameSchema:
        from goldline.schemas.rows.sql import record_schema

        return record_schema(field.name for field in self.fields)

    def limit_workers(self, workers: int) -> int:
        return min(workers, MAX_SERVER_WORKERS) if self._databases.are_on_server else workers

    def check_paths(self, cache: Path) -> None:
        settings, locations = self.settings, self.locations
        with locations.error_context("sql", "databases"):
            self._databases.check_paths(cache)
        if settings.corrections and not is_remote(settings.corrections.path):
            with locations.error_context("sql", "corrections"):
                locate(settings.corrections.path, locations.folder, cache)

    def check_own_columns(self, names: Sequence[str]) -> None:
        self._compile_template().check_columns(names)

    def attachments(self, wanted: Sequence[str], cache: Path, progress: Progress) -> list[Attachment]:
        """Attach each database that a question names, with its descriptions, and any corrections file."""
        with self.locations.error_context("sql", "databases"):
            databases = self._databases.find(wanted, cache, progress)
            attachments = [self._databases.attach(name, location) for name, location in databases.items()]
        if self.settings.descriptions:
            with self.locations.error_context("sql", "descriptions"):
                opened = {name: Database(location) for name, location in databases.items()}
                addresses, folder = self.settings.description_addresses, self.locations.folder
                attachments += attach_descriptions(addresses, folder, opened, cache, progress)
        if self.settings.corrections:
            with self.locations.error_context("sql", "corrections"):
                file, *others = locate(self.settings.corrections.path, self.locations.folder, cache, None, progress)
                if others:
                    raise InputError("this matches several files. Name one file of corrections.")
                options = ReadOptions.of(self.settings.corrections)
                warn_about_corrections(file.path, file.name, options, progress.warn)
            suffix = "".join(file.path.suffixes[-2:]) if options == DEFAULT_OPTIONS else ".jsonl"
            copy = partial(self._copy_corrections, file, options)
            attachments.append(
                Attachment(CORRECTIONS_ROLE, CORRECTIONS_LABEL, suffix, [file.path], copy, repr(options))
            )
        return attachments

    def release(self) -> None:
        self._databases.release()

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """Apply the corrections, audit each gold query, and generate its test suite. `judge` acts on the findings."""
        from goldline.kinds.sql.golds import audit_golds
        from goldline.kinds.sql.suites import add_suites

        is_audited = marks.is_kept(rows)
        rows = apply_corrections(name_scripts(rows), self._read_corrections(attached))
        databases = self._databases.get(rows, attached)
        limits = Limits(**self.settings.limits.model_dump())
        audit = audit_golds(rows, is_audited.to_pylist(), databases, limits, cache)
        hints, has_reasoning = list_hints(rows, self._compile_template()), rows["reasoning"].is_valid()
        rows = marks.with_columns(audit.rows, audited=is_audited, hints=hints, has_reasoning=has_reasoning)
        checked = replace(audit, rows=rows)
        return add_suites(checked, databases, self.settings, cache) if self.settings.test_suite else checked

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        """Drop rows by verdict and by difficulty. This needs all rows, because two questions' gold can conflict."""
        from goldline.kinds.sql.selection import drop_by_difficulty, drop_by_verdict

        if not checked.is_sample:
            check_correction_ids(checked.rows, self._read_corrections(attached))
        names = [name for role, name in attached if role == DATABASE_ROLE]
        findings = advise_on_names(checked.rows, checked.findings, names)
        judged = drop_by_verdict(Checked(checked.rows, findings), self.settings.drop, self.locations)
        rows = drop_by_difficulty(judged.rows, self.settings.difficulty, self.locations)
        return Checked(mark_thinking(rows, self.settings.reasoning), judged.findings)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        """Group questions by database and gold query, so that paraphrases share a split. A copy is the same wording."""
        groups, leaks, duplicates = [], [], []
        for row in rows.select(["question", "database", "hints", *_GOLD_COLUMNS]).to_pylist():
            question = fold(row["question"]) if row["question"] else None
            wording = fold_keeping_numbers(row["question"]) if row["question"] else None
            evidence = fold_keeping_numbers(row["hints"] or "")
            # The file's first gold decides the group, so that no correction or verdict moves a row to another split.
            originals = list_gold_queries(row["original_gold_sql"])
            scope = get_leak_scope(row["database"])
            groups.append(json.dumps([scope, normalize_sql(originals[0]) if originals else question]))
            leaks.append(wording)
            duplicates.append(
                json.dumps([wording, row["database"], evidence, *sorted(map(normalize_sql, _list_golds(row)))])
            )
        return Keys(group=strings(groups), leak=digests(strings(leaks)), duplicate=digests(strings(duplicates)))

    def groups_before_cleaning(
        self, originals: pa.Table, rows: pa.Table, attached: AttachedFiles, cache: Path
    ) -> pa.Array:
        """Use the question and the gold as they were read, without auditing them again."""
        as_read = marks.with_columns(rows, question=originals["question"], original_gold_sql=originals["gold_sql"])
        return self.keys(as_read, attached).group

    def list_leak_keys(self, rows: pa.Table) -> list[list[LeakKey]]:
        keys = []
        for row in rows.select(["question", "database", *_GOLD_COLUMNS]).to_pylist():
            # Every gold counts: a corrected row is still a paraphrase of those that shared its original.
            golds = [*_list_golds(row), *list_gold_queries(row["original_gold_sql"])]
            keys.append(list_question_keys(row["question"], row["database"], golds))
        return keys

    def answer_templates(self, rows: pa.Table) -> pa.Array:
        """Return each row's database, and its gold query without literals."""
        pairs = zip(rows["database"].to_pylist(), rows["gold_sql"].to_pylist(), strict=True)
        return strings(
            [gold and json.dumps([get_leak_scope(database), mask_literals(gold)]) for database, gold in pairs]
        )

    def match_texts(self, rows: pa.Table) -> pa.Array:
        """Return the questions."""
        return contiguous(rows["question"])

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        prompt_builder, answers = self._make_prompt_builder(rows, attached), list_answer_texts(rows)
        for index, question in prompt_builder.read_questions(rows):
            yield self.settings.system or ""
            yield prompt_builder.render_full(question)
            yield answers[index] or ""

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        if (self.settings.answer_tokens or 0) >= encoder.context:
            raise InputError(
                f"{self.locations.line_of('sql', 'answer_tokens')}: answer_tokens leaves no room for a prompt in a "
                f"context of {encoder.context:,}. Lower it."
            )
        return encode_questions(rows, self._make_prompt_builder(rows, attached), encoder)

    def target_texts(self, rows: pa.Table) -> pa.Array:
        return strings(list_answer_texts(rows))

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        return guess_questions(sample)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Sequence[Place]) -> pa.Table:
        return prepare_questions(dataset, path, attachments)

    def _copy_corrections(self, file: SourceFile, options: ReadOptions, out: Path) -> None:
        """Copy the corrections file, and read it first so that a mistake in it is reported before the audit starts."""
        with self.locations.error_context("sql", "corrections"):
            read_corrections(file.path, file.name, options)
        if options == DEFAULT_OPTIONS:
            shutil.copyfile(file.path, out)
        else:  # The work that depends on the corrections is cached by the copy's content alone.
            copy_as_json_lines(file.path, file.name, options, out, ignore_warning)

    def _make_prompt_builder(self, rows: pa.Table, attached: AttachedFiles) -> PromptBuilder:
        databases, descriptions = self._databases.get(rows, attached), read_attached_descriptions(attached)
        return PromptBuilder(self.settings, self._compile_template(), databases, descriptions)

    def _compile_template(self) -> PromptTemplate:
        return PromptTemplate(self.settings.template, self.locations.line_of("sql", "template"))

    def _read_corrections(self, attached: AttachedFiles) -> list[Correction]:
        if not self.settings.corrections:
            return []
        address = self.settings.corrections.path
        name = PurePosixPath(urlsplit(address).path).name if is_remote(address) else address
        return read_corrections(attached[CORRECTIONS_ROLE, CORRECTIONS_LABEL].path, name, DEFAULT_OPTIONS)


def _list_golds(row: Mapping[str, Any]) -> list[str]:
    return [row["gold_sql"] or "", *(other.sql for other in read_other_golds(row[OTHER_GOLDS_COLUMN]))]
