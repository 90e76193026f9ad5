"""Each model family is trained, saved and reloaded, with transformers as the reference at every stage."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from benchmarks.gpu.imitation import imitate_gpu
from goldline import InputError
from goldline.progress import LogProgress
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.training import devices, loop
from goldline.training.generation import Generator, Request
from goldline.training.models import lora
from goldline.training.models.loading import load_starting_model
from tests.training.models.conftest import REPLIES
from tests.training.models.families import FAMILIES, LLAMA, PACKED_FAMILIES, VISION, save_family
from tests.training.runs import first_step

INPUT_IDS = torch.arange(5, 25)[None]


def make_settings(folder, **changes):
    return TrainSettings(str(folder), steps=2, batch_size=4, learning_rate=0.01, device="cpu", **changes)


def compute_reference_loss(model, dataset):
    """Return transformers' own loss on all train rows, each in a sequence of its own."""
    examples = dataset.examples("train")
    rows = [examples[index] for index in range(len(examples))]

    def pad(sequences, value):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in sequences], True, value).long()

    # A row's last token is only a target. The mask keeps it out of the router's loss, as it is in training.
    mask = pad([[1] * (len(row.ids) - 1) + [0] for row in rows], 0)
    labels = pad([row.labels() for row in rows], -100)
    return model(input_ids=pad([row.ids for row in rows], 0), attention_mask=mask, labels=labels, use_cache=False).loss


def train_and_keep_model(dataset, settings, monkeypatch):
    """Train, and return the run together with the model object that was trained."""
    models = []
    make_objective = loop.make_objective
    monkeypatch.setattr(
        loop, "make_objective", lambda model, *rest: models.append(model) or make_objective(model, *rest)
    )
    return loop.train(dataset, settings), models[0].eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_transformers_loss_and_reloads_with_the_same_ids_and_logits(
    chats, tmp_path, monkeypatch, family
):
    original = save_family(family, chats, tmp_path / "start")
    settings = make_settings(tmp_path / "start")
    expected_loss = compute_reference_loss(original, chats)
    expected_loss.backward()

    # `first_step` also fails if a trainable weight gets no gradient, which would stop DDP.
    model = load_starting_model(settings, chats).model
    step = first_step(model, chats, settings)
    assert any("positions" in micro_batch for micro_batch in step.batch.micro_batches) == (family in PACKED_FAMILIES)
    expected_gradient = torch.cat(
        [weight.grad.flatten() for weight in original.parameters() if weight.grad is not None]
    )
    assert (step.gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm()

    run, trained = train_and_keep_model(chats, settings, monkeypatch)
    assert run.metrics()[0].loss == pytest.approx(expected_loss.item(), rel=1e-5)

    reloaded, report = AutoModelForCausalLM.from_pretrained(run.model, output_loading_info=True)
    assert type(reloaded) is type(original)
    assert not any(report.values())
    assert compute_reference_loss(reloaded, chats) < expected_loss
    torch.testing.assert_close(reloaded(INPUT_IDS).logits, trained(INPUT_IDS).logits)
    assert AutoTokenizer.from_pretrained(run.model)(REPLIES).input_ids == [
        chats.tokenizer().encode(reply).ids for reply in REPLIES
    ]

    prompts = [[5, 6, 7], list(range(10, 22))]
    completions = Generator(chats.tokenizer(), [], 3).generate(trained, [Request(prompt) for prompt in prompts], 2)
    for prompt, completion in zip(prompts, completions, strict=True):
        assert reloaded(torch.tensor([prompt + completion[:-1]])).logits[0, -3:].argmax(-1).tolist() == completion


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_and_generates_on_an_imitated_gpu(chats, tmp_path, monkeypatch, family):
    expected_loss = compute_reference_loss(save_family(family, chats, tmp_path / "start"), chats)
    monkeypatch.setattr(devices, "get_gpu_memory", lambda device: 10**9)
    with imitate_gpu():
        run, trained = train_and_keep_model(chats, make_settings(tmp_path / "start", compile=False), monkeypatch)
        requests = [Request([5, 6, 7]), Request(range(10, 22))]
        completions = Generator(chats.tokenizer(), [], 3).generate(trained, requests, 2)
    assert run.metrics()[0].loss == pytest.approx(expected_loss.item(), rel=0.01)
    for request, completion in zip(requests, completions, strict=True):
        # In bfloat16, a token that is nearly the likeliest can win.
        logits = trained(torch.tensor([[*request.prompt, *completion[:-1]]]), use_cache=False).logits[0, -3:]
        assert (logits.amax(-1) - logits[range(3), completion]).max() < 0.1 * logits.std()


@pytest.mark.parametrize("family", ["mamba", "falcon_h1", "gemma3", "granitemoehybrid", "phimoe"])
def test_every_default_adapter_is_trained_and_merged(chats, tmp_path, monkeypatch, family):
    original = save_family(family, chats, tmp_path / "start")
    run, trained = train_and_keep_model(chats, make_settings(tmp_path / "start", lora=LoraSettings(2)), monkeypatch)
    adapters = load_file(run.path / "adapter/adapter_model.safetensors")
    assert [name for name, weight in adapters.items() if not weight.any()] == []
    logits = AutoModelForCausalLM.from_pretrained(run.model)(INPUT_IDS).logits
    torch.testing.assert_close(logits, trained(INPUT_IDS).logits, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(logits, original(INPUT_IDS).logits, atol=1e-3)


def test_a_target_that_mambas_kernels_would_skip_is_refused(chats, tmp_path):
    with pytest.raises(InputError, match=r'never run an adapter on "out_proj". Choose from: in_proj\.'):
        lora.add_adapters(save_family("mamba", chats, tmp_path), LoraSettings(targets=("out_proj",)), seed=0)


def test_gemma_3_keeps_its_vision_tower_and_processor_and_takes_overrides_of_its_language_model(chats, tmp_path):
    original = save_family("gemma3", chats, tmp_path / "start")
    (tmp_path / "start/preprocessor_config.json").write_text('{"size": 8}')
    run = loop.train(chats, make_settings(tmp_path / "start", overrides={"sliding_window": 4}))
    model = AutoModelForCausalLM.from_pretrained(run.model)
    assert (model.config.text_config.sliding_window, model.config.text_config.hidden_size) == (4, 32)
    torch.testing.assert_close(
        model.model.vision_tower.state_dict(), original.model.vision_tower.state_dict(), atol=0, rtol=0
    )
    assert (run.model / "preprocessor_config.json").read_text() == '{"size": 8}'


def test_llama_4_is_loaded_as_its_language_model_with_a_warning(chats, tmp_path):
    text_config = LLAMA | {"vocab_size": 400, "num_local_experts": 2, "intermediate_size_mlp": 32}
    vision_config = VISION | dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 32)
    config = AutoConfig.for_model("llama4", text_config=text_config, vision_config=vision_config)
    original, messages = AutoModelForImageTextToText.from_config(config).eval(), []
    original.save_pretrained(tmp_path / "start")
    model = load_starting_model(make_settings(tmp_path / "start"), chats, progress=LogProgress(messages.append)).model
    assert "loads only the language model" in messages[0]
    torch.testing.assert_close(model(INPUT_IDS).logits, original(INPUT_IDS).logits)


def test_gpt_neos_window_rules_out_packing_even_if_it_is_longer_than_the_probe(chats, tmp_path):
    model = save_family("gpt_neo", chats, tmp_path / "start", window_size=100)
    assert "positions" not in first_step(model, chats, make_settings(tmp_path / "start")).batch.micro_batches[0]


def test_experts_multiply_in_bfloat16_under_autocast_and_get_float32_gradients(chats, tmp_path):
    original = save_family("mixtral", chats, tmp_path / "start")
    experts = load_starting_model(make_settings(tmp_path / "start"), chats).model.model.layers[0].mlp.experts
    arguments = torch.randn(8, 32), torch.tensor([[0, 1], [2, 3]] * 4), torch.full((8, 2), 0.5)
    product_dtypes = []
    experts.act_fn.register_forward_pre_hook(lambda module, inputs: product_dtypes.append(inputs[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        output = experts(*arguments)
    output.float().square().sum().backward()
    assert set(product_dtypes) == {torch.bfloat16}

    reference = original.model.layers[0].mlp.experts
    reference(*arguments).square().sum().backward()
    assert (experts.down_proj.grad - reference.down_proj.grad).norm() < 0.03 * reference.down_proj.grad.norm()


def test_the_router_loss_is_off_where_transformers_has_it_off_and_nf4_says_that_it_cannot_help(chats, tmp_path):
    original = save_family("mixtral", chats, tmp_path / "start", output_router_logits=False)
    settings, messages = make_settings(tmp_path / "start"), []
    step = first_step(load_starting_model(settings, chats).model, chats, settings)
    assert step.loss == pytest.approx(compute_reference_loss(original, chats).item(), rel=1e-5)

    load_starting_model(replace(settings, lora=LoraSettings(nf4=True)), chats, progress=LogProgress(messages.append))
    attention_share = 2 * 2 * (32 * 32 + 32 * 16) / original.num_parameters()
    assert f"quantizes only {attention_share:.0%} of this model's weights" in messages[0]
    assert "`train.overrides.output_router_logits`" in messages[1]
