"""Micro-batches are sized for the model, and halving them after running out of memory changes no gradient."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.gpu.imitation import imitate_gpu
from goldline import InputError
from goldline.progress import SILENT
from goldline.schemas.objectives import GrpoSettings, SdpoSettings
from goldline.schemas.train import TrainSettings
from goldline.tokenizing.windows import Window
from goldline.training import devices, steps
from goldline.training.distributed import Distributed
from goldline.training.fast_paths import out_of_memory, splitting
from goldline.training.fast_paths.sizing import size_micro_batches
from goldline.training.loop import make_objective, train
from goldline.training.models.loading import load_starting_model
from goldline.training.objectives import grpo_loss
from goldline.training.objectives.next_token import NextTokenLoss
from goldline.training.objectives.protocol import Batch
from tests.training.fast_paths.models import make_model
from tests.training.parallel import runs

OPEN_UNTIL_EXIT = ExitStack()
CPU = Distributed(torch.device("cpu"))
SETTINGS = TrainSettings(runs.MODEL | {"initializer_range": 0.2}, batch_size=12, micro_batch_tokens=10**5)
PARALLEL = replace(runs.PLAIN, batch_size=8, micro_batch_tokens=10**5)


def allocate_too_much(*arguments):
    torch.empty(2**60, dtype=torch.uint8)


def fail_in_backward(model, max_tokens):
    """Make a larger pass run out of memory late in its backward pass, when most weights have their gradients."""

    def watch(module, arguments, output):
        if arguments[0].numel() > max_tokens and output.requires_grad:
            output.register_hook(allocate_too_much)

    return model.get_input_embeddings().register_forward_hook(watch)


def make_grpo_batch():
    """Return groups with made-up rewards, since a random model's rollouts would earn none."""
    rng, sequences = np.random.default_rng(0), []
    for length in (20, 24, 26, 28, 30):
        prompt = rng.integers(4, 200, length).tolist()
        windows = [Window(prompt + rng.integers(4, 200, 9).tolist(), [(length, length + 9)], []) for _ in range(3)]
        sequences += grpo_loss.pack_group(windows, [1, 0, 0], GrpoSettings(), 15, 100)
    (arrays,) = grpo_loss.make_micro_batches(sequences, 10**5, CPU.device)
    old_log_probs = rng.normal(-6, 0.3, len(arrays["targets"])).astype(np.float32)
    return Batch([{**arrays, "old_log_probs": old_log_probs, "token_weight": np.array(0.1, np.float32)}], 1, 1)


@pytest.mark.parametrize("objective", ["pretrain", "sft", "dpo", "grpo", "sdpo", "decide"])
def test_a_step_that_runs_out_of_memory_gets_the_same_metrics_and_gradient(make_dataset, progress, objective):
    dataset = make_dataset(objective)
    sdpo = SdpoSettings(hints={"default": "Add one."}) if objective == "sdpo" else None
    settings = replace(SETTINGS, objective=objective, sdpo=sdpo)
    settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
    model = load_starting_model(settings, dataset).model
    built = make_objective(model, dataset, settings, CPU, SILENT)
    batch = steps.to_tensors(make_grpo_batch() if objective == "grpo" else next(built.batches(0)), CPU.device)
    with torch.no_grad():  # The model then differs from its reference, so that dpo's pairs have margins.
        model.get_input_embeddings().weight.mul_(1.1)
    accumulator = out_of_memory.Accumulator(CPU, progress)

    def run():
        model.zero_grad()
        metrics = accumulator.accumulate(built.loss_module.eval(), batch)
        return metrics, torch.cat([weight.grad.flatten() for weight in model.parameters()])

    expected = run()
    fail_in_backward(model, max(map(splitting.count_tokens, batch.batch.micro_batches)) * 0.45)
    torch.testing.assert_close(run(), expected, atol=1e-5, rtol=1e-4)
    assert "ran out of memory, so micro-batches now have at most" in progress.warnings[0]

    progress.warnings.clear()
    run()
    assert progress.warnings == []


def test_a_packed_row_is_cut_between_examples_and_a_single_example_that_does_not_fit_is_an_error(progress):
    model, ids = make_model("llama"), np.arange(10)[None]
    arrays = {"inputs": ids, "positions": np.array([[0, 1, 2, 3, 0, 1, 0, 1, 2, 0]])}
    arrays |= {"target_indices": np.array([2, 3, 5, 8]), "targets": np.array([12, 13, 15, 18])}
    parts = splitting.split_to_fit([arrays], 3)
    assert [[part[name].tolist() for name in ("inputs", "target_indices", "targets")] for part in parts] == [
        [[[0, 1, 2, 3]], [2, 3], [12, 13]],
        [[[4, 5]], [1], [15]],
        [[[6, 7, 8]], [2], [18]],
    ]
    loss_module, batch = NextTokenLoss(model), steps.to_tensors(Batch([arrays], 4, 10), CPU.device)
    fail_in_backward(model, 3)
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        out_of_memory.Accumulator(CPU, progress).accumulate(loss_module, batch)


def fail_on_rank_1_at_step_2(rank):
    if rank == 1:
        runs.before_step(2, lambda trainer: fail_in_backward(trainer.model, 64))


def test_one_ddp_rank_recovers_alone_and_fsdp_says_what_to_set(make_dataset, fork_workers):
    dataset = make_dataset("pretrain")
    expected = runs.take_result(train(dataset, PARALLEL))
    fork_workers(fail_on_rank_1_at_step_2)
    runs.assert_close(runs.take_result(train(dataset, replace(PARALLEL, processes=2))), expected)
    with pytest.raises(InputError, match=r"Rank 1 ran out of memory.*`train.micro_batch_tokens` to 128"):
        train(dataset, runs.sharded(PARALLEL))


def enter_imitation(rank):
    OPEN_UNTIL_EXIT.enter_context(imitate_gpu())


def test_a_sharded_model_uses_variable_length_attention(make_dataset, fork_workers, progress):
    dataset, settings = make_dataset("sft"), replace(PARALLEL, model=SETTINGS.model, steps=1, compile=False)
    expected = runs.take_result(train(dataset, settings)).metrics[0]
    fork_workers(enter_imitation)
    actual = runs.take_result(train(dataset, runs.sharded(settings), progress)).metrics[0]
    assert (actual, progress.warnings) == (pytest.approx(expected, rel=0.02), [])
    assert actual != expected


def test_the_default_micro_batch_shrinks_as_the_model_grows(make_dataset, monkeypatch):
    monkeypatch.setattr(devices, "get_gpu_memory", lambda device: 80 * 10**9)
    monkeypatch.setattr(devices, "supports_bfloat16", lambda device: True)
    dataset, settings = make_dataset("sft"), TrainSettings("unused", objective="sft")

    def size(width, layers, settings=settings):
        sizes = {"hidden_size": width, "intermediate_size": 6 * width, "num_hidden_layers": layers}
        with torch.device("meta"):
            model = make_model("qwen2", "meta", **sizes, num_attention_heads=width // 128, head_dim=128)
        return size_micro_batches(model, dataset, settings, CPU, SILENT).micro_batch_tokens

    assert size(256, 4) == 32_768 > size(1536, 28) > size(2048, 36) >= 2048
    assert size(256, 4, replace(settings, micro_batch_tokens=5)) == 5
