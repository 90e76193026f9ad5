"""The recipe keys that the sections of all built-in kinds share."""

from typing import Annotated

from pydantic import Field

from goldline.schemas.recipe import Address, OneOrMore, Section, Text


class Benchmark(Address):
    """An evaluation set whose text must be kept out of the training data."""

    columns: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """The columns whose text must not be trained on. By default, all of them."""


class MatchSettings(Section):
    """How a row's text, as `Kind.match_texts` gives it, is compared with other rows and with benchmarks."""

    near_duplicates: bool = False
    """Whether to look for rows that are nearly identical, as well as for exact copies."""
    similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.8
    """Two rows are near duplicates if the Jaccard similarity of their word 5-grams is at least this."""
    decontaminate: Annotated[list[Benchmark], OneOrMore] = Field(default_factory=list)
    """Benchmarks to keep out of the training data. A train row that shares a passage with one is dropped."""
    passage_words: Annotated[int, Field(ge=3, le=100)] = 13
    """How many consecutive words a row must share with a benchmark to be dropped."""
