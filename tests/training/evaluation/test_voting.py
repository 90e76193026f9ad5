"""Sampling several answers and voting, in `evaluate` and `predict`."""

import json

import pytest

import goldline
from goldline.errors import InputError
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation import sql as sql_evaluation
from goldline.training.generation import Completion
from goldline.training.loop import train
from tests.shop import TINY_MODEL, invoke_cli, valid_questions

VOTING = {"samples": 3, "max_new_tokens": 4}


@pytest.mark.parametrize("turns", [1, 2])
def test_samples_follow_the_seed_and_are_the_same_in_evaluate_and_predict(dataset, turns):
    run = train(dataset, TrainSettings(TINY_MODEL, steps=1, turns=turns))
    assert goldline.evaluate(run, seed=5, **VOTING)["samples"] == 3
    folder = run.evaluation_folder(EvaluateSettings(seed=5, **VOTING)).local
    candidates = json.loads((folder / "after/answers.jsonl").read_text())["candidates"]
    assert len(set(candidates)) == 3
    assert goldline.predict(run, valid_questions([3, 9]), seed=5, batch_size=2, **VOTING)[1]["candidates"] == candidates
    assert goldline.predict(run, valid_questions([9]), seed=6, **VOTING)[0]["candidates"] != candidates


def test_the_winner_of_the_vote_is_scored_and_stored_apart_from_the_greedy_answer(dataset, monkeypatch):
    run = train(dataset, TrainSettings(TINY_MODEL, steps=1))
    queries = ["SELECT max(size) FROM orders", "SELECT count(id) + 9 FROM orders", "SELECT 9 + max(id) FROM orders"]
    replies = [Completion(sql, ended=True) for sql in queries]
    monkeypatch.setattr(sql_evaluation, "complete", lambda model, dataset, prompts, *_: replies[: len(prompts)])
    printed = invoke_cli("evaluate", run, "--samples", 3, "--temperature", 0.5)
    assert "by a vote of 3 answers sampled at temperature 0.5" in printed
    goldline.evaluate(run)
    assert {result.samples: result.after.audited.correct for result in run.evaluations()} == {3: 1, 1: 0}
    answer = json.loads(invoke_cli("predict", run, "How many?", "--database", "shop", "--samples", 3, "--json"))
    assert (answer["sql"], answer["votes"]) == (queries[1], 2)


def test_settings_that_would_have_no_effect_are_refused():
    with pytest.raises(InputError, match="Set `samples` to 2"):
        EvaluateSettings(temperature=0.5)
    recipe = {"name": "t", "kind": "text", "sources": ["t.jsonl"], "train": {"model": TINY_MODEL}}
    with pytest.raises(InputError, match="this is text"):
        goldline.train(recipe | {"evaluate": {"samples": 2}})
