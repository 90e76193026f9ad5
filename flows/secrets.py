"""Keep secrets out of the parameters that Prefect stores for a flow run.

A source's address may hold a password or a signed token, and it can reach a flow inside `overrides` or a recipe that
is given as a mapping. The flow gets the real values, and the server gets a redacted copy.
"""

from collections.abc import Mapping
from typing import Any, ParamSpec, TypeVar

from prefect import Flow

from goldline.errors import redact_secrets

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _RedactingFlow(Flow[Parameters, Result]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown = dict(parameters)
        if isinstance(shown.get("recipe"), Mapping):
            shown["recipe"] = "<a recipe given as a mapping>"
        if isinstance(shown.get("overrides"), Mapping):
            shown["overrides"] = _hide_tables(shown["overrides"])
        return {name: _redact(value) for name, value in super().serialize_parameters(shown).items()}

    def with_options(self, **options: Any) -> Flow[Parameters, Result]:
        return with_redacted_parameters(super().with_options(**options))


def with_redacted_parameters(flow: Flow[Parameters, Result]) -> Flow[Parameters, Result]:
    """Make a flow store its parameters without passwords, query strings, or the content of a recipe or a table."""
    flow.__class__ = _RedactingFlow
    return flow


def _hide_tables(value: Any) -> Any:
    """Replace the value of every `table` key, which is a source's data."""
    if isinstance(value, Mapping):
        return {key: "<a table>" if str(key).split(".")[-1] == "table" else _hide_tables(value[key]) for key in value}
    return [_hide_tables(item) for item in value] if isinstance(value, list | tuple) else value


def _redact(value: Any) -> Any:
    """Redact every address within a JSON value."""
    if isinstance(value, dict):
        return {key: _redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact(item) for item in value]
    return redact_secrets(value) if isinstance(value, str) else value
