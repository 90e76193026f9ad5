"""Attention masks for packed sequences, and checks of whether a model honours them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from goldline.training.models.configs import shortest_attention_window

VARLEN_SDPA = "goldline_varlen"
"""The name of the attention function in `fast_paths.varlen`, which is `sdpa` except on packed inputs."""
_MASKLESS_SDPA = "goldline_causal"
AttentionInterface.register(_MASKLESS_SDPA, sdpa_attention_forward)


def uses_sdpa(model: PreTrainedModel) -> bool:
    """Return whether the model's attention is torch's `scaled_dot_product_attention`."""
    return model.config._attn_implementation in ("sdpa", VARLEN_SDPA)


@contextmanager
def without_mask(model: PreTrainedModel) -> Iterator[None]:
    """Run the model with plain causal attention, without transformers building an attention mask.

    For `sdpa`, transformers waits for the GPU to find out whether a mask is needed. When compiled it always builds
    one, which rules out the fastest kernels. It does neither if the same function is registered under another name.
    """
    previous = model.config._attn_implementation
    model.config._attn_implementation = _MASKLESS_SDPA
    try:
        yield
    finally:
        model.config._attn_implementation = previous


@torch.no_grad()
def needs_no_mask(model: PreTrainedModel) -> bool:
    """Return whether the model gives the same logits under `without_mask`, by trying it on a short input."""
    if not uses_sdpa(model):
        return False
    input_ids = torch.arange(8, device=model.device)[None]
    expected = model.eval()(input_ids=input_ids, use_cache=False).logits
    try:
        with without_mask(model):
            return bool(torch.equal(model(input_ids=input_ids, use_cache=False).logits, expected))
    except (RuntimeError, TypeError, ValueError, KeyError, AttributeError):
        return False


def has_full_attention(model: PreTrainedModel, length: int) -> bool:
    """Return whether every layer attends over `length` tokens, with no shorter sliding window or attention chunk."""
    return (shortest_attention_window(model.config) or length) >= length


def packed_causal_mask(positions: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Build a causal mask in which each token attends only to its own example.

    `positions` has the shape (batch, length), and starts again from 0 at each example. The result holds the model's
    `position_ids` and `attention_mask` arguments.
    """
    columns = torch.arange(positions.shape[1], device=positions.device)
    causal = columns <= columns[:, None]
    example_starts = columns - positions
    return _to_model_arguments(causal & (columns >= example_starts[:, :, None]), positions, dtype)


def shared_prompt_mask(positions: Tensor, branches: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Build a causal mask in which each completion attends to itself and to the shared prompt.

    `branches` is 0 at the prompt's tokens, and a different number for each completion. The result holds the model's
    `position_ids` and `attention_mask` arguments.
    """
    columns = torch.arange(positions.shape[1], device=positions.device)
    causal = columns <= columns[:, None]
    in_prompt = branches[:, None] == 0
    in_same_branch = branches[:, None] == branches[:, :, None]
    return _to_model_arguments(causal & (in_prompt | in_same_branch), positions, dtype)


def _to_model_arguments(visible: Tensor, positions: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Convert a boolean mask of shape (batch, query, key) to the additive 4D mask that transformers takes."""
    # bfloat16's minimum is used for every dtype, so that it stays finite under autocast.
    mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(torch.bfloat16).min)
    return {"position_ids": positions, "attention_mask": mask[:, None]}


@torch.no_grad()
def supports_packing(model: PreTrainedModel, context: int) -> bool:
    """Return whether packing is safe, so that an example gets the same logits packed as it does alone.

    It isn't safe with a sliding window shorter than the context, which our mask would override, or with a recurrent
    layer, which carries its state past any mask.
    """
    if not has_full_attention(model, context):
        return False
    # Both rows end with the same example, which follows a different one in each.
    input_ids = torch.tensor([[1, 2, 3, 7, 8, 9], [4, 5, 6, 7, 8, 9]], device=model.device)
    positions = torch.tensor([[0, 1, 2, 0, 1, 2]] * 2, device=model.device)
    try:
        output = model.eval()(input_ids=input_ids, **packed_causal_mask(positions, model.dtype), use_cache=False)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    packed = output.logits[:, 3:]
    alone = model(input_ids=input_ids[:, 3:], use_cache=False).logits
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.05
    matches_alone = bool((packed - alone).norm() <= tolerance * alone.norm())
    return matches_alone and torch.allclose(packed[0], packed[1], rtol=1e-4, atol=1e-5)
