"""Add LoRA adapters with peft and merge them back, optionally on a base model quantized to four bits (QLoRA)."""

from importlib.util import find_spec
from typing import Any

import torch
from transformers import PreTrainedModel

from goldline.errors import ModelError
from goldline.schemas.train import LoraSettings

_NF4_BLOCK_SIZE = 64
"""The number of weights that share one scale in NF4 quantization."""


def check_installed(settings: LoraSettings) -> None:
    """Raise if a library that these LoRA settings need is not installed."""
    if not find_spec("peft"):
        raise ModelError("`train.lora` needs peft. Install it.")
    if settings.nf4 and not find_spec("bitsandbytes"):
        raise ModelError("`train.lora.nf4` needs bitsandbytes. Install it, or Goldline with its `qlora` extra.")


def add_adapters(model: PreTrainedModel, settings: LoraSettings, seed: int) -> Any:
    """Freeze the model and add adapters to it, in place. Returns peft's wrapper, which can save or merge them."""
    check_installed(settings)
    import peft

    for target in settings.targets or ():
        if not any(f".{name}".endswith(f".{target}") for name, _ in model.named_modules()):
            layer_names = sorted({name.rpartition(".")[2] for name in _linear_layers(model)})
            raise ModelError(f'`train.lora.targets`: the model has no "{target}". It has: {", ".join(layer_names)}.')
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        lora_dropout=settings.dropout,
        target_modules=list(settings.targets) if settings.targets else "all-linear",
        # GPT-2's Conv1D layers store their weights transposed.
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    return peft.get_peft_model(model, config)


def quantize_to_nf4(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
    """Replace each linear layer except the output head with a four-bit one that computes in `dtype`.

    The layers move to the device one at a time, so the unquantized model never has to fit on it.
    """
    import bitsandbytes as bnb

    names = list(_linear_layers(model))
    if not names:
        raise ModelError("`train.lora.nf4`: this model has no linear layer to quantize. Remove the setting.")
    for name in names:
        layer: Any = model.get_submodule(name)
        options: Any = {"compress_statistics": False, "quant_type": "nf4"}
        quantized: Any = bnb.nn.Linear4bit(
            layer.in_features, layer.out_features, bias=False, compute_dtype=dtype, device="meta", **options
        )
        options |= {"requires_grad": False, "blocksize": _NF4_BLOCK_SIZE, "module": quantized}
        quantized.weight = bnb.nn.Params4bit(layer.weight.data, **options)
        quantized.bias = layer.bias
        # Otherwise a validation pass on some CPUs would repack the weights into a form that has no gradient.
        quantized.support_avx512bf16_for_cpu = False
        model.set_submodule(name, quantized.to(device))
    # peft reads this flag to choose its four-bit adapter layers.
    vars(model)["is_loaded_in_4bit"] = True


def round_to_nf4(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Give the linear layers the values that `quantize_to_nf4` would give them, but keep them in float32."""
    from bitsandbytes import functional

    for layer in _linear_layers(model).values():
        weight = layer.weight.data.to(dtype)
        quantized, state = functional.quantize_4bit(weight, blocksize=_NF4_BLOCK_SIZE, quant_type="nf4")
        layer.weight.data = functional.dequantize_4bit(quantized, state).view_as(layer.weight).float()


def merge_adapters(base: PreTrainedModel, trained: PreTrainedModel, settings: LoraSettings) -> PreTrainedModel:
    """Return a model without adapters that computes the same as `trained`.

    `base` is a freshly loaded copy of the starting model, and is changed in place.
    """
    if settings.nf4:
        # The adapters were trained on top of the quantized weights, so the base gets the same rounding.
        round_to_nf4(base, trained.dtype)
    peft_model = add_adapters(base, settings, seed=0)
    adapter_weights = {name: parameter for name, parameter in trained.named_parameters() if parameter.requires_grad}
    base.load_state_dict(adapter_weights, strict=False)
    merged: PreTrainedModel = peft_model.merge_and_unload()
    return merged


def _linear_layers(model: PreTrainedModel) -> dict[str, torch.nn.Linear]:
    """Return every linear layer except the output head, by name."""
    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module is not head
    }
