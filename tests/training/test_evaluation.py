import json

import pytest
import torch

from goldline.schemas.run import Score
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training import evaluation
from goldline.training.generation import Completion, complete
from goldline.training.loop import train
from goldline.training.models import starting_model
from tests.shop import TINY, question, sound

BY_AGE = "SELECT name FROM customers ORDER BY age DESC"

# Each held-out record, and what a model replies to it.
REPLIES = [
    (question("Right?"), "```sql\nSELECT count(id)\nFROM orders\n```"),
    (question("Copied?"), "SELECT 5"),
    (question("No database?", db_id="absent"), ""),
    (question("Tied?", BY_AGE), f"{BY_AGE}, name DESC"),
    (question("Empty?", "SELECT id FROM orders WHERE 0"), "SELECT 1 WHERE 0"),
    (question("Harmful?"), "DELETE FROM orders"),
    (question("Silent?"), ""),
]


def test_scores_and_scorers_files_match_a_count_by_hand(shop, monkeypatch):
    run = train(shop.build(sound([1]), [record for record, _ in REPLIES]), TrainSettings(TINY, steps=1))
    monkeypatch.setattr(evaluation, "complete", lambda *_: [Completion(reply, True) for _, reply in REPLIES])
    result = evaluation.evaluate(run, EvaluateSettings())
    assert (result.records, result.unscorable, result.after.errors) == (7, 1, 2)
    assert (result.after.audited.correct, result.after.audited.questions) == (2, 5)
    assert (result.after.whole_file.correct, result.after.whole_file.questions) == (3, 6)
    folder = run.evaluation_folder(EvaluateSettings()) / "after"
    lines = (folder / "spider.sql").read_text().splitlines()
    assert (len(lines), lines[0], all(lines)) == (7, "SELECT count(id) FROM orders", True)
    assert (folder / "gold.sql").read_text().splitlines()[2] == "SELECT count(*) FROM orders\tabsent"
    assert json.loads((folder / "bird.json").read_text())["1"] == "SELECT 5\t----- bird -----\tshop"


def test_a_model_learns_rows_that_it_is_then_asked_in_other_words(shop):
    golds = {"orders": "SELECT count(*) FROM orders", "towns": "SELECT DISTINCT town FROM customers"}
    rows = [question(f"{n} {word}", sql) for word, sql in golds.items() for n in range(9)]
    dataset = shop.build(rows[1:-1], [rows[0], rows[-1]], sql={"template": "{{ question }}"})
    result = evaluation.evaluate(
        train(dataset, TrainSettings(TINY, steps=120, learning_rate=0.01)), EvaluateSettings(max_new_tokens=30)
    )
    assert (result.before.audited.correct, result.after.audited.correct, result.after.cut_off) == (0, 2, 0)


def test_batched_answers_equal_those_that_transformers_generates_one_by_one(shop):
    dataset = shop.build(sound([1]))
    model = starting_model(
        TrainSettings(TINY | {"initializer_range": 0.5, "max_position_embeddings": 20}), dataset
    ).model
    prompts = [list(range(5, 5 + length)) for length in (3, 17, 9, 20)]
    *answers, too_long = complete(model, dataset, prompts, EvaluateSettings(max_new_tokens=8))
    for prompt, answer in zip(prompts, answers, strict=False):
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=min(8, 20 - len(prompt)))[
            0, len(prompt) :
        ]
        assert answer.text == dataset.tokenizer().decode(ids.tolist(), skip_special_tokens=False).removesuffix("<eos>")
    assert too_long == Completion("", False)


def test_the_interval_is_wilsons():
    score = Score.of(81, 263)  # The first example in Newcombe (1998).
    assert (score.low, score.high) == pytest.approx((0.2553, 0.3662), abs=5e-5)
