"""A split's token ids: one flat stream over memory-mapped files, and the rows that lie in it."""

import resource
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from goldline.schemas.tables import SEQUENCES, TARGETS

Ids: TypeAlias = NDArray[np.integer[Any]]

IGNORE_INDEX = -100
"""The label of a position that is no target, as transformers spells it."""


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    """The narrowest stored type that holds every id below `vocab_size`."""
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


def _most_open() -> int:
    """Each mapped file holds a descriptor, and a process may have only so many."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(limit // 4, 16_000) if limit > 0 else 16_000


class TokenStream:
    """Several `.npy` files read as one array. Indexes like a one-dimensional numpy array."""

    def __init__(self, paths: Sequence[Path], dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._paths = paths
        self._mapped: dict[int, Ids] = {}
        self._starts = [0, *accumulate(len(self._part(number)) for number in range(len(paths)))]

    def __getstate__(self) -> dict[str, object]:
        """Another process maps the files anew, where pickle would copy them."""
        return vars(self) | {"_mapped": {}}

    def __len__(self) -> int:
        return self._starts[-1]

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
            return self._gather(np.asarray(index))[()]
        start, stop, step = index.indices(len(self))
        if step != 1:
            return self._gather(np.arange(start, stop, step))
        ids = np.empty(max(stop - start, 0), self.dtype)
        self._copy(start, ids)
        return ids

    def windows(self, starts: Sequence[int], size: int) -> Ids:
        """One row of `size` ids from each start."""
        ids = np.empty((len(starts), size), self.dtype)
        for start, row in zip(starts, ids, strict=True):
            self._copy(start, row)
        return ids

    def _copy(self, start: int, out: Ids) -> None:
        while len(out):
            number = bisect_right(self._starts, start) - 1
            inside = start - self._starts[number]
            piece = self._part(number)[inside : inside + len(out)]
            out[: len(piece)] = piece
            start, out = start + len(piece), out[len(piece) :]

    def _part(self, number: int) -> Ids:
        if (part := self._mapped.get(number)) is None:
            if len(self._mapped) >= _most_open():
                self._mapped.pop(next(iter(self._mapped)), None)
            # A plain array over the mapping, since slicing a `memmap` is slower.
            part = self._mapped[number] = np.asarray(np.load(self._paths[number], mmap_mode="r"))
        return part

    def _gather(self, positions: Ids) -> Ids:
        if positions.dtype == bool:
            positions = np.flatnonzero(positions)
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"index out of range for a stream of {len(self)} tokens")
        positions = np.where(positions < 0, positions + len(self), positions)
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        ids = np.empty(positions.shape, self.dtype)
        for owner in np.unique(owners):
            here = owners == owner
            ids[here] = self._part(owner)[positions[here] - self._starts[owner]]
        return ids


@dataclass(frozen=True)
class Example:
    """One sequence's tokens."""

    ids: Ids
    targets: tuple[tuple[int, int], ...]
    """The (start, stop) spans of `ids` that the model learns to write."""

    @property
    def prompt(self) -> Ids:
        """Everything before the first target."""
        return self.ids[: self.targets[0][0]] if self.targets else self.ids

    def labels(self) -> NDArray[np.int64]:
        """`ids` at the targets and `IGNORED` elsewhere; not shifted."""
        labels = np.full(len(self.ids), IGNORE_INDEX, np.int64)
        for start, stop in self.targets:
            labels[start:stop] = self.ids[start:stop]
        return labels


class Examples:
    """The sequences of a split's rows, in the rows' order. Most rows are one sequence."""

    def __init__(self, stream: TokenStream | Ids, rows: pa.Table) -> None:
        counts = rows["token_count"].to_numpy().astype(np.int64)
        self.lengths: NDArray[np.int64] = counts
        self.rows: NDArray[np.int64] = np.arange(len(rows))
        """The row of each."""
        if SEQUENCES in rows.column_names:
            parts = rows[SEQUENCES].combine_chunks()
            owners = pc.list_parent_indices(parts).to_numpy().astype(np.int64)
            stored = counts[owners] > 0  # A train row that was dropped at the last has lost its tokens.
            self.rows, self.lengths = owners[stored], parts.flatten().to_numpy().astype(np.int64)[stored]
        self._stream, self._targets = stream, rows["targets"].combine_chunks()
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._inside = self._starts - (np.cumsum(counts) - counts)[self.rows]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, number: int) -> Example:
        start, length, inside = (int(one[number]) for one in (self._starts, self.lengths, self._inside))
        spans = ((one["start"] - inside, one["stop"] - inside) for one in self._targets[self.rows[number]].as_py())
        return Example(self._stream[start : start + length], tuple(one for one in spans if 0 < one[1] <= length))

    @classmethod
    def of(cls, sequences: Sequence[tuple[Sequence[int], Sequence[tuple[int, int]]]]) -> "Examples":
        """From ids and target spans in memory."""
        spans = pa.array([[{"start": a, "stop": b} for a, b in targets] for _, targets in sequences], TARGETS)
        rows = pa.table({"token_count": pa.array([len(ids) for ids, _ in sequences], pa.int64()), "targets": spans})
        return cls(np.array([token for ids, _ in sequences for token in ids], np.uint32), rows)
