"""What is saved beside a model's weights: its tokenizer and its generation settings."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

from goldline import InputError
from goldline.schemas.train import TrainSettings
from goldline.training.loop import train
from goldline.training.models import saving
from tests.corpus import Corpus
from tests.training.models.conftest import REPLIES
from tests.training.models.families import save_family


def update_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def train_one_step(dataset, folder, **options):
    return train(dataset, TrainSettings(str(folder), steps=1, device="cpu"), **options)


def test_a_models_own_tokenizer_and_generation_settings_survive_training(chats, tmp_path):
    """As in SmolLM2, the tokenizer splits digits, but names a class that doesn't."""
    start = tmp_path / "start"
    save_family("llama", chats, start)
    tokenizer = Tokenizer.from_file(str(start / "tokenizer.json"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), tokenizer.pre_tokenizer])
    tokenizer.save(str(start / "tokenizer.json"))
    update_json(start / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer", additional_special_tokens=["Ask"])
    # The ids 2 and 3 are <eos> and <unk>. The id 50 is an ordinary token.
    update_json(start / "generation_config.json", temperature=0.6, top_p=0.9, eos_token_id=[3, 50], pad_token_id=-1)
    expected_ids = [tokenizer.encode(reply).ids for reply in REPLIES]
    assert AutoTokenizer.from_pretrained(start)(REPLIES).input_ids != expected_ids

    (tmp_path / "data").mkdir()
    corpus = Corpus(tmp_path / "data")
    corpus.write("chats.jsonl", [{"prompt": f"Row {len(reply)}?", "completion": reply} for reply in REPLIES])
    sources = [{"path": "chats.jsonl", "split": "train"}]
    dataset = corpus.build(kind="chat", sources=sources, tokenizer={"name": str(start)})
    assert dataset.manifest.tokenizer.stop_ids == [2, 3]

    run = train_one_step(dataset, start)
    assert AutoTokenizer.from_pretrained(run.model)(REPLIES).input_ids == expected_ids
    config = AutoModelForCausalLM.from_pretrained(run.model).generation_config
    assert (config.temperature, config.top_p, config.eos_token_id, config.pad_token_id) == (0.6, 0.9, [2, 3], 0)
    assert not config.do_sample


def test_a_bare_tokenizer_whose_end_token_is_an_ordinary_word_is_saved(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"</s>": 0, "<unk>": 1, "tea": 2, "now": 3}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    corpus = Corpus(tmp_path)
    corpus.write("a.jsonl", [{"text": "tea now " * 20}])
    sources = [{"path": "a.jsonl", "split": "train"}]
    dataset = corpus.build(sources=sources, tokenizer={"name": str(tmp_path / "tokenizer.json")})
    saving.save_model(save_family("llama", dataset, tmp_path / "start"), dataset, tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved")("now tea").input_ids == [3, 2]


def test_a_qwen2_with_another_tokenizer_gives_its_ids_with_remote_code_too(chats, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    saving.save_model(save_family("qwen2", chats, tmp_path / "start"), chats, tmp_path / "saved")
    for trust in (None, True):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "saved", trust_remote_code=trust)
        assert tokenizer(REPLIES[-1]).input_ids == chats.tokenizer().encode(REPLIES[-1]).ids


def test_a_disk_without_room_for_the_final_model_stops_the_run_before_its_first_step(chats, tmp_path, monkeypatch):
    weight_count = save_family("llama", chats, tmp_path / "start").num_parameters()
    usage = shutil.disk_usage(tmp_path)._replace(free=4 * weight_count - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    steps = []
    with pytest.raises(InputError, match=r"the final model will take [1-9][\d.]* [kM]B, but the disk has [1-9]"):
        train_one_step(chats, tmp_path / "start", on_step=steps.append)
    assert steps == []


def test_a_configuration_that_transformers_will_not_save_stops_the_run_before_its_first_step(chats, tmp_path):
    model = save_family("llama", chats, tmp_path / "start")
    model.config.max_length = 20  # transformers refuses to save a generation setting in config.json.
    with pytest.raises(InputError, match=r"could not save this model after training: .*max_length"):
        saving.check_can_save(model, chats, tmp_path)
