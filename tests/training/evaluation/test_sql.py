"""The score on the questions whose gold has a template that train lacks."""

from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation import sql as sql_evaluation
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.generation import Completion
from goldline.training.loop import train
from tests.shop import TINY_MODEL, question, valid_questions


def test_questions_that_differ_from_train_only_in_literals_are_left_out_of_a_second_score(shop, monkeypatch):
    test = [*valid_questions([2, 3]), question("Orders?"), question("Towns?", "SELECT town FROM customers")]
    replies = [record["query"] for record in test[:3]] + ["SELECT name FROM customers"]
    run = train(shop.build(valid_questions([1]), test), TrainSettings(TINY_MODEL, steps=1))
    monkeypatch.setattr(sql_evaluation, "complete", lambda *_: [Completion(reply, True) for reply in replies])
    result = evaluate(run, EvaluateSettings())
    assert (result.after.audited.correct, result.after.audited.questions) == (3, 4)
    assert result.format_table()[-1][-1].startswith("50.0% (1 of 2;")
    assert run.evaluations() == [result]
