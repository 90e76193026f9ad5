"""Supervised fine-tuning: next-token cross-entropy on the tokens in each example's loss mask.

With variable-length attention, each micro-batch is one sequence of packed examples, and has no padding. With a mask,
a packed sequence is no longer than the step's longest example, so attention never costs more than with padding.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.errors import InputError
from goldline.loaders.tokens import IGNORE_INDEX, Example, Examples
from goldline.training.fast_paths import varlen
from goldline.training.models.attention import supports_packing
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import (
    draw_train_batches,
    group_by_length,
    pack_best_fit,
    sample_validation_rows,
    select_rank_rows,
)
from goldline.training.objectives.next_token import NextTokenLoss
from goldline.training.objectives.protocol import Batch, MicroBatch
from goldline.training.objectives.rollouts import RolloutWorker

MAX_VALIDATION_ROWS = 64


class Sft(BaseObjective):
    """The `sft` objective."""

    def _setup(self, model: PreTrainedModel) -> None:
        settings, progress = self._settings, self._progress
        self.loss_module = NextTokenLoss(model, settings.compile, progress=progress)
        self._warned_about_validation = False
        self._examples_by_split: dict[str, Examples] = {}
        self._use_packing = settings.pack and supports_packing(model, self._dataset.manifest.tokenizer.context)
        if settings.pack and not self._use_packing:
            progress.log("Sequence packing is off, because this model's attention can't keep packed examples apart.")
        self._use_varlen = self._use_packing and varlen.enable(model, progress)

    def batches(self, steps_done: int) -> Iterator[Batch]:
        examples, settings = self._load_examples("train"), self._settings
        if not len(examples) and settings.turns == 1:
            raise InputError(
                f"{self._dataset.address}: every train row is labelled false, so sft has no reply to learn. Add rows "
                "with good replies."
            )
        if not len(examples):
            raise InputError(
                f"With `turns: {settings.turns}`, every train row is longer than the context. Raise `train.context`."
            )
        if pair_count := self._dataset.count_pairs("train"):
            self._progress.log(
                f"{pair_count:,} train rows are preference pairs, of which sft learns only the chosen reply. "
                "`objective: dpo` uses the rejected one too."
            )
        rows_by_step = draw_train_batches(self._dataset, examples.rows, settings, steps_done, self._progress)
        return (self.make_batch(examples, rows) for rows in rows_by_step)

    def validation(self) -> Batch | None:
        """Return a fixed sample of the validation rows. A held-out row may exceed the context, and is then skipped."""
        examples = self._load_examples("validation")
        fitting_rows = np.flatnonzero(examples.lengths <= self._dataset.manifest.tokenizer.context)
        if len(fitting_rows) < len(examples) and not self._warned_about_validation:
            self._warned_about_validation = True
            self._progress.warn(
                f"The validation loss leaves out {len(examples) - len(fitting_rows):,} of {len(examples):,} rows, "
                "because they are longer than the context."
            )
        sample = fitting_rows[sample_validation_rows(len(fitting_rows), MAX_VALIDATION_ROWS)]
        return self.make_batch(examples, sample) if len(sample) else None

    def make_batch(self, examples: Examples, rows: Indices) -> Batch:
        """Pack this rank's share of `rows` into sequences, and group the sequences into micro-batches."""
        example_by_row = {row: examples[row] for row in rows.tolist()}
        rank_rows, idle = select_rank_rows(rows, self._distributed)
        input_lengths = examples.lengths[rank_rows] - 1  # An example's last token is a target, but never an input.
        longest = int(input_lengths.max())
        if self._use_packing:
            packing = pack_best_fit(input_lengths, max(longest, self._max_tokens) if self._use_varlen else longest)
        else:
            packing = [[index] for index in range(len(rank_rows))]

        sequences = [[example_by_row[row] for row in rank_rows[indices]] for indices in packing]
        sequence_lengths = np.array([input_lengths[indices].sum() for indices in packing])
        max_padded_tokens = 0 if self._use_varlen else self._max_tokens  # With 0, each sequence is a group.
        micro_batches = [
            _collate([sequences[index] for index in group])
            for group in group_by_length(sequence_lengths, max_padded_tokens, self._distributed.device)
        ]
        target_count = sum(map(_count_targets, example_by_row.values()))
        return Batch(micro_batches, target_count, int(examples.lengths[rows].sum()), idle=idle)

    def _load_examples(self, split: str) -> Examples:
        """Return a split's stored examples or, for a multi-turn run, demonstrations that are made from its rows."""
        if split not in self._examples_by_split:
            if self._settings.turns > 1:
                worker = RolloutWorker(self._dataset, self._settings.turns)
                self._examples_by_split[split] = worker.make_demonstrations(split, self._progress)
            else:
                self._examples_by_split[split] = self._dataset.examples(split)
        return self._examples_by_split[split]


def _count_targets(example: Example) -> int:
    """Count the tokens in the loss mask. Token 0 never counts, because nothing comes before it to predict it."""
    return sum(stop - max(start, 1) for start, stop in example.targets)


def _collate(sequences: Sequence[Sequence[Example]]) -> MicroBatch:
    """Build the arguments of `NextTokenLoss`. Each sequence is a list of the examples that are packed into it."""
    width = max(sum(len(example.ids) - 1 for example in sequence) for sequence in sequences)
    shape = (len(sequences), width)
    inputs = np.zeros(shape, np.int64)
    positions = np.zeros(shape, np.int64)
    labels = np.full(shape, IGNORE_INDEX)
    for row, sequence in enumerate(sequences):
        start = 0
        for example in sequence:
            stop = start + len(example.ids) - 1
            inputs[row, start:stop] = example.ids[:-1]
            positions[row, start:stop] = range(stop - start)
            labels[row, start:stop] = example.labels()[1:]
            start = stop

    target_indices = np.flatnonzero(labels != IGNORE_INDEX)
    micro_batch = {"inputs": inputs, "targets": labels.ravel()[target_indices], "target_indices": target_indices}
    if any(len(sequence) > 1 for sequence in sequences):
        micro_batch["positions"] = positions
    return micro_batch
