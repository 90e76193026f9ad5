"""The reward for a model's SQL: 1 if it gives the gold's answer, and otherwise 0."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from goldline.errors import InputError
from goldline.gold.answers import Answer, matches
from goldline.gold.constants import is_constant_trick, mark_constant
from goldline.gold.databases import find_databases
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import Limits, QueryError, Sandbox
from goldline.gold.ties import mark_ties
from goldline.loaders.prompts import check_is_sql_dataset
from goldline.scoring.sandboxes import SandboxCache, get_database_path, get_query_limits
from goldline.store.dataset import Dataset

# A trainer scores a group of replies to one question in a row, so few answers need to be kept.
_MAX_CACHED_GOLDS = 64


def compute_reward(sql: str, gold: Answer | None, sandbox: Sandbox) -> float:
    """Run the query, and return 1 if its result matches `gold`. Raises `QueryError` if the query fails or is refused.

    One row more than the gold has is enough to show a mismatch, so a huge result is never read in full.
    """
    max_rows = len(gold.rows) + 1 if gold else 1
    answer = sandbox.run(sql, max_rows=max_rows)
    return float(gold is not None and matches(gold, answer) and not is_constant_trick(sql, gold, sandbox))


def run_gold(sql: str, sandbox: Sandbox) -> Answer:
    """Run a gold query that no audit has seen, and find its tied rows. Raises `QueryError` if it fails."""

    def run_variant(variant: str) -> Answer | None:
        try:
            return sandbox.run(variant)
        except QueryError:
            return None

    has_collations = any("collate" in text.lower() for text in (sql, *(entry.sql for entry in sandbox.schema.values())))
    return mark_constant(mark_ties(sandbox.run(sql), sql, run_variant, has_collations), sql, sandbox)


@dataclass
class SqlReward:
    """A reward function for TRL's `GRPOTrainer`, to use with `prompt_dataset`. It is thread-safe and picklable."""

    databases: Dataset | str | Path
    """A dataset, or a folder of SQLite files."""
    limits: Mapping[str, int] | None = None
    """Limits on a query's `steps`, `rows` and `bytes`. They default to the dataset's."""

    def __post_init__(self) -> None:
        default_limits = Limits()
        if isinstance(self.databases, Dataset):
            check_is_sql_dataset(self.databases)
            default_limits = get_query_limits(self.databases)
        self.__name__ = "sql_reward"  # TRL logs each reward function under its name.
        self._lock = threading.Lock()
        self._sandboxes = SandboxCache(Limits(**vars(default_limits) | dict(self.limits or {})))
        self._get_gold_answer = lru_cache(_MAX_CACHED_GOLDS)(self._run_gold)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, because the lock and the open databases can't be pickled."""
        return type(self), (self.databases, self.limits)

    def __call__(
        self,
        completions: Sequence[str | Sequence[Mapping[str, Any]]],
        database: Sequence[str],
        gold: Sequence[str],
        **_: object,
    ) -> list[float]:
        """Reward each completion, which is a string or a list of chat messages. TRL passes the columns by name."""
        return [
            self.score(_get_reply_text(completion), database_name, gold_answer)
            for completion, database_name, gold_answer in zip(completions, database, gold, strict=True)
        ]

    def score(self, reply: str, database: str, gold: str) -> float:
        """Reward one reply. `gold` is the gold query, or its answer as in the `gold` column of `prompt_dataset`."""
        if isinstance(self.databases, Dataset):
            path = get_database_path(self.databases, database)
        else:
            path = find_databases(Path(self.databases), [database])[database]
        with self._lock:
            answer = Answer.from_json(gold) if gold.lstrip().startswith("{") else self._get_gold_answer(gold, path)
            try:
                return compute_reward(extract_sql(reply), answer, self._sandboxes.get_sandbox(path))
            except QueryError:
                return 0.0

    def _run_gold(self, sql: str, path: Path) -> Answer:
        try:
            return run_gold(sql, self._sandboxes.get_sandbox(path))
        except QueryError as error:
            raise InputError(
                f"The gold query {sql!r} fails on {path.name}: {error}\n"
                "Fix it or leave its question out. `goldline audit` lists all such questions."
            ) from None


def _get_reply_text(completion: str | Sequence[Mapping[str, Any]]) -> str:
    if isinstance(completion, str):
        return completion
    return completion[-1].get("content") or ""
