"""Count the parts of a model that take memory. Only shapes are read, so the model may be on the meta device."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from goldline.training.models.lora import find_linear_layers
from goldline.training.models.multimodal import find_other_modalities

_GATED_MLP = re.compile(r"\.(gate_proj|gate_up_proj|input_linear|w3|Wi)\b")
_RECURRENT_LAYER = re.compile("Mamba|Mixer|DeltaNet|Recurrent|Rwkv|LSTM")
_ADAPTER_SUFFIX = re.compile(r"\.lora_[AB]\.\w+$")
_LOGIT_TRANSFORMS = ("final_logit_softcapping", "logit_scale", "logits_scaling", "lm_head_multiplier")


@dataclass(frozen=True)
class WeightCounts:
    """Numbers of weights. Tied weights count once."""

    trained: int
    frozen: int
    quantizable: int
    """Those in the linear layers that NF4 quantizes."""
    embeddings: int
    """Those in the embeddings and the output head, which are outside the transformer blocks."""
    head: int
    """Those in the output head, whether or not it is tied."""
    matrices: tuple[int, ...]
    """Those in each trained matrix of the blocks, or stack of experts' matrices."""

    @property
    def total(self) -> int:
        return self.trained + self.frozen


@dataclass(frozen=True)
class Widths:
    """Numbers of values for one token in one transformer block. Where the blocks differ, these are their means."""

    hidden: int
    queries: int
    keys: int
    mlp: float
    """The MLP's inner width. In a mixture of experts, it is the sum over the experts that a token goes to."""
    norms: float
    """The inputs of all the normalization layers."""
    linear_inputs: float
    """The inputs of all the trained linear layers, including adapters."""
    distinct_linear_inputs: float
    """The same, when an input that several layers read counts once."""


@dataclass(frozen=True)
class ModelSizes:
    """Everything about a model that the memory estimate depends on."""

    weights: WeightCounts
    widths: Widths
    layers: int
    heads: int
    vocabulary: int
    experts_per_token: int
    mlp_tensors: int
    """How many tensors of the MLP's inner width its activation function keeps for the backward pass."""
    stores_attention_scores: bool
    transforms_logits: bool
    """Whether the logits are capped, scaled or shifted after the head, so that the loss needs them all at once."""
    supports_checkpointing: bool
    """Whether the model supports activation checkpointing."""
    is_recurrent: bool
    """Whether there are recurrent layers, such as Mamba's, whose activations these sizes don't describe."""


def read_sizes(model: PreTrainedModel) -> ModelSizes:
    """Count a model's parts. Any adapters must be added first. It may be quantized or sharded already."""
    config = model.config.get_text_config()
    layers = max(_read_size(config, "num_hidden_layers"), 1)
    class_names = {type(module).__name__ for module in model.modules()}
    is_gated = any(_GATED_MLP.search(name) for name, _ in model.named_parameters())
    head = model.get_output_embeddings()
    return ModelSizes(
        weights=_count_weights(model),
        widths=_measure_widths(model, layers),
        layers=layers,
        heads=_read_size(config, "num_attention_heads"),
        vocabulary=_read_size(config, "vocab_size"),
        experts_per_token=_read_size(config, "num_experts_per_tok"),
        # GPT-2's GELU is written as several operations, each of which keeps a tensor.
        mlp_tensors=(3 if is_gated else 1) + (3 if "NewGELUActivation" in class_names else 0),
        stores_attention_scores=config._attn_implementation == "eager",
        transforms_logits=getattr(head, "bias", None) is not None
        or any(getattr(config, name, None) not in (None, 1) for name in _LOGIT_TRANSFORMS),
        supports_checkpointing=model.supports_gradient_checkpointing,
        is_recurrent=any(map(_RECURRENT_LAYER.search, class_names)),
    )


def _count_weights(model: PreTrainedModel) -> WeightCounts:
    # A quantized weight is packed into bytes, so its layer gives its size.
    counts = {id(weight): weight.numel() for weight in model.parameters()}
    linear_layers = [layer for name, layer in find_linear_layers(model).items() if not _ADAPTER_SUFFIX.search(name)]
    counts |= {id(layer.weight): layer.in_features * layer.out_features for layer in linear_layers}

    head = model.get_output_embeddings()
    outer_modules = [module for module in model.modules() if isinstance(module, nn.Embedding) or module is head]
    outer_ids = {id(weight) for module in outer_modules for weight in module.parameters()}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    trained_count = sum(weight.numel() for weight in trained)
    return WeightCounts(
        trained=trained_count,
        frozen=sum(counts.values()) - trained_count,
        quantizable=sum(counts[id(layer.weight)] for layer in linear_layers),
        embeddings=sum(counts[key] for key in outer_ids),
        head=0 if head is None else sum(weight.numel() for weight in head.parameters()),
        matrices=tuple(weight.numel() for weight in trained if weight.ndim > 1 and id(weight) not in outer_ids),
    )


def _measure_widths(model: PreTrainedModel, layers: int) -> Widths:
    config = model.config.get_text_config()
    hidden, heads = _read_size(config, "hidden_size"), _read_size(config, "num_attention_heads")
    head_width = _read_size(config, "qk_head_dim", "head_dim") or hidden // max(heads, 1)
    queries, keys = heads * head_width, (_read_size(config, "num_key_value_heads") or heads) * head_width
    mlp = _read_size(config, "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size") or 4 * hidden
    if experts_per_token := _read_size(config, "num_experts_per_tok"):
        routed = experts_per_token + _read_size(config, "n_shared_experts")
        mlp = routed * (_read_size(config, "moe_intermediate_size") or mlp)
        mlp += _read_size(config, "shared_expert_intermediate_size", "shared_intermediate_size")

    skipped = {*find_other_modalities(model).values(), model.get_output_embeddings()}
    norms = 0
    inputs_by_parent: dict[str, list[int]] = defaultdict(list)
    for name, module in model.named_modules():
        if module in skipped:
            continue
        if type(module).__name__.endswith("Norm"):
            norms += {"q_norm": queries, "k_norm": keys}.get(name.rpartition(".")[2], hidden)
        elif isinstance(module, nn.Linear | Conv1D) and module.weight.requires_grad:
            parent = _ADAPTER_SUFFIX.sub("", name).rpartition(".")[0]
            inputs_by_parent[parent].append(module.in_features if isinstance(module, nn.Linear) else module.nx)
    return Widths(
        hidden=hidden,
        queries=queries,
        keys=keys,
        mlp=mlp,
        norms=norms / layers,
        linear_inputs=sum(map(sum, inputs_by_parent.values())) / layers,
        distinct_linear_inputs=sum(sum(set(widths)) for widths in inputs_by_parent.values()) / layers,
    )


def _read_size(config: Any, *names: str) -> int:
    """Return the first of these fields that is set, or 0. Of a list with a size for each layer, return the largest."""
    size = next(filter(None, (getattr(config, name, None) for name in names)), 0)
    return int(max(size) if isinstance(size, list | tuple) else size)
