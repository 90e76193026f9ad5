"""The recipe's `sql` section."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from goldline.errors import suggest
from goldline.gold.clock import parse_now
from goldline.gold.engines.postgres.address import ServerAddress, is_server_address
from goldline.gold.sandbox import Limits
from goldline.kinds.settings import MatchSettings
from goldline.schemas.findings import CHECKS, DEFAULT_DROP, Verdict
from goldline.schemas.recipe import Checksum, OneOrMore, RecordsFile, Section, Text

Count = Annotated[int, Field(ge=1)]


class LimitSettings(Section):
    """Limits on running one query. A gold query that exceeds one of them is unusable."""

    steps: Count = Limits.steps
    """The maximum number of SQLite virtual machine steps. On PostgreSQL, each 30 million allow one second."""
    rows: Count = Limits.rows
    """The maximum number of rows in a query's result."""
    bytes: Count = Limits.bytes
    """The maximum size of a query's result, in bytes."""


class SqlSettings(MatchSettings):
    """Settings for text-to-SQL questions."""

    databases: Annotated[list[Text], Field(min_length=1), OneOrMore] | None = None
    """The path or URL of a SQLite file, or of a folder or archive of them, or a PostgreSQL address, or a list of these.

    Without it, each record carries the CREATE and INSERT statements of its own database.
    """
    now: Text | None = None
    """The date or time that queries see as the present, such as 2026-03-31. By default, a fixed date."""
    databases_sha256: Checksum | None = None
    """The expected SHA-256 checksum of the archive of databases."""
    difficulty: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """The difficulty labels to keep. By default, all of them. Sources with `split: test` are not filtered."""
    drop: Annotated[list[str], OneOrMore] = Field(default=list(DEFAULT_DROP))
    """The audit verdicts and checks for which a question is dropped."""
    test_suite: bool = True
    """Whether to generate small databases for each question, on which a prediction must also match the gold."""
    keep_with_suite: bool = False
    """Whether to keep a question whose gold is tied, empty, NULL or zero, if its test suite can judge predictions."""
    corrections: RecordsFile | None = None
    """The path or URL of a file that replaces gold queries, or says to keep or drop questions, by id."""
    limits: LimitSettings = LimitSettings()
    """Limits on running one query."""
    template: Text | None = None
    """A Jinja template for the prompt. Its variables are `schema`, `evidence`, `question`, `database`, `dialect`,
    `values` and `glossary`. `row.NAME` is one of the row's own columns."""
    system: Text | None = None
    """A system prompt to put before each question."""
    sample_values: Annotated[int, Field(ge=0, le=20)] = 0
    """How many example values of each column to show in the prompt's schema."""
    descriptions: bool | Text | list[Text] = False
    """Whether the prompt describes tables and columns, by the databases' comments and BIRD's `database_description`
    folders. Give the path or URL of a file or folder of descriptions, or a list of them, to add those."""
    matching_values: Annotated[int, Field(ge=0, le=100)] = 0
    """How many of the database's text values that the question mentions to show in the prompt."""
    reasoning: bool = True
    """Whether a record's `reasoning` is trained on, before its query."""
    answer_tokens: Count | None = None
    """How many tokens a prompt leaves free for the answer. By default a quarter of the context, and at most 256."""

    @property
    def description_addresses(self) -> list[str]:
        """The files and folders that `descriptions` names."""
        if isinstance(self.descriptions, bool):
            return []
        return [self.descriptions] if isinstance(self.descriptions, str) else self.descriptions

    @field_validator("databases")
    @classmethod
    def _check_server_addresses(cls, addresses: list[str] | None) -> list[str] | None:
        for address in filter(is_server_address, addresses or ()):
            ServerAddress.parse(address)
        return addresses

    @field_validator("now", mode="before")
    @classmethod
    def _check_now(cls, value: str | date | None) -> str | None:
        parse_now(value)
        return None if value is None else str(value).strip()

    @field_validator("drop")
    @classmethod
    def _check_drop_names(cls, names: list[str]) -> list[str]:
        known = [*(verdict.value for verdict in Verdict if verdict != Verdict.OK), *CHECKS]
        for name in names:
            if name not in known:
                raise ValueError(f'"{name}" is not the name of a verdict or a check. {suggest(name, known)}')
        return names

    @model_validator(mode="after")
    def _check_suite_is_on(self) -> Self:
        if self.keep_with_suite and not self.test_suite:
            raise ValueError("keep_with_suite needs test suites. Remove it, or remove `test_suite: false`.")
        return self
