"""Batches for the `decisions` kind, in which a sequence holds a state, its questions and each question's labels.

Labels are shuffled by moving their tokens within the sequence, so nothing has to be tokenized again.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldline.loaders.examples import batch_indices, count_batches
from goldline.loaders.mixing import SourceMix
from goldline.loaders.tokens import Examples
from goldline.schemas.decisions import QUESTION_TYPES, SCORE, DecisionSequence, read_questions

DecisionBatch: TypeAlias = dict[str, NDArray[Any]]

LabelOrders: TypeAlias = Sequence[Sequence[int]]
"""For each question of one sequence, the original indices of its labels, in the order in which to show them."""


class DecisionSequences:
    """The sequences of one split. A row with more than `max_questions` questions has several sequences."""

    def __init__(
        self, examples: Examples, rows: pa.Table, marker_ids: Sequence[int], slots: str, max_questions: int
    ) -> None:
        self.examples = examples
        self._rows = rows
        self._marker_ids = marker_ids
        self._slots = slots
        self._max_questions = max_questions

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> DecisionSequence:
        row = int(self.examples.rows[index])
        index_in_row = index - int(np.searchsorted(self.examples.rows, row))
        row_questions = read_questions(self._rows["questions"][row].as_py(), self._rows["gold"][row].as_py())
        start = index_in_row * self._max_questions
        questions = row_questions[start : start + self._max_questions]
        return DecisionSequence.of(self.examples[index].ids.tolist(), questions, self._marker_ids, self._slots)


@dataclass(frozen=True)
class DecisionCollator:
    """Pads B sequences, with at most T tokens, L labels and Q questions each, into a batch of these arrays:

    input_ids, attention_mask  (B, T)  The tokens, padded on the right.
    state_end                  (B,)    Where the state's tokens end.
    label_pos, label_end       (B, L)  Where each label's marker is, and where the label's tokens end.
    group                      (B, L)  The index of each label's question, or -1 for padding.
    label_index                (B, L)  Each label's index in its question before shuffling, or -1 for padding.
    target                     (B, L)  Each label's gold probability.
    label_mask                 (B, L)  True for a label, and False for padding.
    qtype                      (B, Q)  The index of each question's type in `QUESTION_TYPES`, or -1 for padding.
    qmask                      (B, Q)  True for a question that has gold.
    """

    pad_id: int
    shuffle: bool = False
    """Whether to shuffle each question's labels, by the seed, the epoch and the row. A `score` keeps its order."""
    seed: int = 1337

    def __call__(self, sequences: Sequence[DecisionSequence], epoch: int = 0) -> DecisionBatch:
        return self.collate_in_order(sequences, [self._choose_label_orders(sequence, epoch) for sequence in sequences])

    def collate_in_order(self, sequences: Sequence[DecisionSequence], orders: Sequence[LabelOrders]) -> DecisionBatch:
        """Collate sequences into a batch, with each question's labels in the given order."""
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        label_shape = (len(sequences), max(sum(map(len, sequence.blocks)) for sequence in sequences))
        question_shape = (len(sequences), max(len(sequence.questions) for sequence in sequences))
        batch: DecisionBatch = {
            "input_ids": np.full((len(sequences), lengths.max()), self.pad_id),
            "attention_mask": (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64),
            "label_pos": np.zeros(label_shape, np.int64),
            "label_end": np.zeros(label_shape, np.int64),
            "state_end": np.array([sequence.state_end for sequence in sequences]),
            "label_index": np.full(label_shape, -1),
            "group": np.full(label_shape, -1),
            "target": np.zeros(label_shape, np.float32),
            "qtype": np.full(question_shape, -1),
            "qmask": np.zeros(question_shape, bool),
        }
        for row, (sequence, label_orders) in enumerate(zip(sequences, orders, strict=True)):
            _fill_row(batch, row, sequence, label_orders)
        batch["label_mask"] = batch["group"] >= 0
        return batch

    def _choose_label_orders(self, sequence: DecisionSequence, epoch: int) -> LabelOrders:
        sequence_hash = zlib.crc32(np.array(sequence.ids, "<u4").tobytes())
        rng = np.random.default_rng([self.seed, epoch, sequence_hash])
        orders = []
        for question, label_spans in zip(sequence.questions, sequence.blocks, strict=True):
            if self.shuffle and question.type != SCORE:
                orders.append(rng.permutation(len(label_spans)).tolist())
            else:
                orders.append(list(range(len(label_spans))))
        return orders


def _fill_row(batch: DecisionBatch, row: int, sequence: DecisionSequence, orders: LabelOrders) -> None:
    """Write one sequence into a row of the batch, moving each label's tokens to its place in the new order."""
    ids: list[int] = []
    copied_until = 0
    column = 0
    for index, (question, spans, order) in enumerate(zip(sequence.questions, sequence.blocks, orders, strict=True)):
        label_starts, label_ends = [], []
        for (slot_start, slot_stop), label in zip(spans, order, strict=True):
            # What comes before the slot stays as it is, and the slot gets the tokens of the label that moves there.
            ids += sequence.ids[copied_until:slot_start]
            label_starts.append(len(ids))
            ids += sequence.ids[slice(*spans[label])]
            label_ends.append(len(ids))
            copied_until = slot_stop

        columns = slice(column, column + len(order))
        batch["label_pos"][row, columns] = label_starts
        batch["label_end"][row, columns] = label_ends
        batch["label_index"][row, columns] = order
        batch["group"][row, columns] = index
        batch["qtype"][row, index] = QUESTION_TYPES.index(question.type)
        if question.target:
            batch["target"][row, columns] = np.take(question.target, order)
            batch["qmask"][row, index] = True
        column = columns.stop
    batch["input_ids"][row, : len(sequence.ids)] = ids + sequence.ids[copied_until:]


@dataclass(frozen=True)
class DecisionLoader:
    """Iterates over the batches of the given steps. The collator's `shuffle` and `seed` also order the sequences."""

    sequences: DecisionSequences
    collator: DecisionCollator
    batch_size: int
    steps: range
    mix: SourceMix | None = None

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[DecisionBatch]:
        return (self.collator(sequences, epoch) for sequences, epoch in self.uncollated_batches())

    def uncollated_batches(self) -> Iterator[tuple[list[DecisionSequence], int]]:
        """Yield each step's sequences before they are collated, together with the step's epoch."""
        seed = self.collator.seed if self.collator.shuffle else None
        steps_per_epoch = count_batches(len(self.sequences), self.batch_size)
        batches = batch_indices(len(self.sequences), self.batch_size, seed, self.steps, self.mix)
        for step, indices in zip(self.steps, batches, strict=True):
            yield [self.sequences[index] for index in indices], step // steps_per_epoch
