"""The commands that read one published dataset."""

import json

import pytest
from typer.testing import CliRunner

from goldline import InputError
from goldline.cli import app
from tests.shop import question, valid_questions


@pytest.fixture
def invoke(shop):
    """Build a small dataset, and return a function that runs a command on it."""
    shop.build(
        [*valid_questions([1, 2]), question("[bold]Oldest?", "SELECT name FROM oldest", id="tie")],
        [question("Held?", id="q1")],
    )
    return lambda name, *arguments: CliRunner().invoke(
        app, [name, str(shop.dataset), *arguments], catch_exceptions=False
    )


def test_show_counts_the_rows_and_the_reasons_for_dropping_them(invoke):
    assert "4 records read: 2 train, 0 validation, 1 test, 1 dropped" in invoke("show").stdout
    assert json.loads(invoke("show", "--json").stdout)["reasons"] == {"tie-at-limit": 1}


def test_why_gives_the_outcome_and_the_proof(invoke):
    text = invoke("why", "tie").stdout
    assert all(part in text for part in ("dropped in filter as tie-at-limit", "[bold]Oldest?", "'Bo'", "Proof"))
    with pytest.raises(InputError, match=r"SOURCE:ID: .*test.jsonl:q1"):
        invoke("why", "q1")
    with pytest.raises(InputError, match="no row has the id"):
        invoke("why", "' OR 1=1 --")
    assert json.loads(invoke("why", "test.jsonl:q1", "--json").stdout)["fate"] == "test"
    assert json.loads(invoke("why", "train.jsonl@1", "--json").stdout)["row_id"] == "q2"


def test_query_reads_the_three_views_and_nothing_else(invoke, shop):
    sql = """
        SELECT l.fate, "check", sum(position) AS total
        FROM ledger l JOIN rows USING (source, position) LEFT JOIN findings USING (source, position)
        GROUP BY ALL ORDER BY 1"""
    assert list(map(json.loads, invoke("query", sql, "--json").stdout.splitlines())) == [
        {"fate": "dropped", "check": "tie-at-limit", "total": 2},
        {"fate": "test", "check": None, "total": 0},
        {"fate": "train", "check": None, "total": 1},
    ]
    for bad_sql in (
        "SELECT nothing FROM ledger",
        f"COPY ledger TO '{shop.folder}/out.csv'",
        "SELECT question::INT FROM rows",
    ):
        with pytest.raises(InputError):
            invoke("query", bad_sql)


def test_verify_names_a_damaged_file(invoke, shop):
    assert invoke("verify").exit_code == 0
    (path,) = shop.dataset.glob("files/ledger-*")
    path.write_bytes(b"damaged")
    result = invoke("verify")
    assert result.exit_code == 1
    assert path.name in result.stdout
