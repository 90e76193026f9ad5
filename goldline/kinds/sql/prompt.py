"""Turn a question and its database's schema into a prompt that fits the context."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.errors import InputError, suggest
from goldline.gold.engines.database import Database
from goldline.gold.schema_text import SchemaText
from goldline.kinds.sql.settings import SqlSettings
from goldline.tokenizing.encoder import Encoder, Prompt

DEFAULT_TEMPLATE = (
    "{{ schema }}\n\n{% if evidence %}Evidence: {{ evidence }}\n{% endif %}"
    "Write an SQLite query that answers: {{ question }}"
)
TEMPLATE_VARIABLES = ("schema", "evidence", "question", "database")
MAX_DEFAULT_ANSWER_TOKENS = 256


@dataclass(frozen=True)
class Question:
    """The parts of a record that a prompt may show. Without the gold, a prompt can't give its tables away."""

    text: str
    evidence: str | None
    """A hint that comes with the question, as in the BIRD benchmark."""
    database: str

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(record["question"], record["evidence"], record["database"])


@dataclass(frozen=True)
class FittedPrompt:
    """A prompt from which tables were removed, if necessary, to fit the context."""

    prompt: Prompt
    request: str
    """The text of the user's turn, before the chat template is applied."""
    omitted_tables: list[str]
    """The tables that were left out, from the most relevant to the least."""
    fits: bool
    """Whether the context has room for at least one token of the answer."""


class PromptTemplate:
    """The recipe's Jinja template for the user's turn, checked and compiled in a sandbox."""

    def __init__(self, source: str | None, location: str) -> None:
        """Compile `source`, or the default template if it is None. Messages start with `location`."""
        self._location = location
        source = source or DEFAULT_TEMPLATE
        environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
        try:
            variables = meta.find_undeclared_variables(environment.parse(source))
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"{location}: the template is not valid Jinja: {error}. Fix it.") from None
        if unknown := variables.difference(TEMPLATE_VARIABLES):
            name = min(unknown)
            raise InputError(f'{location}: the template has no variable "{name}". {suggest(name, TEMPLATE_VARIABLES)}')
        if "question" not in variables:
            raise InputError(f"{location}: the template leaves out the question. Write {{{{ question }}}} in it.")

    def render(self, question: Question, schema: str) -> str:
        """Return the text of the user's turn."""
        try:
            return self._template.render(
                question=question.text, evidence=question.evidence or "", database=question.database, schema=schema
            )
        except Exception as error:  # A template can raise any exception that Python can.
            raise InputError(f"{self._location}: the template fails: {error}. Fix it.") from None


class PromptBuilder:
    """Builds the prompts for questions about a set of databases, and reads each database's schema only once."""

    def __init__(self, settings: SqlSettings, template: PromptTemplate, databases: Mapping[str, Database]) -> None:
        self._settings = settings
        self._template = template
        self._databases = databases
        self._schemas: dict[str, SchemaText] = {}

    def render_full(self, question: Question) -> str:
        """Return the text of the user's turn, with all of the database's tables."""
        schema = self._load_schema(question.database)
        return self._template.render(question, schema.text(schema.names))

    def fit(self, question: Question, encoder: Encoder) -> FittedPrompt:
        """Build a prompt with as many of the most relevant tables as leave room for the answer, and at least one."""
        answer_tokens = self._settings.answer_tokens or min(MAX_DEFAULT_ANSWER_TOKENS, encoder.context // 4)
        max_prompt_tokens = encoder.context - answer_tokens
        request = self.render_full(question)
        prompt = encoder.prompt(self._settings.system, request)
        if len(prompt.ids) <= max_prompt_tokens:
            return FittedPrompt(prompt, request, omitted_tables=[], fits=True)

        tables = self._load_schema(question.database).rank_tables(f"{question.text} {question.evidence or ''}")

        def is_too_long(table_count: int) -> bool:
            return len(self._build_shortened(question, tables, table_count, encoder).prompt.ids) > max_prompt_tokens

        # The counts start at 1, so the index of the first that is too long is the largest count that fits.
        table_count = bisect_left(range(1, len(tables)), True, key=is_too_long)
        return self._build_shortened(question, tables, max(table_count, 1), encoder)

    def _build_shortened(self, question: Question, tables: Sequence[str], count: int, encoder: Encoder) -> FittedPrompt:
        """Build a prompt that shows only the first `count` of the tables."""
        request = self._template.render(question, self._load_schema(question.database).text(tables[:count]))
        prompt = encoder.prompt(self._settings.system, request)
        return FittedPrompt(prompt, request, list(tables[count:]), fits=len(prompt.ids) < encoder.context)

    def _load_schema(self, database: str) -> SchemaText:
        if database not in self._schemas:
            self._schemas[database] = SchemaText(self._databases[database], self._settings.sample_values)
        return self._schemas[database]
