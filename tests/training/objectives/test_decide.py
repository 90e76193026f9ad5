"""The `decide` objective, with its calibration, evaluation and predictions."""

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
from goldline.training.evaluation.decisions import AnsweredQuestion, compute_scores
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.loop import train
from goldline.training.models.loading import check_model, load_starting_model
from goldline.training.objectives.calibration import fit_temperature, softmax
from tests.decisions import QUESTIONS, build_decisions, decision
from tests.shop import TINY_MODEL
from tests.training.runs import first_step, weights

SETTINGS = TrainSettings(
    TINY_MODEL | {"initializer_range": 0.2}, steps=6, batch_size=5, checkpoint_every=3, device="cpu"
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [decision(number) for number in range(30)]
    rows[0] = decision(0, gold={"warm": False})
    rows[1] = decision(1, state="A much longer state. " * 5, questions={"warm": QUESTIONS["warm"]}, gold={"warm": True})
    return build_decisions(
        tmp_path_factory.mktemp("decisions"), rows[:12], rows[12:21], rows[21:], decisions={"max_questions": 2}
    )


@pytest.fixture(scope="module")
def run(dataset):
    return train(dataset, SETTINGS)


@pytest.mark.parametrize(("max_tokens", "similarity_weight"), [(1, 0), (10**5, 0), (10**5, 3)])
def test_the_loss_is_cross_entropy_within_each_question_that_has_gold(dataset, max_tokens, similarity_weight):
    settings = replace(SETTINGS, batch_size=99, micro_batch_tokens=max_tokens, label_similarity=similarity_weight)
    model, losses = load_starting_model(settings, dataset).model.eval(), []
    question_marker = dataset.tokenizer().token_to_id("<<q>>")
    for batch in dataset.loader("train", batch_size=1):
        row = {name: array[0] for name, array in batch.items()}
        input_ids = torch.from_numpy(batch["input_ids"])
        head_logits = model(input_ids).logits[0, row["label_pos"], 0]
        hidden = model.base_model(input_ids)[0][0]
        state = hidden[1 : row["input_ids"].tolist().index(question_marker)].mean(0)
        label_spans = zip(row["label_pos"], row["label_end"], strict=True)
        labels = torch.stack([hidden[marker + 1 : end].mean(0) for marker, end in label_spans])
        for question_number in np.flatnonzero(row["qmask"]):
            in_question = row["group"] == question_number
            centroid = labels[in_question].mean(0)
            similarity = torch.cosine_similarity(labels[in_question] - centroid, state - centroid)
            logits = head_logits[in_question] + similarity_weight * similarity
            losses.append(torch.nn.functional.cross_entropy(logits, torch.from_numpy(row["target"][in_question])))
    assert len(losses) == 10 * 3 + 2
    _, loss, _ = first_step(model, dataset, settings)
    torch.testing.assert_close(loss, torch.stack(losses).mean().detach())


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_calibration_recovers_a_known_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = [3 * rng.normal(size=rng.integers(2, 7)) for _ in range(4000)]
    distributions = [softmax(question_logits, temperature) for question_logits in logits]
    samples = [rng.multinomial(1, distribution) for distribution in distributions]
    assert fit_temperature(logits, distributions) == pytest.approx(temperature, rel=1e-6)
    assert fit_temperature(logits, samples) == pytest.approx(temperature, rel=0.08)


def test_scores_equal_those_worked_out_by_hand():
    def make_answer(question_type, target, uncalibrated, calibrated, flipped=False):
        labels = tuple("abc"[: len(target)])
        question = Question("q", question_type, "?", labels, labels, target)
        return AnsweredQuestion(question, np.array(uncalibrated), np.array(calibrated), flipped)

    answers = [
        make_answer("choice", (1, 0), [0.9, 0.1], [0.7, 0.3]),
        make_answer("choice", (0, 1), [0.9, 0.1], [0.7, 0.3], flipped=True),
        make_answer("score", (0.5, 0.5, 0), [0.2, 0.5, 0.3], [0.3, 0.42, 0.28]),
    ]
    scores = compute_scores(None, None, answers)
    assert (scores.accuracy, scores.chance, scores.flips, scores.mean_error) == pytest.approx((2 / 3, 5 / 9, 0.5, 0.48))
    assert scores.log_loss == pytest.approx(-(np.log(0.7 * 0.3) + np.log(0.3 * 0.42) / 2) / 3)
    assert scores.brier == pytest.approx((0.18 + 0.98 + 0.04 + 0.0064 + 0.0784) / 3)
    assert (scores.ece_before, scores.ece_after) == pytest.approx((2 * 0.4 / 3, (2 * 0.2 + 0.08) / 3))


def test_predictions_are_calibrated_independent_of_their_batch_and_agree_with_the_evaluation(run, tmp_path):
    rows = [decision(number, gold=None) for number in range(21, 30)]
    long_row = {"state": "Long. " * 300, "questions": {"size": QUESTIONS["size"]}}
    invalid_row = {"state": "?", "questions": {"x": {}}}
    *batched_results, long, invalid = goldline.predict(run.path, [*rows, long_row, invalid_row])
    assert (long["shortened"], invalid["answers"], invalid["problem"][:12]) == (True, None, 'Question "x"')
    for alone, batched in zip(goldline.predict(run.path, rows, batch_size=1), batched_results, strict=True):
        for name, answer in alone["answers"].items():
            assert answer["probabilities"] == pytest.approx(batched["answers"][name]["probabilities"], abs=1e-5)

    result = evaluate(run, EvaluateSettings())
    (choice_scores,) = (scores for scores in result.scores if (scores.workflow, scores.type) == (None, "choice"))
    gold_probabilities = [
        prediction["answers"]["colour"]["probabilities"][decision(number)["gold"]["colour"]["label"]]
        for number, prediction in enumerate(batched_results, 21)
    ]
    assert choice_scores.log_loss == pytest.approx(-np.log(gold_probabilities).mean(), rel=1e-4)
    assert (len(result.scores), run.evaluation(EvaluateSettings())) == (12, result)
    assert load_run_model(run).config.decision_temperatures == result.temperatures
    assert set(result.temperatures) == {"noul", "choice", "score"}
    assert result.temperatures["choice"] > 1
    write_report(run.dataset(), run, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count(" calibration: ") == sum(map(len, result.reliability.values()))


def test_a_resumed_run_ends_with_the_same_weights_and_can_start_another_run(dataset):
    settings = replace(SETTINGS, seed=1, steps=9)
    run = train(dataset, settings)
    expected_weights = weights(run)
    for folder in (run.model, run.checkpoints / "step-00000009"):
        shutil.rmtree(folder)
    assert weights(train(dataset, settings)) == expected_weights
    reloaded = load_starting_model(replace(settings, model=str(run.model)), dataset).model
    torch.testing.assert_close(reloaded.state_dict(), load_run_model(run).state_dict())


@pytest.mark.parametrize("architecture", ["modernbert", "roberta", "distilbert"])
def test_a_pretrained_encoder_keeps_its_weights_and_gets_the_markers(dataset, tmp_path, architecture):
    from transformers import AutoConfig, AutoModelForMaskedLM

    vocab_size = dataset.manifest.tokenizer.vocab_size
    token_ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    config = AutoConfig.for_model(architecture, vocab_size=vocab_size - 2, **TINY_MODEL, **token_ids)
    saved = AutoModelForMaskedLM.from_config(config)
    saved.save_pretrained(tmp_path)
    settings = TrainSettings(str(tmp_path), "decide", steps=1)
    loaded = load_starting_model(settings, dataset).model
    assert len(loaded.get_input_embeddings().weight) == vocab_size
    for name, tensor in saved.base_model.state_dict().items():
        assert torch.equal(loaded.base_model.state_dict()[name][: len(tensor)], tensor)
    assert goldline.predict(train(dataset, settings).path, [decision(1)])[0]["answers"].keys() == QUESTIONS.keys()


def test_a_model_trained_on_a_table_reads_the_state_column_or_else_text(tmp_path):
    rows = [{"body": "Lost card", "state": "Ohio", "text": "?", "kind": "a"}, {"body": "A loan", "kind": "b"}]
    run = train(
        build_decisions(tmp_path, rows, decisions={"state": "body", "label": "kind"}), replace(SETTINGS, steps=1)
    )
    (by_column,), (by_text,) = (goldline.predict(run.path, [row]) for row in (rows[0], {"text": "Lost card"}))
    assert (by_column, by_text["state"], by_text["answers"]["label"]["calibrated"]) == (by_text, "Lost card", False)


def test_a_causal_model_is_refused():
    with pytest.raises(InputError, match="needs an encoder"):
        check_model(TrainSettings(TINY_MODEL | {"model_type": "llama"}, "decide"), 64)


@pytest.mark.slow
def test_a_hub_encoder_trains_on_ambients_votes(tmp_path, shared_data, require_hub_model):
    from transformers import AutoTokenizer

    name = require_hub_model("sentence-transformers/all-MiniLM-L6-v2")
    recipe = {"name": "ambient", "kind": "decisions", "sources": str(shared_data / "decisions/ambient_votes.jsonl")}
    recipe |= {"decisions": {"state": ["premise", "hypothesis"], "votes": "votes"}, "split": {"validation": 0.02}}
    dataset = goldline.build(recipe | {"train": {"model": name}}, store=tmp_path, workers=1)
    (row,), sequence = dataset.rows("train")[:1].to_pylist(), dataset.decisions("train")[0]
    assert sequence.questions[0].target == pytest.approx((0, 4 / 9, 5 / 9))
    assert goldline.DecisionEncoder(AutoTokenizer.from_pretrained(name))(row) == [sequence]
    run = train(dataset, TrainSettings(name, steps=2, batch_size=2))
    (prediction,) = goldline.predict(run.path, [{"premise": "It rains.", "hypothesis": "It is wet."}])
    assert list(prediction["answers"]["label"]["probabilities"]) == ["contradiction", "entailment", "neutral"]
