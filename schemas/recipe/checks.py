"""The recipe's `checks` section: the user's own rules for the columns of a record."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from goldline.schemas.sections import AnyCase, OneOrMore, Section, Text, is_code_reference


class ColumnChecks(Section):
    """Rules for the values of one column. A missing or blank value passes them all, except `required`."""

    type: Annotated[Literal["int", "float", "bool", "str"] | None, AnyCase] = None
    """What each value must be readable as. The text "3" counts as an int and as a float."""
    min: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The lowest number that a value may be."""
    max: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The highest number that a value may be."""
    allowed: Annotated[list[Any], Field(min_length=1), OneOrMore] | None = None
    """The only values that the column may have."""
    pattern: Text | None = None
    """A regular expression, in RE2 syntax, that the whole value must match."""
    required: bool = False
    """Whether every record must have a value."""
    unique: bool = False
    """Whether a value may occur in only one row of all sources."""

    @model_validator(mode="after")
    def _check_rules_can_hold(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min:.15g}, which is above max, {self.max:.15g}. Fix one of them.")
        for key in ("min", "max"):
            if getattr(self, key) is not None and self.type in ("bool", "str"):
                raise ValueError(f"{key} is for numbers, but the type is {self.type}. Remove one of them.")
        if not all(isinstance(value, str | int | float) for value in self.allowed or ()):
            raise ValueError("allowed may list only text, numbers, true and false. Put other values in quotes.")
        if self.pattern is not None:
            _check_pattern(self.pattern)
        return self


def _check_pattern(pattern: str) -> None:
    """Compile a pattern with the engine that will run it, which accepts less than Python's `re` does."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        for form in (pattern, f"^(?:{pattern})$"):
            pc.match_substring_regex(pa.array([""]), form)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(f"pattern is not a regular expression in RE2 syntax ({cause}). Fix it.") from None


class Checks(Section):
    """Your own rules for a record's columns. A row that breaks one is dropped as `invalid`."""

    columns: dict[Text, ColumnChecks] = {}
    """The rules for each column, by its name."""
    # pydantic models have a method called `schema`, so the attribute needs another name.
    schema_reference: Text | None = Field(default=None, alias="schema")
    """A pandera `DataFrameSchema` or `DataFrameModel`, as `FILE.py:NAME` or `MODULE:NAME`."""

    @property
    def is_empty(self) -> bool:
        return not self.columns and self.schema_reference is None

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        if self.schema_reference and not is_code_reference(self.schema_reference):
            raise ValueError("schema must be FILE.py:NAME or MODULE:NAME, such as checks.py:schema.")
        return self
