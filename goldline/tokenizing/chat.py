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

_FIXED_DATE = datetime(2025, 1, 1)
"""The date that templates see as today. Some print it, and the real date would give a new dataset version each day."""

_ADVICE = "Change `tokenizer.chat_template`, or the system prompt, in the recipe."

_DICT_ATTRIBUTES = frozenset(dir(dict))

Message: TypeAlias = Mapping[str, Any]


class TemplateRefusal(InputError):
    """The chat template raised an error for a conversation, or left out a part of it."""

    @classmethod
    def because(cls, cause: object) -> Self:
        return cls(f"The chat template refuses the conversation: {str(cause).rstrip('.')}. {_ADVICE}")


class ChatTemplate:
    """A compiled chat template. It runs in Jinja's sandbox, since it may come from any model on the Hub."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _raise_template_error,
            "strftime_now": _FIXED_DATE.strftime,
            "documents": None,
            **special_tokens,
        }
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"The chat template is not valid Jinja: {str(error).rstrip('.')}. {_ADVICE}") from None
        # Jinja copies the globals for each rendering, which is several times as slow from its own `ChainMap`.
        self._template.globals = dict(self._template.globals)

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        *,
        add_generation_prompt: bool = False,
        thinking: bool | None = None,
    ) -> str:
        """Return a conversation as text. Raises `TemplateRefusal` if the template fails on it.

        `thinking` is the template's variable `enable_thinking`. None leaves it undefined, as transformers does.
        """
        variables = {"messages": messages, "tools": tools or None, "add_generation_prompt": add_generation_prompt}
        if thinking is not None:
            variables["enable_thinking"] = thinking
        try:
            return self._template.render(variables)
        except Exception as error:  # A template can raise any Python exception.
            raise TemplateRefusal.because(error) from None


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox with the same rules, and without the cost of applying them to every `message.role`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._is_safe: dict[tuple[type, str], bool] = {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        key = (type(obj), attr)  # Jinja's rules look at nothing else.
        if key not in self._is_safe:
            self._is_safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._is_safe[key]


class _GenerationTag(Extension):
    """Accepts transformers' `{% generation %}` blocks. As there, a block has a scope of its own and adds no text."""

    tags: ClassVar = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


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
