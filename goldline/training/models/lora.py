"""LoRA through peft, on a base that may be held in four bits (QLoRA)."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from transformers import PreTrainedModel

from goldline.errors import ModelError
from goldline.schemas.train import LoraSettings

_BLOCK = 64
"""Weights that share a scale in NF4."""


def check_installed(lora: LoraSettings | None) -> None:
    if lora and not find_spec("peft"):
        raise ModelError("`train.lora` needs peft. Install it.")
    if lora and lora.nf4 and not find_spec("bitsandbytes"):
        raise ModelError("`train.lora.nf4` needs bitsandbytes. Install it, or Goldline with its `qlora` extra.")


def add_adapters(model: PreTrainedModel, lora: LoraSettings, seed: int) -> Any:
    """Freeze the model and give it adapters, in place. Returns peft's handle on them."""
    check_installed(lora)
    import peft

    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=list(lora.targets) if lora.targets else "all-linear",
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    for target in lora.targets or ():
        if not any(f".{name}".endswith(f".{target}") for name, _ in model.named_modules()):
            layers = sorted({name.rpartition(".")[2] for name, _ in _linear_layers(model)})
            raise ModelError(f'`train.lora.targets`: the model has no "{target}". It has: {", ".join(layers)}.')
    return peft.get_peft_model(model, config)


def to_nf4(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
    """Hold each linear layer but the head in four bits. They move to the device one by one."""
    import bitsandbytes as bnb

    if not (names := [name for name, _ in _linear_layers(model)]):
        raise ModelError("`train.lora.nf4`: this model has no linear layer to quantize. Remove the setting.")
    for name in names:
        plain: Any = model.get_submodule(name)
        small: Any = bnb.nn.Linear4bit(plain.in_features, plain.out_features, False, dtype, False, "nf4", device="meta")
        options: Any = {"blocksize": _BLOCK, "compress_statistics": False, "quant_type": "nf4", "module": small}
        small.weight, small.bias = bnb.nn.Params4bit(plain.weight.data, False, **options), plain.bias
        # Else a validation pass on some CPUs would pack the weights into a form that has no gradient.
        small.support_avx512bf16_for_cpu = False
        model.set_submodule(name, small.to(device))
    vars(model)["is_loaded_in_4bit"] = True


def merged(base: PreTrainedModel, trained: PreTrainedModel, lora: LoraSettings) -> PreTrainedModel:
    """A plain model that computes what `trained` does. `base` is a fresh copy of what it started from."""
    if lora.nf4:
        from bitsandbytes import functional

        for _, layer in _linear_layers(base):
            packed = functional.quantize_4bit(layer.weight.data.to(trained.dtype), blocksize=_BLOCK, quant_type="nf4")
            layer.weight.data = functional.dequantize_4bit(*packed).view_as(layer.weight).float()
    handle = add_adapters(base, lora, 0)
    base.load_state_dict({name: one for name, one in trained.named_parameters() if one.requires_grad}, strict=False)
    model: PreTrainedModel = handle.merge_and_unload()
    return model


def _linear_layers(model: PreTrainedModel) -> Iterator[tuple[str, torch.nn.Linear]]:
    head = model.get_output_embeddings()
    return ((name, one) for name, one in model.named_modules() if isinstance(one, torch.nn.Linear) and one is not head)
