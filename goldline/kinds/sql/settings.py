"""The recipe's `sql` section."""

from typing import Annotated

from pydantic import Field, field_validator

from goldline.errors import suggest
from goldline.gold.findings import CHECKS, DEFAULT_DROP, Verdict
from goldline.gold.sandbox import Limits
from goldline.schemas.recipe import Checksum, OneOrMore, Section, Text

Count = Annotated[int, Field(ge=1)]


class LimitSettings(Section):
    steps: Count = Limits.steps
    rows: Count = Limits.rows
    bytes: Count = Limits.bytes


class SqlSettings(Section):
    databases: Annotated[list[Text], Field(min_length=1), OneOrMore]
    """The folder of SQLite files, or an archive of it; a path or a URL."""
    databases_sha256: Checksum | None = None
    """What that archive must hash to."""
    difficulty: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """The labels to keep; by default all. Sources pinned to test stay whole."""
    drop: Annotated[list[str], OneOrMore] = Field(default=list(DEFAULT_DROP))
    """The verdicts and checks that drop a row."""
    corrections: Text | None = None
    """A file of reviewed corrections and decisions."""
    limits: LimitSettings = LimitSettings()
    template: Text | None = None
    """Jinja for the prompt, over `schema`, `evidence`, `question` and `database`."""
    system: Text | None = None
    sample_values: Annotated[int, Field(ge=0, le=20)] = 0
    """How many of each column's values the schema shows."""
    answer_tokens: Count | None = None
    """The room that a prompt leaves for the answer. By default a quarter of the context, and at most 256."""

    @field_validator("drop")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        known = [*(verdict.value for verdict in Verdict if verdict != Verdict.OK), *CHECKS]
        for name in names:
            if name not in known:
                raise ValueError(f'"{name}" is no verdict and no check. {suggest(name, known)}')
        return names
