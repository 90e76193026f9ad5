"""The contents of a weights file in any format, and conversions from llama.cpp's conventions to transformers'."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from goldline.errors import ModelError

# The names of modules in GGUF, and in transformers.
_TOP_LEVEL_MODULES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


@dataclass(frozen=True)
class WeightsFile:
    """The tensors in a weights file, and what the file says about their model."""

    tensors: dict[str, torch.Tensor]
    config_fields: dict[str, Any] = field(default_factory=dict)
    tokens: Sequence[str] = ()
    """The tokenizer's vocabulary in id order, if the file has one."""
    is_delta: bool = False
    """Whether the file holds only the tensors that differ from a base model's."""
    interleaved_rotary: bool = False
    """Whether the two rows of each rotary pair are adjacent in the query and key weights, as in llama.cpp's Llama."""
    is_from_entrenar: bool = False
    adapters: dict[str, torch.Tensor] = field(default_factory=dict)
    """The LoRA adapters in an entrenar checkpoint, which are yet to be merged into the weights."""


def translate_gguf_name(name: str, path: Path) -> str:
    """Return transformers' name for a tensor with a GGUF name. `path` names the file in an error message."""
    match name.split("."):
        case [module, parameter] if module in _TOP_LEVEL_MODULES:
            return f"{_TOP_LEVEL_MODULES[module]}.{parameter}"
        case ["blk", layer, module, parameter] if module in _LAYER_MODULES:
            return f"model.layers.{layer}.{_LAYER_MODULES[module]}.{parameter}"
    raise ModelError(f'{path}: the tensor "{name}" is not one that Goldline can load. Use the model\'s safetensors.')


def deinterleave_rotary(name: str, tensor: torch.Tensor, head_size: int) -> torch.Tensor:
    """Reorder a query or key projection's rows for transformers, and return any other tensor unchanged.

    Within each attention head, transformers has the first row of every rotary pair, and then all the second rows.
    """
    if ".q_proj." not in name and ".k_proj." not in name:
        return tensor
    return tensor.reshape(-1, head_size // 2, 2, *tensor.shape[1:]).transpose(1, 2).reshape(tensor.shape)
