import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import goldline
from goldline import InputError
from goldline.progress import Lines
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import sft
from goldline.training.loop import train
from goldline.training.models import check_model, starting_model
from tests.shop import TINY, Shop, question, sound

SETTINGS = TrainSettings(TINY | {"attention_dropout": 0.1}, steps=9, batch_size=3, checkpoint_every=2, device="cpu")

BARE_MACHINE = """
import runpy, sys
for name in "prefect duckdb pydantic pandera sqlglot datasets".split():
    sys.modules[name] = None
runpy.run_module("goldline.training", run_name="__main__")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    long = question("How many, " * 60, "SELECT count(*), count(size) FROM orders")
    return Shop(tmp_path_factory.mktemp("shop")).build([*sound(range(6)), long], sound([9]))


@pytest.fixture
def dataset(built, tmp_path):
    return goldline.open(shutil.copytree(built.folder, tmp_path / "copy"))


def weights(run):
    return (run.model / "model.safetensors").read_bytes()


def interrupted(dataset, monkeypatch, after):
    taken, mean_loss = iter(range(after)), sft.mean_loss

    def failing(*arguments):
        if next(taken, None) is None:
            raise KeyboardInterrupt
        return mean_loss(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sft, "mean_loss", failing)
        with pytest.raises(KeyboardInterrupt):
            train(dataset, SETTINGS)
    return Run.of(dataset, SETTINGS)


@pytest.mark.parametrize("most_tokens", [1, 100_000])
def test_loss_and_gradient_equal_those_of_transformers_on_the_padded_batch(dataset, most_tokens):
    model, loader, rows = (starting_model(SETTINGS, dataset).model.eval(), dataset.loader("train"), np.arange(7))
    reference = model(**{name: torch.from_numpy(array) for name, array in loader.collate(rows).items()}).loss
    expected = torch.autograd.grad(reference, list(model.parameters()))
    torch.testing.assert_close(sft.mean_loss(model, loader, rows, most_tokens), reference.detach())
    torch.testing.assert_close([one.grad for one in model.parameters()], list(expected))


def test_a_run_resumed_in_a_later_epoch_past_a_damaged_checkpoint_ends_the_same(dataset, monkeypatch):
    unbroken = train(dataset, SETTINGS)
    expected, losses = weights(unbroken), [line.loss for line in unbroken.metrics()]
    shutil.rmtree(unbroken.path)
    run = interrupted(dataset, monkeypatch, after=7)
    (run.checkpoints / "step-00000006" / "optimizer.safetensors").write_bytes(b"cut")
    said = []
    assert weights(train(dataset, SETTINGS, Lines(said.append))) == expected
    assert [line.loss for line in run.metrics()] == losses
    assert "step-00000006 is damaged" in said[0]
    assert said[1] == "Resuming from step 4 of 9."


def test_other_data_is_resumed_on_only_when_asked_for(shop, monkeypatch):
    old = interrupted(shop.build(sound(range(5))), monkeypatch, after=5)
    newer = shop.build(sound(range(8)))
    misplaced = Run.of(newer, SETTINGS)
    shutil.copytree(old.path, misplaced.path)
    with pytest.raises(InputError, match=f"trained on version {old.record.dataset_version}"):
        train(newer, SETTINGS)
    shutil.rmtree(misplaced.path)
    assert train(newer, SETTINGS).metrics()[0].step == 1
    asked = train(newer, SETTINGS, resume_from=old)
    assert (asked.metrics()[0].step, asked.record.dataset_version) == (5, newer.version)
    assert old.record.dataset_version in asked.record.resumed_from


def test_the_final_model_loads_in_transformers_and_can_start_another_run(dataset):
    run = train(dataset, SETTINGS)
    model, tokenizer = goldline.load_model_and_tokenizer(str(run.model), torch_dtype=torch.bfloat16)
    assert model.dtype == torch.bfloat16
    chat = [{"role": "user", "content": dataset.rows("train")["prompt"][0].as_py().removeprefix("<bos>")[:-1]}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert ids == dataset.examples("train")[0].prompt.tolist()
    assert train(dataset, replace(SETTINGS, model=str(run.model))).metrics()[0].loss < run.metrics()[0].loss


def test_a_model_with_missing_weights_or_another_vocabulary_is_refused(dataset, shop):
    settings = replace(SETTINGS, model=str((run := train(dataset, SETTINGS)).model))
    with pytest.raises(InputError, match="tokenized for another model"):
        train(shop.build([question("Quite different wording?")], tokenizer={"train": 300}), settings)
    tensors = load_file(path := run.model / "model.safetensors")
    save_file({name: tensor.clone() for name, tensor in tensors.items() if name != "model.norm.weight"}, path)
    with pytest.raises(InputError, match=r"lacks 1 .* model.norm.weight"):
        check_model(settings, 64)
    with pytest.raises(RuntimeError, match="absent-model"):
        goldline.load_model_and_tokenizer(str(shop.folder / "absent-model"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TINY | {"hiden_act": "gelu"}, 'Did you mean "hidden_act"'),
        ({"hidden_size": 32}, "needs `num_attention_heads`"),
        (TINY | {"num_attention_heads": 5}, "can't be loaded"),
        (TINY | {"max_position_embeddings": 8}, "takes 8 tokens"),
    ],
)
def test_a_bad_architecture_is_refused_before_any_data_is_read(model, message):
    with pytest.raises(InputError, match=message):
        check_model(TrainSettings(model), 64)


def test_a_loss_that_is_not_finite_stops_the_run(dataset):
    with pytest.raises(InputError, match="not finite"):
        train(dataset, replace(SETTINGS, learning_rate=1e30))


@pytest.mark.slow
def test_a_machine_with_only_the_training_libraries_trains_and_scores(dataset):
    flags = ["--model", json.dumps(TINY), "--steps", "2", "--evaluate-max-new-tokens", "4"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", BARE_MACHINE, dataset.folder, *flags]))
    assert (result["steps_done"], result["evaluation"]["after"]["audited"]["questions"]) == (2, 1)
