"""Voting by result."""

import pytest

from goldline.gold.engines.database import Database
from goldline.scoring.voting import Vote, vote_by_result

UP, DOWN = "SELECT id, size FROM orders ORDER BY id", "SELECT id, size FROM orders ORDER BY id DESC"


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        (["SELECT 4", "SELECT count(*) FROM orders", "SELECT 4", "SELECT 5.0", "SELECT 2 + 3"], Vote(1, 3)),
        (["SELECT x", "SELECT x", "", "DELETE FROM orders", "SELECT 1"], Vote(4, 1)),
        (["SELECT 1 WHERE 0", "SELECT 1", "SELECT 2"], Vote(1, 1)),
        (["SELECT 1", "SELECT 1 WHERE 0", "SELECT 2, 3 WHERE 0"], Vote(1, 2)),
        (["SELECT 1"] * 3 + [UP, "SELECT size, id FROM orders", DOWN, DOWN], Vote(5, 4)),
        (["SELECT 0.3", "SELECT 1", "SELECT 0.1 + 0.2"], Vote(0, 2)),
        (["SELECT x", "SELECT y"], Vote(0, 0)),
    ],
)
def test_the_commonest_result_wins(shop, queries, expected):
    with Database(shop.database).open() as sandbox:
        assert vote_by_result(queries, sandbox) == expected
