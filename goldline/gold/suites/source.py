"""Get a gold query's test suite from the cache, or generate it. Builds and `goldline score` both use this."""

from functools import cached_property
from pathlib import Path

from goldline.gold.answers import Answer
from goldline.gold.cache import QueryCache
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.generation import SuiteGenerator


class SuiteSource:
    """The suites of the gold queries on one database."""

    def __init__(self, sandbox: Sandbox, cache_folder: Path | None = None, database_digest: str | None = None) -> None:
        """`sandbox` must stay open. Suites are cached on disk only if both other arguments are given."""
        self._sandbox = sandbox
        self._cache = None
        if cache_folder and database_digest:
            self._cache = QueryCache(cache_folder, database_digest, sandbox.limits, "suites")

    @cached_property
    def _generator(self) -> SuiteGenerator:
        # This profiles the database, which is not needed if every suite is in the cache.
        return SuiteGenerator(self._sandbox)

    def get_json(self, gold_sql: str, answer: Answer) -> str:
        """Return the suite of a query that has this answer on the real database, as `Suite.to_json` writes it."""
        if self._cache and (cached := self._cache.get_texts([gold_sql])):
            return cached[gold_sql]
        text = self._generator.generate(gold_sql, answer).to_json()
        if self._cache:
            self._cache.put_texts({gold_sql: text})
        return text
