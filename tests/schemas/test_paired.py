"""Paired tests, against published values and values worked out by hand."""

import numpy as np
import pytest

from goldline.schemas.evaluations.paired import compare_tallies
from goldline.schemas.evaluations.rows import Tally


def compare(before, after, weights=None):
    rows = zip(before, after, weights or [1] * len(before), strict=True)
    return compare_tallies([(Tally(first, weight), Tally(second, weight)) for first, second, weight in rows])


@pytest.mark.parametrize(
    ("changes", "low", "high", "p_value"),
    [
        ([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4], 0.70011, 2.45989, 0.002833),  # Student's sleep data.
        ([1, 3], -10.7062, 14.7062, 0.29517),
        ([1, 2, 3], -0.48414, 4.48414, 0.07418),
        ([1, 2, 3, 4, 5], 1.03676, 4.96324, 0.013236),
    ],
)
def test_the_t_test_gives_the_values_in_tables(changes, low, high, p_value):
    result = compare([0] * len(changes), changes)
    assert (result.low, result.high, result.p_value) == pytest.approx((low, high, p_value), rel=2e-4)


def test_rows_that_are_right_or_wrong_get_mcnemars_exact_test():
    result = compare([1] + [0] * 7 + [1, 0], [0] + [1] * 7 + [1, 0])
    assert (result.test, result.before, result.after, result.p_value) == ("mcnemar", 0.2, 0.8, 2 * (1 + 8) / 2**8)


def test_equal_models_are_called_different_one_time_in_twenty_when_rows_differ_in_length():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(400):
        tokens = rng.integers(5, 200, 40)
        p_values.append(compare(3 * tokens, rng.normal(3, 0.2, 40) * tokens, tokens.tolist()).p_value)
    assert 0.025 < np.mean(np.array(p_values) < 0.05) < 0.09


def test_without_any_spread_there_is_no_test_unless_nothing_changed():
    assert compare([2.0], [1.5]).p_value is None
    assert compare([2.0, 3.0], [1.5, 2.5]).p_value is None
    assert compare([2.0, 3.0], [2.0, 3.0]).p_value == 1
