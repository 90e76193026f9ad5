"""Rendering a Jinja chat template the way transformers does, except that the result never depends on the date."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.errors import InputError

DEFAULT_TEMPLATE = (
    "{% if bos_token and bos_token != eos_token %}{{ bos_token }}{% endif %}"
    "{% for message in messages %}"
    "{{ message['content'] }}{{ eos_token if message['role'] == 'assistant' else '\\n' }}"
    "{% endfor %}"
)
"""The template for a tokenizer that has none of its own."""

ANSWER_PLACEHOLDER = "\ue000answer\ue001"
"""This is rendered in place of an answer to find where the answer goes, so no template needs `{% generation %}`."""

_FIXED_DATE = datetime(2025, 1, 1)
"""The date that templates see as today. Some print it, and the real date would give a new dataset version each day."""

_ADVICE = "Change `tokenizer.chat_template`, or the system prompt, in the recipe."

Message: TypeAlias = Mapping[str, Any]


class TemplateRefusal(InputError):
    """The chat template raised an error for a conversation, or left out a part of it."""

    @classmethod
    def because(cls, cause: object) -> Self:
        return cls(f"The chat template refuses the conversation: {cause}. {_ADVICE}")


class ChatTemplate:
    """A compiled chat template. It runs in Jinja's sandbox, since it may come from any model on the Hub."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _raise_template_error,
            "strftime_now": _FIXED_DATE.strftime,
            **special_tokens,
        }
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"The chat template is not valid Jinja: {error}. {_ADVICE}") from None

    def render(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str:
        """Return a conversation as text. Raises `TemplateRefusal` if the template fails on it."""
        try:
            return self._template.render(
                messages=messages, tools=tools or None, add_generation_prompt=False, enable_thinking=False
            )
        except Exception as error:  # A template can raise any Python exception.
            raise TemplateRefusal.because(error) from None

    def render_around_answer(self, system: str | None, user: str) -> tuple[str, str]:
        """Render a conversation of one question, and return the text before the answer and the text after it."""
        contents = {"system": system, "user": user, "assistant": ANSWER_PLACEHOLDER}
        text = self.render([{"role": role, "content": content} for role, content in contents.items() if content])
        for role, content in contents.items():
            if content and content.strip() not in text:
                raise InputError(f"The chat template leaves out or alters the {role} turn. {_ADVICE}")
        before, _, after = text.rpartition(ANSWER_PLACEHOLDER)
        return before, after


class _GenerationTag(Extension):
    """Accepts transformers' `{% generation %}` blocks, and renders their content as if the tags were not there."""

    tags: ClassVar = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_template_error(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Implement the `tojson` filter as transformers does. Jinja's own takes other arguments, and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
