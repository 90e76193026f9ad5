"""Variable-length attention and the compiled loss, compared with plain float32 code."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from goldline.schemas.objectives import GrpoSettings
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.tokenizing.windows import Window
from goldline.training.fast_paths import varlen
from goldline.training.models import lora
from goldline.training.objectives import grpo_loss, next_token
from tests.training.fast_paths.models import make_model, relative_error
from tests.training.runs import first_step

SETTINGS = TrainSettings("unused", batch_size=6, micro_batch_tokens=128, compile=False)


def compute_plain_gradient(model, dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(varlen.devices, "supports_bfloat16", lambda device: False)
        return first_step(model, dataset, replace(SETTINGS, pack=False)).gradient


def test_segments_of_shared_prompts_repeat_the_prompts_keys_and_leave_padding_apart():
    positions = torch.tensor([[0, 1, 2, 3, 2], [0, 1, 1, 0, 0]])
    segments = varlen.find_segments(positions, torch.tensor([[0, 0, 1, 1, 2], [0, 1, 2, 0, 0]]))
    assert segments.query_offsets.tolist() == [0, 2, 4, 5, 6, 7, 8, 10]
    assert segments.key_offsets.tolist() == [0, 2, 6, 9, 10, 12, 14, 16]
    assert segments.key_indices.tolist() == [0, 1, 0, 1, 2, 3, 0, 1, 4, 5, 5, 6, 5, 7, 8, 9]
    assert (segments.max_queries, segments.max_keys) == (2, 4)


@pytest.mark.parametrize(
    ("family", "option"),
    [("llama", "checkpointing"), ("llama", "lora"), ("llama", "compile"), ("gpt2", None), ("cohere", None)],
)
def test_packed_sft_has_no_padding_and_the_gradient_of_unpacked_float32(gpu, make_dataset, monkeypatch, family, option):
    dataset, model = make_dataset("sft"), make_model(family, gpu)
    if option == "checkpointing":
        model.gradient_checkpointing_enable({"use_reentrant": False})
        monkeypatch.setattr(next_token.NextTokenLoss, "eval", next_token.NextTokenLoss.train)
    if option == "lora":
        lora.add_adapters(model, LoraSettings(), seed=0)
    expected = compute_plain_gradient(model, dataset, monkeypatch)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", forbid_long_masks)
    step = first_step(model, dataset, replace(SETTINGS, compile=option == "compile"))
    assert relative_error(step.gradient, expected) < 0.05
    shapes = [micro_batch["inputs"].shape for micro_batch in step.batch.micro_batches]
    assert [rows for rows, _ in shapes] == [1, 1]
    assert sum(width for _, width in shapes) == step.batch.token_count - SETTINGS.batch_size


def forbid_long_masks(query, key, value, attn_mask=None, **options):
    assert attn_mask is None or attn_mask.shape[-1] <= 8
    return torch._C._nn.scaled_dot_product_attention(query, key, value, attn_mask, **options)


def test_rollouts_that_share_a_prompt_get_the_log_probs_and_gradient_that_each_has_alone(gpu, progress):
    model, reference = make_model("qwen3", gpu), make_model("qwen3")
    assert varlen.enable(model, progress)
    groups = [([5, 6, 7, 8], [[9, 10, 11], [12], [13, 14, 15, 16]]), ([20, 21], [[22, 23], [24, 25, 26]])]
    sequences, expected = [], []
    for prompt, replies in groups:
        windows = [Window(prompt + reply, [(len(prompt), len(prompt + reply))], []) for reply in replies]
        sequences += grpo_loss.pack_group(windows, [1, 0, 0][: len(replies)], GrpoSettings(), 5, 100)
        for reply in replies:
            log_probs = reference(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].log_softmax(1)
            expected.append(log_probs[range(len(reply)), reply])
    (arrays,) = grpo_loss.make_micro_batches(sequences, 100, gpu)
    actual = grpo_loss.compute_log_probs(model, {name: torch.tensor(arrays[name], device=gpu) for name in arrays}, 1.0)
    torch.testing.assert_close(actual.cpu(), torch.cat(expected), atol=0.05, rtol=0)
    gradients = [
        torch.cat([gradient.flatten() for gradient in torch.autograd.grad(values.sum(), list(owner.parameters()))])
        for values, owner in ((actual, model), (torch.cat(expected), reference))
    ]
    assert relative_error(*gradients) < 0.05


@pytest.mark.parametrize(
    ("changes", "reason"), [({"attention_dropout": 0.1}, "no attention dropout"), ({"head_dim": 264}, "256")]
)
def test_a_model_that_the_kernel_does_not_suit_keeps_its_mask_and_is_told_why(gpu, progress, changes, reason):
    model = make_model("llama", gpu, **changes)
    assert not varlen.enable(model, progress)
    assert reason in progress.warnings[0]
    assert "segments" not in varlen.make_packed_inputs(model, torch.tensor([[0, 1, 0]]))


def test_a_kernel_that_is_not_causal_is_caught(gpu, progress, monkeypatch):
    monkeypatch.setattr(varlen, "_CAUSAL_WINDOW", (-1, -1))
    assert not varlen.enable(make_model("llama", gpu), progress)
    assert "its outputs were off by" in progress.warnings[0]


def test_torchs_own_operator_accepts_the_arguments_on_fake_cuda_tensors():
    with FakeTensorMode():
        query, key = torch.empty(2, 4, 5, 16, device="cuda"), torch.empty(2, 2, 5, 16, device="cuda")
        offsets = torch.empty(4, dtype=torch.int32, device="cuda")
        output = varlen.attend(query, key, key, varlen.Segments(offsets, offsets, 5, 5, None))
    assert (output.shape, output.dtype, output.device.type) == ((2, 5, 4, 16), torch.bfloat16, "cuda")


def test_the_loss_is_compiled_once_for_every_number_of_targets(gpu, make_dataset, monkeypatch):
    dataset, model, graphs = make_dataset("sft"), make_model("llama", gpu), []
    expected = compute_plain_gradient(model, dataset, monkeypatch)
    compile_function = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda loss: compile_function(loss, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    assert relative_error(first_step(model, dataset, replace(SETTINGS, compile=None)).gradient, expected) < 0.05
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("compiled_loss", "reason"),
    [
        (lambda logits, targets, size: (logits.sum(), logits), "the losses were off by"),
        (lambda *arguments: __import__("no_compiler"), "No module named 'no_compiler'"),
    ],
)
def test_a_compiled_loss_that_is_wrong_or_fails_is_not_used(gpu, progress, monkeypatch, compiled_loss, reason):
    monkeypatch.setattr(torch, "compile", lambda function: compiled_loss)
    model, ids = make_model("llama", gpu), torch.arange(9, device=gpu)[None]
    loss = next_token.NextTokenLoss(model, None, static_shapes=True, progress=progress)(ids[:, :-1], ids[:, 1:])["loss"]
    assert reason in progress.warnings[0]
    assert loss.item() / 8 == pytest.approx(model(ids, labels=ids).loss.item(), rel=0.01)
