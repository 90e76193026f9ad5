"""What each token may attend to: all earlier ones, or only those of its own example."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_CAUSAL = "goldline_causal"
AttentionInterface.register(_CAUSAL, sdpa_attention_forward)


@contextmanager
def without_mask(model: PreTrainedModel) -> Iterator[None]:
    """Plain causal attention, under a name for which transformers makes no mask.

    Under its own name it waits for the GPU to see whether it needs one, and when compiled always makes one, which
    rules out the fastest kernels.
    """
    usual, model.config._attn_implementation = model.config._attn_implementation, _CAUSAL
    try:
        yield
    finally:
        model.config._attn_implementation = usual


def sees_all_of(model: PreTrainedModel, length: int) -> bool:
    """Whether no layer has a window that is shorter."""
    config = model.config.get_text_config()
    return all((getattr(config, name, None) or length) >= length for name in ("sliding_window", "attention_chunk_size"))


@torch.no_grad()
def needs_no_mask(model: PreTrainedModel) -> bool:
    if model.config._attn_implementation != "sdpa":
        return False
    ids = torch.arange(8, device=model.device)[None]
    expected = model.eval()(input_ids=ids, use_cache=False).logits
    try:
        with without_mask(model):
            return bool(torch.equal(model(input_ids=ids, use_cache=False).logits, expected))
    except (RuntimeError, TypeError, ValueError, KeyError, AttributeError):
        return False


def packed_causal_mask(positions: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """A model's arguments under which a token sees only the earlier ones of its own example."""
    places = torch.arange(positions.shape[1], device=positions.device)
    seen = (places <= places[:, None]) & (places >= (places - positions)[:, :, None])
    return _masked(seen, positions, dtype)


def shared_prompt_mask(positions: Tensor, branches: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Those under which it sees the earlier ones of its own branch, and of branch 0, which all go on from."""
    places = torch.arange(positions.shape[1], device=positions.device)
    related = (branches[:, None] == 0) | (branches[:, None] == branches[:, :, None])
    return _masked((places <= places[:, None]) & related, positions, dtype)


def _masked(seen: Tensor, positions: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(torch.bfloat16).min)
    return {"position_ids": positions, "attention_mask": mask[:, None]}


@torch.no_grad()
def keeps_examples_apart(model: PreTrainedModel, context: int) -> bool:
    """A recurrent layer carries its state past any mask, and a mask of ours would undo a sliding window."""
    if not sees_all_of(model, context):
        return False
    ids = torch.tensor([[1, 2, 3, 7, 8, 9], [4, 5, 6, 7, 8, 9]], device=model.device)
    positions = torch.tensor([[0, 1, 2, 0, 1, 2]] * 2, device=model.device)
    try:
        packed = model.eval()(input_ids=ids, **packed_causal_mask(positions, model.dtype), use_cache=False).logits[
            :, 3:
        ]
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    alone = model(input_ids=ids[:, 3:], use_cache=False).logits
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.05
    return bool(
        (packed - alone).norm() <= tolerance * alone.norm() and torch.allclose(packed[0], packed[1], 1e-4, 1e-5)
    )
