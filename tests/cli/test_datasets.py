import json

import pytest
from typer.testing import CliRunner

from goldline import InputError
from goldline.cli import app
from tests.shop import question, sound


@pytest.fixture
def ask(shop):
    shop.build(
        [*sound([1, 2]), question("[bold]Oldest?", "SELECT name FROM oldest", id="tie")], [question("Held?", id="q1")]
    )
    return lambda name, *rest: CliRunner().invoke(app, [name, str(shop.dataset), *rest], catch_exceptions=False)


def test_show(ask):
    assert "4 records read: 2 train, 0 validation, 1 test, 1 dropped" in ask("show").stdout
    assert json.loads(ask("show", "--json").stdout)["reasons"] == {"tie-at-limit": 1}


def test_why_gives_the_fate_and_the_proof(ask):
    text = ask("why", "tie").stdout
    assert all(part in text for part in ("dropped in filter as tie-at-limit", "[bold]Oldest?", "'Bo'", "Proof"))
    with pytest.raises(InputError, match=r"SOURCE:ID: .*test.jsonl:q1"):
        ask("why", "q1")
    with pytest.raises(InputError, match="no row has the id"):
        ask("why", "' OR 1=1 --")
    assert json.loads(ask("why", "test.jsonl:q1", "--json").stdout)["fate"] == "test"
    assert json.loads(ask("why", "train.jsonl@1", "--json").stdout)["row_id"] == "q2"


def test_query_reads_the_three_views_and_nothing_else(ask, shop):
    sql = """
        SELECT l.fate, "check", sum(position) AS total
        FROM ledger l JOIN rows USING (source, position) LEFT JOIN findings USING (source, position)
        GROUP BY ALL ORDER BY 1"""
    assert list(map(json.loads, ask("query", sql, "--json").stdout.splitlines())) == [
        {"fate": "dropped", "check": "tie-at-limit", "total": 2},
        {"fate": "test", "check": None, "total": 0},
        {"fate": "train", "check": None, "total": 1},
    ]
    for bad in (
        "SELECT nothing FROM ledger",
        f"COPY ledger TO '{shop.folder}/out.csv'",
        "SELECT question::INT FROM rows",
    ):
        with pytest.raises(InputError):
            ask("query", bad)


def test_verify_names_a_damaged_file(ask, shop):
    assert ask("verify").exit_code == 0
    (path,) = shop.dataset.glob("files/ledger-*")
    path.write_bytes(b"damaged")
    result = ask("verify")
    assert result.exit_code == 1
    assert path.name in result.stdout
