"""What a valid decision is: a state, questions about it by name, and perhaps the gold answers by the same names.

The questions are valid if there is at least one, and each has instructions and one of these types:

- `noul`, a statement that is true or false, whose criteria can only describe those two labels;
- `choice`, whose criteria are two or more labels, in a list or as an object from label to description; or
- `score`, whose criteria are a list of two or more descriptions, from the lowest level to the highest.

The gold is valid if each answer belongs to a question, and names one of its labels or gives probabilities for them.
Probabilities are from 0 to 1 and sum to 1, and a label that is named as well has a probability above 0. In a plain
table, vote counts are 0 or more and not all 0.

`goldline.schemas.decisions.read_questions` finds the first question that breaks one of these rules. The facts that
the checks read come from `goldline.kinds.decisions.records`.
"""

from collections.abc import Iterable

import pyarrow as pa
from pandera.pyarrow import Column, DataFrameSchema

from goldline.schemas.rows.checks import (
    HAS_NO_HALF_SURROGATE,
    default_record_schema,
    fact_is_absent,
    fact_is_true,
    row_check,
)


def record_schema(field_names: Iterable[str]) -> DataFrameSchema:
    """Make the schema of a record. The fields depend on the recipe, which names the columns of a plain table."""
    # A record without gold is valid here. The tokenize stage drops it as `no-target`.
    return default_record_schema(field_names, required=("state", "questions"))


IS_JSON_OBJECT = row_check(
    "is_json_object",
    fact_is_true("is_object"),
    "$column is not an object in JSON, keyed by question name: $value",
)
QUESTIONS_ARE_VALID = row_check("questions_are_valid", fact_is_absent("problem"), "$problem", reason="bad-question")
GOLD_IS_VALID = row_check("gold_is_valid", fact_is_absent("problem"), "$problem", reason="bad-gold")

DECISION = DataFrameSchema(
    {
        "state": Column(pa.string(), HAS_NO_HALF_SURROGATE),
        # A plain table has no question yet if its labels have to be collected from all of its rows.
        "questions": Column(pa.string(), [IS_JSON_OBJECT, QUESTIONS_ARE_VALID, HAS_NO_HALF_SURROGATE], nullable=True),
        "gold": Column(pa.string(), [IS_JSON_OBJECT, GOLD_IS_VALID, HAS_NO_HALF_SURROGATE], nullable=True),
    }
)
"""A parsed decision. A row of a plain table has been converted to this form too."""
