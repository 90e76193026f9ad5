"""GGUF, as llama.cpp writes it. Quantized tensors are expanded."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from goldline.errors import ModelError
from goldline.training.models.weights.content import Content, from_gguf_name

ARCHITECTURES = ("llama", "qwen2", "qwen3")
_FIELDS = {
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


def read_gguf(path: Path) -> Content:
    try:
        import gguf
    except ImportError:
        raise ModelError(f"{path}: reading GGUF needs the `gguf` package. Install it.") from None
    try:
        reader = gguf.GGUFReader(path)
        arrays = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in reader.tensors}
    except (ValueError, IndexError, KeyError, NotImplementedError) as error:
        raise ModelError(f"{path}: this GGUF file is damaged or cut short ({error}). Get it again.") from None

    def value(key: str) -> Any:
        return reader.fields[key].contents() if key in reader.fields else None

    if (architecture := value("general.architecture")) not in ARCHITECTURES:
        raise ModelError(
            f'{path}: its architecture is "{architecture}", and GGUF is read for {", ".join(ARCHITECTURES)}. '
            "Use the model's safetensors."
        )
    for key, harmless in ((f"{architecture}.rope.scaling.type", "none"), ("split.count", 1)):
        if value(key) not in (None, 0, harmless):
            raise ModelError(f"{path}: `{key}` is {value(key)}, which is not read from GGUF. Use the safetensors.")
    fields = {name: given for key, name in _FIELDS.items() if (given := value(f"{architecture}.{key}")) is not None}
    if "token_embd.weight" in arrays:
        fields["vocab_size"] = len(arrays["token_embd.weight"])
    tensors = {from_gguf_name(name, path): torch.from_numpy(np.array(one, np.float32)) for name, one in arrays.items()}
    tokens = value("tokenizer.ggml.tokens") or ()
    return Content(tensors, fields | {"model_type": architecture}, tokens, interleaved=architecture == "llama")
