"""Answers to prompts, greedy or sampled.

transformers' `generate` takes penalties from a model's own settings, keeps finished rows in the batch until the
last one ends, and reads a prompt once for each of its samples. This loop does none of these.
"""

import inspect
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
from goldline.training.models.loading import longest_input


@dataclass(frozen=True)
class Completion:
    text: str
    ended: bool
    """The model wrote its end token, and was not cut off."""


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    draw: np.random.Generator | None = None
    """Its own source of chance, so that a sample doesn't depend on its batch. With none, the answer is greedy."""


@dataclass(frozen=True)
class Generator:
    tokenizer: Tokenizer
    stops: Sequence[int]
    max_new_tokens: int
    temperature: float = 1.0

    def write(
        self,
        model: PreTrainedModel,
        requests: Sequence[Request],
        batch_size: int,
        progress: Progress = SILENT,
        title: str = "generate",
    ) -> list[list[int]]:
        """A prompt that leaves the model no room gets an empty answer."""
        longest, answers = longest_input(model) or 2**62, [list[int]() for _ in requests]
        fitting = [number for number, one in enumerate(requests) if 0 < len(one.prompt) < longest]
        order, training = sorted(fitting, key=lambda number: -len(requests[number].prompt)), model.training
        model.eval()
        with progress.bar(title, len(order)) as advance:
            for start in range(0, len(order), batch_size):
                batch = order[start : start + batch_size]
                for number, ids in zip(batch, self._batch(model, [requests[n] for n in batch], longest), strict=True):
                    answers[number] = ids
                advance(len(batch))
        model.train(training)
        return answers

    def read(self, ids: list[int]) -> Completion:
        ended = bool(ids) and ids[-1] in self.stops
        return Completion(self.tokenizer.decode(ids[:-1] if ended else ids, skip_special_tokens=False), ended)

    @torch.no_grad()
    def _batch(self, model: PreTrainedModel, requests: list[Request], longest: int) -> list[list[int]]:
        prompts: dict[tuple[int, ...], int] = {}
        lines = [prompts.setdefault(tuple(one.prompt), len(prompts)) for one in requests]
        width = max(map(len, prompts))
        ids = torch.tensor([[0] * (width - len(one)) + list(one) for one in prompts], device=model.device)
        mask = torch.tensor([[0] * (width - len(one)) + [1] * len(one) for one in prompts], device=model.device)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        rooms = [min(self.max_new_tokens, longest - len(one.prompt)) for one in requests]
        answers, writing, cache = [list[int]() for _ in requests], list(range(len(requests))), None
        # transformers renamed it, within the versions that Goldline supports.
        cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        with mixed_precision(model.device):
            while True:
                given = {"attention_mask": mask, "position_ids": positions, cache_name: cache}
                result = model(input_ids=ids, **given, use_cache=True, logits_to_keep=1)
                chosen = self._chosen(result.logits[lines, -1], [requests[row] for row in writing])
                for row, token in zip(writing, chosen, strict=True):
                    answers[row].append(token)
                on = [
                    n for n, row in enumerate(writing) if chosen[n] not in self.stops and len(answers[row]) < rooms[row]
                ]
                if not on:
                    return answers
                cache, kept = result[cache_name], [lines[n] for n in on]
                if kept != list(range(len(ids))):
                    cache.reorder_cache(keep := torch.tensor(kept, device=model.device))
                    mask, positions = mask[keep], positions[keep]
                writing, lines = [writing[n] for n in on], list(range(len(on)))
                ids = torch.tensor([[chosen[n]] for n in on], device=model.device)
                mask, positions = torch.nn.functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1

    def _chosen(self, logits: torch.Tensor, requests: Sequence[Request]) -> list[int]:
        if not (chances := [one.draw.random() for one in requests if one.draw]):
            return logits.argmax(-1).tolist()
        sums = (logits.float() / self.temperature).softmax(-1).cumsum(-1)
        points = torch.tensor(chances, dtype=torch.float32, device=logits.device)[:, None] * sums[:, -1:]
        return torch.searchsorted(sums, points)[:, 0].clamp(max=sums.shape[1] - 1).tolist()


def complete(
    model: PreTrainedModel,
    dataset: Dataset,
    prompts: Sequence[Sequence[int]],
    settings: EvaluateSettings,
    progress: Progress = SILENT,
    title: str = "generate",
) -> list[Completion]:
    """Greedily. An empty answer counts as cut off."""
    writer = Generator(dataset.tokenizer(), dataset.manifest.tokenizer.stop_ids, settings.max_new_tokens)
    with explain_out_of_memory("evaluate.batch_size"):
        answers = writer.write(model, list(map(Request, prompts)), settings.batch_size, progress, title)
    return list(map(writer.read, answers))
