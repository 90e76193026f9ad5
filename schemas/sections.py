"""The base class of a recipe's sections, and the types of value that many of them have."""

from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema


class Section(BaseModel):
    """A part of a recipe. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class _OneOrMore:
    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_before_validator_function(_as_list, handler(source))

    def __get_pydantic_json_schema__(self, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler) -> object:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


OneOrMore = _OneOrMore()
"""Annotates a list for which a single value may be written in place of a list of one."""


def _as_text(value: object) -> object:
    """Accept a whole number, since a folder or a column may be called 2024, and a path object from Python."""
    return str(value) if type(value) is int or isinstance(value, Path) else value


AsText = BeforeValidator(_as_text)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Text: TypeAlias = Annotated[str, Field(min_length=1), AsText]


def is_code_reference(text: str) -> bool:
    """Return whether the text has the form `FILE.py:NAME` or `MODULE:NAME`."""
    module, _, name = text.rpartition(":")
    return bool(module) and name.isidentifier()
