"""The audit as a Python function."""

import json
import subprocess
import sys

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from goldline import InputError
from goldline.commands.audit import audit
from goldline.files import user_cache
from tests.shop import invoke_cli, question

RECORDS = [
    question("How many orders?", id="count"),
    question("Oldest?", "SELECT name FROM oldest", id="tie"),
    question("Most points?", "SELECT max(points) FROM customers", id="text"),
    question("No gold?", None, id="no-gold"),
    question(None, id="no-question"),
]
VERDICTS = ["ok", "undetermined", "suspect", "unusable", "unusable"]


def test_the_result_has_two_tables_that_join_on_position(shop):
    result = audit(RECORDS, shop.databases)
    joined = result.findings.select(["position", "check"]).join(result.questions.select(["position", "id"]), "position")
    assert {row["id"]: row["check"] for row in joined.to_pylist()} == {
        "tie": "tie-at-limit",
        "text": "text-as-number",
        "no-gold": "no-gold",
        "no-question": "invalid",
    }
    assert result.counts == {"ok": 1, "suspect": 1, "undetermined": 1, "unusable": 2}
    assert repr(result) == "<AuditResult of 5 questions: 1 ok, 1 suspect, 1 undetermined, 2 unusable; 4 findings>"


def test_the_verdicts_are_those_of_the_command(shop):
    path = shop.write("q.jsonl", RECORDS)
    lines = invoke_cli("audit", path, "--databases", shop.databases, "--json", "--no-cache").splitlines()
    result = audit(str(path), str(shop.databases))
    assert result.questions["verdict"].to_pylist() == [json.loads(line)["verdict"] for line in lines] == VERDICTS


@pytest.mark.parametrize("convert", [list, pd.DataFrame, pa.Table.from_pylist, datasets.Dataset.from_list])
def test_a_table_gives_the_same_result_as_a_file(shop, convert):
    table, file = audit(convert(RECORDS), shop.databases), audit(shop.write("q.jsonl", RECORDS), shop.databases)
    assert [set(result.questions["source"].to_pylist()) for result in (table, file)] == [{"questions"}, {"q.jsonl"}]
    assert table.questions.drop_columns("source") == file.questions.drop_columns("source")
    assert table.findings == file.findings


def test_questions_without_findings_give_an_empty_findings_table(shop):
    findings = audit(RECORDS[:1], shop.databases).findings
    assert (len(findings), findings.column_names[:2]) == (0, ["position", "check"])


@pytest.mark.parametrize(
    ("drop", "reasons"),
    [(None, ["tie-at-limit", None]), ([], [None, None]), ("suspect", [None, "text-as-number"])],
)
def test_drop_decides_which_questions_get_a_reason(shop, drop, reasons):
    assert audit(RECORDS[1:3], shop.databases, drop=drop).questions["reason"].to_pylist() == reasons


def test_columns_limits_and_the_cache_can_be_set(shop):
    records = [{"question": "All names?", "db_id": "shop", "target": "SELECT name FROM customers"}]
    result = audit(records, shop.databases, columns={"gold_sql": "target"}, max_rows=2, cache=False)
    assert result.findings["check"].to_pylist() == ["too-large"]
    assert not (user_cache() / "verdicts").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"questions": "absent.json"}, "absent.json"),
        ({"questions": 7}, "can't be used as a table"),
        ({"questions": [{"text": "No question here."}]}, "^questions"),
        ({"databases": "absent"}, "does not exist"),
        ({"databases": None}, "path of a folder"),
        ({"drop": ["unusabel"]}, 'Did you mean "unusable"'),
        ({"columns": {"goldsql": "query"}}, 'Did you mean "gold_sql"'),
        ({"columns": {"gold_sql": ""}}, "Give the name of a column"),
        ({"columns": ["gold_sql=query"]}, "must map fields"),
        ({"max_steps": 0}, "`max_steps` must be a whole number"),
        ({"max_rows": 1.5}, "`max_rows` must be a whole number"),
        ({"workers": 0}, "`workers` must be a whole number"),
    ],
)
def test_a_bad_argument_is_an_input_error(shop, arguments, message):
    with pytest.raises(InputError, match=message):
        audit(**{"questions": RECORDS, "databases": shop.databases} | arguments)


def test_neither_prefect_nor_torch_is_imported(shop):
    code = f"""
import sys
from goldline.commands.audit import audit
assert audit({RECORDS[:1]!r}, sys.argv[1]).counts["ok"] == 1
assert not {{"goldline.schemas.recipe", "goldline.gold.suites", "pandera"}} & sys.modules.keys(), "They start slowly."
assert audit({RECORDS!r}, sys.argv[1]).counts["ok"] == 1
assert not {{"prefect", "torch", "datasets"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code, shop.databases], check=True)


def test_a_file_is_audited_and_rewritten_with_the_options_for_reading_it(shop):
    lines = ["question\tdb_id\tquery\n", '"Où?\tshop\tSELECT 1\n', 'Under 5"\tshop\tSELECT nothing\n']
    path, out = shop.folder / "questions.tsv", shop.folder / "clean.tsv"
    path.write_text("".join(lines), "cp1252")
    result = audit(path, shop.databases, encoding="cp1252", workers=1)
    assert result.questions["question"].to_pylist() == ['"Où?', 'Under 5"']
    flags = ["--encoding", "cp1252", "--unquoted", "--drop", "error", "--workers", 1]
    invoke_cli("audit", path, "--databases", shop.databases, "--out", out, *flags)
    assert out.read_text("cp1252") == "".join(lines[:2])
