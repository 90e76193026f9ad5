"""A model's predictions at chosen places only, and from a model that isn't being trained."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK_ROWS = {"cuda": 8192, "mps": 1024, "cpu": 512}


def chosen(hidden: Tensor, at: Tensor | None) -> Tensor:
    return hidden.flatten(0, 1) if at is None else hidden.flatten(0, 1).index_select(0, at)


def logits_at(model: Any, at: Tensor | None, **given: Tensor) -> Tensor:
    """`at` are places in the inputs flattened. The head sees no others, if the model says which layer that is."""
    head = getattr(getattr(model, "module", model), "get_output_embeddings", lambda: None)()
    if head is None:
        return chosen(model(**given).logits, at)
    with head.register_forward_pre_hook(lambda _, hidden: (chosen(hidden[0], at)[None],)):
        logits: Tensor = model(**given, use_cache=False).logits[0]
    return logits


def map_in_chunks(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A value for each row. What it takes to get them is made again for the gradient, and never all held."""
    chunks = zip(*(one.split(CHUNK_ROWS.get(one.device.type, 1024)) for one in tensors), strict=True)
    return torch.cat([checkpoint(function, *chunk, use_reentrant=False) for chunk in chunks])


def frozen_copy(model: torch.nn.Module) -> torch.nn.Module:
    """It shares the weights that aren't trained, so beside LoRA it takes next to no memory."""
    shared = {id(weights): weights for weights in model.parameters() if not weights.requires_grad}
    return copy.deepcopy(model, shared).requires_grad_(False).eval()


@contextmanager
def evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    """With no dropout and no gradient."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        torch.clear_autocast_cache()  # The casts made here have no path to their weights.
        for module, training in modes:
            module.training = training
