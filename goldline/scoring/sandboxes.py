"""Finding a dataset's databases, and keeping sandboxes on them open between queries."""

from collections import OrderedDict
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.sandbox import Limits, Sandbox
from goldline.gold.schema_text import SchemaText
from goldline.scoring.judging import Judge
from goldline.store.dataset import Dataset

_MAX_CACHED_DATABASES = 32


class SandboxCache:
    """Keeps the most recently used databases open, because opening one takes longer than most queries do."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._judges: OrderedDict[Path, Judge] = OrderedDict()
        self._schemas: OrderedDict[Path, SchemaText] = OrderedDict()

    def get_sandbox(self, path: Path) -> Sandbox:
        return self.get_judge(path).sandbox

    def get_judge(self, path: Path) -> Judge:
        if path not in self._judges:
            self._judges[path] = Judge(Sandbox(path, self._limits))
        self._judges.move_to_end(path)
        if len(self._judges) > _MAX_CACHED_DATABASES:
            _, oldest = self._judges.popitem(last=False)
            oldest.close()
        return self._judges[path]

    def get_schema(self, path: Path) -> SchemaText:
        """Return the database's schema as text for a model, without sample rows."""
        if path not in self._schemas:
            self._schemas[path] = SchemaText(path, 0)
        self._schemas.move_to_end(path)
        if len(self._schemas) > _MAX_CACHED_DATABASES:
            self._schemas.popitem(last=False)
        return self._schemas[path]


def get_query_limits(dataset: Dataset) -> Limits:
    """Return the limits under which the dataset's gold queries were audited."""
    return Limits(**dataset.settings("sql")["limits"])


def get_database_path(dataset: Dataset, database: str) -> Path:
    """Return the path of the dataset's own copy of a database."""
    files = dataset.manifest.find_files("database", database)
    if not files:
        raise InputError(f'{dataset.address} has no database "{database}". Use the dataset that the prompts came from.')
    return dataset.path(files[0])
