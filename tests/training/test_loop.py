import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

import goldline
from goldline import InputError
from goldline.progress import LogProgress
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import steps
from goldline.training.loop import train
from goldline.training.models.loading import check_model
from tests.shop import TINY, question, sound
from tests.training.runs import SETTINGS, weights

BARE_MACHINE = """
import runpy, sys
for name in "prefect duckdb pydantic pandera sqlglot datasets tensorboard sacrebleu gigatoken loky xxhash".split():
    sys.modules[name] = None
runpy.run_module("goldline.training", run_name="__main__")
"""


def interrupted(dataset, monkeypatch, after):
    taken, take_step = iter(range(after)), steps.take_step

    def failing(*arguments):
        if next(taken, None) is None:
            raise KeyboardInterrupt
        return take_step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "take_step", failing)
        with pytest.raises(KeyboardInterrupt):
            train(dataset, SETTINGS)
    return Run.of(dataset, SETTINGS)


def test_a_run_resumed_in_a_later_epoch_past_a_damaged_checkpoint_ends_the_same(dataset, monkeypatch):
    unbroken = train(dataset, SETTINGS)
    expected, losses = weights(unbroken), [line.loss for line in unbroken.metrics()]
    shutil.rmtree(unbroken.path)
    run = interrupted(dataset, monkeypatch, after=7)
    (run.checkpoints / "step-00000006" / "optimizer.safetensors").write_bytes(b"cut")
    said = []
    assert weights(train(dataset, SETTINGS, LogProgress(said.append))) == expected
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


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_good_checkpoint(dataset, monkeypatch):
    monkeypatch.setattr(steps, "learning_rate", lambda step, settings: 1e-3 if step < 6 else float("inf"))
    with pytest.raises(InputError, match=r"At step 6 .* not finite"):
        train(dataset, SETTINGS)
    last = max(Run.of(dataset, SETTINGS).checkpoints.iterdir())
    assert last.name == "step-00000004"
    assert all(tensor.isfinite().all() for tensor in load_file(last / "weights.safetensors").values())


def test_the_last_checkpoints_and_the_best_are_kept_and_tensorboard_has_each_step(datasets):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(datasets["pretrain"], replace(SETTINGS, steps=60, checkpoint_every=3, learning_rate=0.02))
    best = min((line.validation_loss, line.step) for line in run.metrics() if line.validation_loss)[1]
    assert [path.name for path in sorted(run.checkpoints.iterdir())] == [f"step-{n:08}" for n in (best, 57, 60)]
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([line.loss for line in run.metrics()])


def test_a_device_that_is_absent_or_full_and_the_wrong_objective_are_explained(dataset, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match='"cuda" is not on this machine'):
        train(dataset, replace(SETTINGS, device="cuda"))
    with pytest.raises(InputError, match=r"pretrain is not for this kind of data. Use sft"):
        train(dataset, replace(SETTINGS, objective="pretrain"))
    monkeypatch.setattr(steps, "take_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"out of memory. Lower `train.micro_batch_tokens`"):
        train(dataset, SETTINGS)


@pytest.mark.slow
def test_the_gpu_check_runs_with_the_cpu_in_the_gpus_place(capsys):
    from benchmarks import gpu_check

    assert gpu_check.main("cpu")
    said = capsys.readouterr().out
    assert (said.count("within 0.00% of the CPU's: ok"), said.count(": ok")) == (7, 9)


@pytest.mark.slow
def test_a_machine_with_only_the_training_libraries_trains_and_scores(dataset):
    flags = ["--model", json.dumps(TINY), "--steps", "2", "--evaluate-max-new-tokens", "4"]
    flags += [
        "--objective",
        "grpo",
        "--sft-first",
        '{"steps": 1}',
        "--turns",
        "2",
        "--sdpo",
        "{}",
        "--grpo",
        '{"max_new_tokens": 4}',
    ]
    result = json.loads(subprocess.check_output([sys.executable, "-c", BARE_MACHINE, dataset.folder, *flags]))
    assert (result["steps_done"], result["evaluation"]["after"]["audited"]["questions"]) == (2, 1)


def test_on_step_receives_each_steps_metrics_with_the_validation_loss(datasets):
    reported = []
    run = train(datasets["pretrain"], SETTINGS, on_step=reported.append)
    assert reported == run.metrics()
    assert [metrics.step for metrics in reported if metrics.validation_loss is not None] == [2, 4, 6, 8, 9]


def test_on_step_also_receives_the_steps_of_the_sft_first_stage(dataset):
    stages = {"objective": "grpo", "steps": 1, "grpo": {"max_new_tokens": 2}, "sft_first": {"steps": 2}}
    reported = []
    train(dataset, TrainSettings.from_fields({"model": TINY, "device": "cpu", **stages}), on_step=reported.append)
    assert [(metrics.step, "reward" in metrics.objective) for metrics in reported] == [
        (1, False),
        (2, False),
        (1, True),
    ]
