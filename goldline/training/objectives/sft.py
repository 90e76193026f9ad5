"""Supervised fine-tuning: cross-entropy on each row's targets.

A step's rows are packed into lines no longer than its longest row, so attention never costs more than with padding.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np
import torch
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.examples import row_numbers
from goldline.loaders.tokens import IGNORE_INDEX, Example, Examples
from goldline.progress import SILENT, Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit
from goldline.training.distributed import Distributed
from goldline.training.models.attention import keeps_examples_apart
from goldline.training.objectives.next_token import NextToken
from goldline.training.objectives.protocol import Batch, MicroBatch, like_lengths, share_of
from goldline.training.objectives.rollouts import RolloutWorker

VALIDATION_ROWS = 64


class Sft:
    on_policy = False

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        self.scorer: torch.nn.Module = NextToken(model, bool(settings.compile))
        self._dataset, self._settings, self._team = dataset, settings, distributed
        turns = settings.turns
        shown = (
            partial(RolloutWorker(dataset, turns).demonstrations, progress=progress) if turns > 1 else dataset.examples
        )
        self._examples: Callable[[str], Examples] = cache(shown)
        self._most_tokens = micro_batch_token_limit(settings, distributed.device)
        self._packs = settings.pack and keeps_examples_apart(model, dataset.manifest.tokenizer.context)
        if settings.pack and not self._packs:
            progress.log("Rows are not packed, since this model's attention could not keep them apart.")

    def batches(self, done: int) -> Iterator[Batch]:
        examples, settings = self._examples("train"), self._settings
        if not len(examples):
            raise InputError(f"In {settings.turns} turns no train row fits the context. Raise `train.context`.")
        steps = row_numbers(len(examples), settings.batch_size, settings.seed, range(done, settings.steps))
        return (self.batch_of(examples, rows) for rows in steps)

    def validation(self) -> Batch | None:
        """A held-out row may be longer than the context, and is then left out of this figure."""
        examples = self._examples("validation")
        fitting = np.flatnonzero(examples.lengths <= self._dataset.manifest.tokenizer.context)
        sample = np.random.default_rng(0).permutation(fitting)[:VALIDATION_ROWS]
        return self.batch_of(examples, sample) if len(sample) else None

    def batch_of(self, examples: Examples, rows: Indices) -> Batch:
        each = {row: examples[row] for row in rows.tolist()}
        targets = sum(stop - max(start, 1) for one in each.values() for start, stop in one.targets)
        mine, idle = share_of(rows, self._team)
        lengths = examples.lengths[mine] - 1
        lines = best_fit(lengths, int(lengths.max())) if self._packs else [[n] for n in range(len(mine))]
        widths = np.array([lengths[line].sum() for line in lines])
        groups = like_lengths(widths, self._most_tokens, self._team.device)
        passes = [self._pass([[each[mine[n]] for n in lines[line]] for line in group]) for group in groups]
        return Batch(passes, targets, int(examples.lengths[rows].sum()), idle)

    def _pass(self, lines: Sequence[Sequence[Example]]) -> MicroBatch:
        shape = (len(lines), max(sum(len(one.ids) - 1 for one in line) for line in lines))
        inputs, positions, labels = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.full(shape, IGNORE_INDEX)
        for number, line in enumerate(lines):
            stop = 0
            for one in line:
                here = number, slice(stop, stop := stop + len(one.ids) - 1)
                inputs[here], positions[here], labels[here] = one.ids[:-1], range(len(one.ids) - 1), one.labels()[1:]
        at = np.flatnonzero(labels != IGNORE_INDEX)
        masked = max(map(len, lines)) > 1
        return {"inputs": inputs, "targets": labels.ravel()[at], "at": at} | (
            {"positions": positions} if masked else {}
        )


def best_fit(lengths: Indices, width: int) -> list[list[int]]:
    """Lines of at most `width` tokens. From the longest row on, each goes where it leaves the least room."""
    lines, rooms = list[list[int]](), list[int]()
    for row in np.argsort(-lengths, kind="stable").tolist():
        fitting = [(room, line) for line, room in enumerate(rooms) if room >= lengths[row]]
        if not fitting:
            lines.append([])
            rooms.append(width)
        line = min(fitting)[1] if fitting else len(lines) - 1
        lines[line].append(row)
        rooms[line] -= int(lengths[row])
    return lines
