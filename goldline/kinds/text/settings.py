"""The recipe's `text` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from goldline.schemas.recipe import Address, OneOrMore, Section, Text

Count = Annotated[int, Field(ge=1)]


class Benchmark(Address):
    columns: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """The columns whose text must not be trained on. By default all."""


class TextSettings(Section):
    min_characters: Count = 1
    max_characters: Count | None = None
    """A document outside these is dropped; none is ever cut."""
    separator: Text | None = "@"
    """Ids that are the same up to this are versions of one document."""
    near_duplicates: bool = True
    similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.8
    """The share of their word 5-grams that near duplicates have in common, as a Jaccard index."""
    decontaminate: Annotated[list[Benchmark], OneOrMore] = Field(default_factory=list)
    """A train document that shares a passage with one of these is dropped."""
    passage_words: Annotated[int, Field(ge=3, le=100)] = 13
    """The length of such a passage."""

    @model_validator(mode="after")
    def _some_length_fits(self) -> Self:
        if self.max_characters and self.max_characters < self.min_characters:
            raise ValueError("max_characters is less than min_characters. Raise it.")
        return self
