"""The keys of a recipe, as pydantic models. Start at `top_level.Recipe`.

The docstrings of the keys become the descriptions in the recipe's JSON Schema. The `clean` section is in
`goldline.schemas.cleaning`, `train` and `evaluate` are in `goldline.schemas.train`, and the section that is named after
the kind is defined with that kind.
"""

from goldline.schemas.recipe.checks import ColumnChecks
from goldline.schemas.recipe.sources import BY_HASH, SPLIT_SPELLINGS, Address, Checksum, RecordsFile, Source
from goldline.schemas.recipe.top_level import DEFAULT_SHARE, DEFAULT_VOCABULARY, Gates, Recipe, SplitSettings
from goldline.schemas.sections import OneOrMore, Section, Text

__all__ = [
    "BY_HASH",
    "DEFAULT_SHARE",
    "DEFAULT_VOCABULARY",
    "SPLIT_SPELLINGS",
    "Address",
    "Checksum",
    "ColumnChecks",
    "Gates",
    "OneOrMore",
    "Recipe",
    "RecordsFile",
    "Section",
    "Source",
    "SplitSettings",
    "Text",
]
