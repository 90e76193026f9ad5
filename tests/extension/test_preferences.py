"""A kind from another package, as shown in docs/extending.md."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import goldline
from goldline.schemas.train import TrainSettings
from goldline.training import loop
from tests.conftest import ROOT
from tests.shop import TINY_MODEL, invoke_cli, ledger, outcomes, run_cli

SOURCE = Path(__file__).with_name("preferences.py")


def pair(n, **changes):
    """Return a valid preference record. `changes` replace its fields."""
    return {"id": f"p{n}", "instruction": f"Count to {n}.", "chosen": f"Up to {n}.", "rejected": "No."} | changes


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Make the example kind discoverable through its entry point, and return the path of its module."""
    dist_info = tmp_path / "site/preferences-1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: preferences\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[goldline.kinds]\npreferences = preferences:Preferences\n")
    monkeypatch.syspath_prepend(dist_info.parent)
    yield Path(shutil.copy(SOURCE, dist_info.parent))
    sys.modules.pop("preferences", None)


def test_the_kind_gets_a_ledger_leak_checks_tokens_training_and_a_report(corpus, installed):
    train = [
        pair(1),
        pair(1, id="again"),
        pair(2, chosen="No."),
        pair(3, rejected=None),
        pair(4),
        pair(5, chosen="a b" * 99),
    ]
    keys = {"kind": "preferences", "preferences": {"system": "Be brief."}, "tokenizer": {"train": 300, "context": 90}}
    dataset = corpus.build(train, [pair(9, instruction="COUNT  to 4.")], **keys)
    fates = outcomes(dataset)
    assert {fates.pop("p1"), fates.pop("again")} == {"train", "duplicate"}
    assert fates == {"p2": "no-preference", "p3": "invalid", "p4": "leak", "p5": "too-long", "p9": "test"}
    (row,) = dataset.to_datasets()["train"]
    assert (row["prompt"], row["chosen"], row["rejected"]) == ("Count to 1.", "Up to 1.", "No.")
    assert dataset.tokenizer().decode([token for token in row["labels"] if token >= 0]).strip() == "Up to 1."
    assert "Be brief." in dataset.tokenizer().decode(row["input_ids"])
    assert loop.train(dataset, TrainSettings(TINY_MODEL, steps=2)).finished
    invoke_cli("report", dataset.address, "--out", corpus.folder / "report.html")
    assert "no-preference" in (corpus.folder / "report.html").read_text()


def test_init_recognizes_the_kind_and_editing_its_code_causes_a_rebuild(corpus, installed):
    invoke_cli(
        "init",
        corpus.write("pairs.jsonl", [pair(1), pair(2, chosen="No.")]),
        "--out",
        recipe := corpus.folder / "r.yaml",
    )
    assert goldline.build(recipe).manifest.reasons == {"no-preference": 1}
    installed.write_text(SOURCE.read_text().replace("no-preference", "tie"))
    del sys.modules["preferences"]
    assert goldline.build(recipe).manifest.reasons == {"tie": 1}


def test_the_guide_shows_the_code_that_is_tested():
    assert SOURCE.read_text() in (ROOT / "docs/extending.md").read_text()


def test_a_missing_required_field_names_its_column_and_check(corpus, installed):
    dataset = corpus.build([pair(1), pair(2, rejected=" ")], kind="preferences")
    assert ledger(dataset)["p2"]["detail"] == "rejected is missing or blank [column: rejected, check: not_nullable]"


@pytest.mark.slow
def test_a_kind_can_use_pandas_under_the_build_command(corpus, installed):
    with_pandas = SOURCE.read_text().replace("import json\n", "import json\n\nimport pandas\n")
    comparison = 'pc.equal(rows["chosen"], rows["rejected"])'
    assert comparison in with_pandas
    series_comparison = 'pandas.Series(rows["chosen"].to_pylist()).eq(rows["rejected"].to_pylist()).to_numpy()'
    installed.write_text(with_pandas.replace(comparison, series_comparison))
    recipe = corpus.recipe([pair(1), pair(2, chosen="No.")], kind="preferences")
    search_path = os.pathsep.join([str(installed.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    result = run_cli("build", recipe, env=os.environ | {"PYTHONPATH": search_path})
    assert result.returncode == 0, result.stderr
    assert outcomes(goldline.open(corpus.dataset)) == {"p1": "train", "p2": "no-preference"}


def test_the_kind_may_name_its_own_stage_and_have_a_field_called_verdict(corpus, installed):
    code = installed.read_text().replace('"filter"', '"review"')
    installed.write_text(code.replace('Field("id"),', 'Field("id"), Field("verdict"),'))
    dataset = corpus.build([pair(1, verdict="better"), pair(2, chosen="No.")], kind="preferences")
    assert ledger(dataset)["p2"]["stage"] == "review"
    assert dataset.rows("train")["verdict"].to_pylist() == ["better"]
