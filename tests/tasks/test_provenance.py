"""What a dataset records about its sources and its build's warnings, and everywhere that this is shown."""

import hashlib
import json

import pytest
from huggingface_hub import DatasetCard

import goldline
from goldline.commands.copy import copy
from goldline.commands.export import export
from goldline.locations.addresses import parse_location
from goldline.progress import SILENT
from goldline.report.pages import write_report
from goldline.schemas.manifest import Manifest
from goldline.schemas.recipe import Source
from goldline.tasks.publish.provenance import public_address
from tests.corpus import Corpus, documents, prose
from tests.shop import run_cli

CITATION = "@misc{x,\n  title={```<b>Words</b>}\n}"


def one_large_group(corpus, **source):
    """Return a recipe whose build warns, because all its documents are versions of one page."""
    corpus.write("train.jsonl", [{"id": f"<b>\x1b[31m@{n}", "text": prose(n)} for n in range(60)])
    return corpus.recipe(sources=[{"path": "train.jsonl", **source}])


def test_the_version_depends_on_the_rows_and_the_provenance_on_the_file(corpus, tmp_path):
    first = corpus.build(documents(range(3)))
    elsewhere = Corpus(tmp_path / "elsewhere")
    path = elsewhere.write("train.jsonl", documents(range(3)))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    second = elsewhere.build(sources=[{"path": str(path), "license": "mit"}])

    assert second.version == first.version
    (source,) = second.provenance().sources
    assert (source.address, source.license) == ("train.jsonl", "mit")
    assert [(file.sha256, file.size) for file in source.files] == [
        (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_size)
    ]
    assert first.provenance().sources[0].files != source.files
    assert corpus.build(sources=[{"path": "train.jsonl", "citation": "X"}]).provenance().sources[0].citation == "X"


@pytest.mark.parametrize(
    ("path", "recorded"),
    [
        ("https://me:p@ss@host:8/a/b.csv?X-Amz-Signature=1#key", "https://host:8/a/b.csv"),
        ("s3://key:secret@bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("hf://datasets/org/name", "hf://datasets/org/name"),
        ("data/*.csv", "data/*.csv"),
        ("/home/me/data", "data"),
        ("~/data/a.csv", "a.csv"),
    ],
)
def test_an_address_is_recorded_without_secrets_or_the_machines_folders(path, recorded):
    assert public_address(Source(path=path)) == recorded


def test_a_warning_is_stored_logged_shown_and_copied(corpus, caplog, tmp_path):
    recipe = one_large_group(corpus)
    dataset = goldline.build(recipe)
    (warning,) = dataset.warnings
    assert "holds 60 of 60 rows" in warning
    goldline.build(recipe)  # This finds the dataset up to date, and the warning still applies.
    logged = [record.getMessage() for record in caplog.records if record.name == "goldline"]
    assert logged == [warning.replace("\x1b", "\\x1b")] * 2

    assert f"Warning: {logged[0]}" in run_cli("show", dataset.address).stdout
    write_report(dataset, None, tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(), dataset._repr_html_()):
        assert "holds 60 of 60 rows" in page
        assert "<b>" not in page
    copied = copy(dataset, parse_location(tmp_path / "other"), False, SILENT)
    assert goldline.open(copied.address).provenance() == dataset.provenance()


def test_a_file_that_is_skipped_in_a_benchmarks_folder_is_reported_though_no_row_changes(corpus):
    corpus.write("quiz/a.jsonl", [{"question": prose("quiz", 20)}])
    recipe = corpus.recipe(documents(range(3)), text={"decontaminate": "quiz"})
    assert goldline.build(recipe).warnings == []
    skipped = corpus.write("quiz/more.txt", [prose("more", 20)])
    (warning,) = goldline.build(recipe).warnings
    assert warning.startswith("quiz: skipped more.txt")
    skipped.unlink()
    assert goldline.build(recipe).warnings == []


def test_damaged_provenance_is_reported_and_built_again(corpus):
    recipe = one_large_group(corpus, license="mit")
    dataset = goldline.build(recipe)
    file = corpus.dataset / "provenance" / f"{dataset.version}.json"
    file.write_text(file.read_text().replace('"mit"', '"mut"'))
    assert ["is damaged" in problem for problem in dataset.verify()] == [True]
    assert goldline.build(recipe).provenance().sources[0].license == "mit"


def test_an_export_has_the_manifest_and_a_card_that_the_hubs_libraries_read(corpus, tmp_path):
    import datasets

    corpus.write("a|b.jsonl", documents(range(4)))
    corpus.write("test.jsonl", documents([9]))
    sources = [
        {"path": "a|b.jsonl", "license": "CC BY 4.0", "citation": CITATION},
        {"path": "test.jsonl", "split": "test", "license": "[Ours](x)"},
    ]
    dataset, out = corpus.build(sources=sources), tmp_path / "out"
    export(dataset, "jsonl", out)

    assert Manifest.from_json((out / "manifest.json").read_text(), "export").version == dataset.version
    assert json.loads((out / "provenance.json").read_text())["sources"][0]["citation"] == CITATION
    card = DatasetCard.load(out / "README.md")
    assert (card.data.license, card.data.size_categories) == (["cc-by-4.0", "other"], ["n<1K"])
    assert "| a\\|b.jsonl |" in card.text
    assert "Licence: \\[Ours\\](x)" in card.text
    assert "\n      title={```<b>Words</b>}\n" in card.text
    assert datasets.load_dataset(str(out), cache_dir=tmp_path / "cache").num_rows == {"train": 4, "test": 1}


def test_a_rows_escape_codes_never_reach_the_terminal(corpus):
    dataset = corpus.build([{"id": "a", "text": "red \x1b[31m bell \x07 title \x9d back \r done"}])
    for command in (["why", dataset.address, "a"], ["query", dataset.address, "SELECT text FROM rows"]):
        assert "red \\x1b[31m bell \\x07 title \\x9d back \\r done" in run_cli(*command).stdout
