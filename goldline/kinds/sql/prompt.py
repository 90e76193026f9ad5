"""A question as a prompt that fits the context."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.errors import InputError, suggest
from goldline.gold.schema_text import SchemaText
from goldline.kinds.sql.settings import SqlSettings
from goldline.tokenizing.encoder import Encoder, Prompt

DEFAULT_TEMPLATE = (
    "{{ schema }}\n\n{% if evidence %}Evidence: {{ evidence }}\n{% endif %}"
    "Write an SQLite query that answers: {{ question }}"
)
VARIABLES = ("schema", "evidence", "question", "database")
MOST_ANSWER_TOKENS = 256


@dataclass(frozen=True)
class Question:
    text: str
    evidence: str | None
    database: str


@dataclass(frozen=True)
class Fitted:
    prompt: Prompt
    request: str
    """The user's turn, before the chat template."""
    lost: list[str]
    """The tables that were left out, the most relevant first."""
    fits: bool


class Template:
    def __init__(self, source: str | None, where: str) -> None:
        self._where = where
        source = source or DEFAULT_TEMPLATE
        environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
        try:
            used = meta.find_undeclared_variables(environment.parse(source))
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"{where}: the template is not valid Jinja: {error}. Mend it.") from None
        for name in sorted(used - {*VARIABLES}):
            raise InputError(f'{where}: the template has no variable "{name}". {suggest(name, VARIABLES)}')
        if "question" not in used:
            raise InputError(f"{where}: the template leaves out the question. Write {{{{ question }}}} in it.")

    def render(self, question: Question, schema: str) -> str:
        values = {"question": question.text, "evidence": question.evidence or "", "database": question.database}
        try:
            return self._template.render(values, schema=schema)
        except Exception as error:  # A template can raise whatever Python does.
            raise InputError(f"{self._where}: the template fails: {error}. Mend it.") from None


class Prompter:
    """It is never shown the gold, so a prompt can't give the answer's tables away."""

    def __init__(self, settings: SqlSettings, template: Template, databases: Mapping[str, Path]) -> None:
        self._settings, self._template, self._databases = settings, template, databases
        self._schemas: dict[str, SchemaText] = {}

    def whole(self, question: Question) -> str:
        schema = self._schema(question.database)
        return self._template.render(question, schema.text(schema.names))

    def fit(self, question: Question, encoder: Encoder) -> Fitted:
        """With as many of the most relevant tables as leave room for the answer, and at least one."""
        room = encoder.context - (self._settings.answer_tokens or min(MOST_ANSWER_TOKENS, encoder.context // 4))
        prompt = encoder.prompt(self._settings.system, request := self.whole(question))
        if len(prompt.ids) <= room:
            return Fitted(prompt, request, [], True)
        schema = self._schema(question.database)
        ranked = schema.by_relevance(f"{question.text} {question.evidence or ''}")

        def with_tables(count: int) -> Fitted:
            user = self._template.render(question, schema.text(ranked[:count]))
            prompt = encoder.prompt(self._settings.system, user)
            return Fitted(prompt, user, ranked[count:], len(prompt.ids) < encoder.context)

        count = bisect_left(range(1, len(ranked)), True, key=lambda count: len(with_tables(count).prompt.ids) > room)
        return with_tables(max(count, 1))

    def _schema(self, database: str) -> SchemaText:
        if database not in self._schemas:
            self._schemas[database] = SchemaText(self._databases[database], self._settings.sample_values)
        return self._schemas[database]
