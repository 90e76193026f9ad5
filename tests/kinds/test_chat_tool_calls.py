"""Reading tools, calls and results in the forms of OpenAI, Anthropic and ShareGPT."""

import json

import pytest

from goldline.kinds.traces.records import read_traces
from goldline.schemas.messages import MalformedTraceError
from goldline.schemas.traces import ErrorRules, read_turns
from tests.traces import build_traces, reply, share, user


def test_responses_items_give_the_trace_that_chat_messages_give(tmp_path):
    calls = [{"id": name, "function": {"name": f"get_{name}", "arguments": '{"n": 1}'}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name.upper()} for name in "ab"]
    messages = [user("Q"), reply("Both.", reasoning="Hm.", tool_calls=calls), *results, reply("One."), reply("Two.")]
    items = [
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "status": "completed", **reply([{"type": "output_text", "text": "Both."}])},
        *({"type": "function_call", "id": "fc", "call_id": call["id"], **call["function"]} for call in calls),
        *({"type": "function_call_output", "call_id": name, "output": name.upper()} for name in "ba"),
        *({"type": "message", **reply(text)} for text in ("One.", "Two.")),
    ]
    tools = [{"type": "function", "name": "get_a"}]
    records = [
        {"messages": messages, "tools": tools},
        {"messages": [user("Q"), *items], "tools": tools},
        {"input": "Q", "output": items, "tools": tools},
        {"input": {"messages": [user("Q")], "tools": tools}, "output": items},
    ]
    datasets = [build_traces(tmp_path / str(n), [record]) for n, record in enumerate(records)]
    expected, *others = (read_traces(dataset.rows("train"), ErrorRules()) for dataset in datasets)
    assert (len(expected[0].turns), len(expected[0].tools), others) == (6, 1, [expected] * 3)
    assert [dataset.warnings for dataset in datasets] == [[]] * 4


def test_anthropics_and_openais_messages_give_the_same_turns_with_results_paired_by_id():
    calls = [{"id": name, "function": {"name": f"get_{name}", "arguments": '{"n": 1}'}} for name in "ab"]
    openai = [
        reply("Both.", reasoning_content="Hm.", tool_calls=calls),
        {"role": "tool", "tool_call_id": "b", "content": "B", "is_error": True},
        {"role": "tool", "tool_call_id": "a", "content": "A"},
        user("Well?"),
    ]
    uses = [{"type": "tool_use", "id": name, "name": f"get_{name}", "input": {"n": 1}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "B", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "A"}]},
    ]
    anthropic = [
        reply([{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": "Both."}, *uses]),
        user([*results, {"type": "text", "text": "Well?"}]),
    ]
    turns = read_turns([*openai, reply("Sorry.")])
    assert turns == read_turns([*anthropic, reply("Sorry.")])
    assert [(turn.content, turn.tool_name) for turn in turns[1:3]] == [("A", "get_a"), ("B", "get_b")]
    assert (turns[0].reasoning, turns[-1].errors[0].meta["tool"]) == ("Hm.", "get_b")
    with pytest.raises(MalformedTraceError, match='Turn 1 answers "c"'):
        read_turns([openai[0], {"role": "tool", "tool_call_id": "c", "content": "C"}])


def test_one_sharegpt_observation_answers_parallel_calls():
    calls = share("function_call", json.dumps([{"name": "f"}, {"name": "g"}])) | {"loss": False}
    first, result, _ = read_turns([calls, share("observation", "[1, 2]"), share("gpt", "Done.")])
    assert ([call.name for call in first.calls], first.is_target, result.content) == (["f", "g"], False, "[1, 2]")


def test_tools_are_stored_in_the_form_that_templates_expect(tmp_path):
    tools = [{"name": "f", "input_schema": {"type": "object"}}]
    record = {"messages": [user("Hi"), reply("Ho")], "tools": tools}
    (stored,) = build_traces(tmp_path, [record]).rows("train")["tools"].to_pylist()
    assert json.loads(stored) == [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
