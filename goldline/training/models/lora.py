"""Add LoRA adapters with peft and merge them back, optionally on a base model quantized to four bits (QLoRA)."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import torch
from transformers import PreTrainedModel

from goldline.errors import ModelError
from goldline.progress import Progress
from goldline.schemas.train import LoraSettings
from goldline.training.models.errors import summarize_error
from goldline.training.models.multimodal import find_other_modalities

_NF4_BLOCK_SIZE = 64
"""The number of weights that share one scale in NF4 quantization."""
_UNCALLED_LAYERS = {
    "Mamba.*(Mixer|Layer)$|H1Mixer$": ("conv1d", "x_proj", "dt_proj", "out_proj"),
    "AltUp$": ("correction_coefs", "prediction_coefs"),
}
"""Layers whose weights a parent uses directly, as Mamba's kernels do, by a pattern for the parent's class."""
_KEPT_LAYERS = "_kept_adapted_layers"


def check_installed(settings: LoraSettings) -> None:
    """Raise if a library that these LoRA settings need is not installed."""
    if not find_spec("peft"):
        raise ModelError("`train.lora` needs peft. Install it.")
    if settings.nf4 and not find_spec("bitsandbytes"):
        raise ModelError("`train.lora.nf4` needs bitsandbytes. Install it, or Goldline with its `qlora` extra.")


def keep_adapted_layers(model: PreTrainedModel, weight_names: Iterable[str]) -> None:
    """Let the layers whose adapters are among these weights get adapters again, even if they are now left out.

    A checkpoint of an earlier release may have such adapters. They are added frozen, since some never get a gradient.
    """
    vars(model)[_KEPT_LAYERS] = {name.partition(".lora_")[0] for name in weight_names if ".lora_" in name}


def check_targets(model: PreTrainedModel, settings: LoraSettings, may_resume: bool = False) -> None:
    """Raise if one of `settings.targets` matches no layer of the model that can have an adapter.

    With `may_resume`, a layer need only exist, because the run's checkpoint may have an adapter on it.
    """
    excluded = set() if may_resume else _find_excluded_modules(model)
    for target in settings.targets or ():
        matches = {name for name, _ in model.named_modules() if f".{name}".endswith(f".{target}")}
        if matches - excluded:
            continue
        layer_names = ", ".join(sorted({name.rpartition(".")[2] for name in find_linear_layers(model)}))
        if matches:
            raise ModelError(
                f'`train.lora.targets`: training on text would never run an adapter on "{target}". '
                f"Choose from: {layer_names}."
            )
        raise ModelError(f'`train.lora.targets`: the model has no "{target}". It has: {layer_names}.')


def add_adapters(model: PreTrainedModel, settings: LoraSettings, seed: int) -> Any:
    """Freeze the model and add adapters to it, in place. Returns peft's wrapper, which can save or merge them."""
    check_installed(settings)
    import peft

    check_targets(model, settings)
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        lora_dropout=settings.dropout,
        target_modules=list(settings.targets) if settings.targets else "all-linear",
        exclude_modules=sorted(_find_excluded_modules(model)) or None,
        # GPT-2's Conv1D layers store their weights transposed.
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    frozen_layers = _find_unsuitable_modules(model) - _find_excluded_modules(model)
    try:
        peft_model = peft.get_peft_model(model, config)
    except ValueError as error:
        raise ModelError(
            f"peft can't add adapters to this model: {summarize_error(error)}\n"
            "Name other layers in `train.lora.targets`."
        ) from error
    for name in frozen_layers:
        model.get_submodule(name).requires_grad_(False)
    return peft_model


def warn_if_little_is_quantized(model: PreTrainedModel, progress: Progress) -> None:
    """Warn if NF4 would leave most of the weights outside the embeddings as they are, as in a mixture of experts."""
    quantized_count = sum(layer.weight.numel() for layer in find_linear_layers(model).values())
    # transformers keeps a layer's experts in one tensor with three dimensions, which bitsandbytes has no layer for.
    expert_count = sum(
        weight.numel() for name, weight in model.named_parameters() if "experts" in name and weight.ndim == 3
    )
    if expert_count > quantized_count:
        share = quantized_count / sum(weight.numel() for weight in model.parameters())
        progress.warn(
            f"`train.lora.nf4` quantizes only {share:.0%} of this model's weights, because it can't quantize experts. "
            "It saves little memory, so consider removing it."
        )


def quantize_to_nf4(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
    """Replace each linear layer except the output head with a four-bit one that computes in `dtype`.

    The layers move to the device one at a time, so the unquantized model never has to fit on it.
    """
    import bitsandbytes as bnb

    names = list(find_linear_layers(model))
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

    for layer in find_linear_layers(model).values():
        weight = layer.weight.data.to(dtype)
        quantized, state = functional.quantize_4bit(weight, blocksize=_NF4_BLOCK_SIZE, quant_type="nf4")
        layer.weight.data = functional.dequantize_4bit(quantized, state).view_as(layer.weight).float()


def merge_adapters(base: PreTrainedModel, trained: PreTrainedModel, settings: LoraSettings) -> PreTrainedModel:
    """Return a model without adapters that computes the same as `trained`.

    `base` is a freshly loaded copy of the starting model, and is changed in place.
    """
    keep_adapted_layers(base, dict(trained.named_parameters()))
    if settings.nf4:
        # The adapters were trained on top of the quantized weights, so the base gets the same rounding.
        round_to_nf4(base, trained.dtype)
    peft_model = add_adapters(base, settings, seed=0)
    adapter_weights = {name: parameter for name, parameter in trained.named_parameters() if parameter.requires_grad}
    base.load_state_dict(adapter_weights, strict=False)
    merged: PreTrainedModel = peft_model.merge_and_unload()
    return merged


def find_linear_layers(model: PreTrainedModel) -> dict[str, torch.nn.Linear]:
    """Return the linear layers that can be adapted or quantized, by name. The output head is not one of them."""
    head = model.get_output_embeddings()
    excluded = _find_excluded_modules(model)
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module is not head and name not in excluded
    }


def _find_excluded_modules(model: PreTrainedModel) -> set[str]:
    """Return the names of the modules that get no adapter, and are not quantized."""
    return _find_unsuitable_modules(model).difference(vars(model).get(_KEPT_LAYERS, ()))


def _find_unsuitable_modules(model: PreTrainedModel) -> set[str]:
    """Return the names of the modules that a forward pass on text doesn't call as plain layers."""
    excluded = set(find_other_modalities(model))
    for name, module in model.named_modules():
        class_name = type(module).__name__
        if isinstance(module, torch.nn.Linear) and class_name.endswith("Router"):
            excluded.add(name)  # It returns the chosen experts too, so it can't be wrapped or replaced.
        for pattern, layers in _UNCALLED_LAYERS.items():
            if re.search(pattern, class_name):
                excluded.update(f"{name}.{layer}" for layer in layers if hasattr(module, layer))
    return excluded
