"""Run the GPU's code paths on a CPU, by standing in for the few calls that only CUDA has.

Under `imitate_gpu`, training takes the paths that it takes on a GPU: bfloat16 autocast, variable-length attention, the
compiled loss, and a static KV cache whose steps are recorded and replayed. That tests Goldline's side of each. It says
nothing about CUDA's kernels, or about speed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from goldline.training import devices
from goldline.training.decoding import static

aten = torch.ops.aten
_WAITS_FOR_THE_GPU = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)


@contextmanager
def imitate_gpu() -> Iterator[None]:
    """Make the CPU take the GPU's paths in this process. Compiled code is traced, but no kernels are generated."""
    with (
        torch.library._scoped_library("aten", "IMPL") as kernels,
        patch.object(devices, "supports_bfloat16", lambda device: True),
        patch.object(static, "record_graph", record_operations),
        patch.object(torch, "compile", partial(torch.compile, backend="eager")),
    ):
        kernels.impl("_flash_attention_forward", _flash_forward, "CPU")
        kernels.impl("_flash_attention_backward", _flash_backward, "CPU")
        yield


class _Recorder(TorchDispatchMode):
    """Records each operation with the tensors that it read and wrote."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[[], Any], Any]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if operation in _WAITS_FOR_THE_GPU:
            raise RuntimeError("called a synchronizing CUDA operation")
        call = partial(operation, *arguments, **(options or {}))
        self.calls.append((call, call()))
        return self.calls[-1][1]


def record_operations(step: static.Step) -> static.Step:
    """Like a CUDA graph, replay the step's operations on the same memory, without running its Python code again."""
    step()
    with _Recorder() as recorder:
        result = step()

    def replay() -> Tensor:
        with torch.autocast("cpu", enabled=False):
            for call, outputs in recorder.calls:
                for old, new in zip(tree_leaves(outputs), tree_leaves(call()), strict=True):
                    if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
        return result

    return replay


def _iterate_segments(
    query: Tensor, key: Tensor, offsets: tuple[Tensor, Tensor], limits: tuple[int, int], causal: bool, scale: float
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield each segment's queries, its keys and its attention weights, after the checks that CUDA's kernel makes."""
    assert query.dtype == key.dtype == torch.bfloat16
    assert offsets[0].dtype == offsets[1].dtype == torch.int32
    assert (offsets[0][-1], offsets[1][-1]) == (len(query), len(key))
    if query.shape[2] % 8 or query.shape[2] > 256:
        raise RuntimeError("head_size should be a multiple of 8, and at most 256")
    query_bounds, key_bounds = (pairwise(tensor.tolist()) for tensor in offsets)
    for (query_start, query_stop), (key_start, key_stop) in zip(query_bounds, key_bounds, strict=True):
        queries, keys = slice(query_start, query_stop), slice(key_start, key_stop)
        scores = scale * _by_head(query[queries], query) @ _by_head(key[keys], query).mT
        _, query_count, key_count = scores.shape
        assert query_count <= limits[0]
        assert key_count <= limits[1]
        if causal:  # The last query sees the last key.
            scores += torch.full((query_count, key_count), -torch.inf).triu(key_count - query_count + 1)
        yield queries, keys, scores.softmax(2)


def _by_head(tensor: Tensor, query: Tensor) -> Tensor:
    """Convert (tokens, heads, size) to float32 (query heads, tokens, size)."""
    return tensor.float().repeat_interleave(query.shape[1] // tensor.shape[1], 1).transpose(0, 1)


@torch.autocast("cpu", enabled=False)
def _flash_forward(query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    offsets, limits, causal = arguments[:2], arguments[2:4], arguments[5]
    scale = options.get("scale") or query.shape[2] ** -0.5
    if value.shape != key.shape:
        raise RuntimeError("v must have the shape of k")
    output = torch.empty_like(query)
    for queries, keys, weights in _iterate_segments(query, key, offsets, limits, causal, scale):
        output[queries] = (weights @ _by_head(value[keys], query)).transpose(0, 1)
    return output, torch.zeros(query.shape[1], len(query)), *(torch.empty(0) for _ in range(3))


@torch.autocast("cpu", enabled=False)
def _flash_backward(
    output_gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **options: Any
) -> tuple[Tensor, ...]:
    offsets, limits, causal = arguments[2:4], arguments[4:6], arguments[7]
    scale = options.get("scale") or query.shape[2] ** -0.5
    query_gradient, key_gradient, value_gradient = (torch.empty_like(tensor) for tensor in (query, key, value))

    def sum_groups(gradient: Tensor) -> Tensor:
        return gradient.unflatten(0, (key.shape[1], -1)).sum(1).transpose(0, 1)

    for queries, keys, weights in _iterate_segments(query, key, offsets, limits, causal, scale):
        upstream = _by_head(output_gradient[queries], query)
        weight_gradient = upstream @ _by_head(value[keys], query).mT
        score_gradient = scale * weights * (weight_gradient - (weight_gradient * weights).sum(2, keepdim=True))
        query_gradient[queries] = (score_gradient @ _by_head(key[keys], query)).transpose(0, 1)
        key_gradient[keys] = sum_groups(score_gradient.mT @ _by_head(query[queries], query))
        value_gradient[keys] = sum_groups(weights.mT @ upstream)
    return query_gradient, key_gradient, value_gradient
