"""The recipe's `decisions` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from goldline.kinds.settings import MatchSettings
from goldline.schemas.recipe import OneOrMore, Text

Columns = Annotated[list[Text], OneOrMore]


class DecisionSettings(MatchSettings):
    """Settings for decisions. To read a plain table of labelled texts, give `state` and either `label` or `votes`."""

    slots: Literal["lead", "pair", "none"] = "lead"
    """Where to put dummy labels, so that all real labels follow similar tokens: one before the first label (`lead`),
    one on each side of every label (`pair`), or nowhere (`none`)."""
    max_questions: Annotated[int, Field(ge=1)] = 8
    """The maximum number of questions in one sequence. A row with more becomes several sequences."""
    state: Columns = Field(default_factory=list)
    """For a plain table: the column that holds the text, or several columns to combine into one JSON object."""
    label: Text | None = None
    """For a plain table: the column that holds each row's label."""
    votes: Columns = Field(default_factory=list)
    """For a plain table, instead of `label`: one column of vote counts by label, or a column for each label."""
    labels: Text | list[Text | bool | int] | dict[Text | bool | int, str | None] | None = None
    """For a plain table: a list of the labels, a mapping from label to description, or the path of a JSON file with
    either. By default, the labels that occur in the rows."""
    name: Text = "label"
    """For a plain table: the name of the question that each row is asked."""
    instructions: Text = "Which label fits?"
    """For a plain table: the wording of the question that each row is asked."""

    @model_validator(mode="after")
    def _check_table_settings(self) -> Self:
        if self.label and self.votes:
            raise ValueError("label and votes are both given. Keep one of them.")
        table_keys = self.model_fields_set - {"slots", "max_questions", *MatchSettings.model_fields}
        if table_keys and not (self.state and (self.label or self.votes)):
            raise ValueError(f"{min(table_keys)} is for a plain table. Name its `state`, and its `label` or `votes`.")
        return self
