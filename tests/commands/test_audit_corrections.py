"""Corrections in `goldline audit`."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import goldline
from goldline.cli import app
from goldline.errors import InputError
from tests.shop import invoke_cli, question

TIED = "SELECT name FROM customers ORDER BY age DESC LIMIT 1"
FIXED = "SELECT \"name\",\n\t'é;' FROM customers WHERE id = 3"
RECORDS = [
    question("Who?", "SELECT 1 WHERE 0", id="empty", gold_answer="[]"),
    question("Who is oldest?", TIED, id="tied", gold_answer=""),
    question("How many?", id="right", gold_answer="5"),
    question("How many?", "SELECT count(*) FROM customers WHERE id > 1", id="wrong", gold_answer="4"),
]
CORRECTIONS = [
    {"id": "empty", "gold_sql": FIXED},
    {"id": "tied", "decision": "keep"},
    {"id": "wrong", "decision": "drop"},
]
FORMATS = {
    "jsonl": ("to_json", "read_json", {"orient": "records", "lines": True}),
    "json": ("to_json", "read_json", {"orient": "records"}),
    "csv": ("to_csv", "read_csv", {}),
    "tsv": ("to_csv", "read_csv", {"sep": "\t"}),
    "xlsx": ("to_excel", "read_excel", {}),
    "parquet": ("to_parquet", "read_parquet", {}),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_out_has_the_corrected_golds(shop, suffix):
    writer, reader, options = FORMATS[suffix]
    path, out = shop.folder / f"q.{suffix}", shop.folder / f"clean.{suffix}"
    getattr(pd.DataFrame(RECORDS), writer)(path, **options)
    corrections = shop.write("c.jsonl", CORRECTIONS)
    summary = invoke_cli("audit", path, "--databases", shop.databases, "--corrections", corrections, "--out", out)
    assert "1 gold replaced, 1 kept, 1 dropped" in summary
    written = getattr(pd, reader)(out, **options)
    assert written["query"].tolist() == [FIXED, TIED, RECORDS[2]["query"]]
    assert pd.isna(written["gold_answer"][0])


def test_fail_on_passes_over_decided_rows(shop):
    arguments = ["audit", shop.write("q.jsonl", RECORDS), "--databases", shop.databases, "--fail-on", "suspect"]
    for corrections, status in ((CORRECTIONS, 0), (CORRECTIONS[:2], 1)):
        result = CliRunner().invoke(
            app, [*map(str, arguments), "--corrections", str(shop.write("c.jsonl", corrections))]
        )
        assert result.exit_code == status


def test_a_source_in_a_folder_is_found_by_its_path_and_other_sources_are_skipped(shop, caplog):
    corrections = [
        {"id": f"{folder}/q.jsonl:{row}", "decision": "drop"} for folder, row in (("a", "tied"), ("b", "right"))
    ]
    result = goldline.audit(
        shop.write("a/q.jsonl", RECORDS), shop.databases, corrections=shop.write("c.jsonl", corrections)
    )
    assert result.questions["decision"].to_pylist() == [None, "drop", None, None]
    assert set(result.questions["source"].to_pylist()) == {"a/q.jsonl"}
    assert "Skipped 1 correction for sources other than a/q.jsonl" in caplog.text


@pytest.mark.parametrize(
    ("correction", "message"),
    [
        ({"id": "nobody", "decision": "drop"}, 'no row has the id "nobody"'),
        ({"id": "q.jsonl:nobody", "decision": "drop"}, "no row has the id"),
        ({"id": "empty", "decision": "keep"}, r"unusable \(empty\)"),
    ],
)
def test_a_correction_that_a_build_refuses_is_refused(shop, correction, message):
    with pytest.raises(InputError, match=message):
        goldline.audit(shop.write("q.jsonl", RECORDS), shop.databases, corrections=shop.write("c.jsonl", [correction]))


def test_rows_have_the_ids_that_a_build_gives_them(shop):
    ids = ["a", "a", "a#2", "a", None, None, None]
    records = [
        question(f"How many {number % 6 % 4}?", f"SELECT {number % 4}", id=name) for number, name in enumerate(ids)
    ]
    built = shop.build([*records, records[-1]]).ledger().sort_by("position")["row_id"].to_pylist()
    lines = invoke_cli("audit", shop.folder / "train.jsonl", "--databases", shop.databases, "--json").splitlines()
    assert [json.loads(line)["row_id"] for line in lines] == built
    assert "a##3" in built
