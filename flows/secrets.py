"""Keep secrets out of the parameters that Prefect stores for a flow run.

A source's address may hold a password or a signed token, and it can reach a flow inside `overrides` or a recipe that
is given as a mapping. The flow gets the real values, and the server gets a redacted copy.
"""

import re
from collections.abc import Mapping
from typing import Any, ParamSpec, TypeVar

from prefect import Flow

from goldline.errors import redact_secrets
from goldline.store.dataset import Dataset
from goldline.store.runs import Run

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_TABLE_KEY = re.compile(r"""\btable["']?\s*[=:]""")


class _RedactingFlow(Flow[Parameters, Result]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown = {name: _name_stored_object(value) for name, value in parameters.items()}
        if isinstance(shown.get("recipe"), Mapping):
            shown["recipe"] = "<a recipe given as a mapping>"
        if isinstance(shown.get("overrides"), str) and _TABLE_KEY.search(shown["overrides"]):
            shown["overrides"] = "<overrides that hold a table>"
        elif isinstance(shown.get("overrides"), Mapping):
            shown["overrides"] = _hide_tables(shown["overrides"])
        return {name: _redact(value) for name, value in super().serialize_parameters(shown).items()}

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Prefect logs all the parameters if one has the wrong type, so the redacted copy is validated first.
        super().validate_parameters(self.serialize_parameters(parameters))
        return super().validate_parameters(parameters)

    def with_options(self, **options: Any) -> Flow[Parameters, Result]:
        return with_redacted_parameters(super().with_options(**options))


def with_redacted_parameters(flow: Flow[Parameters, Result]) -> Flow[Parameters, Result]:
    """Make a flow store its parameters without passwords, query strings, or the content of a recipe or a table."""
    # `@flow` and `with_options` always create a plain `Flow`, so its class is changed afterwards.
    flow.__class__ = _RedactingFlow
    return flow


def _name_stored_object(value: Any) -> Any:
    """Replace a `Dataset` or a `Run` by its address."""
    return value.address if isinstance(value, Dataset | Run) else value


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
