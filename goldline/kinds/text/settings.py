"""The recipe's `text` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from goldline.kinds.settings import MatchSettings
from goldline.schemas.recipe import Text

Count = Annotated[int, Field(ge=1)]


class TextSettings(MatchSettings):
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

    @model_validator(mode="after")
    def _check_length_limits(self) -> Self:
        if self.max_characters and self.max_characters < self.min_characters:
            raise ValueError("max_characters is less than min_characters. Raise it.")
        return self
