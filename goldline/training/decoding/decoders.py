"""The interface of a decoder, and the two that work on every device."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.training.fast_paths.checking import UnusableError
from goldline.training.models.logits import logits_at

Prompts: TypeAlias = Sequence[Sequence[int]]


class Decoder(Protocol):
    """Gives the next token's logits for a batch of growing sequences, of which some end earlier than others.

    It must be made and used within one `mixed_precision` block, with gradients off.
    """

    def __init__(self, model: PreTrainedModel, prompts: Prompts, max_new_tokens: int) -> None: ...

    def prefill(self) -> Tensor:
        """Read the prompts, and return a row of logits for each."""

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        """Append a token to each sequence that goes on, and return a row of logits for each of those.

        `kept` has those sequences' rows in the previous logits, in ascending order.
        """


class PromptBatch:
    """The distinct prompts of a batch, padded on the left. A prompt that several samples share is read only once."""

    def __init__(self, prompts: Prompts, device: torch.device) -> None:
        row_by_prompt: dict[tuple[int, ...], int] = {}
        self.rows = [row_by_prompt.setdefault(tuple(prompt), len(row_by_prompt)) for prompt in prompts]
        """The row of each of the given prompts."""
        self.width = max(map(len, prompts))
        input_ids = [[0] * (self.width - len(prompt)) + list(prompt) for prompt in row_by_prompt]
        mask = [[0] * (self.width - len(prompt)) + [1] * len(prompt) for prompt in row_by_prompt]
        self.input_ids = torch.tensor(input_ids, device=device)
        self.mask = torch.tensor(mask, device=device)
        self.positions = (self.mask.cumsum(1) - 1).clamp(min=0)


def run_with_cache(
    model: PreTrainedModel, input_ids: Tensor, mask: Tensor, positions: Tensor, cache: Any
) -> tuple[Tensor, Any]:
    """Run the model on new tokens, and return the logits after the last of them and the updated cache."""
    # The argument's name differs between the versions of transformers that Goldline supports.
    cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    inputs = {"input_ids": input_ids, "attention_mask": mask, "position_ids": positions, cache_name: cache}
    output = model(**inputs, use_cache=True, logits_to_keep=1)
    if output.get(cache_name) is None:
        raise UnusableError("this model doesn't return its state as a cache")
    return output.logits[:, -1], output[cache_name]


class DynamicDecoder:
    """Decodes with the cache that the model makes for itself, which grows with each token."""

    def __init__(self, model: PreTrainedModel, prompts: Prompts, max_new_tokens: int) -> None:
        self._model = model
        self._prompts = PromptBatch(prompts, model.device)
        self._mask = self._prompts.mask
        self._positions = self._prompts.positions
        self._cache_rows = self._prompts.rows
        self._cache: Any = None

    def prefill(self) -> Tensor:
        logits, self._cache = run_with_cache(self._model, self._prompts.input_ids, self._mask, self._positions, None)
        return logits[self._cache_rows]

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        kept_rows = [self._cache_rows[index] for index in kept]
        if kept_rows != list(range(len(self._mask))):
            # This drops finished rows, and copies a shared prompt's cache for each sequence that uses it.
            row_indices = torch.tensor(kept_rows, device=self._model.device)
            self._cache.reorder_cache(row_indices)
            self._mask, self._positions = self._mask[row_indices], self._positions[row_indices]
        self._cache_rows = list(range(len(kept)))
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._positions = self._positions[:, -1:] + 1
        input_ids = torch.tensor(tokens, device=self._model.device)[:, None]
        logits, self._cache = run_with_cache(self._model, input_ids, self._mask, self._positions, self._cache)
        return logits


class UncachedDecoder:
    """Reads each whole sequence again for every token, as training does. That is slow, but right for any model."""

    def __init__(self, model: PreTrainedModel, prompts: Prompts, max_new_tokens: int) -> None:
        self._model = model
        self._sequences = [list(prompt) for prompt in prompts]

    def prefill(self) -> Tensor:
        # No real token attends to padding on the right, so the model needs neither a mask nor positions.
        width, device = max(map(len, self._sequences)), self._model.device
        input_ids = torch.tensor([ids + [0] * (width - len(ids)) for ids in self._sequences], device=device)
        last_indices = [row * width + len(ids) - 1 for row, ids in enumerate(self._sequences)]
        return logits_at(self._model, torch.tensor(last_indices, device=device), input_ids=input_ids)

    def step(self, kept: list[int], tokens: list[int]) -> Tensor:
        self._sequences = [[*self._sequences[index], token] for index, token in zip(kept, tokens, strict=True)]
        return self.prefill()
