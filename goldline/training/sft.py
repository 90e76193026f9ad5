"""Supervised fine-tuning: cross-entropy on each row's targets.

A prompt is about ten times as long as its answer, so logits are computed at the targets alone.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from goldline.store.loader import Loader
from goldline.store.tokens import IGNORED
from goldline.training.devices import mixed_precision

PASS_COST = {"cuda": 24_000, "mps": 512, "cpu": 96}
"""About how many tokens take as long as one more pass through the model does."""


def micro_batches(
    rows: NDArray[np.int64], lengths: NDArray[np.int64], most: int, pass_cost: int
) -> Iterator[NDArray[np.int64]]:
    """A step's rows in groups of like length, each with at most `most` tokens once padded."""
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    start = 0
    for stop in range(1, len(rows)):
        width = lengths[rows[start]]
        saved = (width - lengths[rows[stop]]) * (len(rows) - stop)
        if width * (stop - start + 1) > most or saved > pass_cost:
            yield rows[start:stop]
            start = stop
    yield rows[start:]


def summed_loss(model: PreTrainedModel, batch: dict[str, NDArray[np.int64]]) -> torch.Tensor:
    """Padding is on the right, where no real token attends to it, so the model needs no mask."""
    wanted = batch["labels"][:, 1:].reshape(-1)
    places = np.flatnonzero(wanted != IGNORED)
    inputs, at, targets = (
        torch.from_numpy(np.ascontiguousarray(array)).to(model.device, non_blocking=True)
        for array in (batch["input_ids"][:, :-1], places, wanted[places])
    )
    # A hook, rather than a call of the head, keeps whatever the model does to its logits afterwards.
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, given: (given[0].flatten(0, 1)[None, at],))
    with hook, mixed_precision(model.device):
        logits = model(input_ids=inputs, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")


def mean_loss(model: PreTrainedModel, loader: Loader, rows: NDArray[np.int64], most_tokens: int) -> torch.Tensor:
    """The mean over all the rows' targets, however they are grouped. Adds its gradient, if gradients are on."""
    groups = micro_batches(rows, loader.examples.lengths, most_tokens, PASS_COST[model.device.type])
    batches = list(map(loader.collate, groups))
    count = sum(int((batch["labels"][:, 1:] != IGNORED).sum()) for batch in batches)
    total = torch.zeros((), device=model.device)
    for batch in batches:
        loss = summed_loss(model, batch) / count
        if loss.requires_grad:
            loss.backward()
        total += loss.detach()
    return total
