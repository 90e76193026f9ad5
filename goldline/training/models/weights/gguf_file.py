"""Read GGUF, the weights format of llama.cpp. Quantized tensors are converted to float32."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from goldline.errors import ModelError
from goldline.training.models.weights.content import WeightsFile, translate_gguf_name

SUPPORTED_ARCHITECTURES = ("llama", "qwen2", "qwen3")
_CONFIG_FIELDS = {
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "context_length": "max_position_embeddings",
    "rope.freq_base": "rope_theta",
}
"""GGUF's metadata keys, without their architecture prefix, and transformers' name for each."""


def read_gguf(path: Path) -> WeightsFile:
    """Read a GGUF file. A model that is split over several files, or that uses RoPE scaling, is refused."""
    try:
        import gguf
    except ImportError:
        raise ModelError(f"{path}: reading GGUF needs the `gguf` package. Install it.") from None
    try:
        reader = gguf.GGUFReader(path)
        arrays = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    except (ValueError, IndexError, KeyError, NotImplementedError) as error:
        raise ModelError(f"{path}: this GGUF file is damaged or truncated ({error}). Get a new copy.") from None

    architecture = _read_metadata(reader, "general.architecture")
    if architecture not in SUPPORTED_ARCHITECTURES:
        raise ModelError(
            f'{path}: its architecture is "{architecture}", but Goldline reads GGUF only for '
            f"{', '.join(SUPPORTED_ARCHITECTURES)}. Use the model's safetensors."
        )
    for key, supported_value in ((f"{architecture}.rope.scaling.type", "none"), ("split.count", 1)):
        value = _read_metadata(reader, key)
        if value not in (None, 0, supported_value):
            raise ModelError(
                f"{path}: `{key}` is {value}, which is not supported in GGUF. Use the model's safetensors."
            )

    config_fields = {"model_type": architecture}
    for key, field_name in _CONFIG_FIELDS.items():
        value = _read_metadata(reader, f"{architecture}.{key}")
        if value is not None:
            config_fields[field_name] = value
    if "token_embd.weight" in arrays:
        config_fields["vocab_size"] = len(arrays["token_embd.weight"])
    tensors = {
        translate_gguf_name(name, path): torch.from_numpy(np.array(array, np.float32)) for name, array in arrays.items()
    }
    tokens = _read_metadata(reader, "tokenizer.ggml.tokens") or ()
    return WeightsFile(tensors, config_fields, tokens, interleaved_rotary=architecture == "llama")


def _read_metadata(reader: Any, key: str) -> Any:
    """Return the value of a metadata key, or None if the file doesn't have it."""
    return reader.fields[key].contents() if key in reader.fields else None
