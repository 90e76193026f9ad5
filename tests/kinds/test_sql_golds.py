"""Questions with several equally right gold queries, from the audit to the reward."""

import json

import pytest

import goldline
from goldline.gold.alternatives import expand_gold
from goldline.loaders.prompts import prompt_table
from goldline.scoring.execution import ExecutionScorer
from goldline.training.evaluation.sql import load_held_out_questions
from tests.shop import Shop, invoke_cli, ledger, outcomes, question, valid_questions

OAK = "SELECT {} FROM customers WHERE town = 'Oak'"
NAMES, IDS, BOTH = OAK.format("name"), OAK.format("id"), OAK.format("name, id")
ORDER_IDS = "SELECT id FROM orders WHERE total > 0.25"
TIED = "SELECT name FROM customers ORDER BY age DESC LIMIT 1"
EMPTY = "SELECT name FROM customers WHERE age > 99"
LUCKY = "SELECT id FROM customers WHERE age < 35"

PREDICTIONS = {NAMES: "right", IDS: "right", BOTH: "right", LUCKY: "lucky", OAK.format("age"): "wrong"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    train = [
        *valid_questions([1]),
        question("Which orders are large?", ["SELECT nope FROM orders", ORDER_IDS], id="mended"),
        question("Give the numbers of the people of Oak.", ["SELECT id + 0 FROM customers", IDS], id="leak"),
    ]
    test = [question("Who lives in Oak?", OAK.format("{name, id}"), id="oak")]
    return Shop(tmp_path_factory.mktemp("golds")).build(train, test, sql={"test_suite": True})


def test_the_first_sound_gold_is_learnt_and_any_shared_gold_is_a_leak(dataset):
    assert outcomes(dataset) == {"q1": "train", "mended": "train", "leak": "leak", "oak": "test"}
    assert dataset.rows("train")["gold_sql"].to_pylist()[1] == ORDER_IDS
    assert dataset.rows("test")["gold_sql"].to_pylist() == [NAMES]
    assert "1 of its 2 golds are accepted" in ledger(dataset)["mended"]["detail"]


def test_rewards_and_evaluation_accept_each_gold_and_nothing_else(dataset):
    expected = [verdict == "right" for verdict in PREDICTIONS.values()]
    reward = goldline.SqlReward(dataset)
    for gold in (prompt_table(dataset, "test")["gold"][0].as_py(), OAK.format("{name, id}"), [NAMES, IDS, BOTH]):
        assert [reward.score(sql, "shop", gold) for sql in PREDICTIONS] == expected
    scorer, (held_out,) = ExecutionScorer(dataset), load_held_out_questions(dataset, "test")
    answers = [scorer.score(held_out, scorer.get_gold_answer(held_out), sql) for sql in PREDICTIONS]
    assert [answer.test_suite for answer in answers] == expected
    assert [answer.bird for answer in answers] == [True, True, True, True, False]


def test_score_accepts_each_gold(shop):
    questions = [question("Who lives in Oak?", f"{NAMES}; {OAK.format('{name, id}')};")] * len(PREDICTIONS)
    (system,) = goldline.score(questions, list(PREDICTIONS), shop.databases, workers=1).systems
    assert [mark.verdict for mark in system.marks] == list(PREDICTIONS.values())


def test_a_faulty_gold_is_reported_and_costs_the_question_only_if_all_are(shop):
    questions = [
        question("An error", ["SELECT nope", NAMES]),
        question("A tie", [TIED, NAMES]),
        question("Nothing sound", ["SELECT nope", EMPTY]),
        question("A write", f"{NAMES}; DELETE FROM orders"),
        question("Unpaired", OAK.format("{name")),
        question("An empty list", []),
        question("A stored answer", [NAMES, IDS], gold_answer=[3, 5]),
        question("Two orders", [NAMES, IDS]),
        question("Two orders", [IDS, NAMES]),
    ]
    result = goldline.audit(questions, shop.databases, workers=1)
    assert [(finding["position"], finding["check"]) for finding in result.findings.to_pylist()] == [
        (0, "broken-alternative"),
        (1, "broken-alternative"),
        (2, "empty"),
        (2, "broken-alternative"),
        (3, "not-read-only"),
        (4, "error"),
        (5, "no-gold"),
    ]
    assert "no such column: nope" in result.findings["detail"][0].as_py()
    assert result.questions["reason"].to_pylist()[:3] == [None, None, "empty"]


def test_a_correction_may_give_several_golds_and_the_rewritten_file_has_them_all(shop):
    questions = shop.write("questions.jsonl", [question("Who lives in Oak?", ["SELECT nope", EMPTY], id="oak")])
    corrections = shop.write("corrections.jsonl", [{"id": "oak", "gold_sql": [NAMES, IDS]}])
    out = shop.folder / "out.jsonl"
    invoke_cli("audit", questions, "--databases", shop.database, "--corrections", corrections, "--out", out)
    assert expand_gold(json.loads(out.read_text())["query"]) == [NAMES, IDS]


def test_db_name_and_instructions_are_read_unless_the_usual_columns_are_there(shop):
    record = {"question": "Who?", "query": NAMES, "db_name": "shop", "instructions": "Use names."}
    for others, evidence in [({}, "Use names."), ({"db_id": "shop", "db_name": "A shop", "evidence": "Oak"}, "Oak")]:
        (row,) = goldline.audit([record | others], shop.databases, workers=1).questions.to_pylist()
        assert (row["database"], row["evidence"], row["verdict"]) == ("shop", evidence, "ok")
