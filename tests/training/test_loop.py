"""Training in one process: resuming, checkpoints, logs, callbacks and error messages."""

import json
import pkgutil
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
from goldline.schemas.objectives import OBJECTIVES
from goldline.schemas.train import TrainSettings
from goldline.store.runs import Run
from goldline.training import steps
from goldline.training.loop import train
from goldline.training.models.loading import check_model
from goldline.training.trainer import Trainer
from tests.shop import TINY_MODEL, question, valid_questions
from tests.training.runs import SETTINGS, weights

RUN_WITHOUT_BUILD_LIBRARIES = """
import runpy, sys
for name in "prefect duckdb pydantic pandera sqlglot datasets tensorboard sacrebleu gigatoken loky xxhash".split():
    sys.modules[name] = None
runpy.run_module("goldline.training", run_name="__main__")
"""


def train_until_interrupted(dataset, monkeypatch, last_step):
    """Train as if Ctrl-C were pressed after `last_step`, and return the unfinished run."""
    train_step = Trainer.train_step

    def interrupting_step(trainer, step, batch):
        if step > last_step:
            raise KeyboardInterrupt
        return train_step(trainer, step, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", interrupting_step)
        with pytest.raises(KeyboardInterrupt):
            train(dataset, SETTINGS)
    return Run.of(dataset, SETTINGS)


def test_a_run_resumed_in_a_later_epoch_skips_a_damaged_checkpoint_and_ends_with_the_same_weights(dataset, monkeypatch):
    uninterrupted = train(dataset, SETTINGS)
    expected_weights = weights(uninterrupted)
    expected_losses = [metrics.loss for metrics in uninterrupted.metrics()]
    shutil.rmtree(uninterrupted.path)
    run = train_until_interrupted(dataset, monkeypatch, last_step=7)
    (run.checkpoints / "step-00000006" / "optimizer.safetensors").write_bytes(b"cut")
    messages = []
    assert weights(train(dataset, SETTINGS, LogProgress(messages.append))) == expected_weights
    assert [metrics.loss for metrics in run.metrics()] == expected_losses
    assert "step-00000006 is damaged" in messages[0]
    assert messages[1] == "Resuming from step 4 of 9."


def test_a_run_continues_on_a_new_dataset_version_only_with_resume_from(shop, monkeypatch):
    old = train_until_interrupted(shop.build(valid_questions(range(5))), monkeypatch, last_step=5)
    newer = shop.build(valid_questions(range(8)))
    misplaced = Run.of(newer, SETTINGS)
    shutil.copytree(old.path, misplaced.path)
    with pytest.raises(InputError, match=f"trained on version {old.record.dataset_version}"):
        train(newer, SETTINGS)
    shutil.rmtree(misplaced.path)
    assert train(newer, SETTINGS).metrics()[0].step == 1
    resumed = train(newer, SETTINGS, resume_from=old)
    assert (resumed.metrics()[0].step, resumed.record.dataset_version) == (5, newer.version)
    assert old.record.dataset_version in resumed.record.resumed_from


def test_the_final_model_loads_in_transformers_and_can_start_another_run(dataset):
    run = train(dataset, SETTINGS)
    model, tokenizer = goldline.load_model_and_tokenizer(str(run.model), torch_dtype=torch.bfloat16)
    assert model.dtype == torch.bfloat16
    chat = [{"role": "user", "content": dataset.rows("train")["prompt"][0].as_py().removeprefix("<bos>")[:-1]}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert ids == dataset.examples("train")[0].prompt.tolist()
    assert train(dataset, replace(SETTINGS, model=str(run.model))).metrics()[0].loss < run.metrics()[0].loss


def test_a_model_with_missing_weights_or_another_vocabulary_is_refused(dataset, shop):
    run = train(dataset, SETTINGS)
    settings = replace(SETTINGS, model=str(run.model))
    with pytest.raises(InputError, match="tokenized for another model"):
        train(shop.build([question("Quite different wording?")], tokenizer={"train": 300}), settings)
    path = run.model / "model.safetensors"
    tensors = load_file(path)
    save_file({name: tensor.clone() for name, tensor in tensors.items() if name != "model.norm.weight"}, path)
    with pytest.raises(InputError, match=r"lacks 1 .* model.norm.weight"):
        check_model(settings, 64)
    with pytest.raises(RuntimeError, match="absent-model"):
        goldline.load_model_and_tokenizer(str(shop.folder / "absent-model"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TINY_MODEL | {"hiden_act": "gelu"}, 'Did you mean "hidden_act"'),
        ({"hidden_size": 32}, "needs `num_attention_heads`"),
        (TINY_MODEL | {"num_attention_heads": 5}, "can't be loaded"),
        (TINY_MODEL | {"max_position_embeddings": 8}, "takes 8 tokens"),
    ],
)
def test_a_bad_architecture_is_refused_before_any_data_is_read(model, message):
    with pytest.raises(InputError, match=message):
        check_model(TrainSettings(model), 64)


def test_a_model_that_fails_to_load_leaves_no_run_folder(dataset):
    settings = replace(SETTINGS, model=TINY_MODEL | {"model_type": "unknown"})
    with pytest.raises(InputError, match="can't be loaded"):
        train(dataset, settings)
    assert not Run.of(dataset, settings).path.exists()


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
    _, best_step = min((metrics.validation_loss, metrics.step) for metrics in run.metrics() if metrics.validation_loss)
    assert [path.name for path in sorted(run.checkpoints.iterdir())] == [
        f"step-{step:08}" for step in (best_step, 57, 60)
    ]
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([metrics.loss for metrics in run.metrics()])


def test_a_missing_device_a_wrong_objective_and_running_out_of_memory_are_explained(dataset, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match='"cuda" is not on this machine'):
        train(dataset, replace(SETTINGS, device="cuda"))
    with pytest.raises(InputError, match=r"pretrain is not for this kind of data. Use sft"):
        train(dataset, replace(SETTINGS, objective="pretrain"))
    monkeypatch.setattr(Trainer, "train_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"out of memory. Lower `train.micro_batch_tokens`"):
        train(dataset, SETTINGS)


@pytest.mark.slow
def test_a_machine_with_only_the_training_libraries_trains_and_scores(dataset):
    flags = ["--model", json.dumps(TINY_MODEL), "--steps", "2", "--evaluate-max-new-tokens", "4"]
    flags += ["--objective", "grpo", "--grpo", '{"max_new_tokens": 4}']
    flags += ["--sft-first", '{"steps": 1}', "--turns", "2", "--sdpo", "{}"]
    command = [sys.executable, "-c", RUN_WITHOUT_BUILD_LIBRARIES, dataset.folder, *flags]
    result = json.loads(subprocess.check_output(command))
    assert (result["steps_done"], result["evaluation"]["after"]["audited"]["questions"]) == (2, 1)


@pytest.mark.slow
def test_a_repeated_flag_keeps_its_last_value_with_a_warning(dataset):
    flags = ["--model", json.dumps(TINY_MODEL), "--no-evaluate", "--steps", "3", "--steps", "1"]
    command = [sys.executable, "-m", "goldline.training", dataset.folder, *flags]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(process.stdout)["steps_done"] == 1
    assert process.stderr.count("is given more than once") == 1
    assert "Warning: --steps is given more than once" in process.stderr


def test_on_step_receives_each_steps_metrics_with_the_validation_loss(datasets):
    reported = []
    run = train(datasets["pretrain"], SETTINGS, on_step=reported.append)
    assert reported == run.metrics()
    assert [metrics.step for metrics in reported if metrics.validation_loss is not None] == [2, 4, 6, 8, 9]


def test_on_step_also_receives_the_steps_of_the_sft_first_stage(dataset):
    stages = {"objective": "grpo", "steps": 1, "grpo": {"max_new_tokens": 2}, "sft_first": {"steps": 2}}
    reported = []
    train(dataset, TrainSettings.from_fields({"model": TINY_MODEL, "device": "cpu", **stages}), on_step=reported.append)
    assert [(metrics.step, "reward" in metrics.objective) for metrics in reported] == [
        (1, False),
        (2, False),
        (1, True),
    ]


@pytest.mark.parametrize("spec", OBJECTIVES.values(), ids=OBJECTIVES)
def test_the_code_that_each_registered_objective_names_exists(spec):
    assert hasattr(pkgutil.resolve_name(spec.implementation), "batches")
    assert spec.before_save is None or callable(pkgutil.resolve_name(spec.before_save))


def test_help_describes_each_setting_without_importing_torch():
    script = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('goldline.training', run_name='__main__')"
    )
    help_text = " ".join(subprocess.check_output([sys.executable, "-c", script, "--help"], text=True).split())
    assert "--steps STEPS The number of optimizer steps." in help_text
    assert "--evaluate-batch-size EVALUATE_BATCH_SIZE The number of answers generated at once." in help_text
