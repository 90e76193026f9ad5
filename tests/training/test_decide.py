import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import goldline
from goldline import InputError
from goldline.report.pages import write_report
from goldline.schemas.decisions import Question
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation.decisions import Answered, scores_of
from goldline.training.evaluation.evaluate import evaluate, final_model
from goldline.training.loop import train
from goldline.training.models.loading import check_model, starting_model
from goldline.training.objectives.calibration import fit_temperature, softmax
from tests.decisions import QUESTIONS, build_decisions, decision
from tests.shop import TINY
from tests.training.runs import first_step, weights

SETTINGS = TrainSettings(TINY | {"initializer_range": 0.2}, steps=6, batch_size=5, checkpoint_every=3, device="cpu")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [decision(n) for n in range(30)]
    rows[0] = decision(0, gold={"warm": False})
    rows[1] = decision(1, state="A much longer state. " * 5, questions={"warm": QUESTIONS["warm"]}, gold={"warm": True})
    return build_decisions(
        tmp_path_factory.mktemp("decisions"), rows[:12], rows[12:21], rows[21:], decisions={"max_questions": 2}
    )


@pytest.fixture(scope="module")
def run(dataset):
    return train(dataset, SETTINGS)


@pytest.mark.parametrize(("most_tokens", "weight"), [(1, 0), (10**5, 0), (10**5, 3)])
def test_the_loss_is_cross_entropy_within_each_question_that_has_gold(dataset, most_tokens, weight):
    settings = replace(SETTINGS, batch_size=99, micro_batch_tokens=most_tokens, label_similarity=weight)
    model, each = starting_model(settings, dataset).model.eval(), []
    for one in dataset.loader("train", batch_size=1):
        logits = model(torch.from_numpy(one["input_ids"])).logits[0, one["label_pos"][0], 0]
        hidden = model.base_model(torch.from_numpy(one["input_ids"]))[0][0]
        state = hidden[1 : one["input_ids"][0].tolist().index(dataset.tokenizer().token_to_id("<<q>>"))].mean(0)
        labels = torch.stack(
            [hidden[a + 1 : b].mean(0) for a, b in zip(one["label_pos"][0], one["label_end"][0], strict=True)]
        )
        for own in (one["group"][0] == group for group in np.flatnonzero(one["qmask"][0])):
            similarity = torch.cosine_similarity(labels[own] - labels[own].mean(0), state - labels[own].mean(0))
            each.append(
                torch.nn.functional.cross_entropy(
                    logits[own] + weight * similarity, torch.from_numpy(one["target"][0, own])
                )
            )
    assert len(each) == 10 * 3 + 2
    torch.testing.assert_close(first_step(model, dataset, settings)[1], torch.stack(each).mean().detach())


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_calibration_recovers_a_known_temperature(temperature):
    draw = np.random.default_rng(0)
    logits = [3 * draw.normal(size=draw.integers(2, 7)) for _ in range(4000)]
    true = [softmax(one, temperature) for one in logits]
    assert fit_temperature(logits, true) == pytest.approx(temperature, rel=1e-6)
    assert fit_temperature(logits, [draw.multinomial(1, one) for one in true]) == pytest.approx(temperature, rel=0.08)


def test_scores_equal_those_worked_out_by_hand():
    def answered(kind, target, before, after, flipped=False):
        labels = tuple("abc"[: len(target)])
        return Answered(Question("q", kind, "?", labels, labels, target), np.array(before), np.array(after), flipped)

    answers = [
        answered("choice", (1, 0), [0.9, 0.1], [0.7, 0.3]),
        answered("choice", (0, 1), [0.9, 0.1], [0.7, 0.3], True),
        answered("score", (0.5, 0.5, 0), [0.2, 0.5, 0.3], [0.3, 0.42, 0.28]),
    ]
    scores = scores_of(None, None, answers)
    assert (scores.accuracy, scores.chance, scores.flips, scores.mean_error) == pytest.approx((2 / 3, 5 / 9, 0.5, 0.48))
    assert scores.log_loss == pytest.approx(-(np.log(0.7 * 0.3) + np.log(0.3 * 0.42) / 2) / 3)
    assert scores.brier == pytest.approx((0.18 + 0.98 + 0.04 + 0.0064 + 0.0784) / 3)
    assert (scores.ece_before, scores.ece_after) == pytest.approx((2 * 0.4 / 3, (2 * 0.2 + 0.08) / 3))


def test_predictions_are_calibrated_the_same_alone_and_in_a_batch_and_are_what_is_scored(run, tmp_path):
    rows = [decision(n, gold=None) for n in range(21, 30)]
    others = [
        {"state": "Long. " * 300, "questions": {"size": QUESTIONS["size"]}},
        {"state": "?", "questions": {"x": {}}},
    ]
    *together, long, faulty = goldline.predict(run.path, rows + others)
    assert (long["shortened"], faulty["answers"], faulty["problem"][:12]) == (True, None, 'Question "x"')
    for alone, among in zip(goldline.predict(run.path, rows, batch_size=1), together, strict=True):
        for name, answer in alone["answers"].items():
            assert answer["probabilities"] == pytest.approx(among["answers"][name]["probabilities"], abs=1e-5)
    result = evaluate(run, EvaluateSettings())
    (colour,) = (one for one in result.scores if (one.workflow, one.type) == (None, "choice"))
    chances = [
        one["answers"]["colour"]["probabilities"][decision(n)["gold"]["colour"]["label"]]
        for n, one in enumerate(together, 21)
    ]
    assert colour.log_loss == pytest.approx(-np.log(chances).mean(), rel=1e-4)
    assert (len(result.scores), run.evaluation(EvaluateSettings())) == (12, result)
    assert final_model(run).config.decision_temperatures == result.temperatures
    assert set(result.temperatures) == {"noul", "choice", "score"}
    assert result.temperatures["choice"] > 1
    write_report(run.dataset(), run, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count(" calibration: ") == sum(map(len, result.reliability.values()))


def test_a_resumed_run_ends_the_same_and_can_start_another(dataset):
    settings = replace(SETTINGS, seed=1, steps=9)
    unbroken = weights(run := train(dataset, settings))
    for last in (run.model, run.checkpoints / "step-00000009"):
        shutil.rmtree(last)
    assert weights(train(dataset, settings)) == unbroken
    again = starting_model(replace(settings, model=str(run.model)), dataset).model
    torch.testing.assert_close(again.state_dict(), final_model(run).state_dict())


@pytest.mark.parametrize("shape", ["modernbert", "roberta", "distilbert"])
def test_a_pretrained_encoder_keeps_its_weights_and_gets_the_markers(dataset, tmp_path, shape):
    from transformers import AutoConfig, AutoModelForMaskedLM

    size = dataset.manifest.tokenizer.vocab_size
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    config = AutoConfig.for_model(shape, vocab_size=size - 2, **TINY, **ids)
    (saved := AutoModelForMaskedLM.from_config(config)).save_pretrained(tmp_path)
    settings = TrainSettings(str(tmp_path), "decide", steps=1)
    loaded = starting_model(settings, dataset).model
    assert len(loaded.get_input_embeddings().weight) == size
    for name, tensor in saved.base_model.state_dict().items():
        assert torch.equal(loaded.base_model.state_dict()[name][: len(tensor)], tensor)
    assert goldline.predict(train(dataset, settings).path, [decision(1)])[0]["answers"].keys() == QUESTIONS.keys()


def test_a_tables_model_reads_that_tables_column_or_else_text(tmp_path):
    rows = [{"body": "Lost card", "state": "Ohio", "text": "?", "kind": "a"}, {"body": "A loan", "kind": "b"}]
    run = train(
        build_decisions(tmp_path, rows, decisions={"state": "body", "label": "kind"}), replace(SETTINGS, steps=1)
    )
    (by_column,), (by_text,) = (goldline.predict(run.path, [row]) for row in (rows[0], {"text": "Lost card"}))
    assert (by_column, by_text["state"], by_text["answers"]["label"]["calibrated"]) == (by_text, "Lost card", False)


def test_a_model_that_reads_one_way_is_refused():
    with pytest.raises(InputError, match="needs an encoder"):
        check_model(TrainSettings(TINY | {"model_type": "llama"}, "decide"), 64)


@pytest.mark.slow
def test_a_hub_encoder_trains_on_ambients_votes(tmp_path, shared_data, hub_model):
    from transformers import AutoTokenizer

    name = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    recipe = {"name": "ambient", "kind": "decisions", "sources": str(shared_data / "decisions/ambient_votes.jsonl")}
    recipe |= {"decisions": {"state": ["premise", "hypothesis"], "votes": "votes"}, "split": {"validation": 0.02}}
    dataset = goldline.build(recipe | {"train": {"model": name}}, store=tmp_path, workers=1)
    (row,), sequence = dataset.rows("train")[:1].to_pylist(), dataset.decisions("train")[0]
    assert sequence.questions[0].target == pytest.approx((0, 4 / 9, 5 / 9))
    assert goldline.DecisionEncoder(AutoTokenizer.from_pretrained(name))(row) == [sequence]
    run = train(dataset, TrainSettings(name, steps=2, batch_size=2))
    (answered,) = goldline.predict(run.path, [{"premise": "It rains.", "hypothesis": "It is wet."}])
    assert list(answered["answers"]["label"]["probabilities"]) == ["contradiction", "entailment", "neutral"]
