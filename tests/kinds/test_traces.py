"""The traces kind: input formats, tool errors, loss masks, splits and windows."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline import InputError
from goldline.schemas.traces import ErrorRules, read_turns
from goldline.tokenizing.windows import Exchange, split_into_windows
from tests.conftest import ROOT
from tests.shop import ledger, outcomes
from tests.traces import (
    ALTERNATING,
    CALLING,
    PLAIN_TEMPLATE,
    build_traces,
    call_and_result,
    decode_targets,
    reply,
    trace_with_errors,
    user,
)

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALL_AS_TEXT = '<tool_call>\n{"name": "move", "arguments": {"file": 1}}\n</tool_call>'


@pytest.mark.parametrize(
    ("template", "call", "space"),
    [
        (None, CALL_AS_TEXT, ""),
        (PLAIN_TEMPLATE, CALL_AS_TEXT, ""),
        (CALLING, '[move {"file": 1}]', ""),
        (ALTERNATING, CALL_AS_TEXT, " "),
    ],
)
def test_the_targets_are_the_assistants_turns_with_their_calls_and_nothing_else(tmp_path, template, call, space):
    trace = trace_with_errors(1)
    trace["messages"] += [user("Say <eos>."), user("Now."), reply("Skipped.", weight=0), user("Well?"), reply("<eos>!")]
    dataset = build_traces(tmp_path, [trace], template=template)
    assert decode_targets(dataset) == [f"{space}{text}<eos>" for text in (call, "File 1 is gone.", "<eos>!")]
    examples = dataset.to_datasets()["train"]
    assert sum(labels.count(2) for labels in examples["labels"]) == 3
    assert "Error: no file 1" in dataset.tokenizer().decode(examples[-1]["input_ids"])
    assert ("calls-as-text" in dataset.manifest.notes) == (template != CALLING)


@pytest.mark.slow
def test_a_chat_has_the_ids_that_transformers_gives_it(tmp_path, require_hub_model):
    from transformers import AutoTokenizer

    chat = [user("Hi there. "), reply("Hello!\n\nHow can I help?"), user("2 + 2?"), reply("4")]
    dataset = build_traces(tmp_path, [{"messages": chat}], tokenizer={"name": require_hub_model(SMOL)})
    expected = AutoTokenizer.from_pretrained(SMOL).apply_chat_template(chat, return_dict=True)["input_ids"]
    assert dataset.tokens("train")[:].tolist() == expected


def test_each_format_is_read_and_each_fault_drops_only_its_own_row(tmp_path):
    native = [
        user("Rename it."),
        user("error: no mv_file"),
        reply("I'll call move.", tool_error="no_tool", error_meta={}),
    ]
    parts = [user([{"type": "text", "text": "In "}, {"type": "text", "text": "parts"}]), reply("Read.")]
    call, result = call_and_result("move", "Error: full")
    records = {
        "native": {"final_reward": 1, "turns": native},
        "tau": {"reward": "1.0", "traj": trace_with_errors(1, 2)["messages"]},
        "sharegpt": {"reward": True, "conversations": [{"from": "human", "value": "A"}, {"from": "gpt", "value": "B"}]},
        "in a string": {"reward": 1, "messages": json.dumps(parts)},
        "ends badly": {"reward": 1, "messages": [user("Go"), call, result]},
        "low": {"reward": 0.5, "messages": trace_with_errors(5)["messages"]},
        "unrewarded": {"messages": trace_with_errors(6)["messages"]},
        "no call": {"reward": 1, "messages": [user("a"), result, reply("b")]},
        "no result": {"reward": 1, "messages": [user("a"), call, user("b"), reply("c")]},
        "no reply": {"reward": 1, "messages": [user("a")]},
        "image": {"reward": 1, "messages": [user([{"type": "image_url"}]), reply("c")]},
        "role": {"reward": 1, "messages": [{"role": "narrator", "content": "a"}, reply("c")]},
        "no list": {"reward": 1, "messages": "Hello"},
        "no number": {"reward": "high", "messages": trace_with_errors(7)["messages"]},
    }
    dataset = build_traces(
        tmp_path, [{"id": name, **record} for name, record in records.items()], traces={"min_reward": 1}
    )
    assert list(outcomes(dataset).values()) == ["train"] * 5 + ["reward"] * 2 + ["malformed"] * 5 + ["invalid"] * 2
    counts = dataset.rows("train", ["tool_errors", "recoveries", "reward"]).to_pydict()
    assert counts == {"tool_errors": [1, 2, 0, 0, 1], "recoveries": [1, 2, 0, 0, 0], "reward": [1.0] * 5}
    assert ledger(dataset)["no result"]["detail"].startswith('Turn 2 comes before the result of the call to "move".')
    assert "unanswered-error" in ledger(dataset)["ends badly"]["detail"]


def test_calls_and_results_are_paired_by_order_and_errors_get_their_kind():
    (first, fine), (second, failed) = (
        call_and_result("look", "Fine"),
        call_and_result("move", "Failed: disk sda is full", to="x"),
    )
    both = reply(None, tool_calls=first["tool_calls"] + second["tool_calls"])
    rules = ErrorRules("^Failed", {"full": r"disk (?P<disk>\w+)", "other": ""})
    (error,) = read_turns([user("Go"), both, fine, failed, user("And?"), reply("Sorry.")], rules)[-1].errors
    assert (error.kind, error.meta["tool"], error.meta["arguments"], error.meta["disk"]) == (
        "full",
        "move",
        {"to": "x"},
        "sda",
    )


def test_trials_of_a_task_share_a_split_and_a_system_turn_hides_no_leak(tmp_path):
    trials = [trace_with_errors(n) | {"task_id": n // 4} for n in range(120)]
    again = {
        "id": "again",
        "messages": [{"role": "system", "content": "Be brief."}, *trace_with_errors(500)["messages"]],
    }
    held_out = [trace_with_errors(500), trace_with_errors(501) | {"task_id": 0}]
    fates = outcomes(build_traces(tmp_path, [*trials, again], held_out, split={"validation": 0.3}))
    by_task = [{fates[f"t{n}"] for n in range(start, start + 4)} for start in range(0, 120, 4)]
    assert (fates["again"], by_task[0]) == ("leak", {"leak"})
    assert {frozenset(splits) for splits in by_task[1:]} == {frozenset({"train"}), frozenset({"validation"})}


def test_a_long_trace_is_windowed_with_each_reply_whole_and_once(tmp_path):
    replies = [f"Reply number {n}." for n in range(12)]
    turns = [turn for text in replies for turn in (user("Do say more, please. " * 4), reply(text))]
    huge = reply(" ".join(map(str, range(300))))
    records = [
        {"id": "long", "turns": [user("The task."), *turns, user("All?"), huge]},
        {"id": "huge", "turns": [user("?"), huge]},
    ]
    dataset = build_traces(tmp_path, records, context=150)
    assert decode_targets(dataset) == [f"{text}<eos>" for text in replies]
    lines, exported = ledger(dataset), dataset.to_datasets()["train"]
    assert lines["huge"]["reason"] == "too-long"
    assert f"became {len(exported)} windows" in lines["long"]["detail"]
    assert "no room for turn 26" in lines["long"]["detail"]
    assert len(exported) > 2
    assert all(len(ids) <= 150 and "The task." in dataset.tokenizer().decode(ids) for ids in exported["input_ids"])


@pytest.mark.parametrize("seed", range(5))
def test_windows_never_cut_a_reply_or_a_hint_and_leave_out_only_what_cannot_fit(seed):
    rng = random.Random(seed)
    for _ in range(200):
        context, exchanges = rng.randint(40, 400), []
        # The tokens of exchange N are 0 in its context, -N in its hint, and N in its reply.
        for number in range(1, rng.randint(2, 12)):
            context_length, hint_length = rng.randint(1, 200), rng.choice([0, rng.randint(1, 60)])
            lead = [0] * context_length + [-number] * hint_length + [0] * 3
            hint = (context_length, context_length + hint_length) if hint_length else None
            exchanges.append(Exchange(lead, [number] * rng.randint(1, 90), rng.random() < 0.7, hint))
        result = split_into_windows(exchanges, context)
        replies = [
            exchange.reply for n, exchange in enumerate(exchanges) if exchange.is_target and n not in result.left_out
        ]
        assert [window.ids[start:stop] for window in result.windows for start, stop in window.targets] == replies
        for window in result.windows:
            assert len(window.ids) <= context
            hint_positions = [position for start, stop in window.hints for position in range(start, stop)]
            assert hint_positions == [position for position, token in enumerate(window.ids) if token < 0]
            for number, exchange in enumerate(exchanges, 1):
                assert window.ids.count(number) in (0, int(number == 1), len(exchange.reply))
        assert all(sum(map(bool, exchanges[n].lead + exchanges[n].reply)) + 35 > context for n in result.left_out)


def test_a_bad_pattern_and_a_template_that_loses_a_turn_are_explained(tmp_path):
    with pytest.raises(InputError, match=r"traces.error_pattern.* not a valid regular expression"):
        build_traces(tmp_path, [trace_with_errors(1)], traces={"error_pattern": "("})
    with_system_turn = {"id": "joined", "messages": [{"role": "system", "content": "Be brief."}, user("a"), reply("b")]}
    template = PLAIN_TEMPLATE.replace("in messages", "in messages if m.role != 'system' and 'secret' not in m.content")
    lines = ledger(
        build_traces(
            tmp_path, [with_system_turn, {"id": "lost", "turns": [user("A secret"), reply("b")]}], template=template
        )
    )
    assert (lines["joined"]["detail"][:12], lines["lost"]["reason"]) == ("turns-joined", "template")
    assert "leaves out or alters a user turn" in lines["lost"]["detail"]


def test_a_call_read_from_parquet_does_not_get_the_argument_names_of_other_calls(tmp_path):
    def trace(arguments):
        return {"messages": [user("Go"), reply(None, tool_calls=[{"function": {"name": "f", "arguments": arguments}}])]}

    pq.write_table(pa.Table.from_pylist([trace({"file": 1}), trace({"folder": "x"})]), tmp_path / "t.parquet")
    dataset = build_traces(tmp_path, None, template=CALLING, sources=str(tmp_path / "t.parquet"))
    assert decode_targets(dataset) == ['[f {"file": 1}]<eos>', '[f {"folder": "x"}]<eos>']


def test_the_example_has_its_planted_faults(tmp_path):
    reasons = goldline.build(ROOT / "examples/rooms/recipe.yaml", store=tmp_path, workers=1).manifest.reasons
    assert (reasons["duplicate"], reasons["malformed"], set(reasons)) == (1, 1, {"duplicate", "malformed", "reward"})


@pytest.mark.slow
def test_tau_bench_keeps_every_trace_and_error(tmp_path, shared_data, require_hub_model):
    recipe = {
        "name": "tau",
        "kind": "traces",
        "sources": str(shared_data / "traces"),
        "split": {"validation": 0, "test": 0},
    }
    dataset = goldline.build(recipe | {"tokenizer": {"name": require_hub_model(SMOL)}}, store=tmp_path, workers=1)
    rows = dataset.rows("train").to_pydict()
    assert (len(rows["turns"]), sum(rows["tool_errors"]), sum(rows["recoveries"])) == (200, 73, 72)
    assert dataset.manifest.notes["unanswered-error"] == 1
    replies = sum(turn["role"] == "assistant" for turns in rows["turns"] for turn in json.loads(turns))
    assert len(decode_targets(dataset)) == replies
