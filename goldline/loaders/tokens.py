"""A split's token ids, as one flat array over memory-mapped files and as the training sequences within that array."""

import resource
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from goldline.arrays import Indices
from goldline.schemas.tables import SEQUENCES, TARGETS

Ids: TypeAlias = NDArray[np.integer[Any]]

IGNORE_INDEX = -100
"""The label of a position that is left out of the loss, as in PyTorch and transformers."""

_MAX_MAPPED_FILES = 16_000


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    """Return the type in which token ids are stored: uint16 if every id fits in it, and otherwise uint32."""
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


def _max_mapped_files() -> int:
    """Return how many files a stream may keep mapped. Each one uses up one of the process's file descriptors."""
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(descriptor_limit // 4, _MAX_MAPPED_FILES) if descriptor_limit > 0 else _MAX_MAPPED_FILES


class TokenStream:
    """Several memory-mapped `.npy` files that are indexed like a single one-dimensional numpy array."""

    def __init__(self, paths: Sequence[Path], dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._paths = paths
        self._mapped_files: dict[int, Ids] = {}
        self._file_offsets = [0, *accumulate(len(self._map_file(index)) for index in range(len(paths)))]

    def __getstate__(self) -> dict[str, object]:
        """Leave out the mapped files, which pickle would copy in full. The receiving process maps them again."""
        return vars(self) | {"_mapped_files": {}}

    def __len__(self) -> int:
        return self._file_offsets[-1]

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Ids:
        return np.array(self[:], dtype=dtype)

    @overload
    def __getitem__(self, index: int) -> np.integer[Any]: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Ids) -> Ids: ...
    def __getitem__(self, index: int | slice | Sequence[int] | Ids) -> np.integer[Any] | Ids:
        if not isinstance(index, slice):
            # Indexing with `()` turns a zero-dimensional result into a scalar, and leaves other results as they are.
            return self._gather(np.asarray(index))[()]
        start, stop, step = index.indices(len(self))
        if step != 1:
            return self._gather(np.arange(start, stop, step))
        ids = np.empty(max(stop - start, 0), self.dtype)
        self._read_into(ids, start)
        return ids

    def windows(self, starts: Sequence[int], size: int) -> Ids:
        """Return a matrix with one row for each start, which holds the `size` ids from that offset on."""
        ids = np.empty((len(starts), size), self.dtype)
        for start, row in zip(starts, ids, strict=True):
            self._read_into(row, start)
        return ids

    def _read_into(self, out: Ids, start: int) -> None:
        """Fill `out` with the ids from offset `start` on, which may come from several files."""
        while len(out):
            file_index = bisect_right(self._file_offsets, start) - 1
            start_in_file = start - self._file_offsets[file_index]
            ids = self._map_file(file_index)[start_in_file : start_in_file + len(out)]
            out[: len(ids)] = ids
            start += len(ids)
            out = out[len(ids) :]

    def _map_file(self, index: int) -> Ids:
        """Return one file's ids. If too many files are mapped already, the one that was mapped first is released."""
        ids = self._mapped_files.get(index)
        if ids is None:
            if len(self._mapped_files) >= _max_mapped_files():
                self._mapped_files.pop(next(iter(self._mapped_files)), None)
            # `asarray` gives a plain array over the same memory, which is faster to slice than a `memmap`.
            ids = self._mapped_files[index] = np.asarray(np.load(self._paths[index], mmap_mode="r"))
        return ids

    def _gather(self, positions: Ids) -> Ids:
        """Return the ids that an array of indices, or a boolean mask, selects."""
        if positions.dtype == bool:
            positions = np.flatnonzero(positions)
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"index out of range for a stream of {len(self)} tokens")
        positions = np.where(positions < 0, positions + len(self), positions)
        file_indices = np.searchsorted(self._file_offsets, positions, side="right") - 1
        ids = np.empty(positions.shape, self.dtype)
        for file_index in np.unique(file_indices):
            in_file = file_indices == file_index
            ids[in_file] = self._map_file(file_index)[positions[in_file] - self._file_offsets[file_index]]
        return ids


@dataclass(frozen=True)
class Example:
    """One training sequence."""

    ids: Ids
    targets: tuple[tuple[int, int], ...]
    """The (start, stop) spans of `ids` that count towards the loss."""

    @property
    def prompt(self) -> Ids:
        """The ids before the first target."""
        return self.ids[: self.targets[0][0]] if self.targets else self.ids

    def labels(self) -> Indices:
        """Return `ids` with `IGNORE_INDEX` everywhere outside the targets. The labels are not shifted."""
        labels = np.full(len(self.ids), IGNORE_INDEX, np.int64)
        for start, stop in self.targets:
            labels[start:stop] = self.ids[start:stop]
        return labels


class Examples:
    """The training sequences of a split, in the order of its rows.

    Most rows are one sequence. A row that has several, such as a long conversation, lists their lengths in its
    `SEQUENCES` column, and its target spans count from the start of its first sequence.
    """

    def __init__(self, stream: TokenStream | Ids, rows: pa.Table) -> None:
        row_lengths = rows["token_count"].to_numpy().astype(np.int64)
        self.lengths: Indices = row_lengths
        """The number of tokens in each sequence."""
        self.rows: Indices = np.arange(len(rows))
        """The index of the row that each sequence belongs to."""
        if SEQUENCES in rows.column_names:
            sequence_lengths = rows[SEQUENCES].combine_chunks()
            row_indices = pc.list_parent_indices(sequence_lengths).to_numpy().astype(np.int64)
            # A train row that was dropped after tokenization still lists its sequences, but has no stored tokens.
            has_tokens = row_lengths[row_indices] > 0
            self.rows = row_indices[has_tokens]
            self.lengths = sequence_lengths.flatten().to_numpy().astype(np.int64)[has_tokens]
        self._stream = stream
        self._row_targets = rows["targets"].combine_chunks()
        self._starts = np.cumsum(self.lengths) - self.lengths
        row_starts = np.cumsum(row_lengths) - row_lengths
        self._starts_in_row = self._starts - row_starts[self.rows]

    @classmethod
    def of(cls, sequences: Sequence[tuple[Sequence[int], Sequence[tuple[int, int]]]]) -> Self:
        """Make examples in memory, from token ids and target spans for each row. A row with no ids has no example."""
        targets = [[{"start": start, "stop": stop} for start, stop in spans] for _, spans in sequences]
        lengths = [len(ids) for ids, _ in sequences]
        rows = pa.table({"token_count": pa.array(lengths, pa.int64()), "targets": pa.array(targets, TARGETS)})
        rows = rows.append_column(SEQUENCES, pa.array([[length] for length in lengths], pa.list_(pa.int32())))
        return cls(np.array([token for ids, _ in sequences for token in ids], np.uint32), rows)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Example:
        start = int(self._starts[index])
        length = int(self.lengths[index])
        start_in_row = int(self._starts_in_row[index])
        targets = []
        for span in self._row_targets[self.rows[index]].as_py():
            stop = span["stop"] - start_in_row
            if 0 < stop <= length:  # Other spans belong to the row's other sequences.
                targets.append((span["start"] - start_in_row, stop))
        return Example(self._stream[start : start + length], tuple(targets))
