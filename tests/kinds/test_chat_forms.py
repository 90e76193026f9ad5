"""Reading each form of chat record: which replies are learnt, and what is malformed or unused."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline import InputError
from goldline.kinds.traces.kind import Traces
from goldline.kinds.traces.records import read_traces
from goldline.schemas.traces import ErrorRules
from tests.conftest import ROOT
from tests.shop import ledger, outcomes
from tests.sources.reading import make_workbook
from tests.traces import build_traces, decode_targets, pair, reply, share, user


def outline(dataset, split="train"):
    """Return each row's turns as `role: text`, with `*` before a reply that is learnt and `-` before a rejected one."""
    rows, outlines = dataset.rows(split), {}
    for row_id, trace in zip(rows["row_id"].to_pylist(), read_traces(rows, ErrorRules()), strict=True):
        marked = [("*" * (turn.role == "assistant" and turn.is_target), turn) for turn in trace.turns]
        marked += [("-", turn) for turn in trace.rejected]
        outlines[row_id] = " | ".join(f"{mark}{turn.role[0]}: {turn.content}" for mark, turn in marked)
    return outlines


EARLIER = [user("Hi"), reply("Ho")]
FORMS = {
    "alpaca": ({"instruction": "Add", "input": "1, 2", "output": "3"}, "u: Add\n1, 2 | *a: 3"),
    "history": (
        {"system": "S", "history": [["Hi", "Ho"]], "instruction": "A", "input": "", "output": "[1, 2]"},
        "s: S | u: Hi | *a: Ho | u: A | *a: [1, 2]",
    ),
    "text": ({"prompt": "B", "completion": '{"from": "USD", "value": 3}'}, 'u: B | *a: {"from": "USD", "value": 3}'),
    "completion": ({"prompt": [*EARLIER, user("C")], "completion": [reply("c")]}, "u: Hi | a: Ho | u: C | *a: c"),
    "system": ({"system": "S", "conversations": [share("human", "D"), share("gpt", "d")]}, "s: S | u: D | *a: d"),
    "pair": ({"prompt": "E", "chosen": "4", "rejected": "5"}, "u: E | *a: 4 | -a: 5"),
    "pair of messages": (
        {"prompt": [user("F")], "chosen": [reply("y")], "rejected": [reply("n")]},
        "u: F | *a: y | -a: n",
    ),
    "implicit": (
        {"chosen": [*EARLIER, user("G"), reply("y")], "rejected": [*EARLIER, user("G"), reply("n")]},
        "u: Hi | a: Ho | u: G | *a: y | -a: n",
    ),
    "implicit text": (
        {"chosen": "The sky is blue.", "rejected": "The sky is black."},
        "u: The sky is | *a: blue. | -a: black.",
    ),
    "transcript": (
        {"chosen": "\n\nHuman: H\n\nAssistant: y", "rejected": "\n\nHuman: H\n\nAssistant: n"},
        "u: H | *a: y | -a: n",
    ),
    "prompt twice": (
        {"prompt": "I", "chosen": [user("I"), reply("y")], "rejected": [user("I"), reply("n")]}
        | {"messages": [user("I"), reply("y")]},
        "u: I | *a: y | -a: n",
    ),
    "continued": (
        {"prompt": EARLIER, "chosen": [user("Q"), reply("y")], "rejected": [user("Q"), reply("n")]},
        "u: Hi | a: Ho | u: Q | *a: y | -a: n",
    ),
    "a dialogue": ({"prompt": "R", "completion": "Human: a\n\nAssistant: b"}, "u: R | *a: Human: a\n\nAssistant: b"),
    "sharegpt pair": (
        {"conversations": [share("human", "Hi"), share("gpt", "Ho"), share("human", "J")]}
        | {"chosen": share("gpt", "y"), "rejected": share("gpt", "n")},
        "u: Hi | a: Ho | u: J | *a: y | -a: n",
    ),
    "openai pair": (
        {"input": {"messages": [user("T")], "parallel_tool_calls": True}}
        | {"preferred_output": [reply("y")], "non_preferred_output": [reply("n")]},
        "u: T | *a: y | -a: n",
    ),
    "responses": (
        {"input": [{"type": "message", **user("U")}], "output": [{"type": "message", "id": "m1", **reply("u")}]},
        "u: U | *a: u",
    ),
    "a chat as the answer": (
        {"instruction": "V", "output": json.dumps([user("v")])},
        'u: V | *a: [{"role": "user", "content": "v"}]',
    ),
    "kto_tag": ({"instruction": "W", "output": "w", "kto_tag": False}, "u: W | a: w"),
    "alpaca pair": ({"instruction": "K", "input": "k", "chosen": "y", "rejected": "n"}, "u: K\nk | *a: y | -a: n"),
    "true": ({"messages": [*EARLIER, user("L"), reply("l")], "label": True}, "u: Hi | *a: Ho | u: L | *a: l"),
    "false": ({"messages": [*EARLIER, user("M"), reply("m")], "label": False}, "u: Hi | a: Ho | u: M | a: m"),
    "false completion": ({"prompt": "N", "completion": "n", "label": 0}, "u: N | a: n"),
    "parts": (
        {"messages": [user([{"type": "input_text", "text": "O"}]), reply([{"type": "text", "value": "o"}])]},
        "u: O | *a: o",
    ),
    "masks": (
        {"messages": [user("P"), *(reply(key, **{key: 0}) for key in ("loss", "loss_weight", "train")), reply("p")]},
        "u: P | a: loss | a: loss_weight | a: train | *a: p",
    ),
}
RECORDS = [{"id": name, **record} for name, (record, _) in FORMS.items()]
EXPECTED = {name: expected for name, (_, expected) in FORMS.items()}


def test_every_form_is_read_from_one_file_and_only_the_good_replies_are_learnt(tmp_path):
    dataset = build_traces(tmp_path, RECORDS)
    assert outline(dataset) == EXPECTED
    turns = [turn for expected in EXPECTED.values() for turn in expected.split(" | ")]
    assert decode_targets(dataset) == [f"{turn[4:]}<eos>" for turn in turns if turn[0] == "*"]
    assert dataset.manifest.notes == {"undesirable": 3, "guessed-prompt": 1}
    (warning,) = dataset.warnings
    assert "a pair has no prompt" in warning


@pytest.mark.parametrize("saved_as", ["json.csv", "python.csv", "parquet", "xlsx"])
def test_a_table_gives_what_json_gives(tmp_path, saved_as):
    names = sorted({name for record in RECORDS for name in record})
    to_text = repr if saved_as == "python.csv" else json.dumps
    values = [[record.get(name, "") for name in names] for record in RECORDS]
    cells = [[value if isinstance(value, str) else to_text(value) for value in row] for row in values]
    path = tmp_path / f"chats.{saved_as}"
    if saved_as == "parquet":
        pq.write_table(pa.table(list(zip(*cells, strict=True)), names), path)
    elif saved_as == "xlsx":
        path.write_bytes(make_workbook(chats=[names, *cells]))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([names, *cells])
    assert outline(build_traces(tmp_path, None, sources=str(path))) == EXPECTED


def test_a_csv_file_of_numpy_arrays_gives_what_its_arrow_table_gives(tmp_path):
    def call(**arguments):
        return reply("", tool_calls=[{"function": {"name": "f", "arguments": arguments}}])

    tricky = "It's \"array([1], dtype=object)\" ] [ } {\\\n 'x' 'y'"
    result = {"role": "tool", "content": "R"}
    blank = dict.fromkeys(("messages", "instruction", "output", "history", "chosen", "rejected"))
    records = [
        {"messages": [user(tricky), call(sizes=[1, 20], names=["a", "b"], empty=[]), result, reply("a")]},
        {"messages": [user("B"), call(weights=[1.0, 2.5], flags=[True, False])]},
        {"instruction": "C", "output": "c", "history": [["a", "b"], ["c", tricky]]},
        {"chosen": [user("D"), reply("y")], "rejected": [user("D"), reply("n")]},
    ]
    table = pa.Table.from_pylist([blank | record for record in records])
    table.to_pandas().to_csv(tmp_path / "chats.csv", index=False)
    assert "dtype=object" in (tmp_path / "chats.csv").read_text()
    from_csv = build_traces(tmp_path / "csv", None, sources=str(tmp_path / "chats.csv"))
    from_json = build_traces(tmp_path / "json", records)
    traces = [read_traces(dataset.rows("train"), ErrorRules()) for dataset in (from_csv, from_json)]
    assert (len(traces[0]), traces[0]) == (4, traces[1])


def test_a_call_with_broken_json_is_learnt_only_as_a_rejected_answer(tmp_path):
    def call(arguments):
        return reply("Look.", tool_calls=[{"name": "f", "arguments": arguments}])

    result = {"role": "tool", "content": "Error"}
    records = [
        {"id": "broken", "messages": [user("A"), call('{"n": '), result, reply("Sorry.")]},
        {"id": "code", "messages": [user("B"), call("print(1)")]},
        pair("pair", "C", "No need.", [call('{"n": ')]),
    ]
    dataset = build_traces(tmp_path, records)
    assert outline(dataset)["broken"] == "u: A | a: Look. | t: Error | *a: Sorry."
    assert ["print(1)" in target for target in decode_targets(dataset)] == [False, True, False]
    assert (dataset.manifest.notes["broken-call"], len(dataset.pairs("train"))) == (1, 1)


def test_the_ledger_tells_of_rendered_text_an_empty_request_and_a_pair_that_renders_as_a_tie(tmp_path):
    records = [
        {"id": "rendered", "prompt": "<bos>user\nA<eos>", "completion": "a<eos>"},
        {"id": "empty", "prompt": [{"role": "user"}], "completion": "c"},
        pair("tie", "B", [reply("b", reasoning="Sound.")], [reply("b", reasoning="Unsound.")]),
    ]
    lines = ledger(build_traces(tmp_path, records))
    assert lines["rendered"]["detail"].startswith("special-tokens: its text has <bos>")
    assert lines["empty"]["detail"].startswith("empty-request: turn 0")
    assert lines["tie"]["reason"] == "no-preference"


def test_a_record_that_makes_no_conversation_is_dropped_with_its_cause(tmp_path):
    faults = {
        "output and completion are missing": {"instruction": "A", "output": " "},
        "it has no conversation": {"output": "a"},
        "rejected is missing": {"prompt": "A", "chosen": "a"},
        "share no prompt": {"chosen": "Yes", "rejected": "No"},
        "history is not a list of": {"instruction": "A", "output": "a", "history": ["Hi"]},
        '"output" holds a list': {"instruction": "A", "output": ["good", "bad"]},
        "is not valid JSON": {"prompt": '[{"role": "user", "content": "cut', "completion": "a"},
        "chosen doesn't continue": {"chosen": [*EARLIER, user("A")], "rejected": [*EARLIER, user("B")]},
        'the role "narrator"': {"prompt": "A", "completion": share("narrator", "a")},
        'its "parts" is not read': {"messages": [user("A"), {"role": "model", "parts": [{"text": "a"}]}]},
        '{"type": "web_search_call"}': {"messages": [user("A"), {"type": "web_search_call"}, reply("a")]},
        '"image_url"': {"prompt": [{"type": "text", "text": "A"}, {"type": "image_url"}], "completion": "a"},
        "With the rejected answer: Turn 1": {"prompt": "A", "chosen": "a", "rejected": [reply("")]},
    }
    lines = ledger(
        build_traces(
            tmp_path, [RECORDS[0], *({"id": cause, **record} for cause, record in faults.items())], max_invalid=1
        )
    )
    assert [cause for cause in faults if cause not in lines[cause]["detail"] or not lines[cause]["reason"]] == []


def test_malformed_rows_count_towards_max_invalid(tmp_path):
    with pytest.raises(InputError, match="has 11 invalid or malformed records in 12"):
        build_traces(tmp_path, [RECORDS[0], *({"messages": [user(f"Q{n}")]} for n in range(11))])


def test_what_looks_meaningful_and_is_unused_gets_a_warning_unless_it_is_ignored(tmp_path):
    records = [
        {"instruction": "A", "output": "a", "context": "Read this first.", "url": "u"},
        {"messages": [user("B"), reply("b", learn=False, weight=0.5)], "prompt": "B"},
        {"messages": [user("C"), reply("c")], "label": "billing"},
        {"messages": [user("D"), reply("d")], "label": "0"},
    ]
    dataset = build_traces(tmp_path / "a", records)
    assert sorted(warning.split('"')[1] for warning in dataset.warnings) == ["context", "label", "learn", "weight"]
    assert dataset.manifest.notes == {"unused": 3, "undesirable": 1}
    ignoring = build_traces(
        tmp_path / "b", records, kind="chat", chat={"ignore": ["context", "label", "learn", "weight"]}
    )
    assert (ignoring.manifest.kind, ignoring.warnings, ignoring.manifest.notes) == ("traces", [], {})


def test_the_new_fields_change_no_id_and_keep_their_own_type_in_where(tmp_path):
    chats = [{"messages": [user(f"Q{n}"), reply("A")]} for n in range(20)]
    labelled = [chat | {"system": "S", "label": n % 2 == 0} for n, chat in enumerate(chats)]
    before = outcomes(build_traces(tmp_path / "a", chats, split={"test": 0.4, "validation": 0}))
    after = outcomes(build_traces(tmp_path / "b", labelled, split={"test": 0.4, "validation": 0}, where="label"))
    assert after == {row_id: "where" if n % 2 else fate for n, (row_id, fate) in enumerate(before.items())}


def test_the_example_has_its_planted_faults(tmp_path):
    dataset = goldline.build(ROOT / "examples/ferry/recipe.yaml", store=tmp_path, workers=1, overrides={"train": None})
    assert (dataset.manifest.reasons, dataset.manifest.notes) == ({"duplicate": 1, "malformed": 1}, {"undesirable": 1})


def test_a_prompt_to_predict_is_the_same_in_every_form_and_leaves_out_its_answer(tmp_path):
    records = [
        {"messages": [{"role": "system", "content": "S"}, user("Q")]},
        {"system": "S", "prompt": "Q"},
        {"system": "S", "instruction": "Q", "output": "Unseen.", "label": False},
    ]
    (path := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = build_traces(tmp_path, RECORDS[:1])
    prompts = Traces.prepare_prediction(dataset, path, [])["prompt_ids"].to_pylist()
    texts = {dataset.tokenizer().decode(ids, False) for ids in prompts}
    assert texts == {"<bos>system\nS<eos>\n<bos>user\nQ<eos>\n<bos>assistant\n"}
