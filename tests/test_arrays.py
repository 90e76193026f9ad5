"""Conversions between Arrow arrays and numpy buffers."""

import numpy as np
import pyarrow as pa
import pytest

from goldline.arrays import flatten_where


@pytest.mark.parametrize("start", [0, 3, 40])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_flatten_where_gives_the_items_of_the_selected_lists(start, share):
    random = np.random.default_rng(0)
    values = [None if number % 7 == 4 else random.integers(0, 999, number % 5).tolist() for number in range(40)]
    lists = pa.array(values, pa.list_(pa.uint16()))[start:]
    is_selected = random.random(len(lists)) < share

    items = flatten_where(lists, is_selected)

    selected = [value for value, flag in zip(values[start:], is_selected, strict=True) if flag and value]
    assert items.to_pylist() == [item for value in selected for item in value]
    assert items.type == pa.uint16()
