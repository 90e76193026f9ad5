"""Tokenize the decisions of a shard, with the ids that `DecisionEncoder` gives one row at a time.

A sequence is the start token, the state, and a *tail*: some questions with their labels, and the end token. The states
are tokenized in bulk, and each distinct tail only once. A row's targets are the marker tokens of the labels of each
question that has gold.
"""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, TextBuffer, contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.kinds.decisions.distinct import find_distinct
from goldline.kinds.decisions.questions import read_question_set
from goldline.kinds.decisions.states import States
from goldline.kinds.protocol import Encoded
from goldline.schemas.decisions import RowError
from goldline.schemas.tables import SEQUENCES, TARGETS
from goldline.tokenizing.decisions import MIN_STATE_TOKENS, DecisionEncoder
from goldline.tokenizing.fast.bulk import BulkTokenizer
from goldline.tokenizing.vocabulary import TOKENIZER_FILE, Vocabulary

_ID_LISTS = pa.list_(pa.uint32())


@dataclass(frozen=True)
class _Tail:
    """What follows the state in one sequence."""

    ids: list[int]
    targets: list[int]
    """The indices in `ids` of the label markers to train on."""


class ShardEncoder:
    """Tokenizes whole shards of decisions."""

    def __init__(self, vocabulary: Vocabulary, context: int, slots: str, max_questions: int) -> None:
        self._row_encoder = DecisionEncoder(vocabulary, context, slots=slots, max_questions=max_questions)
        self._state_tokenizer = BulkTokenizer(vocabulary.files[TOKENIZER_FILE])
        self._context = context

    def encode(self, rows: pa.Table) -> Encoded:
        """Tokenize each kept row, and drop those that can't be tokenized."""
        states = States(pc.if_else(marks.is_kept(rows), rows["state"], None)).as_texts()
        batches = self._state_tokenizer.encode(TextBuffer.of(states), Counter())
        state_ids = contiguous(pa.chunked_array(batches, _ID_LISTS))
        tails, row_tails = self._choose_tails(rows)

        # From here on, an array has one entry for each sequence, unless its name says otherwise.
        sequence_rows = pc.list_parent_indices(row_tails).to_numpy()
        sequence_tails = row_tails.flatten().to_numpy()
        tail_ids = pa.array([tail.ids for tail in tails], _ID_LISTS)
        state_lengths = _lengths(state_ids)[sequence_rows]
        budgets = self._context - 1 - _lengths(tail_ids)[sequence_tails]

        row_fits = _lengths(row_tails) > 0
        row_fits[sequence_rows[budgets < np.minimum(state_lengths, MIN_STATE_TOKENS)]] = False
        rows = self._drop_failures(rows, np.flatnonzero(~row_fits & marks.is_kept(rows).to_numpy()))
        fits = row_fits[sequence_rows]
        sequence_rows, sequence_tails = sequence_rows[fits], sequence_tails[fits]
        kept_lengths = np.minimum(state_lengths, budgets)[fits]
        rows = _note_shortened(rows, sequence_rows, state_lengths[fits] - kept_lengths)

        ids = self._join(state_ids.take(sequence_rows), kept_lengths, tail_ids.take(sequence_tails))
        row_offsets = np.searchsorted(sequence_rows, np.arange(len(rows) + 1))
        id_offsets = offsets_from_lengths(_lengths(ids))
        tail_starts = id_offsets[:-1] - id_offsets[row_offsets[sequence_rows]] + 1 + kept_lengths
        tail_targets = pa.array([tail.targets for tail in tails], pa.list_(pa.int32()))
        targets = _make_spans(tail_targets.take(sequence_tails), tail_starts)

        lengths = pa.ListArray.from_arrays(row_offsets.astype(np.int32), pc.list_value_length(ids))
        rows = marks.with_columns(rows, targets=_concatenate_runs(targets, row_offsets), **{SEQUENCES: lengths})
        return Encoded(rows, _concatenate_runs(ids, row_offsets))

    def _choose_tails(self, rows: pa.Table) -> tuple[list[_Tail], pa.ListArray]:
        """Return the distinct tails, and the indices of each row's. A dropped row or an invalid one has none."""
        tails: list[_Tail] = []
        known: dict[tuple[str, frozenset[str]], range] = {}

        def find_tails(questions: str, gold: str | None) -> range:
            key = questions, read_question_set(questions).list_answered(gold)
            if key not in known:
                new_tails = self._make_tails(questions, gold)
                known[key] = range(len(tails), len(tails) + len(new_tails))
                tails.extend(new_tails)
            return known[key]

        combinations, indices = find_distinct(marks.is_kept(rows), rows["questions"], rows["gold"])
        tail_lists = []
        for is_kept, questions, gold in combinations:
            try:
                tail_lists.append(list(find_tails(questions, gold)) if is_kept else [])
            except RowError:
                tail_lists.append([])
        return tails, pa.array(tail_lists, pa.list_(pa.int64())).take(indices)

    def _make_tails(self, questions: str, gold: str | None) -> list[_Tail]:
        """Encode a row with an empty state, and return its sequences without their start token."""
        tails = []
        for sequence in self._row_encoder({"state": "", "questions": questions, "gold": gold}):
            targets = []
            for question, label_spans in zip(sequence.questions, sequence.blocks, strict=True):
                if question.target:
                    targets += [start - 1 for start, _ in label_spans]
            tails.append(_Tail(sequence.ids[1:], targets))
        return tails

    def _drop_failures(self, rows: pa.Table, failed: Indices) -> pa.Table:
        """Drop the rows with these indices. Each is encoded by itself, to get its first error."""
        reasons, details = {}, {}
        records = rows.select(["state", "questions", "gold"]).take(failed).to_pylist()
        for index, record in zip(failed.tolist(), records, strict=True):
            try:
                self._row_encoder(record)
            except RowError as error:
                reasons[index], details[index] = error.reason, error.detail
        assert len(reasons) == len(failed), "a row fails in its shard only if it fails by itself"
        count = len(rows)
        return marks.drop(rows, "tokenize", marks.sparse_details(count, reasons), marks.sparse_details(count, details))

    def _join(self, state_ids: pa.ListArray, kept_lengths: Indices, tail_ids: pa.ListArray) -> pa.ListArray:
        """Return each sequence's ids: the start token, the first `kept_lengths` ids of its state, and its tail."""
        count = len(state_ids)
        start_ids = pa.array([self._row_encoder.start_id], pa.uint32())
        source = pa.concat_arrays([start_ids, state_ids.values, tail_ids.values])
        state_starts = len(start_ids) + state_ids.offsets.to_numpy()[:-1]
        tail_starts = len(start_ids) + len(state_ids.values) + tail_ids.offsets.to_numpy()[:-1]
        # Each sequence is three slices of the source.
        starts = np.column_stack([np.zeros(count, np.int64), state_starts, tail_starts])
        sizes = np.column_stack([np.ones(count, np.int64), kept_lengths, _lengths(tail_ids)])
        ids = pa.LargeListViewArray.from_arrays(starts.ravel(), sizes.ravel(), source).flatten()
        return pa.ListArray.from_arrays(pa.array(offsets_from_lengths(sizes.sum(axis=1)), pa.int32()), ids)


@lru_cache(maxsize=1)
def shard_encoder_for(vocabulary: Vocabulary, context: int, slots: str, max_questions: int) -> ShardEncoder:
    """Return an encoder that the process reuses from shard to shard, with the words that it has already seen."""
    return ShardEncoder(vocabulary, context, slots, max_questions)


def _lengths(lists: pa.ListArray) -> Indices:
    return np.asarray(pc.list_value_length(lists), np.int64)


def _note_shortened(rows: pa.Table, sequence_rows: Indices, tokens_cut: Indices) -> pa.Table:
    """Note the most tokens that each row's state lost in any of its sequences."""
    most_cut = np.zeros(len(rows), np.int64)
    np.maximum.at(most_cut, sequence_rows, tokens_cut)
    details = {row: f"the state lost its last {most_cut[row]:,} tokens." for row in np.flatnonzero(most_cut).tolist()}
    if not details:
        return rows
    return marks.note(rows, "tokenize", "state-shortened", marks.sparse_details(len(rows), details))


def _make_spans(positions: pa.ListArray, shifts: Indices) -> pa.ListArray:
    """Turn each position into a span of one token, after adding its list's shift to it."""
    starts = positions.values.to_numpy() + np.repeat(shifts, _lengths(positions))
    spans = pa.StructArray.from_arrays([starts, starts + 1], ["start", "stop"])
    return pa.ListArray.from_arrays(positions.offsets, spans).cast(TARGETS)


def _concatenate_runs(lists: pa.ListArray, offsets: Indices) -> pa.ListArray:
    """Return an array whose list n is the lists from `offsets[n]` up to `offsets[n + 1]`, end to end."""
    return pa.ListArray.from_arrays(lists.offsets.take(offsets), lists.values, lists.type)
