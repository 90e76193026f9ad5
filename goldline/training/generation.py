"""Greedy answers to prompts.

transformers' `generate` takes penalties from a model's own settings, and keeps finished rows in the batch
until the last one ends. This loop does neither.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from goldline.progress import SILENT, Progress
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import explained, mixed_precision
from goldline.training.models import longest_input


@dataclass(frozen=True)
class Completion:
    text: str
    ended: bool
    """The model wrote its end token, and was not cut off."""


def complete(
    model: PreTrainedModel,
    dataset: Dataset,
    prompts: Sequence[Sequence[int]],
    settings: EvaluateSettings,
    progress: Progress = SILENT,
    title: str = "generate",
) -> list[Completion]:
    """A prompt that leaves the model no room gets an empty answer, which counts as cut off."""
    tokenizer, stops = dataset.tokenizer(), set(dataset.manifest.tokenizer.stop_ids)
    longest = longest_input(model) or 2**62
    rooms = [min(settings.max_new_tokens, longest - len(prompt)) for prompt in prompts]
    order = sorted((n for n, room in enumerate(rooms) if room > 0 and prompts[n]), key=lambda n: -len(prompts[n]))
    completions = [Completion("", False)] * len(prompts)
    model.eval()
    with progress.bar(title, len(order)) as advance, explained("evaluate.batch_size"):
        for start in range(0, len(order), settings.batch_size):
            batch = order[start : start + settings.batch_size]
            answers = _greedy(model, [prompts[n] for n in batch], [rooms[n] for n in batch], stops)
            for number, ids in zip(batch, answers, strict=True):
                ended = ids[-1] in stops
                text = tokenizer.decode(ids[:-1] if ended else ids, skip_special_tokens=False)
                completions[number] = Completion(text, ended)
            advance(len(batch))
    return completions


@torch.no_grad()
def _greedy(model: PreTrainedModel, prompts: list[Sequence[int]], rooms: list[int], stops: set[int]) -> list[list[int]]:
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    answers: list[list[int]] = [[] for _ in prompts]
    writing, cache = list(range(len(prompts))), None
    # transformers renamed it, within the versions that Goldline supports.
    cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    with mixed_precision(model.device):
        while True:
            given = {"attention_mask": mask, "position_ids": positions, cache_name: cache}
            result = model(input_ids=ids, **given, use_cache=True, logits_to_keep=1)
            ids, cache = result.logits[:, -1].argmax(-1, keepdim=True), result[cache_name]
            for row, token in zip(writing, ids[:, 0].tolist(), strict=True):
                answers[row].append(token)
            on = [
                at for at, row in enumerate(writing) if answers[row][-1] not in stops and len(answers[row]) < rooms[row]
            ]
            if not on:
                return answers
            if len(on) < len(writing):
                keep = torch.tensor(on, device=model.device)
                cache.reorder_cache(keep)
                writing, ids, mask, positions = ([writing[at] for at in on], ids[keep], mask[keep], positions[keep])
            mask, positions = torch.nn.functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1
