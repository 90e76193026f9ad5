"""Turn gold SQL that no build has seen into the answer and test suite that a build would store. This needs sqlglot."""

from functools import lru_cache

from goldline.gold.answers import Answer
from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.engines.database import Database
from goldline.gold.examine import examine
from goldline.gold.sandbox import QueryError
from goldline.gold.suites.generation import SuiteGenerator
from goldline.gold.suites.profile import Profiler
from goldline.scoring.judging import Gold
from goldline.scoring.sandboxes import SandboxCache

# Generating a suite takes far longer than a reward, so it is kept for later epochs. Each is a few kilobytes.
_MAX_CACHED_SUITES = 20_000
_MAX_CACHED_PROFILES = 256


class GoldBuilder:
    """Audits gold queries and generates their suites. Use it from one thread at a time."""

    def __init__(self, sandboxes: SandboxCache) -> None:
        self._sandboxes = sandboxes
        self._get_suite = lru_cache(_MAX_CACHED_SUITES)(self._generate_suite)
        self._get_profiler = lru_cache(_MAX_CACHED_PROFILES)(self._make_profiler)

    def build(self, sql: str, database: Database) -> Gold:
        """Return the gold of a query on a database. Raises `QueryError` if the query fails."""
        examination = examine(sql, OpenDatabase(self._sandboxes.get_sandbox(database)))
        if examination.answer is None:
            raise QueryError(examination.findings[0].check, examination.findings[0].detail)
        return Gold(Answer.from_json(examination.answer), self._get_suite(sql, database))

    def _generate_suite(self, sql: str, database: Database) -> str:
        generator = SuiteGenerator(self._sandboxes.get_sandbox(database), self._get_profiler(database))
        return generator.generate(sql).to_json()

    def _make_profiler(self, database: Database) -> Profiler:
        return Profiler(self._sandboxes.get_sandbox(database))
