"""Finding a dataset's databases, and keeping sandboxes on them open between queries."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pyarrow.parquet as pq

from goldline.errors import InputError
from goldline.gold.clock import ClockTime, parse_now
from goldline.gold.engines.database import Database
from goldline.gold.engines.postgres.address import ServerDatabase
from goldline.gold.engines.scripts import SCRIPT_COLUMN, Script
from goldline.gold.prompting.descriptions import DESCRIPTIONS_ROLE, Descriptions
from goldline.gold.sandbox import Limits, Sandbox
from goldline.gold.schema_text import SchemaText
from goldline.scoring.judging import Judge
from goldline.store.dataset import Dataset

_MAX_CACHED_DATABASES = 32


class SandboxCache:
    """Keeps the most recently used databases open, because opening one takes longer than most queries do."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._judges: OrderedDict[Database, Judge] = OrderedDict()
        self._schemas: OrderedDict[Database, SchemaText] = OrderedDict()

    def get_sandbox(self, database: Database) -> Sandbox:
        return self._open(database).sandbox

    def get_judge(self, database: Database) -> Judge:
        """Return the judge of a model's SQL. Raises `InputError` if the database's role has too many rights for it."""
        judge = self._open(database)
        judge.sandbox.check_may_run_predictions()
        return judge

    def _open(self, database: Database) -> Judge:
        if database not in self._judges:
            self._judges[database] = Judge(database.open(self._limits))
        self._judges.move_to_end(database)
        if len(self._judges) > _MAX_CACHED_DATABASES:
            _, oldest = self._judges.popitem(last=False)
            oldest.close()
        return self._judges[database]

    def get_schema(self, database: Database, descriptions: Descriptions | None = None) -> SchemaText:
        """Return the database's schema as text for a model, without sample rows. The first descriptions are kept."""
        if database not in self._schemas:
            self._schemas[database] = SchemaText(database, 0, descriptions)
        self._schemas.move_to_end(database)
        if len(self._schemas) > _MAX_CACHED_DATABASES:
            self._schemas.popitem(last=False)
        return self._schemas[database]


def get_query_limits(dataset: Dataset) -> Limits:
    """Return the limits under which the dataset's gold queries were audited."""
    return Limits(**dataset.settings("sql")["limits"])


def get_database(dataset: Dataset, database: str) -> Database:
    """Return the dataset's own copy of a SQLite database, one of its scripts, or the database on its server."""
    if files := dataset.manifest.find_files("database", database):
        return Database.from_published(dataset.path(files[0]), get_now(dataset))
    if not has_database(dataset, database):
        raise InputError(f'{dataset.address} has no database "{database}". Use the dataset that the prompts came from.')
    return Database(Script(read_scripts(dataset)[database]), now=get_now(dataset))


def has_database(dataset: Dataset, database: str) -> bool:
    return bool(dataset.manifest.find_files("database", database)) or database in read_scripts(dataset)


@lru_cache(maxsize=1)
def read_scripts(dataset: Dataset) -> dict[str, str]:
    """Return the scripts that a dataset's rows carry, by name. There are none if it has databases of its own."""
    if dataset.manifest.find_files("database"):
        return {}
    scripts: dict[str, str] = {}
    for path in dataset.paths("rows"):
        rows = pq.ParquetFile(path).read(["database", SCRIPT_COLUMN]).to_pylist()
        scripts |= {row["database"]: row[SCRIPT_COLUMN] for row in rows if row.get(SCRIPT_COLUMN)}
    return scripts


def get_record_database(dataset: Dataset, record: Mapping[str, Any]) -> Database:
    """Return the database of one of the dataset's rows, or of a new question whose `path` field locates it."""
    if record.get("path"):
        return Database.from_reference(record["path"], get_now(dataset))
    return get_database(dataset, record["database"])


def get_descriptions(dataset: Dataset) -> dict[str, Descriptions]:
    """Return the descriptions that the dataset took from files, by the name of their database."""
    files = dataset.manifest.find_files(DESCRIPTIONS_ROLE)
    return {file.label: Descriptions.from_json(dataset.path(file).read_text()) for file in files}


def get_now(dataset: Dataset) -> ClockTime | None:
    """Return the time that the dataset's recipe set the clock to, if it set one."""
    return parse_now(dataset.settings("sql").get("now"))


def list_server_databases(dataset: Dataset) -> list[Database]:
    """Return those of a dataset's databases that are on a server."""
    files = [file for file in dataset.manifest.find_files("database") if file.path.endswith(ServerDatabase.SUFFIX)]
    return [get_database(dataset, file.label) for file in files]


def check_servers(dataset: Dataset) -> None:
    """Raise unless a model's SQL can be run on each of the dataset's databases that is on a server."""
    for database in list_server_databases(dataset):
        with database.open() as sandbox:
            sandbox.check_may_run_predictions()
