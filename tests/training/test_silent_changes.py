"""Nothing that changes a model, a score or a prediction passes without a word."""

import json
import shutil
from dataclasses import replace

import pytest

import goldline
from goldline.errors import ModelError
from goldline.progress import LogProgress
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.tokenizing.pretrained import load_pretrained
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from tests.shop import TINY_MODEL

SETTINGS = TrainSettings(TINY_MODEL, steps=1, batch_size=2, device="cpu")
SCORING = EvaluateSettings()


@pytest.fixture
def run(datasets):
    return train(datasets["pretrain"], SETTINGS)


def test_a_damaged_score_is_computed_again_and_a_damaged_model_is_refused(run):
    result = evaluate(run, SCORING)
    file = run.evaluation_folder(SCORING).local / "evaluation.json"
    file.write_text(file.read_text().replace('"records": 2', '"records": 3'))
    assert run.evaluations() == []
    assert evaluate(run, SCORING) == result

    weights = run.model / "model.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(goldline.InputError, match=r"model\.safetensors: the file does not match its checksum"):
        evaluate(run, replace(SCORING, limit=1))

    shutil.rmtree(run.model)
    assert train(run.dataset(), SETTINGS).evaluations() == []


def test_settings_that_change_or_miss_their_effect_are_warned_of(run):
    messages = []
    one_head = TINY_MODEL | {"num_attention_heads": 1}
    train(run.dataset(), replace(SETTINGS, model=one_head, steps=2), LogProgress(messages.append), run)
    train(run.dataset(), replace(SETTINGS, model=str(run.model), revision="v2"), LogProgress(messages.append))
    warnings = "\n".join(message for message in messages if message.startswith("Warning"))
    assert "were trained with other values of `num_attention_heads`" in warnings
    assert "`train.revision` is for a Hub model" in warnings


def test_a_prompt_that_fills_the_model_is_a_problem_and_not_an_empty_reply(run, tmp_path):
    long, short = goldline.predict(run, [{"text": "q " * 40}, {"text": "q"}])
    assert (long["reply"], short["problem"]) == (None, None)
    assert "the model takes 16" in long["problem"]
    with pytest.raises(goldline.InputError, match="Leave out --databases"):
        goldline.predict(run, [{"text": "q"}], databases=[tmp_path])


def test_a_tokenizer_s_own_stop_token_and_templates_are_not_passed_over(datasets, tmp_path):
    tokenizer = datasets["pretrain"].tokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": [tokenizer.token_to_id("<pad>"), 2]}))
    assert load_pretrained(str(tmp_path), None, None).special_tokens["eos_token"] == "<pad>"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": [{"name": "rag", "template": "x"}]}))
    with pytest.raises(ModelError, match="has the chat templates rag"):
        load_pretrained(str(tmp_path), None, None)
