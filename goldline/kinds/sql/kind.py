"""The `sql` kind, as the stages see it."""

from __future__ import annotations

import filecmp
import json
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.databases import copy_standalone, files_of, find_databases
from goldline.gold.sandbox import Limits
from goldline.gold.spelling import normalize, one_line
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Attachment, Checked, Encoded, Keys, Kind
from goldline.kinds.sql import corrections
from goldline.kinds.sql.encoding import encode_questions, question_of
from goldline.kinds.sql.guess import guess_questions
from goldline.kinds.sql.prompt import Prompter, Template
from goldline.kinds.sql.questions import FIELDS, NEVER_BLANK, read_questions
from goldline.kinds.sql.settings import SqlSettings
from goldline.matching.exact import digests
from goldline.progress import Progress
from goldline.schemas.folding import fold
from goldline.schemas.manifest import Json
from goldline.schemas.recipe import RecipeLocations
from goldline.sources.fetch.locate import is_remote, locate, locate_folder
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

DATABASE, CORRECTIONS = "database", ("corrections", "corrections")


class Sql(Kind):
    Settings = SqlSettings
    settings: SqlSettings
    fields = FIELDS
    derived_columns = ("verdict", "answer", "prompt", "request")
    judge_columns = (
        *("question", "database", "evidence", "gold_sql", "difficulty"),
        *("answer", "parsed", "audited", "decision"),
    )
    attachment_field = "database"
    shard_rows = 1000

    def __init__(self, settings: SqlSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self._template()

    def cache_settings(self) -> dict[str, Json]:
        settings = self.settings.model_dump(exclude={"databases", "databases_sha256", "corrections"})
        labels = sorted({label.strip().lower() for label in self.settings.difficulty})
        return settings | {"difficulty": labels, "drop": sorted(set(self.settings.drop))}

    def engines(self) -> dict[str, str]:
        return {"sqlite": sqlite3.sqlite_version, "sqlglot": version("sqlglot")}

    def schema(self) -> DataFrameSchema:
        from pandera.pyarrow import Column, DataFrameSchema

        return DataFrameSchema({f.name: Column(pa.string(), nullable=f.name not in NEVER_BLANK) for f in FIELDS})

    def check_paths(self, cache: Path) -> None:
        settings, locations = self.settings, self.locations
        for address in (address for address in settings.databases if not is_remote(address)):
            with locations.error_context("sql", "databases"):
                locate_folder(address, locations.folder, cache)
        if settings.corrections and not is_remote(settings.corrections):
            with locations.error_context("sql", "corrections"):
                locate(settings.corrections, locations.folder, cache)

    def attachments(self, wanted: Sequence[str], cache: Path, progress: Progress) -> list[Attachment]:
        settings, locations = self.settings, self.locations
        with locations.error_context("sql", "databases"):
            if settings.databases_sha256 and len(settings.databases) > 1:
                raise InputError("databases_sha256 is for one archive, and there are several. Remove it.")
            found: dict[str, Path] = {}
            for address in settings.databases:
                folder = locate_folder(address, locations.folder, cache, settings.databases_sha256, progress)
                for name, path in find_databases(folder, wanted).items():
                    if not filecmp.cmp(first := found.setdefault(name, path), path):
                        raise InputError(f"{first} and {path} are both the database {name}, and differ. Keep one.")
        attachments = [
            Attachment(DATABASE, name, ".sqlite", files_of(path), partial(copy_standalone, path))
            for name, path in found.items()
        ]
        if settings.corrections:
            with locations.error_context("sql", "corrections"):
                file, *others = locate(settings.corrections, locations.folder, cache, None, progress)
                if others:
                    raise InputError("this is several files. Name one file of corrections.")
                corrections.read_corrections(file.path, file.name)
            suffix = "".join(file.path.suffixes[-2:])
            attachments.append(Attachment(*CORRECTIONS, suffix, [file.path], partial(shutil.copyfile, file.path)))
        return attachments

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        from goldline.gold.audit import Database, audit_questions

        audited = marks.is_kept(rows)
        rows = corrections.apply(rows, self._corrections(attached))
        databases = {
            name: Database(file.path, file.digest) for (role, name), file in attached.items() if role == DATABASE
        }
        asked = marks.with_columns(rows, database=pc.if_else(audited, rows["database"], None))
        found = audit_questions(asked, databases, Limits(**self.settings.limits.model_dump()), cache)
        difficulty = pc.coalesce(rows["difficulty"], found.answers["difficulty"])
        added = {"answer": found.answers["answer"], "parsed": found.answers["parsed"], "audited": audited}
        return Checked(marks.with_columns(rows, difficulty=difficulty, **added), found.findings)

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        from goldline.kinds.sql import selection

        corrections.check_ids(checked.rows, self._corrections(attached))
        judged = selection.by_verdict(checked, self.settings.drop, self.locations)
        return Checked(selection.by_difficulty(judged.rows, self.settings.difficulty, self.locations), judged.findings)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        groups, leaks, duplicates = [], [], []
        names = ["question", "database", "evidence", "gold_sql", "first_sql"]
        for question, database, evidence, sql, first in zip(*(rows[n].to_pylist() for n in names), strict=True):
            asked = fold(question) if question else None
            # The gold as it came decides the group, so that a correction doesn't move its row.
            groups.append(json.dumps([database, normalize(first) if first else asked]))
            leaks.append(asked)
            duplicates.append(json.dumps([asked, database, fold(evidence or ""), normalize(sql or "")]))
        return Keys(strings(groups), digests(strings(leaks)), digests(strings(duplicates)))

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        prompter = Prompter(self.settings, self._template(), _databases(attached))
        for record in rows.select(["question", "evidence", "database", "gold_sql"]).to_pylist():
            yield from (self.settings.system or "", prompter.whole(question_of(record)), one_line(record["gold_sql"]))

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        if (self.settings.answer_tokens or 0) >= encoder.context:
            raise InputError(
                f"{self.locations.line_of('sql', 'answer_tokens')}: answer_tokens leaves no room for a prompt in a "
                f"context of {encoder.context:,}. Lower it."
            )
        databases = _databases(attached)
        return encode_questions(rows, databases, Prompter(self.settings, self._template(), databases), encoder)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        return guess_questions(sample)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Path | None) -> pa.Table:
        questions = read_questions(path, optional=["gold_sql"])
        records = questions.to_pylist()
        wanted = {record["database"] for record in records if record["database"]}
        if attachments:
            databases = find_databases(attachments, wanted)
        else:
            databases = {f.label: dataset.path(f) for f in dataset.manifest.stored(DATABASE) if f.label in wanted}
        settings = SqlSettings.model_validate({"databases": ".", **dataset.settings("sql")})
        prompter = Prompter(settings, Template(settings.template, dataset.address), databases)
        encoder = Encoder.stored(dataset.tokenizer_files(), dataset.manifest.tokenizer)
        prompts, problems = [], []
        for record in records:
            problem, ids = record["problem"], []
            if not problem and record["database"] not in databases:
                problem = f'there is no database "{record["database"]}". Name its folder with --databases'
            if not problem:
                fitted = prompter.fit(question_of(record), encoder)
                ids, problem = (fitted.prompt.ids, None) if fitted.fits else ([], "the prompt fills the whole context")
            prompts.append(ids)
            problems.append(problem)
        return marks.with_columns(
            questions.select(["position", "id", "database", "question", "evidence"]),
            path=strings([str(databases.get(record["database"], "")) for record in records]),
            prompt_ids=pa.array(prompts, pa.list_(pa.int64())),
            problem=strings(problems),
        )

    def _template(self) -> Template:
        return Template(self.settings.template, self.locations.line_of("sql", "template"))

    def _corrections(self, attached: AttachedFiles) -> list[corrections.Correction]:
        if not (address := self.settings.corrections):
            return []
        name = PurePosixPath(urlsplit(address).path).name if is_remote(address) else address
        return corrections.read_corrections(attached[CORRECTIONS].path, name)


def _databases(attached: AttachedFiles) -> dict[str, Path]:
    return {name: file.path for (role, name), file in attached.items() if role == DATABASE}
