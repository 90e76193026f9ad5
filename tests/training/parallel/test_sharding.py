"""FSDP gives the results of one plain process."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.multiprocessing.reductions import StorageWeakRef

from benchmarks.synthetic import write_synthetic_dataset
from goldline.schemas.objectives import GrpoSettings, SftFirstSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings
from goldline.training import devices, preparation
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from goldline.training.parallel import strategy
from tests.training.parallel.runs import MODEL, PLAIN, assert_close, sharded, take_result
from tests.training.runs import save_random_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fork_workers")]


@pytest.mark.parametrize(
    ("objective", "changes"),
    [
        ("pretrain", {"activation_checkpointing": True}),
        ("sft", {"model": MODEL | {"tie_word_embeddings": False}, "micro_batch_tokens": None}),
        ("dpo", {}),
    ],
)
def test_two_sharded_processes_match_one(objective, changes, tmp_path):
    """The third step of seven rows has one, so a process is idle."""
    dataset = write_synthetic_dataset(tmp_path / "data", objective, 16, 7)
    settings = replace(PLAIN, objective=objective, **changes)
    expected = take_result(train(dataset, settings))
    assert min(step["gradient_norm"] for step in expected.metrics) > settings.gradient_clip
    assert expected.metrics[-1]["validation_loss"]

    run = train(dataset, sharded(settings))
    assert json.loads((run.model / "config.json").read_text())["architectures"] == ["LlamaForCausalLM"]
    shards = [load_file(path) for path in sorted((run.checkpoints / "step-00000004").glob("weights*"))]
    assert [len(shard["model.layers.0.mlp.up_proj.weight"]) for shard in shards] == [17, 16]
    assert_close(take_result(run), expected)


def test_sharded_grpo_samples_the_same_rollouts_and_matches_one_process(tmp_path):
    """The ranks generate for unequal numbers of steps, and in the last step one has no question."""
    dataset = write_synthetic_dataset(tmp_path / "data", "grpo", 64, 7)
    grpo = GrpoSettings(group_size=4, max_new_tokens=12, updates=2, kl=0.1)
    settings = replace(PLAIN, objective="grpo", steps=3, learning_rate=1e-4, micro_batch_tokens=64, grpo=grpo)
    settings = replace(settings, gradient_clip=1.0, sft_first=SftFirstSettings(50, 2, 0.01), checkpoint_every=99)
    run = train(dataset, settings)
    expected_rollouts = run.rollouts_path.read_text()
    expected = take_result(run)
    assert any(step["no_signal"] < 1 for step in expected.metrics)
    assert expected.metrics[-1]["kl"] > 0

    assert train(dataset, sharded(settings)).rollouts_path.read_text() == expected_rollouts
    assert_close(take_result(run), expected)


def test_sharded_lora_saves_the_same_adapters_and_merged_model(tmp_path):
    """An adapter of rank 1 has a matrix with one row, so the second process's shard of it is empty."""
    dataset = write_synthetic_dataset(tmp_path / "data", "dpo", 16, 7)
    save_random_model(dataset, tmp_path / "base", **MODEL)
    settings = replace(PLAIN, model=str(tmp_path / "base"), objective="dpo", lora=LoraSettings(1))
    settings = replace(settings, activation_checkpointing=True)
    run = train(dataset, settings)
    expected_adapters = load_file(run.path / "adapter/adapter_model.safetensors")
    expected = take_result(run)

    train(dataset, sharded(settings))
    adapters = load_file(run.path / "adapter/adapter_model.safetensors")
    torch.testing.assert_close(adapters, expected_adapters, atol=2e-5, rtol=1e-4)
    assert_close(take_result(run), expected)


def imitate_bfloat16(rank):
    devices.supports_bfloat16 = lambda device: True
    autocast = torch.autocast
    torch.autocast = lambda device_type, *arguments, **options: autocast("cpu", *arguments, **options)


def test_weights_gathered_in_bfloat16_are_trained_and_saved_in_float32(fork_workers, tmp_path):
    dataset = write_synthetic_dataset(tmp_path / "data", "dpo", 16, 7)
    settings = replace(PLAIN, objective="dpo", steps=2)
    expected = take_result(train(dataset, settings))
    fork_workers(imitate_bfloat16)
    actual = take_result(train(dataset, sharded(settings)))

    assert actual.metrics[0]["margin"] == 0, "the reference rounds as the model does"
    assert 1e-5 < abs(actual.metrics[0]["gradient_norm"] / expected.metrics[0]["gradient_norm"] - 1) < 0.02
    embeddings = actual.weights["model.embed_tokens.weight"]
    assert embeddings.dtype == torch.float32
    assert not embeddings.equal(embeddings.bfloat16().float())


def require_rank_0_to_shard_first(folder, rank):
    """Make rank 1 fail unless rank 0 has freed its whole weights before rank 1 starts to load the model."""
    load, place = preparation.load_starting_model, strategy.place_model

    def check_and_load(*arguments):
        assert rank == 0 or (folder / "freed").exists()
        return load(*arguments)

    def place_and_check(model, *arguments):
        storages = [StorageWeakRef(weight.untyped_storage()) for weight in model.parameters()]
        place(model, *arguments)
        if all(storage.expired() for storage in storages):
            (folder / "freed").touch()

    preparation.load_starting_model, strategy.place_model = check_and_load, place_and_check


def test_a_machine_holds_one_whole_model_at_a_time_and_the_result_is_scored(fork_workers, datasets, tmp_path):
    dataset = datasets["pretrain"]
    save_random_model(dataset, tmp_path / "base", **MODEL)
    fork_workers(partial(require_rank_0_to_shard_first, tmp_path))
    run = train(dataset, sharded(replace(PLAIN, model=str(tmp_path / "base"))))
    scores = evaluate(run, EvaluateSettings(prompts=1, prompt_tokens=4, continuation_tokens=2))
    assert scores.after.loss < scores.before.loss
