"""What a valid trace is: a well-formed conversation with an assistant turn, and perhaps a reward and a list of tools.

A conversation is well formed if:

- each turn is an object with a known role (system, user, assistant or tool) and content that is all text;
- each assistant turn has text or a tool call, unless its `weight` is 0;
- only assistant turns call tools, and each call has a name;
- a call's result comes before any other turn, and a result has a call before it;
- a turn's `tool_error` is text and its `error_meta` is an object; and
- no turn holds half of a surrogate pair.

`goldline.schemas.traces.read_turns` finds the first turn that breaks one of these rules. The facts that the checks
read come from `goldline.kinds.traces.records`.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Column, DataFrameSchema

from goldline.schemas.rows.checks import (
    HAS_NO_HALF_SURROGATE,
    fact_is_absent,
    fact_is_true,
    field_column,
    get_fact,
    row_check,
)

RECORD = DataFrameSchema(
    {
        "id": field_column(),
        "task_id": field_column(),
        "reward": field_column(),
        "turns": field_column(required=True),
        "tools": field_column(),
    }
)

IS_FINITE_NUMBER = row_check(
    "is_finite_number",
    lambda data: pc.is_finite(get_fact(data, "number")),
    "reward is not a number: $value",
)
IS_JSON_LIST = row_check("is_json_list", fact_is_true("is_list"), "$column is not a list in JSON: $value")
IS_WELL_FORMED = row_check("is_well_formed", fact_is_absent("problem"), "$problem", reason="malformed")
HAS_ASSISTANT_TURN = row_check(
    "has_assistant_turn",
    lambda data: pc.greater(get_fact(data, "assistant_turns"), 0),
    "It has no assistant turn.",
    reason="malformed",
)

_TOOLS = Column(pa.string(), [IS_JSON_LIST, HAS_NO_HALF_SURROGATE], nullable=True)

TRACE = DataFrameSchema(
    {
        "reward": Column(pa.string(), IS_FINITE_NUMBER, nullable=True),
        "turns": Column(pa.string(), [IS_JSON_LIST, IS_WELL_FORMED, HAS_ASSISTANT_TURN]),
        "tools": _TOOLS,
    }
)
"""A parsed trace to train on."""

PROMPT = DataFrameSchema({"turns": Column(pa.string(), [IS_JSON_LIST, IS_WELL_FORMED]), "tools": _TOOLS})
"""A parsed conversation for `goldline predict` to continue. It needs no assistant turn, and its reward is ignored."""
