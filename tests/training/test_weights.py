"""Loading weights from folders and from safetensors, GGUF and APR files, checked against the original model."""

import json
import struct
from dataclasses import replace

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from goldline import InputError
from goldline.progress import LogProgress
from goldline.training.loop import train
from goldline.training.models.pretrained import ModelSource, load_pretrained
from tests.training.runs import SETTINGS, save_random_model

INPUT_IDS = torch.arange(5, 25)[None]
ARCHITECTURE = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "rope_theta": 50.0,
    "rms_norm_eps": 1e-3,
}
APR_FIELDS = {
    "architecture": "llama",
    "hidden_dim": "32",
    "num_layers": 2,
    "num_heads": 4,
    "num_kv_heads": 2,
    "ffn_dim": 64,
}


@pytest.fixture
def original(dataset, tmp_path):
    return save_random_model(dataset, tmp_path / "original", **ARCHITECTURE)


@pytest.fixture
def tensors(original, tmp_path):
    return load_file(tmp_path / "original/model.safetensors")


def load_logits(path, **options):
    """Load the model at `path`, and return its logits for a fixed input."""
    return load_pretrained(ModelSource(str(path), **options)).model(INPUT_IDS).logits


def with_gguf_names(tensors, architecture=gguf.MODEL_ARCH.LLAMA):
    names = gguf.get_tensor_name_map(architecture, 2)
    return {names.get_name(name, (".weight", ".bias")): tensor for name, tensor in tensors.items()}


def write_gguf(path, tensors, architecture="llama", quantized=False, tokens=None):
    """Write the tensors as llama.cpp would, with the `gguf` package's own writer."""
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in {
        "embedding_length": 32,
        "block_count": 2,
        "feed_forward_length": 64,
        "head_count": 4,
        "head_count_kv": 2,
        "context_length": 2048,
        "rope_freq_base": 50.0,
        "layer_norm_rms_eps": 1e-3,
    }.items():
        getattr(writer, f"add_{name}")(value)
    if tokens:
        writer.add_token_list(tokens)
    for name, tensor in with_gguf_names(tensors).items():
        if architecture == "llama" and ("attn_q" in name or "attn_k" in name):
            # In each head of eight, llama.cpp has row 0 beside row 4, row 1 beside row 5, and so on.
            tensor = tensor[[head + row for head in range(0, len(tensor), 8) for row in (0, 4, 1, 5, 2, 6, 3, 7)]]
        tensor_type = (
            gguf.GGMLQuantizationType.Q8_0 if quantized and tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        )
        writer.add_tensor(name, gguf.quantize(tensor.numpy(), tensor_type), raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_apr(path, tensors, metadata, flags=0):
    """Write an APR file: a 64-byte header, JSON metadata, an index, and the tensors' bytes."""
    dtype_codes = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 30, torch.int8: 8}
    index, data = b"", b""
    for name, tensor in tensors.items():
        content = tensor.contiguous().view(torch.uint8).numpy().tobytes()
        index += struct.pack("<H", len(name)) + name.encode() + bytes([dtype_codes[tensor.dtype], tensor.ndim])
        index += struct.pack(f"<{tensor.ndim + 2}Q", *tensor.shape, len(data), len(content))
        data += content
    text = json.dumps(metadata).encode()
    header = b"APR\0\2\0" + struct.pack(
        "<HIQIQQ", flags, len(tensors), 64, len(text), 64 + len(text), 64 + len(text + index)
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(header.ljust(64, b"\0") + text + index + data)
    return path


def apr_metadata(original):
    """Return APR metadata that fully describes the original model."""
    return APR_FIELDS | {"vocab_size": original.config.vocab_size, "rope_theta": 50.0, "norm_eps": 1e-3}


def test_shards_and_a_single_safetensors_file_give_the_originals_logits(original, tmp_path):
    original.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    for path in (
        tmp_path / "shards",
        tmp_path / "shards/model.safetensors.index.json",
        tmp_path / "original/model.safetensors",
    ):
        assert torch.equal(load_logits(path), original(INPUT_IDS).logits)


@pytest.mark.slow
def test_a_hub_model_is_pinned_to_its_commit_and_gives_transformers_logits(require_hub_model):
    name = require_hub_model("distilbert/distilgpt2")
    loaded = load_pretrained(ModelSource(name, "main"))
    assert (len(loaded.commit), loaded.vocabulary[50256]) == (40, "<|endoftext|>")
    assert torch.equal(loaded.model(INPUT_IDS).logits, AutoModelForCausalLM.from_pretrained(name)(INPUT_IDS).logits)


def test_gguf_gives_the_originals_logits(original, tensors, tmp_path):
    expected = original(INPUT_IDS).logits
    torch.testing.assert_close(load_logits(write_gguf(tmp_path / "f32.gguf", tensors)), expected)
    quantized_logits = load_logits(write_gguf(tmp_path / "q8.gguf", tensors, quantized=True))
    assert 0 < (quantized_logits - expected).norm() < 0.05 * expected.norm()


def test_qwen2_in_gguf_loads_without_reordering_its_rotary_rows(dataset, tmp_path):
    model = save_random_model(dataset, tmp_path / "qwen", model_type="qwen2", tie_word_embeddings=False, **ARCHITECTURE)
    path = write_gguf(tmp_path / "qwen.gguf", load_file(tmp_path / "qwen/model.safetensors"), "qwen2")
    torch.testing.assert_close(load_logits(path), model(INPUT_IDS).logits)


@pytest.mark.parametrize("form", ["plain", "gguf names", "flat"])
def test_apr_gives_the_originals_logits(original, tensors, tmp_path, form):
    forms = {
        "plain": tensors,
        "gguf names": with_gguf_names(tensors),
        "flat": {name: tensor.flatten() for name, tensor in tensors.items()},
    }
    path = write_apr(
        tmp_path / "m.apr", forms[form] | {"__training__.m": torch.zeros(2, dtype=torch.int8)}, apr_metadata(original)
    )
    assert torch.equal(load_logits(path), original(INPUT_IDS).logits)


def test_a_delta_is_applied_to_its_base_and_a_run_from_it_begins_at_step_0(original, tensors, dataset, tmp_path):
    changed = {
        "model.norm.weight": torch.full((32,), 2.0).bfloat16(),
        "lm_head.weight": -tensors["model.embed_tokens.weight"],
    }
    for name in ("model", "model-best", "model-step-9"):
        write_apr(tmp_path / f"steps/{name}.apr", tensors, apr_metadata(original))
    write_apr(
        tmp_path / "steps/model-step-10.apr", changed, {"format": "entrenar-delta-checkpoint", "checkpoint_step": "10"}
    )
    base = str(tmp_path / "original")
    torch.testing.assert_close(load_logits(tmp_path / "steps", base=base), -2 * original(INPUT_IDS).logits)
    with pytest.raises(InputError, match=r"model-step-10.apr: this is a delta"):
        load_logits(tmp_path / "steps")
    assert train(dataset, replace(SETTINGS, model=str(tmp_path / "steps"), base=base, steps=1)).metrics()[0].step == 1


@pytest.mark.parametrize(
    ("extra_tensors", "metadata", "flags", "message"),
    [
        ({}, {}, 0x2, "is compressed"),
        ({}, {}, 0x4, "is encrypted"),
        ({}, {}, 0x10, "is sharded"),
        ({"model.norm.weight": torch.zeros(32, dtype=torch.int8)}, {}, 0, '"model.norm.weight" has dtype 8'),
        ({"lora.0.q_proj.lora_a": torch.zeros(2)}, {}, 0, 'adapter "lora.0.q_proj.lora_a" is incomplete'),
        (
            {"model.norm.weight": torch.zeros(31)},
            {},
            0,
            r"model.norm.weight has the shape \[31\], but should have \[32\]",
        ),
        ({"model.layers.0.mlp.up_proj.weight_scale": torch.ones(1)}, {}, 0, "weight_scale is not part of"),
        ({}, {"num_layers": 3}, 0, "lacks 9 .* model.layers.2"),
        ({}, {"num_layers": 1}, 0, "model.layers.1.* is not part of"),
        ({}, {"ffn_dim": None}, 0, "needs `intermediate_size`"),
        ({}, {"architecture": None}, 0, "nothing says what its `model_type` is"),
    ],
)
def test_an_unsupported_or_mismatched_apr_file_is_refused_with_the_reason(
    original, tensors, tmp_path, extra_tensors, metadata, flags, message
):
    with pytest.raises(InputError, match=message):
        load_logits(write_apr(tmp_path / "m.apr", tensors | extra_tensors, apr_metadata(original) | metadata, flags))


def test_a_truncated_file_is_refused(original, tensors, tmp_path):
    save_file(tensors, tmp_path / "m.safetensors")
    for path in (
        write_apr(tmp_path / "m.apr", tensors, apr_metadata(original)),
        write_gguf(tmp_path / "m.gguf", tensors),
        tmp_path / "m.safetensors",
    ):
        content = path.read_bytes()
        for size in (3, 30, 300, len(content) - 100):
            path.write_bytes(content[:size])
            with pytest.raises(InputError, match=path.name):
                load_logits(path)


def test_a_field_that_falls_back_to_its_default_is_reported_and_can_be_supplied(original, tensors, tmp_path):
    path = write_apr(tmp_path / "m.apr", tensors, apr_metadata(original) | {"rope_theta": None})
    messages = []
    load_pretrained(ModelSource(str(path)), LogProgress(messages.append))
    assert "gives no `rope_theta`, so it is 10000.0" in messages[0]
    assert "`max_position_embeddings`" in messages[1]
    assert torch.equal(load_logits(path, overrides={"rope_theta": 50.0}), original(INPUT_IDS).logits)
    assert torch.equal(load_logits(tmp_path / "original", overrides={"rope_theta": 10000.0}), load_logits(path))


def test_a_gguf_with_other_tokens_or_too_few_is_refused(tensors, dataset, tmp_path):
    with pytest.raises(InputError, match=r"tokenized for another model .* id 1 is '<bos>' in the dataset, but 'other'"):
        train(
            dataset, replace(SETTINGS, model=str(write_gguf(tmp_path / "a.gguf", tensors, tokens=["<pad>", "other"])))
        )
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:100]
    with pytest.raises(InputError, match="has a `vocab_size` of 100"):
        train(dataset, replace(SETTINGS, model=str(write_gguf(tmp_path / "b.gguf", tensors))))
