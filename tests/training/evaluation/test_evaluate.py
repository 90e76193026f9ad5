"""Evaluating SQL and text runs. The evaluators for traces and decisions are tested with their objectives."""

import hashlib
import json
import math
import sqlite3
from contextlib import closing

import pytest
import torch

from goldline.schemas.evaluations import Score
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation import sql as sql_evaluation
from goldline.training.evaluation import text as text_evaluation
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.generation import Completion, complete
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model
from tests.corpus import token_ids_by_row
from tests.shop import TINY_MODEL, invoke_cli, question, valid_questions

BY_AGE = "SELECT name FROM customers ORDER BY age DESC"

RECORDS_AND_REPLIES = [
    (question("Right?"), "```sql\nSELECT count(id)\nFROM orders\n```"),
    (question("Copied?"), "SELECT 5"),
    (question("No database?", db_id="absent"), ""),
    (question("Tied?", BY_AGE), f"{BY_AGE}, name DESC"),
    (question("Empty?", "SELECT id FROM orders WHERE 0"), "SELECT 1 WHERE 0"),
    (question("Harmful?"), "DELETE FROM orders"),
    (question("Silent?"), ""),
]


def test_sql_scores_and_benchmark_files_match_a_count_by_hand(shop, monkeypatch):
    records = [record for record, _ in RECORDS_AND_REPLIES]
    replies = [Completion(reply, True) for _, reply in RECORDS_AND_REPLIES]
    run = train(shop.build(valid_questions([1]), records), TrainSettings(TINY_MODEL, steps=1))
    monkeypatch.setattr(sql_evaluation, "complete", lambda *_: replies)
    result = evaluate(run, EvaluateSettings())
    assert (result.records, result.unscorable, result.after.errors) == (7, 1, 2)
    assert (result.after.audited.correct, result.after.audited.questions) == (2, 5)
    assert (result.after.whole_file.correct, result.after.whole_file.questions) == (3, 6)
    # Spider's scorer wants the gold's order of tied rows, and BIRD's compares sets.
    assert [(score.correct, score.questions) for score in (result.after.spider, result.after.bird)] == [(3, 6), (4, 6)]
    assert result.after.test_suite is None

    folder = run.evaluation_folder(EvaluateSettings()).local / "after"
    lines = (folder / "spider.sql").read_text().splitlines()
    assert (len(lines), lines[0], all(lines)) == (7, "SELECT count(id) FROM orders", True)
    assert (folder / "gold.sql").read_text().splitlines()[2] == "SELECT count(*) FROM orders\tabsent"
    assert json.loads((folder / "bird.json").read_text())["1"] == "SELECT 5\t----- bird -----\tshop"


def test_a_lucky_answer_loses_the_test_suite_score_and_gets_a_proof(shop, monkeypatch):
    adults, nobody = (f"SELECT name FROM customers WHERE age > {age}" for age in (25, 50))
    records = [question("Adults?", adults), question("Seniors?", nobody)]
    replies = [Completion(reply, True) for reply in (adults.replace(">", ">="), f"{nobody}.0")]
    dataset = shop.build(valid_questions([1]), records, sql={"test_suite": True, "keep_with_suite": True})
    run = train(dataset, TrainSettings(TINY_MODEL, steps=1))
    monkeypatch.setattr(sql_evaluation, "complete", lambda *_: replies)
    result = evaluate(run, EvaluateSettings())
    assert (result.after.audited.correct, result.after.test_suite.correct, run.evaluations()) == (2, 1, [result])
    assert "50.0% (1 of 2;" in invoke_cli("show", dataset.address).partition("test suite  ")[2].splitlines()[0]

    answers = run.evaluation_folder(EvaluateSettings()).local / "after/answers.jsonl"
    lucky, right = map(json.loads, answers.read_text().splitlines())
    assert (lucky["correct"], lucky["test_suite"], right["test_suite"], right["proof"]) == (True, False, True, None)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(lucky["proof"]["script"])
        assert connection.execute(adults).fetchall() != connection.execute(lucky["sql"]).fetchall()


def test_training_raises_accuracy_on_reworded_questions(shop):
    golds = {"orders": "SELECT count(*) FROM orders", "towns": "SELECT DISTINCT town FROM customers"}
    rows = [question(f"{number} {word}", sql) for word, sql in golds.items() for number in range(9)]
    split = {"validation": 0, "test": 0, "leaks": "exact"}
    dataset = shop.build(rows[1:-1], [rows[0], rows[-1]], sql={"template": "{{ question }}"}, split=split)
    run = train(dataset, TrainSettings(TINY_MODEL, steps=120, learning_rate=0.01))
    result = evaluate(run, EvaluateSettings(max_new_tokens=30))
    assert (result.before.audited.correct, result.after.audited.correct, result.after.cut_off) == (0, 2, 0)


def test_batched_completions_equal_those_that_transformers_generates_one_by_one(shop):
    dataset = shop.build(valid_questions([1]))
    model = load_starting_model(TrainSettings(TINY_MODEL | {"initializer_range": 0.5}), dataset).model
    model.config.max_position_embeddings = 20
    prompts = [list(range(5, 5 + length)) for length in (3, 17, 9, 20)]
    *completions, too_long = complete(model, dataset, prompts, EvaluateSettings(max_new_tokens=8))
    for prompt, completion in zip(prompts[:-1], completions, strict=True):
        (ids,) = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=min(8, 20 - len(prompt)))
        expected = dataset.tokenizer().decode(ids[len(prompt) :].tolist(), skip_special_tokens=False)
        assert completion.text == expected.removesuffix("<eos>")
    assert too_long == Completion("", False)


def test_text_scores_equal_those_computed_token_by_token(datasets):
    dataset = datasets["pretrain"]
    settings = EvaluateSettings(limit=1, prompts=5, prompt_tokens=10, continuation_tokens=6)
    run = train(dataset, TrainSettings(TINY_MODEL, steps=3))
    result, model = evaluate(run, settings), load_run_model(run)

    row = min(dataset.rows("test").to_pylist(), key=lambda row: hashlib.sha256(row["row_id"].encode()).digest())
    ids = torch.tensor([2, *token_ids_by_row(dataset, "test")[row["row_id"]]])
    log_probs = torch.cat([model(block[None]).logits[0].log_softmax(1) for block in ids[:-1].split(16)])
    token_count = len(log_probs)
    total_loss = -log_probs[range(token_count), ids[1:]].sum().item()
    assert (result.records, result.sample, result.tokens, result.prompts) == (2, 1, token_count, 5)
    mean_loss = total_loss / token_count
    expected = (mean_loss, math.exp(mean_loss), total_loss / math.log(2) / len(row["text"].encode()))
    assert (result.after.loss, result.after.perplexity, result.after.bits_per_byte) == pytest.approx(expected, 1e-5)

    train_ids = dataset.tokens("train")[:].tolist()
    unigram_losses = [-math.log((train_ids.count(token) + 1) / (len(train_ids) + 300)) for token in ids[1:].tolist()]
    assert result.unigram_loss == pytest.approx(sum(unigram_losses) / len(unigram_losses))
    lines = (run.evaluation_folder(settings).local / "after/continuations.jsonl").read_text().splitlines()
    assert all(line["prompt"] + line["reference"] in row["text"] for line in map(json.loads, lines))
    assert run.evaluation(settings) == result


@pytest.mark.parametrize(("correct", "bleu"), [(True, 100), (False, 0)])
def test_bleu_compares_each_continuation_with_the_text_that_follows_its_prompt(datasets, monkeypatch, correct, bleu):
    dataset, settings = datasets["pretrain"], EvaluateSettings(prompt_tokens=20, continuation_tokens=44)
    stream = dataset.tokens("test")[:].tolist()

    def continue_prompt(prompt):
        end = next(start for start in range(len(stream)) if stream[start : start + 20] == prompt) + 20
        return Completion(dataset.tokenizer().decode(stream[end : end + 44]) if correct else "1 2 3 4 5", False)

    monkeypatch.setattr(
        text_evaluation, "complete", lambda model, _, prompts, *rest: list(map(continue_prompt, prompts))
    )
    run = train(dataset, TrainSettings(TINY_MODEL, steps=1, context=64))
    assert evaluate(run, settings).after.bleu == pytest.approx(bleu)


def test_the_confidence_interval_is_the_wilson_interval():
    score = Score.from_counts(81, 263)  # The first example in Newcombe (1998).
    assert (score.low, score.high) == pytest.approx((0.2553, 0.3662), abs=5e-5)
