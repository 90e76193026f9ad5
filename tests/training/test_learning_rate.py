"""The learning-rate schedule."""

from dataclasses import replace

import pytest

from goldline.training.steps import learning_rate
from tests.training.runs import SETTINGS


@pytest.mark.parametrize(
    ("decay", "later_rates"), [("cosine", [0.8682, 0.1]), ("linear", [0.775, 0.1]), ("none", [1, 1])]
)
def test_the_learning_rate_warms_up_and_then_decays_to_a_tenth(decay, later_rates):
    settings = replace(SETTINGS, steps=10, warmup=0.2, decay=decay, learning_rate=1.0)
    rates = [learning_rate(step, settings) for step in (1, 2, 4, 10)]
    assert rates == pytest.approx([0.5, 1, *later_rates], abs=1e-4)
