"""The reward for a model's SQL: 1 if it gives the gold's answer, also on its test suite, and otherwise 0."""

import json
import reprlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from goldline.errors import InputError
from goldline.gold.alternatives import list_gold_queries
from goldline.gold.clock import parse_now
from goldline.gold.engines.database import Database, locate_databases, parse_places
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import Limits, QueryError
from goldline.loaders.prompts import check_is_sql_dataset
from goldline.scoring.current import run_gold
from goldline.scoring.judging import Gold
from goldline.scoring.sandboxes import SandboxCache, get_database, get_query_limits
from goldline.store.dataset import Dataset

if TYPE_CHECKING:
    from goldline.scoring.gold_sql import GoldBuilder

Reply: TypeAlias = str | Sequence[Mapping[str, Any]]
"""A model's text, or chat messages of which the last is the model's."""

# A trainer scores a group of replies to one question in a row, so few golds need to be kept ready for use.
_MAX_CACHED_GOLDS = 64


@dataclass
class SqlReward:
    """A reward function for TRL's `GRPOTrainer`, to use with `prompt_dataset`. It is thread-safe and picklable."""

    databases: Dataset | str | Path | Sequence[str | Path]
    """A dataset, or a folder of SQLite files or a PostgreSQL address, or a list of those."""
    limits: Mapping[str, int] | None = None
    """Limits on a query's `steps`, `rows` and `bytes`. They default to the dataset's."""
    test_suite: bool = True
    """Whether a reply must also pass the gold's test suite. For a gold given as SQL, the suite is generated."""
    now: str | date | None = None
    """The time that queries see as "now". A dataset has its own."""

    def __post_init__(self) -> None:
        default_limits = Limits()
        if isinstance(self.databases, Dataset):
            check_is_sql_dataset(self.databases)
            default_limits = get_query_limits(self.databases)
            if self.now is not None:
                raise InputError("A dataset's answers are those at its recipe's `sql.now`. Leave out `now`.")
        else:  # A mistake, or a password that must not be pickled, is reported at once.
            parse_places(self.databases)
            parse_now(self.now)
        self.__name__ = "sql_reward"  # TRL logs each reward function under its name.
        self._lock = threading.Lock()
        self._sandboxes = SandboxCache(Limits(**vars(default_limits) | dict(self.limits or {})))
        self._get_database = cache(self._find_database)
        self._get_gold = lru_cache(_MAX_CACHED_GOLDS)(self._read_gold)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, because the lock and the open databases can't be pickled."""
        return type(self), (self.databases, self.limits, self.test_suite, self.now)

    def __call__(
        self,
        completions: Sequence[Reply],
        database: Sequence[str],
        gold: Sequence[str | Sequence[str]],
        **_: object,
    ) -> list[float]:
        """Reward each completion. TRL passes the columns by name."""
        return [
            self.score(completion, database_name, gold_answer)
            for completion, database_name, gold_answer in zip(completions, database, gold, strict=True)
        ]

    def score(self, reply: Reply, database: str, gold: str | Sequence[str]) -> float:
        """Reward one reply. `gold` is one or several gold queries, or a value of `prompt_dataset`'s column `gold`."""
        text = _get_reply_text(reply)
        if not isinstance(gold, str):
            gold = json.dumps(list(gold))
        with self._lock:
            found = self._get_database(database)
            expected = self._get_gold(gold, found)
            try:
                return self._sandboxes.get_judge(found).reward(extract_sql(text, found.dialect), expected)
            except QueryError:
                return 0.0

    def _find_database(self, name: str) -> Database:
        if isinstance(self.databases, Dataset):
            return get_database(self.databases, name)
        locations = locate_databases(parse_places(self.databases), [name])
        if name not in locations:
            raise InputError(f'There is no database "{name}" in {self.databases}.')
        return Database(locations[name], now=parse_now(self.now))

    def _read_gold(self, gold: str, database: Database) -> Gold:
        if gold.lstrip().startswith("{"):
            return Gold.from_json(gold, self.test_suite)
        first, *others = (self._run_gold(sql, database) for sql in list_gold_queries(gold) or [gold])
        first.others = others
        return first

    def _run_gold(self, sql: str, database: Database) -> Gold:
        try:
            if self.test_suite:
                return self._gold_builder.build(sql, database)
            return Gold(run_gold(sql, self._sandboxes.get_sandbox(database)))
        except QueryError as error:
            raise InputError(
                f"The gold query {sql!r} fails on {database}: {error}\n"
                "Fix it or leave its question out. `goldline audit` lists all such questions."
            ) from None

    @cached_property
    def _gold_builder(self) -> "GoldBuilder":
        if find_spec("sqlglot") is None:
            raise InputError(
                "Generating a test suite for gold SQL needs sqlglot. Install it with `pip install sqlglot`, or pass "
                "the `gold` column of `prompt_dataset`, which has the suite. To do without, use `test_suite=False`."
            )
        from goldline.scoring.gold_sql import GoldBuilder

        return GoldBuilder(self._sandboxes)


def _get_reply_text(reply: object) -> str:
    """Return a reply's text. Anything else is the caller's mistake, which a reward of 0 would hide."""
    match reply:
        case str():
            return reply
        case [*_, Mapping() as message] if isinstance(content := message.get("content") or "", str):
            return content  # A message that only calls a tool has none.
    raise InputError(
        f"A reply must be text, or a list of chat messages whose last `content` is text, but got {reprlib.repr(reply)}."
        '\nDecode any tokens or bytes, and pass "" for a missing reply.'
    )
