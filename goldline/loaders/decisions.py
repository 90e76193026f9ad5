"""Batches of decisions. Labels are shuffled by moving their tokens, so nothing is tokenized again."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldline.loaders.examples import row_numbers
from goldline.loaders.tokens import Examples
from goldline.schemas.decisions import SCORE, TYPES, DecisionSequence, read_questions

Arrays: TypeAlias = dict[str, NDArray[Any]]


class DecisionSequences:
    """Those of a split."""

    def __init__(self, examples: Examples, rows: pa.Table, markers: Sequence[int], slots: str, most: int) -> None:
        self.examples, self._rows, self._markers, self._slots, self._most = examples, rows, markers, slots, most

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, number: int) -> DecisionSequence:
        row = int(self.examples.rows[number])
        first = (number - int(np.searchsorted(self.examples.rows, row))) * self._most
        questions = read_questions(self._rows["questions"][row].as_py(), self._rows["gold"][row].as_py())
        ids = self.examples[number].ids.tolist()
        return DecisionSequence.of(ids, questions[first : first + self._most], self._markers, self._slots)


@dataclass(frozen=True)
class DecisionCollator:
    pad_id: int
    shuffle: bool = False
    """Put the labels of each question but a `score` in an order that follows from the seed, the epoch and the row."""
    seed: int = 1337

    def __call__(self, sequences: Sequence[DecisionSequence], epoch: int = 0) -> Arrays:
        return self.arranged(sequences, [self._orders(one, epoch) for one in sequences])

    def arranged(self, sequences: Sequence[DecisionSequence], orders: Sequence[Sequence[Sequence[int]]]) -> Arrays:
        """With each question's labels in the given order."""
        count, lengths = len(sequences), np.array([len(one.ids) for one in sequences])
        labels = count, max(sum(map(len, one.blocks)) for one in sequences)
        asked = count, max(len(one.questions) for one in sequences)
        batch: Arrays = {
            "input_ids": np.full((count, lengths.max()), self.pad_id),
            "attention_mask": (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64),
            "label_pos": np.zeros(labels, np.int64),
            "label_end": np.zeros(labels, np.int64),
            "state_end": np.array([one.state_end for one in sequences]),
            "label_index": np.full(labels, -1),
            "group": np.full(labels, -1),
            "target": np.zeros(labels, np.float32),
            "qtype": np.full(asked, -1),
            "qmask": np.zeros(asked, bool),
        }
        for row, (one, own) in enumerate(zip(sequences, orders, strict=True)):
            ids, read, column = list[int](), 0, 0
            for number, (question, blocks, order) in enumerate(zip(one.questions, one.blocks, own, strict=True)):
                batch["qtype"][row, number] = TYPES.index(question.type)
                batch["qmask"][row, number] = bool(question.target)
                here, places = (row, slice(column, column := column + len(order))), []
                for (start, stop), label in zip(blocks, order, strict=True):
                    ids += one.ids[read:start]
                    places.append(len(ids))
                    ids += one.ids[slice(*blocks[label])]
                    read = stop
                batch["label_pos"][here], batch["label_index"][here], batch["group"][here] = places, order, number
                batch["label_end"][here] = np.add(places, np.diff(blocks)[:, 0].take(order))
                batch["target"][here] = np.take(question.target, order) if question.target else 0
            batch["input_ids"][row, : len(one.ids)] = ids + one.ids[read:]
        return batch | {"label_mask": batch["group"] >= 0}

    def _orders(self, one: DecisionSequence, epoch: int) -> list[list[int]]:
        draw = np.random.default_rng([self.seed, epoch, zlib.crc32(np.array(one.ids, "<u4").tobytes())])
        return [
            (draw.permutation(count) if self.shuffle and question.type != SCORE else np.arange(count)).tolist()
            for question, count in zip(one.questions, map(len, one.blocks), strict=True)
        ]


@dataclass(frozen=True)
class DecisionLoader:
    sequences: DecisionSequences
    collator: DecisionCollator
    batch_size: int
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Arrays]:
        return (self.collator(sequences, epoch) for sequences, epoch in self.drawn())

    def drawn(self) -> Iterator[tuple[list[DecisionSequence], int]]:
        """Each step's sequences, and its epoch."""
        count, seed = len(self.sequences), self.collator.seed if self.collator.shuffle else None
        for step, numbers in zip(self.steps, row_numbers(count, self.batch_size, seed, self.steps), strict=True):
            yield [self.sequences[n] for n in numbers], step // -(-count // self.batch_size)
