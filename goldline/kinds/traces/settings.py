"""The recipe's `traces` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from goldline.kinds.settings import MatchSettings
from goldline.schemas.recipe import OneOrMore, Text
from goldline.schemas.traces import DEFAULT_ERROR_PATTERN


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a valid regular expression: {error}. Fix it.') from None
    return pattern


Pattern = Annotated[Text, AfterValidator(_check_regex)]


class TraceSettings(MatchSettings):
    """Settings for chats and agent traces."""

    min_reward: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """Drop traces whose reward is below this, or that have no reward. By default rewards are not filtered on."""
    error_pattern: Pattern = DEFAULT_ERROR_PATTERN
    """A regular expression. A tool result that contains a match counts as an error."""
    error_kinds: dict[Text, Pattern] = Field(default_factory=dict)
    """Names for kinds of tool error, each with a regular expression. An error gets the first kind that matches it."""
    ignore: Annotated[list[Text], OneOrMore] = Field(default_factory=list)
    """Columns, and keys of turns, not to warn about. A field among them, such as `label` or `system`, is not read."""
