"""Arrow arrays as buffers, for work on all their bytes at once.

Arrays are made from buffers too, since `pa.array` and `pa.scalar` import pandas, which takes half a second.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.int64]
Hashes: TypeAlias = NDArray[np.uint64]

GOLDEN_RATIO_64 = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio: a multiplier that spreads bits well."""


def _bitmap(flags: Sequence[bool] | Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, dtype=bool), bitorder="little"))


def booleans(flags: Sequence[bool] | Flags) -> pa.BooleanArray:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _bitmap(flags)])


def from_utf8(cells: Sequence[bytes | None]) -> pa.StringArray:
    filled = [cell or b"" for cell in cells]
    offsets = np.cumsum([0, *map(len, filled)])
    valid = _bitmap([cell is not None for cell in cells])
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(filled))]
    # The cast refuses more than 2 GB, where 32-bit offsets would wrap around.
    return pa.Array.from_buffers(pa.large_string(), len(cells), buffers).cast(pa.string())


def strings(cells: Sequence[str | None]) -> pa.StringArray:
    return from_utf8([None if cell is None else cell.encode() for cell in cells])


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, without a copy where it has only one."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def mix_hashes(values: Hashes) -> Hashes:
    """Each value scrambled, one to one, so that all its bits bear on all bits of the result."""
    values = values * GOLDEN_RATIO_64
    values ^= values >> np.uint64(32)
    values *= np.uint64(0xD6E8FEB86659FD93)
    values ^= values >> np.uint64(32)
    return values


def offsets_from_lengths(lengths: Indices) -> Indices:
    """Where each of some consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def batch_ranges(offsets: Indices, size: int) -> Iterator[tuple[int, int]]:
    """Consecutive runs, from and to, that take about `size` together. A longer run stands alone."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1, start + 1)
        yield start, stop
        start = stop


@dataclass(frozen=True)
class TextBuffer:
    """UTF-8 texts, end to end."""

    data: Bytes
    offsets: Indices
    """From 0 to the length of `data`."""

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """A null counts as an empty text."""
        array = contiguous(column.fill_null("") if column.null_count else column).cast(pa.large_string())
        _, bounds, content = array.buffers()
        offsets = np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset)
        return cls(np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def array(self) -> pa.LargeStringArray:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def batches(self, size: int) -> Iterator["TextBuffer"]:
        for start, stop in batch_ranges(self.offsets, size):
            offsets = self.offsets[start : stop + 1]
            yield TextBuffer(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def owners(self, places: Indices) -> Indices:
        """The text that each byte belongs to."""
        return np.searchsorted(self.offsets, places, "right") - 1

    def beyond_ascii(self) -> tuple[Indices, Indices, NDArray[np.uint32]]:
        """Where each character that isn't ASCII starts and stops, and its code point."""
        places = np.flatnonzero(self.data >= 0x80)
        content = self.data[places]
        points = np.frombuffer(content.tobytes().decode().encode("utf-32-le"), "<u4")
        starts = places[content >= 0xC0]
        return starts, starts + 2 + (points >= 0x800) + (points >= 0x10000), points
