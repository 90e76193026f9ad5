"""Variable-length flash attention for packed rows and shared prompts.

An attention mask rules out flash attention, and makes the cost quadratic in the length of a packed sequence. Here the
tokens are divided into *segments* instead, and the kernel runs causal attention within each. A packed example is one
segment. So is a shared prompt, and so is each of its completions, whose keys are the prompt's followed by its own:

    queries   [ prompt ][ A ][ B ]
    keys      [ prompt ][ prompt A ][ prompt B ]

Where a segment has more keys than queries, flash attention aligns the queries with the last keys.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from goldline.arrays import Indices
from goldline.progress import Progress
from goldline.training import devices
from goldline.training.fast_paths import checking
from goldline.training.fast_paths.checking import UnusableError
from goldline.training.models.attention import VARLEN_SDPA, packed_causal_mask, shared_prompt_mask
from goldline.training.models.logits import evaluation_mode
from goldline.training.parallel import sharding

_CAUSAL_WINDOW = (-1, 0)
# torch 2.11 takes fewer key heads than query heads without being told.
_GROUPED_QUERIES: dict[str, Any] = (
    {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
)


@dataclass(frozen=True)
class Segments:
    """Where each segment's queries and keys are in a flattened batch."""

    query_offsets: Tensor
    """The start of each segment, followed by the end of the last."""
    key_offsets: Tensor
    max_queries: int
    max_keys: int
    key_indices: Tensor | None
    """The token that each key comes from, or None if the keys are the same tokens as the queries."""


def enable(model: PreTrainedModel, progress: Progress) -> bool:
    """Make the model use variable-length attention for packed inputs, if it passes its check. Return whether it does.

    The change is permanent, since activation checkpointing runs the layers again after the forward pass has returned.
    Inputs that aren't packed are handled as before. For a sharded model, every rank must call this.
    """
    if not devices.supports_bfloat16(model.device):
        return False
    previous = model.config._attn_implementation

    def check() -> None:
        if previous not in ("sdpa", VARLEN_SDPA):
            raise UnusableError("this model has an attention function of its own")
        model.config._attn_implementation = VARLEN_SDPA
        _check_kernel(model)
        _check_logits(model)

    if checking.passes_check(check, "Variable-length attention", "Packed rows use a mask, which is slower.", progress):
        return True
    model.config._attn_implementation = previous
    sharding.reshard(model)
    return False


def make_packed_inputs(model: PreTrainedModel, positions: Tensor, branches: Tensor | None = None) -> dict[str, Any]:
    """Return the model's arguments that keep packed examples apart: segments if they are enabled, or else a mask.

    The arguments are those of `packed_causal_mask` or, with `branches`, of `shared_prompt_mask`.
    """
    if model.config._attn_implementation != VARLEN_SDPA:
        return _make_mask(positions, branches, model.dtype)
    # transformers builds no mask if it is given one with four dimensions. A layer that used this one would fail.
    no_mask = positions.new_empty((len(positions), 1, 0, 0), dtype=model.dtype)
    return {"position_ids": positions, "attention_mask": no_mask, "segments": find_segments(positions, branches)}


def find_segments(positions: Tensor, branches: Tensor | None) -> Segments:
    """Divide a batch into segments. This waits for the GPU once, as the kernel needs the longest one's length."""
    width = positions.shape[1]
    if branches is None:
        starts = np.flatnonzero(positions.cpu().numpy() == 0)
        prompt_lengths = np.zeros_like(starts)
    else:
        numbers = branches.cpu().numpy()
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        # The padding after a row's last completion has the number 0, like the prompt, and is a segment of its own.
        prompt_lengths = np.where(numbers.ravel()[starts] > 0, (numbers > 0).argmax(1)[starts // width], 0)
    query_counts = np.diff(starts, append=positions.numel())
    key_counts = prompt_lengths + query_counts

    key_indices = None
    if prompt_lengths.any():
        row_starts = starts - starts % width
        ranges = np.stack([row_starts, row_starts + prompt_lengths, starts, starts + query_counts], 1).reshape(-1, 2)
        key_indices = torch.from_numpy(np.concatenate([np.arange(*bounds) for bounds in ranges])).to(positions.device)

    def to_offsets(counts: Indices) -> Tensor:
        return torch.tensor([0, *counts.cumsum().tolist()], dtype=torch.int32, device=positions.device)

    return Segments(
        to_offsets(query_counts), to_offsets(key_counts), int(query_counts.max()), int(key_counts.max()), key_indices
    )


def attend(query: Tensor, key: Tensor, value: Tensor, segments: Segments, scale: float | None = None) -> Tensor:
    """Run causal attention in each segment, in bfloat16.

    The inputs have the shape (batch, heads, length, head size), and the result (batch, length, heads, head size).
    """
    batch_size, _, length, _ = query.shape
    query, key, value = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
    if segments.key_indices is not None:
        key, value = key[segments.key_indices], value[segments.key_indices]
    # Autocast doesn't cover this kernel, and a rotary embedding leaves the queries and keys in float32.
    query, key, value = (tensor.to(torch.bfloat16).contiguous() for tensor in (query, key, value))
    output = varlen_attn(
        query,
        key,
        value,
        segments.query_offsets,
        segments.key_offsets,
        segments.max_queries,
        segments.max_keys,
        scale=scale,
        window_size=_CAUSAL_WINDOW,
        **_GROUPED_QUERIES,
    )
    assert isinstance(output, Tensor)
    return torch.unflatten(output, 0, (batch_size, length))


def _refuse(problem: str) -> None:
    raise UnusableError(problem)


def _attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    segments: Segments | None = None,
    report_problem: Callable[[str], None] = _refuse,
    **options: Any,
) -> tuple[Tensor, None]:
    """The attention function that transformers calls. Without `segments` it is transformers' own `sdpa`."""
    if segments is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if options.get("dropout"):
        report_problem("it has no attention dropout, which this model's configuration asks for")
    if any(options.get(name) is not None for name in ("softcap", "position_bias", "s_aux")):
        report_problem("this model changes its attention scores before the softmax")
    return attend(query, key, value, segments, options.get("scaling")), None


AttentionInterface.register(VARLEN_SDPA, _attention_forward)
AttentionMaskInterface.register(VARLEN_SDPA, sdpa_mask)


def _make_mask(positions: Tensor, branches: Tensor | None, dtype: torch.dtype) -> dict[str, Tensor]:
    if branches is None:
        return packed_causal_mask(positions, dtype)
    return shared_prompt_mask(positions, branches, dtype)


def _make_trial_layouts(device: torch.device) -> list[tuple[Tensor, Tensor | None]]:
    """Return the positions and branches of two small batches: one of packed examples, and one of shared prompts."""
    packed = [[0, 1, 2, 3, 4, 0, 1, 2], [0, 0, 1, 2, 3, 0, 1, 2]]
    shared = [[0, 1, 2, 3, 4, 3, 4, 5], [0, 1, 2, 3, 2, 2, 3, 4]]
    branches = [[0, 0, 0, 1, 1, 2, 2, 2], [0, 0, 1, 1, 2, 3, 3, 3]]
    return [
        (torch.tensor(packed, device=device), None),
        (torch.tensor(shared, device=device), torch.tensor(branches, device=device)),
    ]


@torch.enable_grad()
def _check_kernel(model: PreTrainedModel) -> None:
    """Compare the kernel's output and gradients with masked attention in float32, at the model's head size."""
    config = model.config.get_text_config()
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    generator = torch.Generator().manual_seed(0)
    for positions, branches in _make_trial_layouts(model.device):
        query, key, value, output_gradient = (
            torch.randn(2, heads, 8, head_size, generator=generator).to(model.device) for heads in (4, 2, 2, 4)
        )
        inputs = [tensor.requires_grad_() for tensor in (query, key, value)]
        mask = _make_mask(positions, branches, torch.float32)["attention_mask"]
        expected = functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
        actual = attend(query, key, value, find_segments(positions, branches)).transpose(1, 2).float()
        checking.require_close(actual.detach(), expected.detach(), checking.KERNEL_TOLERANCE, "its outputs")
        gradients = (torch.autograd.grad(output, inputs, output_gradient) for output in (actual, expected))
        for actual_gradient, expected_gradient in zip(*gradients, strict=True):
            checking.require_close(actual_gradient, expected_gradient, checking.KERNEL_TOLERANCE, "its gradients")


def _check_logits(model: PreTrainedModel) -> None:
    """Compare the model's logits with those that it gives with a mask."""
    input_ids = torch.arange(1, 17, device=model.device).view(2, 8)
    problems: list[str] = []  # They are collected, because an error in the middle of a pass would disturb FSDP.
    with evaluation_mode(model), devices.mixed_precision(model.device):
        for positions, branches in _make_trial_layouts(model.device):
            packed_inputs = make_packed_inputs(model, positions, branches) | {"report_problem": problems.append}
            actual = model(input_ids=input_ids, **packed_inputs, use_cache=False).logits
            expected = model(
                input_ids=input_ids, **_make_mask(positions, branches, model.dtype), use_cache=False
            ).logits
            checking.require_close(actual, expected, checking.get_logits_tolerance(model), "the logits")
        # A layer asks for attention dropout only in training mode.
        model.train()(input_ids=input_ids, **packed_inputs, use_cache=False)
    if problems:
        raise UnusableError(problems[0])
