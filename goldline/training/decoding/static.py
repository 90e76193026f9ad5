"""Decode with a KV cache that is allocated once, so that a step can be recorded as a CUDA graph and replayed.

A decoding step runs some fifty small kernels for each layer, and Python takes several times longer to launch them than
the GPU takes to run them. A graph launches them all at once, but needs the same shapes and addresses every time. So a
finished sequence keeps its row until half of the rows are finished. Those are then dropped, and a new graph is made.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer

from goldline.training import devices
from goldline.training.decoding.decoders import PromptBatch, Prompts, run_with_cache

Step: TypeAlias = Callable[[], Tensor]

_LENGTH_ALIGNMENT = 16
"""The attention kernel copies a mask whose length is not a multiple of this."""


def get_cache_length(longest_prompt: int, max_new_tokens: int) -> int:
    """Return the number of tokens that each row of the cache has room for."""
    length = longest_prompt + max_new_tokens
    return length + -length % _LENGTH_ALIGNMENT


class _StaticLayer(DynamicLayer):
    """One layer's keys and values, with the shape (rows, heads, length, head size)."""

    def __init__(self, prompt_rows: Tensor, length: int, column: Tensor, dtype: torch.dtype) -> None:
        """`prompt_rows` has each row's index among the distinct prompts, and `column` is where a step writes."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._prompt_rows = prompt_rows
        self._length = length
        self._column = column
        self._dtype = dtype
        self._token_count = 0

    def update(
        self, key_states: Tensor, value_states: Tensor, *arguments: Any, **options: Any
    ) -> tuple[Tensor, Tensor]:
        self._token_count += key_states.shape[2]
        if self.keys is None or self.values is None:
            self.keys, self.values = self._allocate(key_states), self._allocate(value_states)
            self.is_initialized = True
            return key_states, value_states
        self.keys.index_copy_(2, self._column, key_states.to(self._dtype))
        self.values.index_copy_(2, self._column, value_states.to(self._dtype))
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self._token_count

    def keep_rows(self, rows: Tensor) -> None:
        assert self.keys is not None
        assert self.values is not None
        self.keys, self.values = self.keys[rows], self.values[rows]

    def _allocate(self, prompt_states: Tensor) -> Tensor:
        _, heads, width, head_size = prompt_states.shape
        states = prompt_states.new_zeros((len(self._prompt_rows), heads, self._length, head_size), dtype=self._dtype)
        states[:, :, :width] = prompt_states.to(self._dtype)[self._prompt_rows]
        return states


class StaticDecoder:
    """Decodes with a static KV cache, in bfloat16 where the device supports that. It ignores sliding windows."""

    min_rows = 16
    """A batch of up to this many rows is not made smaller, because its steps would be no faster."""

    def __init__(self, model: PreTrainedModel, prompts: Prompts, max_new_tokens: int) -> None:
        device = model.device
        dtype = torch.bfloat16 if devices.supports_bfloat16(device) else model.dtype
        self._model = model
        self._prompts = PromptBatch(prompts, device)
        length = get_cache_length(self._prompts.width, max_new_tokens)
        prompt_rows = torch.tensor(self._prompts.rows, device=device)

        # A step reads these tensors, which are changed only in place for as long as its graph is used.
        self._column = torch.tensor([self._prompts.width - 1], device=device)
        self._tokens_and_positions = torch.zeros((2, len(prompts), 1), dtype=torch.long, device=device)
        is_token = torch.nn.functional.pad(self._prompts.mask[prompt_rows], (0, length - self._prompts.width))
        self._mask = torch.zeros_like(is_token, dtype=dtype).masked_fill_(is_token == 0, -torch.inf)[:, None, None]
        make_layer: Any = functools.partial(_StaticLayer, prompt_rows, length, self._column, dtype)
        self._cache = Cache(layer_class_to_replicate=make_layer)

        self._active_rows = list(range(len(prompts)))
        self._next_positions = [len(prompt) for prompt in prompts]
        self._step: Step | None = None

    def prefill(self) -> Tensor:
        prompts = self._prompts
        logits, _ = run_with_cache(self._model, prompts.input_ids, prompts.mask, prompts.positions, self._cache)
        return logits[prompts.rows]

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        self._active_rows = [self._active_rows[index] for index in kept]
        positions = [self._next_positions[index] for index in kept]
        self._next_positions = [position + 1 for position in positions]
        if len(self._mask) > max(self.min_rows, 2 * len(kept) - 1):
            self._drop_finished_rows()

        # A finished row reads token 0 at position 0, since its own next position may be past the model's last.
        inputs = torch.zeros((2, len(self._mask)), dtype=torch.long)
        inputs[:, self._active_rows] = torch.tensor([tokens, positions])
        self._tokens_and_positions.copy_(inputs[..., None])
        row_indices = torch.tensor(self._active_rows, device=self._model.device)
        self._column += 1
        self._mask.index_fill_(3, self._column, 0)
        self._step = self._step or self._make_step()
        return self._step()[row_indices]

    def _make_step(self) -> Step:
        """Return a function that runs the model on the current inputs. Running it twice gives the same result."""
        # The function doesn't refer to `self`, since a reference cycle would keep the cache in memory.
        model, mask, cache = self._model, self._mask, self._cache
        input_ids, positions = self._tokens_and_positions
        return lambda: run_with_cache(model, input_ids, mask, positions, cache)[0]

    def _drop_finished_rows(self) -> None:
        self._step = None
        rows = torch.tensor(self._active_rows, device=self._model.device)
        for layer in self._cache.layers:
            assert isinstance(layer, _StaticLayer)
            layer.keep_rows(rows)
        self._mask = self._mask[rows]
        self._tokens_and_positions = self._tokens_and_positions[:, rows]
        self._active_rows = list(range(len(rows)))


class GraphDecoder(StaticDecoder):
    """A `StaticDecoder` whose steps are replayed from a CUDA graph."""

    def _make_step(self) -> Step:
        return record_graph(super()._make_step())


def record_graph(step: Step) -> Step:
    """Record the kernels that `step` launches, and return a function that replays them into the same result tensor.

    The graph may read autocast's copies of the weights, so it must not outlive the `mixed_precision` block.
    """
    stream = _get_side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    # A first run lets libraries allocate their workspaces. It also raises if the step waits for the GPU, which would
    # otherwise fail during the recording, and leave CUDA's state broken.
    with torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
            torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    # Other threads, such as NCCL's watchdog, may call CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@functools.cache
def _get_side_stream(device_index: int) -> torch.cuda.Stream:
    """Return the stream on which graphs are recorded. There is only one, as cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device_index)
