"""Generate completions for batches of prompts, greedily or by sampling.

This replaces transformers' `generate`, which applies penalties from a model's own generation settings, keeps finished
sequences in the batch until the last one ends, and processes a prompt again for each sample drawn from it.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedModel

from goldline.progress import SILENT, Progress
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.training import devices
from goldline.training.decoding.choice import choose_decoder
from goldline.training.decoding.decoders import Decoder
from goldline.training.models.loading import max_sequence_length
from goldline.training.models.logits import evaluation_mode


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


@dataclass
class Generator:
    """Generates token ids with a KV cache, and decodes them to text."""

    tokenizer: Tokenizer
    stop_ids: Sequence[int]
    max_new_tokens: int
    temperature: float = 1.0
    _max_batch_size: int = field(default=sys.maxsize, init=False)
    """Half the size of the last batch that ran out of memory."""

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
        remaining = [index for index, request in enumerate(requests) if 0 < len(request.prompt) < max_length]
        # Prompts of similar length go into the same batch, which keeps padding small.
        remaining.sort(key=lambda index: -len(requests[index].prompt))

        with evaluation_mode(model), progress.bar(title, len(remaining)) as advance:
            while remaining:
                indices = remaining[: min(batch_size, self._max_batch_size)]
                generated = self._try_batch(model, [requests[index] for index in indices], max_length, progress)
                if generated is None:
                    devices.release_memory()
                    self._max_batch_size = len(indices) // 2
                    progress.warn(f"Generation ran out of memory, and goes on in batches of {self._max_batch_size:,}.")
                    continue
                for index, token_ids in zip(indices, generated, strict=True):
                    completions[index] = token_ids
                remaining = remaining[len(indices) :]
                advance(len(indices))
        return completions

    def decode(self, token_ids: list[int]) -> Completion:
        """Decode generated token ids, leaving out the stop token."""
        ended = bool(token_ids) and token_ids[-1] in self.stop_ids
        text_ids = token_ids[:-1] if ended else token_ids
        return Completion(self.tokenizer.decode(text_ids, skip_special_tokens=False), ended)

    def _try_batch(
        self, model: PreTrainedModel, requests: list[Request], max_length: int, progress: Progress
    ) -> list[list[int]] | None:
        """Generate for one batch. If memory runs out, undo the batch's random draws and return None."""
        rng_states = [(request.rng, request.rng.bit_generator.state) for request in requests if request.rng]
        token_limits = [min(self.max_new_tokens, max_length - len(request.prompt)) for request in requests]
        decoder_class = choose_decoder(model, len(requests[0].prompt) + token_limits[0], progress)
        try:
            with devices.mixed_precision(model.device):
                decoder = decoder_class(model, [request.prompt for request in requests], max(token_limits))
                return self._generate_batch(decoder, requests, token_limits)
        except RuntimeError as error:
            if len(requests) == 1 or not devices.is_out_of_memory(error):
                raise
        for rng, state in rng_states:
            rng.bit_generator.state = state
        return None

    def _generate_batch(self, decoder: Decoder, requests: list[Request], token_limits: list[int]) -> list[list[int]]:
        completions: list[list[int]] = [[] for _ in requests]
        active = list(range(len(requests)))  # Row `i` of the logits is for request `active[i]`.
        logits = decoder.prefill()
        while True:
            next_tokens = self._choose_tokens(logits, [requests[index] for index in active])
            kept = []
            for row, (index, token) in enumerate(zip(active, next_tokens, strict=True)):
                completions[index].append(token)
                if token not in self.stop_ids and len(completions[index]) < token_limits[index]:
                    kept.append(row)
            if not kept:
                return completions
            active = [active[row] for row in kept]
            logits = decoder.step(kept, [next_tokens[row] for row in kept])

    def _choose_tokens(self, logits: torch.Tensor, requests: Sequence[Request]) -> list[int]:
        """Pick each request's next token: the most likely one, or a sample drawn by inverting the CDF."""
        uniforms = [request.rng.random() for request in requests if request.rng]
        if not uniforms:
            return logits.argmax(-1).tolist()
        cumulative = (logits.float() / self.temperature).softmax(-1).cumsum(-1)
        # Rounding can leave the total a little off 1, so each draw is scaled to it.
        thresholds = torch.tensor(uniforms, dtype=torch.float32, device=logits.device)[:, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, thresholds)[:, 0].clamp(max=cumulative.shape[1] - 1).tolist()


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
    with devices.explain_out_of_memory("evaluate.batch_size"):
        generated = generator.generate(model, requests, settings.batch_size, progress, title)
    return [generator.decode(token_ids) for token_ids in generated]
