"""Forward passes that save memory: logits for selected tokens only, losses in chunks, and frozen reference models."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from goldline.training.parallel import sharding

CHUNK_ROWS = {"cuda": 8192, "mps": 1024, "cpu": 512}
"""The number of tokens whose logits are processed at once, on each type of device."""


def select_tokens(hidden: Tensor, token_indices: Tensor | None) -> Tensor:
    """Flatten (batch, length, width) to (tokens, width), and select the rows at `token_indices`, or all for None."""
    flat = hidden.flatten(0, 1)
    return flat if token_indices is None else flat.index_select(0, token_indices)


def logits_at(model: Any, token_indices: Tensor | None, **inputs: Tensor) -> Tensor:
    """Run the model, and return the logits at `token_indices`, which index the flattened batch.

    If the model says which layer is its output head, the head is run on those tokens only.
    """
    unwrapped = getattr(model, "module", model)
    head = unwrapped.get_output_embeddings() if hasattr(unwrapped, "get_output_embeddings") else None
    if head is None:
        return select_tokens(model(**inputs).logits, token_indices)

    def select_head_inputs(module: torch.nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor]:
        return (select_tokens(arguments[0], token_indices)[None],)

    with head.register_forward_pre_hook(select_head_inputs):
        logits: Tensor = model(**inputs, use_cache=False).logits[0]
    return logits


def map_in_chunks(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply a row-wise function to the tensors a chunk of rows at a time, and concatenate the results.

    Each chunk's intermediate values are recomputed in the backward pass, so they are never all in memory at once.
    """
    chunks = zip(*(tensor.split(CHUNK_ROWS.get(tensor.device.type, 1024)) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *chunk, use_reentrant=False) for chunk in chunks])


def gather_log_probs(logits: Tensor, targets: Tensor, temperature: float = 1.0) -> Tensor:
    """Return the log-probability of each row's target, in float32."""

    def gather(chunk_logits: Tensor, chunk_targets: Tensor) -> Tensor:
        return (chunk_logits.float() / temperature).log_softmax(1).gather(1, chunk_targets[:, None])[:, 0]

    return map_in_chunks(gather, logits, targets)


def frozen_copy(model: torch.nn.Module) -> torch.nn.Module:
    """Return a copy of the model that isn't trained. It shares the frozen weights, so with LoRA it is nearly free.

    The copy of a sharded model is sharded too, and shares no weights.
    """
    if root := sharding.find_root(model):
        return sharding.copy_sharded(root)
    shared = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
    return copy.deepcopy(model, memo=shared).requires_grad_(False).eval()


@contextmanager
def evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients in the block, and then restore each module's own mode."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        # Autocast caches its copies of the weights, and no gradient would flow through the ones made in this block.
        torch.clear_autocast_cache()
        for module, was_training in modes:
            module.training = was_training
