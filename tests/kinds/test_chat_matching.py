"""Comparing chats with one another, whatever their form: contradictions, duplicates and leaks."""

import pytest

from tests.shop import ledger, outcomes
from tests.traces import build_traces, pair, reply, share, user


def test_ties_and_contradictions_are_dropped_across_shards_and_forms(tmp_path, small_shards):
    greeting = [user("Hi"), reply("Ho")]
    first = [
        pair("tie", "T", "same", " same\n"),
        {"id": "implicit tie", "chosen": greeting, "rejected": greeting},
        pair("case", "T", "Paris", "paris"),
        pair("forward", "A", "x", "y"),
        pair("other", "A", "x", "z"),
        pair("other system", "A", "y", "x", system="Prefer y."),
        {"id": "true", "prompt": "B", "completion": "b", "label": True},
        {"id": "plain", "instruction": "C", "output": "c"},
        pair("against test", "D", "y", "x"),
    ]
    filler = [{"instruction": f"Question {n}", "output": "word " * 100} for n in range(60)]
    last = [
        {"id": "reverse", "chosen": [user("a"), reply("y")], "rejected": [user("a"), reply("x")]},
        {"id": "false", "messages": [user("B"), reply("b")], "label": False},
        {"id": "false too", "prompt": "C", "completion": "c", "label": False},
    ]
    dataset = build_traces(tmp_path, [*first, *filler, *last], [pair("test", "D", "x", "y")])
    contradicted = ["forward", "true", "plain", "against test", "reverse", "false", "false too"]
    dropped = {row["row_id"]: row["reason"] for row in dataset.ledger().to_pylist() if row["reason"]}
    assert dropped == dict.fromkeys(["tie", "implicit tie"], "no-preference") | dict.fromkeys(
        contradicted, "contradicted"
    )
    assert ledger(dataset)["forward"]["detail"].endswith("train.jsonl:reverse.")


@pytest.mark.parametrize("near_duplicates", [False, True])
def test_only_pairs_with_both_answers_alike_are_duplicates(tmp_path, near_duplicates):
    prompt = " ".join(f"word{n}" for n in range(60))
    records = [pair("a", prompt, "x", "y"), pair("b", prompt, "x", "z"), pair("copy", prompt.upper(), "x", "z")]
    fates = outcomes(build_traces(tmp_path, records, traces={"near_duplicates": near_duplicates}))
    assert (fates["a"], {fates["b"], fates["copy"]}) == ("train", {"train", "duplicate"})


def ask_in_every_form(question, name):
    return [
        {"id": f"{name} alpaca", "instruction": question, "output": "a"},
        {"id": f"{name} chat", "system": "S", "conversations": [share("human", question), share("gpt", "b")]},
        {"id": f"{name} label", "prompt": question, "completion": "c", "label": False},
        pair(f"{name} pair", question, "d", "e"),
    ]


def test_one_prompt_has_one_split_and_leaks_in_every_form(tmp_path):
    train = [record for n in range(16) for record in ask_in_every_form(f"What is {n}?", n)]
    held_out = [ask_in_every_form(f"what is {n}", "held")[n] for n in range(4)]
    unanswered = {"instruction": "What is 4"}
    fates = outcomes(build_traces(tmp_path, train, [*held_out, unanswered], split={"validation": 0.4}))
    by_prompt = [{fates[record["id"]] for record in train[4 * n : 4 * n + 4]} for n in range(16)]
    assert by_prompt[:5] == [{"leak"}] * 5
    assert {frozenset(splits) for splits in by_prompt[5:]} == {frozenset({"train"}), frozenset({"validation"})}


def test_a_prompt_that_crosses_splits_in_another_form_is_found_by_lineage(tmp_path):
    from goldline.lineage import fingerprints

    old = build_traces(tmp_path / "old", [{"instruction": "What is 1?", "output": "a"}])
    train = [{"id": "alpaca", "instruction": "Add", "input": "1, 2", "output": "3"}]
    new = build_traces(tmp_path / "new", train, [pair("seen", "What is 1?", "x", "y"), pair("new", "B", "x", "y")])
    seen = fingerprints.of_train_rows(old.rows("train"), "traces").values
    assert fingerprints.index_held_out_rows(new, "test", "test").flag_rows([seen]).tolist() == [True, False]
