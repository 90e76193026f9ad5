"""Each decoder gives the logits of a plain forward pass, and a model gets the fastest one that does."""

import numpy as np
import pytest
import torch

from benchmarks.gpu.imitation import record_operations
from goldline.progress import LogProgress
from goldline.training import devices
from goldline.training.decoding import static
from goldline.training.decoding.choice import choose_decoder
from goldline.training.decoding.decoders import DynamicDecoder, UncachedDecoder
from goldline.training.decoding.static import GraphDecoder, StaticDecoder
from goldline.training.generation import Generator, Request
from tests.training.fast_paths.models import make_model, relative_error

PROMPTS = [[5, 6, 7]] * 3 + [list(range(10, 22)), [30], [30]]


def sample(model, progress, generator=None):
    requests = [Request(prompt, np.random.default_rng(seed)) for seed, prompt in enumerate(PROMPTS)]
    return (generator or Generator(None, range(60), 8)).generate(model, requests, 6, progress)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_replayed_steps_sample_what_the_models_own_cache_does_up_to_the_last_position(family, progress, monkeypatch):
    model, row_counts = make_model(family, max_position_embeddings=14), []
    expected = sample(model, progress)

    def record(step):
        row_counts.append(len(step()))
        return record_operations(step)

    monkeypatch.setattr("goldline.training.generation.choose_decoder", lambda *arguments: GraphDecoder)
    monkeypatch.setattr(static, "record_graph", record)
    monkeypatch.setattr(StaticDecoder, "min_rows", 1)
    assert sample(model, progress) == expected
    assert row_counts[-1] <= row_counts[0] / 2


@torch.no_grad()
def test_on_a_gpu_the_cache_is_bfloat16_and_the_logits_follow_the_float32_weights_as_they_change(gpu, progress):
    model, reference = make_model("qwen3", gpu), make_model("qwen3")
    assert (choose_decoder(model, 100, progress), progress.warnings) == (GraphDecoder, [])
    for _ in range(2):
        sequences = PROMPTS * 6
        with devices.mixed_precision(gpu):
            decoder = GraphDecoder(model, sequences, 5)
            decoder.prefill()
            for count in (36, 30, 18, 3):
                kept = list(range(len(sequences)))[-count:]
                sequences = [[*sequences[row], 40 + row] for row in kept]
                logits = decoder.step(kept, [ids[-1] for ids in sequences])
        expected = torch.stack([reference(torch.tensor([ids])).logits[0, -1] for ids in sequences])
        assert relative_error(logits, expected) < 0.03
        assert {(len(layer.keys), layer.keys.dtype) for layer in decoder._cache.layers} == {(3, torch.bfloat16)}
        for owner in (model, reference):
            owner.lm_head.weight.neg_()


@pytest.mark.parametrize(
    ("family", "changes", "decoder_class", "message"),
    [
        ("mistral", {}, DynamicDecoder, "sliding window"),
        ("lfm2", {}, DynamicDecoder, "The static KV cache can't be used"),
        ("bloom", {}, DynamicDecoder, "an attention function of its own"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, StaticDecoder, "synchronizing"),
    ],
)
def test_a_model_that_a_fast_decoder_does_not_suit_is_told_so_once(gpu, family, changes, decoder_class, message):
    model, messages = make_model(family, gpu, **changes), []
    assert [choose_decoder(model, 100, LogProgress(messages.append)) for _ in range(2)] == [decoder_class] * 2
    assert len(messages) == 1
    assert message in messages[0]


@pytest.mark.parametrize("family", ["recurrent_gemma", "rwkv", "openai-gpt"])
def test_a_model_without_a_usable_cache_generates_from_whole_sequences(family, progress):
    model = make_model(family)
    completions = Generator(None, [], 3).generate(model, [Request(prompt) for prompt in PROMPTS[2:5]], 3, progress)
    for prompt, completion in zip(PROMPTS[2:5], completions, strict=True):
        logits = model(torch.tensor([prompt + completion[:-1]]), use_cache=False).logits
        assert logits[0, -3:].argmax(-1).tolist() == completion
    assert "The model's cache can't be used" in progress.warnings[0]


def test_a_model_that_ignores_the_padding_mask_is_caught(progress):
    model = make_model("llama")
    model.register_forward_pre_hook(lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True)
    assert choose_decoder(model, 100, progress) is UncachedDecoder
    assert "the logits were off by" in progress.warnings[0]


def test_running_out_of_memory_halves_the_batch_and_changes_no_sample(progress):
    model, generator = make_model("llama"), Generator(None, range(60), 8)
    expected = sample(model, progress)

    def fail_on_a_wide_step(module, arguments):
        if arguments[0].shape[1] == 1 and len(arguments[0]) > 3:
            torch.empty(2**60, dtype=torch.uint8)

    model.get_input_embeddings().register_forward_pre_hook(fail_on_a_wide_step)
    assert sample(model, progress, generator) == expected
    assert progress.warnings == ["Generation ran out of memory, and goes on in batches of 3."]
