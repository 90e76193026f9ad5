"""Paired tests of whether two models differ, from their scores on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from goldline.schemas.evaluations.rows import Tally

_MAX_DEGREES_OF_FREEDOM = 100_000
"""Beyond this, Student's t distribution changes by less than any figure that is shown."""


@dataclass(frozen=True)
class PairedTest:
    """Two models' scores on the same rows, and whether the difference between them is more than chance."""

    rows: int
    before: float
    after: float
    difference: float
    """`after` minus `before`. Its 95% interval is `low` to `high`."""
    low: float | None
    high: float | None
    p_value: float | None
    """The chance of a difference this large, in either direction, between equally good models."""
    test: str | None
    """`mcnemar` or `t`. It is None, like the interval and the p-value, if the rows can't show any spread."""


def compare_tallies(pairs: Sequence[tuple[Tally, Tally]]) -> PairedTest:
    """Compare two models, given each row's (before, after) tallies, which have the same weight.

    If every row is simply right or wrong, this is McNemar's exact test. Otherwise it is a paired t-test whose unit is
    the row, since the tokens or questions of one row are not independent of each other.
    """
    totals = np.array([(first.total, second.total) for first, second in pairs], float)
    weights = np.array([first.weight for first, _ in pairs], float)
    before, after = (totals.sum(0) / weights.sum()).tolist()
    changes, difference, count = totals[:, 1] - totals[:, 0], after - before, len(pairs)
    if (weights == 1).all() and np.isin(totals, (0, 1)).all():
        low, high, p_value = compare_marks(int((changes > 0).sum()), int((changes < 0).sum()), count)
        return PairedTest(count, before, after, difference, low, high, p_value, "mcnemar")
    if count > 1 and not changes.any():
        return PairedTest(count, before, after, 0.0, 0.0, 0.0, 1.0, "t")
    if np.ptp(changes / weights) == 0:
        return PairedTest(count, before, after, difference, None, None, None, None)

    # This is the standard error of a ratio of sums. With equal weights, it is that of the mean difference.
    error = math.sqrt(((changes - difference * weights) ** 2).sum() * count / (count - 1)) / float(weights.sum())
    margin = _find_critical_t(count - 1) * error
    p_value = _compute_t_tail(abs(difference) / error, count - 1)
    return PairedTest(count, before, after, difference, difference - margin, difference + margin, p_value, "t")


def compare_marks(wins: int, losses: int, rows: int) -> tuple[float, float, float]:
    """Return Bonett and Price's 95% interval for a difference in accuracy, and McNemar's exact p-value.

    `wins` and `losses` count the rows on which only the one model, or only the other, is right.
    """
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    p_value = min(1.0, 2 * tail / 2 ** (wins + losses))
    win_rate, loss_rate = (wins + 1) / (rows + 2), (losses + 1) / (rows + 2)
    center = win_rate - loss_rate
    margin = NormalDist().inv_cdf(0.975) * math.sqrt((win_rate + loss_rate - center**2) / (rows + 2))
    return max(center - margin, -1.0), min(center + margin, 1.0), p_value


def _compute_t_tail(t: float, degrees: int) -> float:
    """Return the chance that Student's t is farther from 0 than `t`, by its finite series in the angle's cosine."""
    degrees = min(degrees, _MAX_DEGREES_OF_FREEDOM)
    angle, is_odd = math.atan(t / math.sqrt(degrees)), degrees % 2
    powers = np.arange(2 + is_odd, degrees - 1, 2)
    series = 1 + float(np.cumprod((powers - 1) / powers * math.cos(angle) ** 2).sum())
    if not is_odd:
        return max(1 - math.sin(angle) * series, 0.0)
    correction = math.sin(angle) * math.cos(angle) * series if degrees > 1 else 0.0
    return max(1 - 2 / math.pi * (angle + correction), 0.0)


def _find_critical_t(degrees: int) -> float:
    """Find by bisection the t whose two tails hold 5%. It is largest, at 12.7, with one degree of freedom."""
    low, high = 0.0, 13.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if _compute_t_tail(middle, degrees) > 0.05 else (low, middle)
    return low
