"""What a valid trace is: a well-formed conversation with an assistant turn, and perhaps a reward and a list of tools.

A conversation is well formed if:

- each turn is an object with a known role (system, user, assistant or tool) and no image or other media;
- each assistant turn has text or a tool call, unless it is masked;
- only assistant turns call tools, and each call has a name;
- a call's result comes before any other turn, and a result has a call before it, with its id if both have ids;
- a turn's `tool_error` is text and its `error_meta` is an object; and
- no turn holds half of a surrogate pair.

`goldline.schemas.traces.read_turns` finds a turn that breaks one of these rules. The facts that the checks
read come from `goldline.kinds.traces.records`.
"""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Column, DataFrameSchema

from goldline.schemas.rows.checks import (
    HAS_NO_HALF_SURROGATE,
    IS_UTF8,
    fact_is_absent,
    fact_is_true,
    field_column,
    get_fact,
    row_check,
)

_TEXT_FIELDS = ("instruction", "input", "output")
_CONVERSATION_FIELDS = ("turns", *_TEXT_FIELDS, "prompt", "completion", "chosen", "rejected")

HAS_CONVERSATION = row_check(
    "not_nullable",
    lambda data: reduce(pc.or_, (data.table[name].is_valid() for name in _CONVERSATION_FIELDS)),
    "turns is missing or blank",
)
IS_TEXT_WITHOUT_TURNS = row_check(
    "is_not_nested",
    lambda data: pc.or_(data.table["turns"].is_valid(), fact_is_absent("nested_column")(data)),
    '"$nested_column" holds a list or an object, not text; messages go in prompt and completion',
)

RECORD = DataFrameSchema(
    {name: field_column() for name in ("id", "task_id", "reward", "tools")}
    | {name: field_column() for name in ("system", "history", "prompt", "completion", "chosen", "rejected")}
    | {name: Column(pa.string(), [IS_UTF8, IS_TEXT_WITHOUT_TURNS], nullable=True) for name in _TEXT_FIELDS}
    | {"turns": field_column(HAS_CONVERSATION)}
)

IS_FINITE_NUMBER = row_check(
    "is_finite_number",
    lambda data: pc.is_finite(get_fact(data, "number")),
    "reward is not a number: $value",
)
IS_JSON_LIST = row_check("is_json_list", fact_is_true("is_list"), "$column is not a list in JSON: $value")
HAS_KNOWN_FORM = row_check("has_known_form", fact_is_absent("form_problem"), "$form_problem")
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
        "turns": Column(pa.string(), [IS_JSON_LIST, HAS_KNOWN_FORM, IS_WELL_FORMED, HAS_ASSISTANT_TURN]),
        "tools": _TOOLS,
    }
)
"""A parsed trace to train on."""

PROMPT = DataFrameSchema(
    {"turns": Column(pa.string(), [IS_JSON_LIST, HAS_KNOWN_FORM, IS_WELL_FORMED]), "tools": _TOOLS}
)
"""A parsed conversation for `goldline predict` to continue. It needs no assistant turn, and its reward is ignored."""
