"""Telling the noise of floating-point arithmetic from a real difference."""

import random
from functools import reduce
from operator import add

import pytest

from goldline.gold.floats import are_equal_but_for_rounding


def add_in_order(terms):
    """Add as SQLite did before version 3.43. Python's own `sum` compensates for rounding from version 3.12."""
    return reduce(add, terms)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (0.1 + 0.2 - 0.3, 0.1 - 0.3 + 0.2, True),
        (0.1 + 0.2 - 0.3, 0, True),
        ((0.1 + 0.2 - 0.3) / 3, (0.1 - 0.3 + 0.2) / 3, True),
        (1e9 + 0.1 + 0.2 - 1e9, 0.3, True),
        (1 / 3 * 100, 100 / 3, True),
        (1e-30 / 3 * 7, 7e-30 / 3, True),
        (add_in_order([0.1] * 10**6), 100_000, True),
        (12_000_000.25, 12_000_005.75, False),
        (1e12 + 0.25, 1e12 + 0.75, False),
        (1e15, 1e15 + 1, False),
        (1e-12, 2e-12, False),
        (1e-20, 0, False),
        (1e-12 / 3, 2e-12 / 3, False),
        (1 / 3_000_000, 0, False),
        (1 / 3, 0.333333, False),
        (1.0000000001, 1.0000000002, False),
        (float("inf"), 1e308, False),
        (10**400, 1.5, False),
    ],
)
def test_only_rounding_is_forgiven(left, right, expected):
    assert are_equal_but_for_rounding(left, right) is expected
    assert are_equal_but_for_rounding(right, left) is expected


@pytest.mark.parametrize("largest", [1, 100, 10_000, 1_000_000])
@pytest.mark.parametrize("balanced", [False, True])
def test_amounts_add_up_alike_in_any_order_but_not_with_a_cent_more(largest, balanced):
    generator = random.Random(largest)
    for count in (3, 30, 1000) * 10:
        amounts = [generator.randrange(1, largest * 100) / 100 for _ in range(count)]
        amounts += [-amount for amount in amounts if balanced]
        total = add_in_order(amounts)
        generator.shuffle(amounts)
        assert are_equal_but_for_rounding(total, add_in_order(amounts))
        assert not are_equal_but_for_rounding(total, add_in_order([*amounts, 0.01]))
