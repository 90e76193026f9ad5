"""Files as aprender's and entrenar's source code writes them, checked against the model that they were made from."""

import json
import struct
import zlib

import peft
import pytest
import torch
from safetensors.torch import save_file

from goldline import InputError
from tests.training.models.families import save_family
from tests.training.test_weights import INPUT_IDS, load_logits

HIDDEN_SIZE = 32
UNSET_FIELDS = dict.fromkeys(("hidden_size", "num_layers", "num_heads", "vocab_size", "rope_theta", "rope_type"))


def write_aligned_apr(path, tensors, metadata):
    """Write an APR file with sorted tensors, sections aligned to 64 bytes, the row-major flag and both checksums."""

    def align(content):
        return content + bytes(-len(content) % 64)

    index, data = b"", b""
    for name, tensor in sorted(tensors.items()):
        content = tensor.detach().contiguous().view(torch.uint8).numpy().tobytes()
        index += struct.pack("<H", len(name)) + name.encode()
        index += bytes([30 if tensor.dtype == torch.bfloat16 else 0, tensor.ndim])
        index += struct.pack(f"<{tensor.ndim + 2}Q", *tensor.shape, len(data), len(content))
        data += align(content)
    text = json.dumps({"model_type": ""} | UNSET_FIELDS | metadata).encode()
    index_offset = 64 + len(align(text))
    offsets = (64, len(text), index_offset, index_offset + len(align(index)))
    header = b"APR\0\2\0" + struct.pack("<HIQIQQ", 0x400, len(tensors), *offsets)
    content = align(header + struct.pack("<I", zlib.crc32(header + bytes(20)))) + align(text) + align(index) + data
    path.write_bytes(content + struct.pack("<I", zlib.crc32(content)))
    return path


def label_as_entrenar(model):
    """Return the model's weights with the shapes that entrenar guesses from their names and lengths."""
    tensors = {}
    for name, weight in model.named_parameters():
        if name.endswith(("layernorm.weight", "model.norm.weight")) or weight.numel() % HIDDEN_SIZE:
            tensors[name] = weight.detach().flatten()
        else:
            tensors[name] = weight.detach().view((HIDDEN_SIZE, -1) if "down_proj" in name else (-1, HIDDEN_SIZE))
    return tensors


def make_checkpoint_metadata(config, file_format="entrenar-checkpoint"):
    names = ("hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers", "vocab_size")
    model_config = {name: getattr(config, name) for name in (*names, "max_position_embeddings", "rms_norm_eps")} | {
        "num_kv_heads": config.num_key_value_heads,
        "rope_theta": config.rope_parameters["rope_theta"],
        "head_dim_override": config.head_dim,
        "architecture": "decoder",
        "hf_model_type": None,
        "tie_word_embeddings": False,
    }
    return {"architecture": "LlamaForCausalLM", "format": file_format, "model_config": json.dumps(model_config)}


@pytest.mark.parametrize(("family", "is_tied"), [("llama", False), ("llama", True), ("qwen2", True), ("qwen3", False)])
def test_a_mid_run_checkpoint_and_a_final_safetensors_file_give_the_originals_logits(chats, tmp_path, family, is_tied):
    # With this size of a head, `o_proj` is not square, and the biases and Qwen3's norms are labelled as matrices.
    model = save_family(family, chats, tmp_path / "original", head_dim=32, tie_word_embeddings=is_tied, rope_theta=50.0)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight)
    tensors, metadata = label_as_entrenar(model), make_checkpoint_metadata(model.config)
    checkpoint = write_aligned_apr(tmp_path / "model-step-5.apr", tensors, metadata)
    assert torch.equal(load_logits(checkpoint), model(INPUT_IDS).logits)

    final = tmp_path / "final"
    final.mkdir()
    save_file(tensors, final / "model.safetensors", {"name": "a", "architecture": "LlamaForCausalLM", "version": "1"})
    fields = json.loads(metadata["model_config"]) | {"model_type": "llama", "num_key_value_heads": 1}
    del fields["head_dim_override"]
    (final / "config.json").write_text(json.dumps(fields))
    assert torch.equal(load_logits(final), model(INPUT_IDS).logits)


def test_a_delta_with_adapters_gives_the_logits_that_peft_gives(chats, tmp_path):
    model = save_family("qwen2", chats, tmp_path / "base")
    torch.nn.init.normal_(model.model.norm.weight)
    tensors = {name: tensor for name, tensor in label_as_entrenar(model).items() if "proj.weight" not in name}
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    for number, layer in enumerate(model.model.layers):
        for name in ("q_proj", "v_proj"):
            projection = getattr(layer.self_attn, name)
            tensors[f"lora.{number}.{name}.lora_a"] = projection.lora_A.default.weight.T.flatten()
            tensors[f"lora.{number}.{name}.lora_b"] = 3 * projection.lora_B.default.weight.T.flatten()
    metadata = make_checkpoint_metadata(model.config, "entrenar-delta-checkpoint")
    path = write_aligned_apr(tmp_path / "delta.apr", tensors, metadata)
    logits = load_logits(path, base=str(tmp_path / "base"))
    torch.testing.assert_close(logits, adapted(INPUT_IDS).logits, atol=1e-4, rtol=1e-4)

    tensors["lora.1.v_proj.lora_b"] = torch.zeros(63)
    with pytest.raises(InputError, match=r'adapter "lora.1.v_proj.lora_a" is incomplete, or doesn\'t fit'):
        load_logits(write_aligned_apr(path, tensors, metadata), base=str(tmp_path / "base"))


@pytest.mark.parametrize("original_format", [None, "gguf"])
def test_a_llama_that_aprender_imported_in_bfloat16_keeps_the_rotary_order_of_its_source(
    chats, tmp_path, original_format
):
    model = save_family("llama", chats, tmp_path / "original")
    tensors = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    model.load_state_dict(tensors)
    if original_format == "gguf":
        order = [row for first in range(8) for row in (first, first + 8)]
        for name in [name for name in tensors if "q_proj" in name or "k_proj" in name]:
            tensors[name] = tensors[name].view(-1, 16, HIDDEN_SIZE)[:, order].flatten(0, 1)
    sizes = {"hidden_size": 32, "num_layers": 2, "num_heads": 2, "num_kv_heads": 1, "intermediate_size": 32}
    metadata = sizes | {"vocab_size": model.config.vocab_size, "model_type": "Auto", "architecture": "llama"}
    metadata |= {"rope_type": 0, "tensor_shapes": {}, "original_format": original_format}
    path = write_aligned_apr(tmp_path / "m.apr", tensors, metadata)
    assert torch.equal(load_logits(path), model(INPUT_IDS).logits)

    content = bytearray(path.read_bytes())
    content[32] ^= 64  # This moves the start of the tensors' data.
    path.write_bytes(content)
    with pytest.raises(InputError, match="its header doesn't match its checksum"):
        load_logits(path)
