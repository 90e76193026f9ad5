"""The recipe's `clean` section: a list of steps, each of which has one key."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core.core_schema import CoreSchema

from goldline.schemas.sections import AnyCase, OneOrMore, Section, Text, is_code_reference

ShareLimit: TypeAlias = Annotated[float, Field(ge=0, le=1)] | None
NumberLimit: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
CountLimit: TypeAlias = Annotated[int, Field(ge=0)] | None


class _StepSettings(Section):
    """The settings of a step, for which a recipe may write just the value of the first one."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: object) -> object:
        return value if isinstance(value, dict) else {next(iter(cls.model_fields)): value}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        long_form = handler.resolve_ref_schema(handler(schema))
        return {"anyOf": [dict(long_form), next(iter(long_form["properties"].values()))]}


class LanguageSettings(_StepSettings):
    """Drop the rows that are in other languages."""

    keep: Annotated[list[Annotated[Text, AnyCase]], Field(min_length=1), OneOrMore]
    """The codes of the languages to keep, such as `en` or `zh`."""
    min_score: Annotated[float, Field(gt=0, le=1)] = 0.65
    """How probable it must be that a row is in one of those languages."""


class GopherRules(Section):
    """The thresholds of Gopher's quality and repetition rules. Null turns a rule off."""

    min_words: CountLimit = 50
    max_words: CountLimit = 100_000
    min_mean_word_length: NumberLimit = 3
    max_mean_word_length: NumberLimit = 10
    max_hashes: NumberLimit = 0.1
    max_ellipses: NumberLimit = 0.1
    max_bullet_lines: ShareLimit = 0.9
    max_ellipsis_lines: ShareLimit = 0.3
    min_alphabetic_words: ShareLimit = 0.8
    min_stop_words: Annotated[int, Field(ge=0, le=8)] | None = 2
    max_duplicate_paragraphs: ShareLimit = 0.3
    max_duplicate_paragraph_characters: ShareLimit = 0.2
    max_duplicate_lines: ShareLimit = 0.3
    max_duplicate_line_characters: ShareLimit = 0.2
    max_top_2gram: ShareLimit = 0.2
    max_top_3gram: ShareLimit = 0.18
    max_top_4gram: ShareLimit = 0.16
    max_duplicate_5grams: ShareLimit = 0.15
    max_duplicate_6grams: ShareLimit = 0.14
    max_duplicate_7grams: ShareLimit = 0.13
    max_duplicate_8grams: ShareLimit = 0.12
    max_duplicate_9grams: ShareLimit = 0.11
    max_duplicate_10grams: ShareLimit = 0.1

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for measure in ("words", "mean_word_length"):
            lowest, highest = getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")
            if lowest is not None and highest is not None and lowest > highest:
                raise ValueError(f"min_{measure} is above max_{measure}, which is {highest:g}. Fix one of them.")
        return self


class FineWebRules(Section):
    """The thresholds of the rules that FineWeb added. Null turns a rule off."""

    min_punctuated_lines: ShareLimit = 0.12
    max_short_lines: ShareLimit = 0.67
    max_duplicate_line_characters: ShareLimit = 0.01
    max_line_breaks: NumberLimit = 0.3


class C4Rules(Section):
    """The rules of C4. Null or false turns one off."""

    citations: bool | None = True
    """Remove marks such as [12] and [edit]."""
    max_word_length: CountLimit = 1000
    """Remove the lines that have a longer word."""
    sentence_ends: bool | None = True
    """Remove the lines that don't end with a full stop, a question or exclamation mark, or a closing quote."""
    min_line_words: CountLimit = 3
    """Remove the lines that have fewer words."""
    javascript: bool | None = True
    """Remove the lines that mention JavaScript."""
    policy_notices: bool | None = True
    """Remove the lines about cookies, a privacy policy or terms of use."""
    lorem_ipsum: bool | None = True
    """Drop a document that still has this placeholder text."""
    curly_brackets: bool | None = True
    """Drop a document that still has a `{`, as code does."""
    min_sentences: CountLimit = 5
    """Drop a document that has fewer sentences left."""


class QualitySettings(Section):
    """The sets of quality rules to apply, as a list of their names or as a mapping from names to thresholds."""

    gopher: GopherRules | None = None
    c4: C4Rules | None = None
    fineweb: FineWebRules | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_names(cls, value: object) -> object:
        rule_sets: dict[object, object] = {}
        for entry in value if isinstance(value, list | tuple) else [value]:
            for name, thresholds in (entry if isinstance(entry, dict) else {str(entry).lower(): None}).items():
                if name in rule_sets:
                    raise ValueError(f"{name} is named twice. Keep one of them.")
                rule_sets[name] = {} if thresholds is None or thresholds is True else thresholds
        if not rule_sets:
            raise ValueError("no rules are named. Write some of gopher, c4 and fineweb.")
        return rule_sets

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        entry = {"anyOf": [dict(handler.resolve_ref_schema(handler(schema))), {"enum": list(cls.model_fields)}]}
        return {"anyOf": [*entry["anyOf"], {"type": "array", "items": entry}]}


class RepeatedLinesSettings(_StepSettings):
    """Remove the lines that many documents share, such as menus and footers."""

    min_documents: Annotated[int, Field(ge=2)] = 10
    """A line is removed if it occurs in this many different documents."""


class FunctionSettings(_StepSettings):
    """A Python function of your own."""

    function: Text
    """The function, as `FILE.py:NAME` or `MODULE:NAME`."""
    batched: bool = False
    """Whether it takes an Arrow table of many rows, instead of a dict for each row."""
    files: Annotated[list[Text], OneOrMore] = []
    """The data files that it reads, which it finds beside its `__file__`. Editing one redoes the step."""
    examples: bool = True
    """Whether the dataset keeps a few excerpts of rows as they were before the step, for its report."""

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        if not is_code_reference(self.function):
            raise ValueError("function must be FILE.py:NAME or MODULE:NAME, such as my_steps.py:tidy.")
        return self


MaskName: TypeAlias = Annotated[Literal["email", "ip", "phone"], AnyCase]


class CleanStep(Section):
    """One cleaning step. It has exactly one of these keys."""

    language: LanguageSettings | None = None
    quality: QualitySettings | None = None
    repeated_lines: RepeatedLinesSettings | None = None
    mask: Annotated[list[MaskName], Field(min_length=1), OneOrMore] | None = None
    """The personal details to replace with placeholders."""
    map: FunctionSettings | None = None
    """A function that takes a row as a dict, and returns the fields to change."""
    drop_if: FunctionSettings | None = None
    """A function that takes a row as a dict, and returns false to keep it, or true or a sentence to drop it."""

    @model_validator(mode="before")
    @classmethod
    def _check_one_key(cls, value: object) -> object:
        if value == "repeated_lines":
            value = {value: None}
        if not isinstance(value, dict):
            return value
        if len(value) != 1:
            raise ValueError(
                f"a step has one key, and this one has {len(value)}. Start each step with a dash, and put its options "
                "inside it, as in `- map: {function: my_steps.py:tidy, batched: true}`."
            )
        ((key, settings),) = value.items()
        if key == "repeated_lines" and (settings is None or settings is True):
            return {key: {}}
        if settings is None and key in cls.model_fields:
            raise ValueError(f"{key} has no value. Give it one, or remove the step.")
        return value
