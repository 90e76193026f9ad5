"""The conventions of the entrenar trainer, in the APR and safetensors files that it writes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from goldline.errors import ModelError
from goldline.training.models.errors import explain_load_errors

ADAPTER_PREFIX = "lora."
_ADAPTER_NAME = re.compile(r"lora\.(\d+)\.([qkvo]_proj)\.lora_[ab]")
_SAFETENSORS_METADATA = {"name", "architecture", "version"}
_FIRST_ATTENTION = "model.layers.0.self_attn"


def wrote_safetensors(path: Path) -> bool:
    """Return whether this is a safetensors file from entrenar, judging by the keys of its metadata."""
    if path.suffix != ".safetensors" or not path.is_file():
        return False
    with explain_load_errors(str(path)), safe_open(path, "pt") as file:
        return set(file.metadata() or ()) == _SAFETENSORS_METADATA


def read_model_config(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that a checkpoint holds in the JSON string `model_config`, or none if it has no such key."""
    model_config = metadata.get("model_config") or {}
    fields = dict(json.loads(model_config) if isinstance(model_config, str) else model_config)
    return fields | {"head_dim": fields.get("head_dim_override")}


def correct_fields(fields: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """Return a model's configuration fields, corrected by what its tensors show.

    entrenar calls every model a Llama, leaves the size of a head out of its config.json, and uses the embeddings as the
    output head whenever it has no other.
    """
    corrected = dict(fields)
    has_bias = f"{_FIRST_ATTENTION}.q_proj.bias" in tensors
    if f"{_FIRST_ATTENTION}.q_norm.weight" in tensors:
        corrected["model_type"] = "qwen3"
    elif has_bias and f"{_FIRST_ATTENTION}.o_proj.bias" not in tensors:
        corrected["model_type"] = "qwen2"
    elif fields.get("model_type") in (None, "qwen2"):
        corrected["model_type"] = "llama"
    if "lm_head.weight" not in tensors:
        corrected["tie_word_embeddings"] = True

    query = tensors.get(f"{_FIRST_ATTENTION}.q_proj.weight")
    sizes = [fields.get("hidden_size"), fields.get("num_attention_heads")]
    if query is not None and not fields.get("head_dim"):
        match sizes:
            case [int(hidden_size), int(head_count)] if hidden_size > 0 and head_count > 0:
                corrected["head_dim"] = query.numel() // (hidden_size * head_count)
    return corrected


def is_guessed_shape(name: str, shape: torch.Size, expected: torch.Size) -> bool:
    """Return whether `shape` is only entrenar's wrong label for a tensor whose values are in the expected order.

    It labels a tensor as rows of the hidden size. So a bias becomes a matrix, and `o_proj` has its sizes reversed.
    """
    if len(expected) == 1:
        return len(shape) == 2 and shape.numel() == expected.numel()
    return name.endswith(".o_proj.weight") and shape == expected[::-1]


@torch.no_grad()
def merge_adapters(model: torch.nn.Module, adapters: Mapping[str, torch.Tensor], path: Path) -> None:
    """Add a checkpoint's LoRA adapters to the model's weights.

    Each is saved flat. A is (inputs, rank), and B is (rank, outputs) and already multiplied by `alpha / rank`.
    """
    weights = dict(model.named_parameters())
    for name in adapters:
        match = _ADAPTER_NAME.fullmatch(name)
        weight = weights.get(f"model.layers.{match[1]}.self_attn.{match[2]}.weight") if match else None
        first, second = adapters.get(f"{name[:-1]}a"), adapters.get(f"{name[:-1]}b")
        if weight is None or first is None or second is None or not _is_adapter_for(first, second, weight):
            raise ModelError(
                f'{path}: the adapter "{name}" is incomplete, or doesn\'t fit the model. Check `train.base`, or merge '
                "the adapters into the weights first."
            )
        if name.endswith("a"):
            output_size, input_size = weight.shape
            update = first.float().view(input_size, -1) @ second.float().view(-1, output_size)
            weight.copy_(weight.float() + update.T)


def _is_adapter_for(first: torch.Tensor, second: torch.Tensor, weight: torch.Tensor) -> bool:
    """Return whether two flat tensors are the A and B of one rank for this weight."""
    output_size, input_size = weight.shape
    rank = first.numel() // input_size
    return (first.shape, second.shape) == ((rank * input_size,), (rank * output_size,))
