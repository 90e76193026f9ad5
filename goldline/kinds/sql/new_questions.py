"""Build the prompts for new questions, as the build of a dataset would have. This serves `predict`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from goldline.arrays import strings
from goldline.engine import marks
from goldline.engine.user_columns import PREFIX
from goldline.errors import InputError
from goldline.gold.clock import SANDBOX_TIME
from goldline.gold.databases import hint_at_name
from goldline.gold.engines.database import Database, Place, locate_databases
from goldline.gold.engines.scripts import SCRIPT_COLUMN, Script, ScriptError
from goldline.gold.prompting.descriptions import Descriptions
from goldline.kinds.fields import normalize_name, read_fields
from goldline.kinds.sql.describing.loading import has_comments, load_descriptions
from goldline.kinds.sql.prompt import PromptBuilder
from goldline.kinds.sql.questions import (
    choose_fields,
    list_script_databases,
    make_fields_with_default,
    read_question_file,
)
from goldline.kinds.sql.settings import SqlSettings
from goldline.kinds.sql.template import PromptTemplate
from goldline.loaders.prompts import expects_reasoning
from goldline.scoring.sandboxes import get_database, get_descriptions, get_now
from goldline.sources.cells import as_text
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.options import DEFAULT_OPTIONS, Warn, ignore_warning, log_warning
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder


def prepare_questions(
    dataset: Dataset,
    path: Path,
    places: Sequence[Place],
    description_paths: Sequence[Path] = (),
    warn: Warn = log_warning,
) -> pa.Table:
    """Return each question's `prompt_ids`, the `path` of its database, and that database's `descriptions` as JSON.

    The databases are looked up in the folders or servers `places`, or else in the dataset.
    """
    settings = SqlSettings.model_validate(dataset.settings("sql"))
    template = PromptTemplate(settings.template, dataset.address)
    stored_names = [file.label for file in dataset.manifest.find_files("database")]
    if places or not stored_names:
        fields = choose_fields(places)
    else:
        fields = make_fields_with_default(stored_names[0] if len(stored_names) == 1 else None)
    questions = read_question_file(path, optional=["gold_sql"], fields=fields)
    questions = _add_template_columns(questions, path, template, warn)
    names = questions["database"].to_pylist()
    databases = _find_databases(dataset, places, questions)
    if description_paths and not settings.descriptions:
        raise InputError(f"{dataset.address} was built without `sql.descriptions`. Leave out --descriptions.")
    descriptions = _gather_descriptions(dataset, description_paths, databases, warn) if settings.descriptions else {}

    problems = [
        problem or _find_database_problem(name, databases.get(name), stored_names)
        for name, problem in zip(names, questions["problem"].to_pylist(), strict=True)
    ]
    prompts: list[list[int]] = [[] for _ in names]
    prompt_builder = PromptBuilder(settings, template, databases, descriptions)
    encoder = Encoder.from_stored(dataset.tokenizer_files(), dataset.manifest.tokenizer)
    thinking = expects_reasoning(dataset)
    for index, question in prompt_builder.read_questions(questions):
        if not problems[index]:
            fitted = prompt_builder.fit(question, encoder, thinking)
            if fitted.fits:
                prompts[index] = fitted.prompt.ids
            else:
                problems[index] = "the prompt fills the whole context"
    for warning in prompt_builder.warnings:
        warn(warning)
    references = {name: database.reference for name, database in databases.items()}
    description_texts = {name: described.to_json() for name, described in descriptions.items()}
    return marks.with_columns(
        questions.select(["position", "id", "database", "question", "evidence"]),
        path=strings([references.get(name, "") for name in names]),
        descriptions=strings([description_texts.get(name) for name in names]),
        prompt_ids=pa.array(prompts, pa.list_(pa.int64())),
        problem=strings(problems),
    )


def _find_databases(dataset: Dataset, places: Sequence[Place], questions: pa.Table) -> dict[str, Database]:
    wanted = set(questions["database"].drop_null().to_pylist())
    if places:
        locations = locate_databases(places, wanted)
        return {name: Database(location, now=get_now(dataset)) for name, location in locations.items()}
    if SCRIPT_COLUMN in questions.column_names:
        return list_script_databases(questions, get_now(dataset))
    stored = dataset.manifest.find_files("database")
    return {file.label: get_database(dataset, file.label) for file in stored if file.label in wanted}


def _find_database_problem(name: str, database: Database | None, stored_names: Sequence[str]) -> str | None:
    """Return why a question can't be asked about its database: it is missing, or its script is broken."""
    if database is None:
        return f'there is no database "{name}".{hint_at_name(name, stored_names)} Name its folder with --databases'
    if isinstance(database.location, Script):
        try:
            database.location.run(database.now or SANDBOX_TIME).close()
        except ScriptError as error:
            return str(error).removesuffix(".")
    return None


def _gather_descriptions(
    dataset: Dataset, paths: Sequence[Path], databases: Mapping[str, Database], warn: Warn
) -> dict[str, Descriptions]:
    """Return the dataset's own descriptions, with those from `paths`. A new database also gets BIRD's beside it."""
    descriptions = {name: stored for name, stored in get_descriptions(dataset).items() if name in databases}
    new = {name: database for name, database in databases.items() if not dataset.manifest.find_files("database", name)}
    for name, loaded in load_descriptions(paths, databases if paths else new, warn).items():
        descriptions.setdefault(name, Descriptions()).update(loaded)
    if bare := [name for name, database in new.items() if name not in descriptions and not has_comments(database)]:
        warn(
            f"The model was trained with descriptions, and there are none of {format_names(bare)}. Give --descriptions."
        )
    return descriptions


def _add_template_columns(questions: pa.Table, path: Path, template: PromptTemplate, warn: Warn) -> pa.Table:
    """Add the user's own columns that the template shows, under the names that they have in a shard."""
    if not template.columns:
        return questions
    batches = []
    for batch in read_fields(path, str(path), (), {}, DEFAULT_OPTIONS, ignore_warning):
        shown = {
            name: column for name, column in batch.user_columns.items() if normalize_name(name) in template.columns
        }
        columns = {PREFIX + name: as_text(column) for name, column in shown.items()}
        batches.append(marks.with_columns(batch.table.select(["position"]), **columns))
    own = pa.concat_tables(batches, promote_options="default").drop_columns("position")
    present = {normalize_name(name.removeprefix(PREFIX)) for name in own.column_names}
    if missing := [name for name in template.columns if name not in present]:
        warn(f"The prompt shows these columns, which no record has, as empty: {format_names(missing)}.")
    return marks.with_columns(questions, **{name: own[name] for name in own.column_names})
