"""What a file of weights holds, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from goldline.errors import ModelError

_WHOLE = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_IN_LAYER = {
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
class Content:
    tensors: dict[str, torch.Tensor]
    fields: dict[str, Any] = field(default_factory=dict)
    tokens: Sequence[str] = ()
    """The tokenizer's, by id, where the file has them."""
    delta: bool = False
    """It holds only the tensors that differ from a base model's."""
    interleaved: bool = False
    """Queries and keys have their rotary pairs side by side, as llama.cpp has them for Llama."""


def from_gguf_name(name: str, path: Path) -> str:
    match name.split("."):
        case [part, role] if part in _WHOLE:
            return f"{_WHOLE[part]}.{role}"
        case ["blk", layer, part, role] if part in _IN_LAYER:
            return f"model.layers.{layer}.{_IN_LAYER[part]}.{role}"
    raise ModelError(f'{path}: the tensor "{name}" has no place in the model. Use the model\'s safetensors.')


def in_halves(name: str, tensor: torch.Tensor, head_size: int) -> torch.Tensor:
    """A query's or key's rows as transformers has them: all the first of each rotary pair, then all the second."""
    if ".q_proj." not in name and ".k_proj." not in name:
        return tensor
    return tensor.reshape(-1, head_size // 2, 2, *tensor.shape[1:]).transpose(1, 2).reshape(tensor.shape)
