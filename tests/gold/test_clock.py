"""Freezing the clock in a query."""

import pytest

from goldline.gold.clock import SANDBOX_TIME, freeze_clock

NOW = f"'{SANDBOX_TIME.utc}'"


@pytest.mark.parametrize(
    ("original", "frozen"),
    [
        ("unixepoch('subsec')", f"unixepoch({NOW}, 'subsec')"),
        ("strftime('%s', 'subsecond')", f"strftime('%s', {NOW}, 'subsecond')"),
        ("datetime(born, 'subsec')", "datetime(born, 'subsec')"),
        ("date(born), lower('subsec')", "date(born), lower('subsec')"),
    ],
)
def test_subsec_means_now_only_in_place_of_the_time_argument(original, frozen):
    assert freeze_clock(f"SELECT {original}") == f"SELECT {frozen}"
