"""Arrow arrays made from buffers: `pa.array` and `pa.scalar` import pandas, which takes half a second."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def _bitmap(flags: Sequence[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, dtype=bool), bitorder="little"))


def booleans(flags: Sequence[bool]) -> pa.BooleanArray:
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
