"""Which of the user's files a build reads, and what it says about the others."""

import json
import shutil

import pytest

import goldline
from goldline import InputError
from tests.corpus import documents, prose
from tests.shop import make_database, outcomes, valid_questions
from tests.sources.reading import make_workbook


def rows_of(numbers):
    return [["id", "text"], *([record["id"], record["text"]] for record in documents(numbers))]


def test_every_file_of_a_folder_is_read_or_named_in_a_warning_on_every_build(corpus):
    data = corpus.write("data/a.jsonl", documents([1, 2])).parent
    corpus.write("data/empty.jsonl", [])
    (data / "header.csv").write_text("id,text\n")
    (data / "b.xlsx").write_bytes(make_workbook(data=rows_of([3])))
    (data / "codebook.xlsx").write_bytes(make_workbook(data=[["column", "meaning"], ["text", "The text"]]))
    (data / "stray.tsv").write_text(f'id\ttext\nd4\t"{prose(4)}\nd5\t{prose(5)}"\n')
    for name in ("more.txt", "README.md", ".notes.txt", "listed.txt", *(f"{n:02}.pdf" for n in range(7))):
        (data / name).write_text(prose(name))
    shutil.make_archive(corpus.folder / "packed", "zip", data)

    for sources in (["data", "data/listed.txt"], [str(data), "data/listed.txt"], ["data/*", "data/listed.txt"]):
        dataset = corpus.build(sources=sources)
        assert outcomes(dataset).keys() == {"d1", "d2", "d3", "d4", "d5", "listed.txt"}
        skipped, unrelated, quotes, empty = dataset.warnings
        assert "06.pdf, more.txt (" in skipped
        assert "codebook.xlsx (has other columns" in unrelated
        assert "stray.tsv: lines 2 to 3" in quotes
        assert "empty.jsonl, header.csv" in empty
        assert str(corpus.folder) not in "".join(dataset.warnings)
    assert "listed.txt and 1 more" in corpus.build(sources="packed.zip").warnings[0]
    with pytest.raises(InputError, match=r"empty\.jsonl: the file is empty"):
        corpus.build(sources=["data/a.jsonl", "data/empty.jsonl"])


def test_files_that_the_recipe_uses_for_something_else_cause_no_warning(shop):
    make_database(shop.folder / "other.sqlite")
    (shop.databases / "schema.sql").write_text("CREATE TABLE orders (id)")
    shop.write("train.jsonl", valid_questions(range(2)))
    assert shop.build(sources=".").warnings == []
    shop.write("test.jsonl", valid_questions([2]))
    assert "most rows of test.jsonl will be trained on" in shop.build(sources=".").warnings[0]


def test_each_sheet_or_key_can_be_a_source_and_changing_an_option_reads_the_file_again(corpus):
    (corpus.folder / "a.xlsx").write_bytes(make_workbook(first=rows_of([1]), second=rows_of([2])))
    (corpus.folder / "b.json").write_text(json.dumps({"x": documents([3]), "y": documents([4])}))
    (corpus.folder / "c.csv").write_bytes(b"id,text\nd5,\xe9t\xe9\n")
    sources = [
        {"path": "a.xlsx", "sheet": "first"},
        {"path": "a.xlsx", "sheet": "second", "split": "test"},
        {"path": "b.json", "records_key": "x"},
        {"path": "c.csv", "encoding": "windows-1252"},
    ]
    dataset = corpus.build(sources=sources)
    assert [source.name for source in dataset.manifest.sources] == ["a.xlsx/first", "a.xlsx/second", "b.json", "c.csv"]
    assert outcomes(dataset) == {"d1": "train", "d2": "test", "d3": "train", "d5": "train"}
    assert dataset.rows("train")["text"].to_pylist()[-1] == "été"
    sources[2]["records_key"], sources[3]["encoding"] = "y", "windows-1251"
    assert corpus.build(sources=sources).rows("train")["text"].to_pylist() == [prose(1), prose(4), "йtй"]
    with pytest.raises(InputError, match='no encoding called "ansi"'):
        corpus.build(sources={"path": "c.csv", "encoding": "ansi"})


def test_a_benchmark_is_read_with_its_options_and_its_warnings_are_kept(corpus):
    passage = f"déjà {prose('passage', 12)}"
    corpus.write("benchmark/empty.jsonl", [])
    (corpus.folder / "benchmark/a.tsv").write_bytes(f'id\ttext\n1\t"Hi\n2\t{passage}\n3\t5"\n'.encode("cp1252"))
    records = [*documents([1]), {"id": "copy", "text": passage}]
    for _ in range(2):
        dataset = corpus.build(records, text={"decontaminate": {"path": "benchmark", "encoding": "cp1252"}})
        assert outcomes(dataset)["copy"] == "contaminated"
        assert ["lines 2 to 4" in dataset.warnings[0], "empty.jsonl" in dataset.warnings[1]] == [True, True]
        records += documents([2])


@pytest.mark.parametrize("key", ["spans", "data"])
def test_a_table_of_one_row_is_one_record_even_if_it_holds_a_list_of_objects(tmp_path, key):
    table = [{"text": "The real document", key: [{"text": "a"}, {"text": "b"}]}]
    recipe = {"name": "one", "kind": "text", "sources": [{"table": table}], "split": {"validation": 0, "test": 0}}
    dataset = goldline.build(recipe | {"tokenizer": {"train": 300}}, store=tmp_path, workers=1)
    assert dataset.rows("train")["text"].to_pylist() == ["The real document"]


def test_corrections_are_read_with_their_options_and_a_column_without_effect_is_named(shop):
    header = ["id", "decision", "fixed_sql"]
    sheets = {"ann": [header, ["q0", "drop", None]], "bob": [header, ["q1", "drop", None], ["q2", "keep", "SELECT 1"]]}
    (shop.folder / "review.xlsx").write_bytes(make_workbook(**sheets))
    for sheet, expected in (("ann", ["reviewed", "train", "train"]), ("bob", ["train", "reviewed", "train"])):
        dataset = shop.build(valid_questions(range(3)), sql={"corrections": {"path": "review.xlsx", "sheet": sheet}})
        assert list(outcomes(dataset).values()) == expected
        assert "review.xlsx: these columns correct nothing: fixed_sql" in dataset.warnings[0]
