"""The reward for a model's SQL: 1 if it gives the gold's answer, and else 0. This needs no torch."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from goldline.errors import InputError
from goldline.gold.answers import Answer, matches
from goldline.gold.databases import find_databases
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import Limits, QueryError, Sandbox
from goldline.gold.schema_text import SchemaText
from goldline.loaders.prompts import check_questions
from goldline.store.dataset import Dataset

_MOST_OPEN = 32

Value = TypeVar("Value")


class _Recent(Generic[Value]):
    def __init__(self, make: Callable[[Path], Value], close: Callable[[Value], None]) -> None:
        self._make, self._close, self._held = make, close, dict[Path, Value]()

    def __call__(self, path: Path) -> Value:
        value = self._held[path] = self._held.pop(path, None) or self._make(path)
        if len(self._held) > _MOST_OPEN:
            self._close(self._held.pop(next(iter(self._held))))
        return value


class SandboxCache:
    """Keeps the latest ones open, since opening one takes longer than most queries."""

    def __init__(self, limits: Limits) -> None:
        self.sandbox = _Recent(lambda path: Sandbox(path, limits), Sandbox.close)
        self.schema = _Recent(lambda path: SchemaText(path, 0), lambda _: None)


def dataset_limits(dataset: Dataset) -> Limits:
    """Those that its gold was held to."""
    return Limits(**dataset.settings("sql")["limits"])


def database_path(dataset: Dataset, database: str) -> Path:
    if not (files := dataset.manifest.stored("database", database)):
        raise InputError(f'{dataset.address} has no database "{database}". Use the dataset that the prompts came from.')
    return dataset.path(files[0])


def reward_of(sql: str, gold: Answer | None, sandbox: Sandbox) -> float:
    """Raises `Refused`. One row more than the gold has settles it, so a huge answer is never read."""
    answer = sandbox.run(sql, first=len(gold.rows) + 1 if gold else 1)
    return float(gold is not None and matches(gold, answer))


@dataclass
class SqlReward:
    """A reward function for TRL's GRPOTrainer, to go with `prompt_dataset`. It may be called from any thread."""

    databases: Dataset | str | Path
    """A dataset, or a folder of SQLite files."""
    limits: Mapping[str, int] | None = None
    """`steps`, `rows` and `bytes`. By default the dataset's."""

    def __post_init__(self) -> None:
        if isinstance(self.databases, Dataset):
            check_questions(self.databases)
        usual = dataset_limits(self.databases) if isinstance(self.databases, Dataset) else Limits()
        self.__name__, self._lock = "sql_reward", threading.Lock()
        self._open = SandboxCache(Limits(**vars(usual) | dict(self.limits or {})))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.databases, self.limits)

    def __call__(
        self,
        completions: Sequence[str | Sequence[Mapping[str, Any]]],
        database: Sequence[str],
        gold: Sequence[str],
        **_: object,
    ) -> list[float]:
        replies = [one if isinstance(one, str) else one[-1].get("content") or "" for one in completions]
        return [self.score(*one) for one in zip(replies, database, gold, strict=True)]

    def score(self, reply: str, database: str, gold: str) -> float:
        if isinstance(self.databases, Dataset):
            path = database_path(self.databases, database)
        else:
            path = find_databases(Path(self.databases), [database])[database]
        with self._lock:
            try:
                return reward_of(extract_sql(reply), Answer.from_json(gold), self._open.sandbox(path))
            except QueryError:
                return 0.0
