"""What a mixture of experts needs in training: its router's loss, and experts that follow mixed precision."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

_AUTOCAST_EXPERTS = "goldline_autocast"
_GROUPED_IMPLEMENTATIONS = ("auto", "grouped_mm")
"""transformers' implementations that multiply with `grouped_mm`, in order of preference. Older releases lack `auto`."""


def prepare_experts(model: PreTrainedModel) -> None:
    """Make a mixture of experts follow autocast, and leave its router's loss to `RouterLoss`. Others are unchanged."""
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if hasattr(module, "has_gate") and config._experts_implementation in _GROUPED_IMPLEMENTATIONS:
            config._experts_implementation = _AUTOCAST_EXPERTS
    if has_router_loss(model):
        model.register_forward_pre_hook(_skip_router_loss, with_kwargs=True)


def has_experts(model: PreTrainedModel) -> bool:
    """Return whether the model is a mixture of experts."""
    return any("experts" in name for name, _ in model.named_modules())


def can_have_router_loss(model: PreTrainedModel) -> bool:
    """Return whether transformers defines a load-balancing loss for this model."""
    return hasattr(sys.modules[type(model).__module__], "load_balancing_loss_func") and has_experts(model)


def has_router_loss(model: PreTrainedModel) -> bool:
    """Return whether transformers adds the router's loss to this model's, as `output_router_logits` tells it to."""
    return bool(getattr(model.config.get_text_config(), "output_router_logits", False)) and can_have_router_loss(model)


class RouterLoss:
    """The load-balancing loss of a mixture of experts, computed by the function that transformers has for the model.

    The model can't compute it during its own forward pass, because it would take a packing mask for a padding mask.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config()
        self._decoder = model.base_model
        self._function = sys.modules[type(model).__module__].load_balancing_loss_func
        self._experts_per_token: int = getattr(model, "num_experts_per_tok", None) or config.num_experts_per_tok
        names = ("router_aux_loss_coef", "aux_loss_coef")
        self._coefficient: float = next(
            getattr(owner, name) for owner in (model, config) for name in names if hasattr(owner, name)
        )

    @contextmanager
    def record(self) -> Iterator[list[Tensor]]:
        """Yield a list that gets each layer's router logits when the model runs in the block."""
        router_logits: list[Tensor] = []

        def request(module: torch.nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return arguments, options | {"output_router_logits": True}

        def take(module: torch.nn.Module, arguments: Any, output: Any) -> Any:
            router_logits.extend(output.router_logits)
            return type(output)(**{name: value for name, value in output.items() if name != "router_logits"})

        with (
            self._decoder.register_forward_pre_hook(request, with_kwargs=True),
            self._decoder.register_forward_hook(take),
        ):
            yield router_logits

    def compute(self, router_logits: list[Tensor], inputs: Tensor, target_indices: Tensor | None) -> Tensor:
        """Return the loss times its coefficient. What follows a sequence's last target is padding, and is left out."""
        is_token = None
        if target_indices is not None:
            is_target = torch.zeros_like(inputs).flatten().index_fill_(0, target_indices, 1).view_as(inputs)
            is_token = is_target.flip(1).cumsum(1).flip(1).clamp(max=1)
        expert_count = router_logits[0].shape[-1]
        loss: Tensor = self._function(tuple(router_logits), expert_count, self._experts_per_token, is_token)
        return self._coefficient * loss


def _skip_router_loss(model: torch.nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Keep the model from computing its router's loss, which fails with a packing mask or a KV cache."""
    return arguments, {"output_router_logits": False, **options}


class _CastExperts:
    """A view of a layer's experts whose weights have another dtype. Gradients still reach the layer's own weights."""

    def __init__(self, experts: torch.nn.Module, dtype: torch.dtype) -> None:
        self._experts = experts
        vars(self).update({name: weight.to(dtype) for name, weight in experts.named_parameters(recurse=False)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._experts, name)


def _run_experts(experts: Any, hidden: Tensor, *arguments: Any, **options: Any) -> Any:
    """Run the experts in autocast's dtype. Autocast doesn't cover `grouped_mm`, which uses the weights' dtype."""
    if torch.is_autocast_enabled(hidden.device.type):
        experts = _CastExperts(experts, torch.get_autocast_dtype(hidden.device.type))
    name = next(name for name in _GROUPED_IMPLEMENTATIONS if name in ALL_EXPERTS_FUNCTIONS)
    return ALL_EXPERTS_FUNCTIONS[name](experts, hidden, *arguments, **options)


ALL_EXPERTS_FUNCTIONS.register(_AUTOCAST_EXPERTS, _run_experts)
