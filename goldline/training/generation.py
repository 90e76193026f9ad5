"""Generate completions for batches of prompts, greedily or by sampling.

This replaces transformers' `generate`, which applies penalties from a model's own generation settings, keeps finished
sequences in the batch until the last one ends, and processes a prompt again for each sample drawn from it.
"""

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedModel

from goldline.progress import SILENT, Progress
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import explain_out_of_memory, mixed_precision
from goldline.training.models.loading import max_sequence_length


@dataclass(frozen=True)
class Completion:
    """The decoded text that a model generated, without its stop token."""

    text: str
    ended: bool
    """Whether the model generated a stop token. If not, the text was cut off."""


@dataclass(frozen=True)
class Request:
    """One prompt to complete, as token ids."""

    prompt: Sequence[int]
    rng: np.random.Generator | None = None
    """The random generator to sample with, or None for greedy decoding.

    Each request has its own, so that a sample doesn't depend on which other requests are in its batch.
    """


@dataclass(frozen=True)
class Generator:
    """Generates token ids with a KV cache, and decodes them to text."""

    tokenizer: Tokenizer
    stop_ids: Sequence[int]
    max_new_tokens: int
    temperature: float = 1.0

    def generate(
        self,
        model: PreTrainedModel,
        requests: Sequence[Request],
        batch_size: int,
        progress: Progress = SILENT,
        title: str = "generate",
    ) -> list[list[int]]:
        """Return the token ids generated for each request, including the stop token if one was reached.

        The requests must be all greedy or all sampled. A prompt that is empty, or that already fills the model's
        context, gets an empty completion. `title` labels the progress bar.
        """
        max_length = max_sequence_length(model) or sys.maxsize
        completions: list[list[int]] = [[] for _ in requests]
        order = [index for index, request in enumerate(requests) if 0 < len(request.prompt) < max_length]
        # Prompts of similar length go into the same batch, which keeps padding small.
        order.sort(key=lambda index: -len(requests[index].prompt))

        was_training = model.training
        model.eval()
        with progress.bar(title, len(order)) as advance:
            for start in range(0, len(order), batch_size):
                indices = order[start : start + batch_size]
                generated = self._generate_batch(model, [requests[index] for index in indices], max_length)
                for index, token_ids in zip(indices, generated, strict=True):
                    completions[index] = token_ids
                advance(len(indices))
        model.train(was_training)
        return completions

    def decode(self, token_ids: list[int]) -> Completion:
        """Decode generated token ids, leaving out the stop token."""
        ended = bool(token_ids) and token_ids[-1] in self.stop_ids
        text_ids = token_ids[:-1] if ended else token_ids
        return Completion(self.tokenizer.decode(text_ids, skip_special_tokens=False), ended)

    @torch.no_grad()
    def _generate_batch(self, model: PreTrainedModel, requests: list[Request], max_length: int) -> list[list[int]]:
        # The first forward pass has one row for each distinct prompt, and later ones have a row for each active
        # request. Throughout, `rows[i]` is the batch row that holds the logits for request `active[i]`.
        row_by_prompt: dict[tuple[int, ...], int] = {}
        rows = [row_by_prompt.setdefault(tuple(request.prompt), len(row_by_prompt)) for request in requests]
        active = list(range(len(requests)))

        input_ids, mask = _pad_left(list(row_by_prompt), model.device)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        token_limits = [min(self.max_new_tokens, max_length - len(request.prompt)) for request in requests]
        completions: list[list[int]] = [[] for _ in requests]
        cache = None
        # The argument's name differs between the versions of transformers that Goldline supports.
        cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

        with mixed_precision(model.device):
            while True:
                inputs = {"input_ids": input_ids, "attention_mask": mask, "position_ids": positions, cache_name: cache}
                output = model(**inputs, use_cache=True, logits_to_keep=1)
                cache = output[cache_name]
                next_tokens = self._choose_tokens(output.logits[rows, -1], [requests[index] for index in active])

                still_active, kept_rows = [], []
                for index, row, token in zip(active, rows, next_tokens, strict=True):
                    completions[index].append(token)
                    if token not in self.stop_ids and len(completions[index]) < token_limits[index]:
                        still_active.append(index)
                        kept_rows.append(row)
                if not still_active:
                    return completions

                if kept_rows != list(range(len(input_ids))):
                    # This drops finished rows, and copies a shared prompt's cache for each request that uses it.
                    row_indices = torch.tensor(kept_rows, device=model.device)
                    cache.reorder_cache(row_indices)
                    mask, positions = mask[row_indices], positions[row_indices]
                active = still_active
                rows = list(range(len(active)))
                input_ids = torch.tensor([completions[index][-1:] for index in active], device=model.device)
                mask = torch.nn.functional.pad(mask, (0, 1), value=1)
                positions = positions[:, -1:] + 1

    def _choose_tokens(self, logits: torch.Tensor, requests: Sequence[Request]) -> list[int]:
        """Pick each request's next token: the most likely one, or a sample drawn by inverting the CDF."""
        uniforms = [request.rng.random() for request in requests if request.rng]
        if not uniforms:
            return logits.argmax(-1).tolist()
        cumulative = (logits.float() / self.temperature).softmax(-1).cumsum(-1)
        # Rounding can leave the total a little off 1, so each draw is scaled to it.
        thresholds = torch.tensor(uniforms, dtype=torch.float32, device=logits.device)[:, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, thresholds)[:, 0].clamp(max=cumulative.shape[1] - 1).tolist()


def _pad_left(prompts: Sequence[Sequence[int]], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the input ids and the attention mask of the prompts, padded on the left to the same length."""
    width = max(map(len, prompts))
    input_ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return torch.tensor(input_ids, device=device), torch.tensor(mask, device=device)


def complete(
    model: PreTrainedModel,
    dataset: Dataset,
    prompts: Sequence[Sequence[int]],
    settings: EvaluateSettings,
    progress: Progress = SILENT,
    title: str = "generate",
    rngs: Sequence[np.random.Generator] | None = None,
) -> list[Completion]:
    """Complete each prompt greedily, or by sampling with its own generator from `rngs`.

    A prompt that fills the context gets an empty completion, marked as cut off.
    """
    generator = Generator(
        dataset.tokenizer(), dataset.manifest.tokenizer.stop_ids, settings.max_new_tokens, settings.temperature
    )
    requests = [Request(prompt, rngs[index] if rngs else None) for index, prompt in enumerate(prompts)]
    with explain_out_of_memory("evaluate.batch_size"):
        generated = generator.generate(model, requests, settings.batch_size, progress, title)
    return [generator.decode(token_ids) for token_ids in generated]
