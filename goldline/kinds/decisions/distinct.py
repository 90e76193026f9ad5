"""Do work once for each distinct value, since thousands of rows usually share their questions, and many their gold."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, contiguous, strings

Column: TypeAlias = pa.Array | pa.ChunkedArray


def find_distinct(*columns: Column) -> tuple[list[tuple[Any, ...]], Indices]:
    """Return the distinct combinations of the columns' values, and for each row the index of its combination."""
    encoded = [contiguous(column).dictionary_encode(null_encoding="encode") for column in columns]
    first_rows = indices = np.zeros(len(columns[0]), np.int64)
    for column in encoded:
        codes = indices * len(column.dictionary) + column.indices.to_numpy()
        _, first_rows, indices = np.unique(codes, return_index=True, return_inverse=True)
    values_by_column = []
    for column in encoded:
        values = column.dictionary.to_pylist()
        values_by_column.append([values[index] for index in column.indices.to_numpy()[first_rows].tolist()])
    return list(zip(*values_by_column, strict=True)), indices


def map_distinct(function: Callable[[Any], str | None], column: Column) -> pa.StringArray:
    """Return the text that a function gives for each row's value. It is not called for a null, which stays null."""
    encoded = contiguous(column).dictionary_encode()
    return strings([function(value) for value in encoded.dictionary.to_pylist()]).take(encoded.indices)


def map_where(function: Callable[[Any], str | None], texts: pa.Array, mask: pa.Array, others: pa.Array) -> pa.Array:
    """Return what a function gives for the texts that a mask selects, and the value in `others` for each other row."""
    if not mask.true_count:
        return others
    return pc.replace_with_mask(others, mask.fill_null(False), map_distinct(function, texts.filter(mask)))
