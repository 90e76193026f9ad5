"""The recipe's `text` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from goldline.schemas.recipe import Address, OneOrMore, Section, Text

Count = Annotated[int, Field(ge=1)]


class Benchmark(Address):
    """An evaluation set whose text must be kept out of the training data."""

    columns: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """The columns whose text must not be trained on. By default, all of them."""


class TextSettings(Section):
    """Settings for pretraining documents."""

    min_characters: Count = 1
    """Drop documents with fewer characters than this."""
    max_characters: Count | None = None
    """Drop documents with more characters than this. A document is never truncated."""
    separator: Text | None = "@"
    """Ids that are equal up to this separator, such as `page@1` and `page@2`, are versions of one document and stay
    in one split. Set it to null to turn this off."""
    near_duplicates: bool = True
    """Whether to look for documents that are nearly identical, as well as for exact copies."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.8
    """Two documents are near duplicates if the Jaccard similarity of their word 5-grams is at least this."""
    decontaminate: Annotated[list[Benchmark], OneOrMore] = Field(default_factory=list)
    """Benchmarks to keep out of the training data. A train document that shares a passage with one is dropped."""
    passage_words: Annotated[int, Field(ge=3, le=100)] = 13
    """How many consecutive words a document must share with a benchmark to be dropped."""

    @model_validator(mode="after")
    def _check_length_limits(self) -> Self:
        if self.max_characters and self.max_characters < self.min_characters:
            raise ValueError("max_characters is less than min_characters. Raise it.")
        return self
