"""Conversions between Arrow arrays and numpy buffers, for vectorized work on many texts at once.

Arrow arrays are built from buffers here, because `pa.array` and `pa.scalar` import pandas, which takes half a second.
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
"""2^64 divided by the golden ratio, a common multiplier in hash functions because it spreads bits well."""


def booleans(flags: Sequence[bool] | Flags) -> pa.BooleanArray:
    """Build an Arrow boolean array without importing pandas."""
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _pack_bits(flags)])


def strings(values: Sequence[str | None]) -> pa.StringArray:
    """Build an Arrow string array without importing pandas. None becomes null."""
    return from_utf8([None if value is None else value.encode() for value in values])


def from_utf8(values: Sequence[bytes | None]) -> pa.StringArray:
    """Build an Arrow string array from texts that are already encoded as UTF-8. None becomes null."""
    encoded = [value or b"" for value in values]
    offsets = np.cumsum([0, *map(len, encoded)])
    validity = _pack_bits([value is not None for value in values])
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    # The cast raises an error for more than 2 GB of text, where 32-bit offsets would silently overflow.
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers).cast(pa.string())


def _pack_bits(flags: Sequence[bool] | Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, dtype=bool), bitorder="little"))


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as a single array. It is copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def flatten_where(lists: pa.ListArray, is_selected: Flags) -> pa.Array:
    """Return the items of the selected lists, as `lists.filter(is_selected).flatten()` does.

    Arrow's filter copies a list's items one by one. Here the other lists are made null instead, and `flatten` then
    copies each run of selected lists in one piece.
    """
    is_null = booleans(~is_selected | lists.is_null().to_numpy(zero_copy_only=False))
    offsets = pa.concat_arrays([lists.offsets])  # A copy, because Arrow refuses a mask with sliced offsets.
    return pa.ListArray.from_arrays(offsets, lists.values, mask=is_null).flatten()


def mix_hashes(values: Hashes) -> Hashes:
    """Scramble 64-bit values so that every input bit affects every output bit. Distinct values stay distinct."""
    values = values * GOLDEN_RATIO_64
    values ^= values >> np.uint64(32)
    values *= np.uint64(0xD6E8FEB86659FD93)
    values ^= values >> np.uint64(32)
    return values


def offsets_from_lengths(lengths: Indices) -> Indices:
    """Return where each of some concatenated items starts, and where the last one ends: [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def count_shared_prefix(*sequences: Sequence[object]) -> int:
    """Return how many items all the sequences have in common at their start."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((index for index, items in columns if len(set(items)) > 1), min(map(len, sequences)))


def batch_ranges(offsets: Indices, size: int) -> Iterator[tuple[int, int]]:
    """Group consecutive items into batches of total length at most `size`, and yield each one's (start, stop) indices.

    An item that is longer than `size` gets a batch of its own.
    """
    start = 0
    while start < len(offsets) - 1:
        stop_that_fits = int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1
        stop = max(stop_that_fits, start + 1)
        yield start, stop
        start = stop


@dataclass(frozen=True)
class TextBuffer:
    """Many UTF-8 texts in one array of bytes. Text n is `data[offsets[n] : offsets[n + 1]]`."""

    data: Bytes
    offsets: Indices
    """The first offset is 0, and the last is the length of `data`."""

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """Return the texts of an Arrow column. A null becomes an empty text."""
        array = contiguous(column.fill_null("") if column.null_count else column).cast(pa.large_string())
        _, offsets_buffer, data_buffer = array.buffers()
        # A sliced array shares the buffers of the whole one, and starts `array.offset` 8-byte offsets into them.
        offsets = np.frombuffer(offsets_buffer, np.int64, count=len(array) + 1, offset=8 * array.offset)
        data = np.frombuffer(data_buffer or b"", np.uint8)
        return cls(data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def array(self) -> pa.LargeStringArray:
        """Return the texts as an Arrow array, without copying them."""
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def batches(self, size: int) -> Iterator["TextBuffer"]:
        """Yield the texts in batches of at most `size` bytes. A longer text gets a batch of its own."""
        for start, stop in batch_ranges(self.offsets, size):
            offsets = self.offsets[start : stop + 1]
            yield TextBuffer(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def text_indices(self, byte_positions: Indices) -> Indices:
        """Return the index of the text that contains each of these positions in `data`."""
        return np.searchsorted(self.offsets, byte_positions, "right") - 1

    def find_non_ascii(self) -> tuple[Indices, Indices, NDArray[np.uint32]]:
        """Find the non-ASCII characters, and return their start positions, stop positions and code points."""
        positions = np.flatnonzero(self.data >= 0x80)
        non_ascii_bytes = self.data[positions]
        code_points = np.frombuffer(non_ascii_bytes.tobytes().decode().encode("utf-32-le"), "<u4")
        # In UTF-8, such a character starts with a byte from 0xC0 up, and takes 2, 3 or 4 bytes.
        starts = positions[non_ascii_bytes >= 0xC0]
        stops = starts + 2 + (code_points >= 0x800) + (code_points >= 0x10000)
        return starts, stops, code_points
