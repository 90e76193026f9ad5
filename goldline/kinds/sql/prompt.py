"""Turn a question and what is known about its database into a prompt that fits the context.

A build and `predict` both use `PromptBuilder`, and an evaluation uses the prompts that the build stored.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine.user_columns import PREFIX
from goldline.gold.engines import DIALECT_TITLES
from goldline.gold.engines.database import Database
from goldline.gold.prompting.descriptions import Descriptions
from goldline.gold.prompting.values import CellValue, ValueIndex
from goldline.gold.schema_text import SchemaText, format_cell_value
from goldline.kinds.fields import normalize_name
from goldline.kinds.sql.settings import SqlSettings
from goldline.kinds.sql.template import PromptTemplate, Variables
from goldline.sources.fetch.selection import format_names
from goldline.tokenizing.encoder import Encoder, Prompt

MAX_DEFAULT_ANSWER_TOKENS = 256


@dataclass(frozen=True)
class Question:
    """The parts of a record that a prompt may show. Without the gold, a prompt can't give its tables away."""

    text: str
    evidence: str | None
    """A hint that comes with the question, as in the BIRD benchmark."""
    database: str
    columns: Mapping[str, str]
    """The user's own columns that the template shows."""


@dataclass(frozen=True)
class FittedPrompt:
    """A prompt from which descriptions and tables were removed, if necessary, to fit the context."""

    prompt: Prompt
    request: str
    """The text of the user's turn, before the chat template is applied."""
    omitted_tables: list[str]
    """The tables that were left out, from the most relevant to the least."""
    undescribed_tables: list[str]
    """The tables that are shown without their descriptions."""
    fits: bool
    """Whether the context has room for at least one token of the answer."""


def list_hints(rows: pa.Table, template: PromptTemplate) -> pa.Array:
    """Return each row's evidence, followed by the columns that the template shows.

    Two rows with the same question but other hints have other prompts, so they are neither copies nor in conflict.
    """
    pairs = zip(rows["evidence"].to_pylist(), _read_template_columns(rows, template), strict=True)
    return strings([f"{evidence or ''} {columns}" if columns else evidence for evidence, columns in pairs])


def _read_template_columns(rows: pa.Table, template: PromptTemplate) -> list[dict[str, str]]:
    """Return each row's values for the columns that the template shows. `rows` names them as a shard does."""
    records: list[dict[str, str]] = [{} for _ in range(len(rows))]
    own_columns = [stored for stored in rows.column_names if stored.startswith(PREFIX)]
    for name in template.columns:
        spellings = [rows[stored] for stored in own_columns if normalize_name(stored.removeprefix(PREFIX)) == name]
        for record, value in zip(records, pc.coalesce(*spellings).to_pylist() if spellings else (), strict=False):
            if value:
                record[name] = value
    return records


class PromptBuilder:
    """Builds the prompts for questions about a set of databases. It keeps one database in memory at a time."""

    def __init__(
        self,
        settings: SqlSettings,
        template: PromptTemplate,
        databases: Mapping[str, Database],
        descriptions: Mapping[str, Descriptions],
    ) -> None:
        """`descriptions` has those that come from files. The databases' own comments are read here."""
        self.databases = databases
        self.warnings: list[str] = []
        """What the user should know about the prompts that have been built so far."""
        self._settings = settings
        self._template = template
        self._descriptions = descriptions
        self._loaded: tuple[str, SchemaText, ValueIndex | None] | None = None
        self._token_counts: dict[str, int] = {}

    def read_questions(self, rows: pa.Table) -> Iterator[tuple[int, Question]]:
        """Yield the index and the question of each row that has one and a database, one database after another."""
        records = rows.select(["question", "evidence", "database"]).to_pylist()
        columns = _read_template_columns(rows, self._template)
        for index in pc.sort_indices(rows["database"]).to_pylist():
            record = records[index]
            if record["question"] and record["database"] in self.databases:
                yield index, Question(record["question"], record["evidence"], record["database"], columns[index])

    def render_full(self, question: Question) -> str:
        """Return the text of the user's turn, with all of the database's tables and descriptions."""
        schema, values = self._look_up(question)
        return self._render(question, schema, values, schema.names, schema.names)

    def fit(self, question: Question, encoder: Encoder, thinking: bool = False) -> FittedPrompt:
        """Build a prompt that leaves room for the answer. `thinking` says whether the model is to reason first.

        The least relevant tables lose their descriptions first. If that isn't enough, they are left out, down to one,
        and half of the room goes to the most relevant tables with their descriptions.
        """
        answer_tokens = self._settings.answer_tokens or min(MAX_DEFAULT_ANSWER_TOKENS, encoder.context // 4)
        max_tokens = encoder.context - answer_tokens
        schema, values = self._look_up(question)
        tables = schema.names

        @cache
        def build(shown_count: int, described_count: int) -> FittedPrompt:
            shown = tables[:shown_count]
            request = self._render(question, schema, values, shown, shown[:described_count])
            prompt = encoder.prompt(self._settings.system, request, thinking)
            undescribed = [name for name in shown[described_count:] if name in schema.descriptions.tables]
            return FittedPrompt(prompt, request, tables[shown_count:], undescribed, len(prompt.ids) < encoder.context)

        def is_too_long(shown_count: int, described_count: int = 0) -> bool:
            return len(build(shown_count, described_count).prompt.ids) > max_tokens

        # Tokenizing a wide schema takes long, so the tables' own lengths say which prompts are worth trying.
        total = len(tables)
        if self._guess_table_count(schema, tables, encoder, max_tokens) == total and not is_too_long(total, total):
            return build(total, total)
        tables = schema.rank_tables(_join_texts(question), {value.table.name for value in values})
        guess = self._guess_table_count(schema, tables, encoder, max_tokens - len(build(0, 0).prompt.ids))
        count = _find_largest_count(total, guess, is_too_long)
        if not schema.descriptions.tables:
            return build(max(count, 1), 0)
        if count == total:
            return build(total, _find_largest_count(total, total // 2, partial(is_too_long, total)))
        half_full = (len(build(0, 0).prompt.ids) + max_tokens) // 2
        described = _find_largest_count(
            count, count // 4, lambda first: len(build(first, first).prompt.ids) > half_full
        )
        count = _find_largest_count(count, described + count // 2, lambda shown: is_too_long(shown, described))
        return build(max(count, 1), described)

    def _guess_table_count(self, schema: SchemaText, tables: Sequence[str], encoder: Encoder, max_tokens: int) -> int:
        """Return how many of the first tables fit, if each takes as many tokens as its line does alone."""
        for count, name in enumerate(tables):
            statement = schema.get_statement(name)
            if statement not in self._token_counts:
                self._token_counts[statement] = len(encoder.ids(encoder.shield(statement) + "\n"))
            max_tokens -= self._token_counts[statement]
            if max_tokens < 0:
                return count
        return len(tables)

    def _render(
        self,
        question: Question,
        schema: SchemaText,
        values: Sequence[CellValue],
        shown: Sequence[str],
        described: Sequence[str],
    ) -> str:
        variables = Variables(
            schema=schema.text(shown, described),
            evidence=question.evidence or "",
            question=question.text,
            database=question.database,
            dialect=DIALECT_TITLES[schema.dialect],
            values=", ".join(format_cell_value(value, schema.dialect) for value in values if value.table.name in shown),
            glossary=schema.descriptions.glossary,
        )
        return self._template.render(variables, question.columns)

    def _look_up(self, question: Question) -> tuple[SchemaText, list[CellValue]]:
        """Return the schema of the question's database, and the values in it that the question mentions."""
        settings, name = self._settings, question.database
        if self._loaded is None or self._loaded[0] != name:
            database = self.databases[name]
            descriptions = self._descriptions.get(name, Descriptions()) if settings.descriptions else None
            # Without a digest, nothing would say that the data has changed since it was indexed.
            index_values = _index_values if database.digest else _index_values.__wrapped__
            schema = SchemaText(database, settings.sample_values, descriptions)
            self._token_counts.clear()
            index = index_values(database) if settings.matching_values else None
            self._loaded = name, schema, index
            if index and index.incomplete_columns:
                self.warnings.append(
                    f"{name}: `sql.matching_values` may miss values of {format_names(index.incomplete_columns, 5)}, "
                    "which were too large or too slow to read in full. For a value that matters, write its exact "
                    "spelling in the question's evidence or the column's description."
                )
        _, schema, index = self._loaded
        return schema, index.find(_join_texts(question), settings.matching_values) if index else []


@lru_cache(maxsize=2)
def _index_values(database: Database) -> ValueIndex:
    """Index a database's values. The result is kept for the next shard, which is often about the same database."""
    with database.open() as sandbox:
        return ValueIndex(sandbox)


def _join_texts(question: Question) -> str:
    return f"{question.text} {question.evidence or ''}"


def _find_largest_count(maximum: int, guess: int, is_too_long: Callable[[int], bool]) -> int:
    """Return the largest count up to `maximum` that is not too long, or 0. A right guess takes two tries."""
    fitting, too_long, step = 0, maximum + 1, 1
    count = min(max(guess, 1), maximum)
    # The steps away from the guess double until they pass the answer, and then the range is halved.
    while fitting + 1 < too_long:
        if is_too_long(count):
            too_long, count = count, count - step
        else:
            fitting, count = count, count + step
        step *= 2
        if not fitting < count < too_long:
            count = (fitting + too_long) // 2
    return fitting
