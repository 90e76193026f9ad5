"""The text kind: token streams, pretokenized input, folders of documents, and decontamination."""

import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline import InputError
from goldline.tokenizing.vocabulary import Vocabulary
from tests.conftest import ROOT
from tests.corpus import documents, prose, token_ids_by_row
from tests.shop import build_with_log, ledger, outcomes


def test_documents_are_wrapped_in_bos_and_eos_and_special_tokens_in_them_stay_text(corpus):
    records = [*documents(range(3)), {"id": "007", "text": "a <eos> b <bos><pad>"}]
    dataset = corpus.build(records)
    tokenizer, ids_by_row = dataset.tokenizer(), token_ids_by_row(dataset)
    assert [tokenizer.id_to_token(n) for n in range(4)] == ["<pad>", "<bos>", "<eos>", "<unk>"]
    for record in records:
        start, *ids, end = ids_by_row[record["id"]]
        assert (start, end, tokenizer.decode(ids), min(ids) > 3) == (1, 2, record["text"], True)
    assert dataset.tokens("train").dtype == np.uint16
    assert len(dataset.tokens("train")) == dataset.manifest.tokens["train"] == sum(map(len, ids_by_row.values()))


def test_an_added_token_beyond_16_bits_widens_the_stream_and_bos_may_equal_eos(corpus):
    tokenizer = Vocabulary.train([prose(0)], 300, None).tokenizer()
    tokenizer.add_tokens([f"<{n}>" for n in range(65_600)])
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(corpus.folder / "tokenizer.json"))
    (corpus.folder / "tokenizer_config.json").write_text('{"bos_token": "<end>", "eos_token": "<end>"}')
    dataset = corpus.build([{"text": "a<65599>"}], tokenizer={"name": "./tokenizer.json"})
    assert dataset.tokens("train").dtype == np.uint32
    assert dataset.tokens("train")[:].tolist() == list(map(tokenizer.token_to_id, ["a", "<65599>", "<end>"]))


def test_lengths_are_counted_in_characters_and_a_missing_text_is_invalid(corpus):
    texts = {"short": "é" * 4, "least": "é" * 5, "most": "é" * 9, "long": "é" * 10, "blank": " \n     ", "none": None}
    dataset = corpus.build(
        [{"id": name, "content": text} for name, text in texts.items()], text={"min_characters": 5, "max_characters": 9}
    )
    assert list(outcomes(dataset).values()) == ["too-short", "train", "train", "too-long", "too-short", "invalid"]
    assert ledger(dataset)["long"]["detail"] == "It has 10 characters; the limit is 9."


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_pretokenized_documents_keep_their_ids_get_bos_and_eos_once_and_are_compared_as_text(corpus, form):
    first = corpus.build(documents(range(3)))
    first.save_tokenizer(str(corpus.folder / "tokenizer"))
    ids = token_ids_by_row(first)
    pretokenized = {
        "d0": ids["d0"],
        "d1": ids["d1"][1:-1],
        "held": ids["d2"],
        "stray": [5, 300],
        "minus": [-1],
        "empty": [],
    }
    records = [{"id": name, "token_ids": row} for name, row in pretokenized.items()]
    corpus.write("ids.jsonl", records)
    pq.write_table(pa.Table.from_pylist(records), corpus.folder / "ids.parquet")
    sources = [f"ids.{form}", {"path": corpus.write("test.jsonl", documents([2])).name, "split": "test"}]
    dataset = corpus.build(sources=sources, tokenizer={"name": "./tokenizer"})
    assert token_ids_by_row(dataset) == {"d0": ids["d0"], "d1": ids["d1"]}
    assert list(outcomes(dataset).values())[2:] == ["leak", "invalid", "invalid", "too-short", "test"]
    assert ledger(dataset)["stray"]["detail"].startswith("input_ids has the id 300, but the tokenizer's last id is 299")
    with pytest.raises(InputError, match="holds token ids, which mean nothing without their tokenizer"):
        corpus.build(sources=sources)


def test_ids_of_another_tokenizer_stop_the_build(corpus):
    corpus.build(documents([1])).save_tokenizer(corpus.folder / "tokenizer")
    with pytest.raises(InputError, match="has 20 invalid records in 21"):
        corpus.build([{"input_ids": [9, 290 + 50 * n]} for n in range(21)], tokenizer={"name": "./tokenizer"})


def test_a_folder_or_archive_of_prose_is_one_document_a_file(corpus):
    files = {
        "README.md": b"# Read me\n",
        "a/one.txt": "\ufeffline\r\nfür\r\n".encode("utf-16-le"),
        "a/two.md.gz": gzip.compress(b"two"),
        "latin.txt": b"caf\xe9",
        "style.css": b"a {}",
    }
    with zipfile.ZipFile(corpus.folder / "notes.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.extractall(corpus.folder / "notes")
    for source in ("notes", "notes.zip"):
        dataset, messages = build_with_log(corpus.recipe(sources=[source]))
        rows = dataset.rows("train").to_pydict()
        assert dict(zip(rows["id"], rows["text"], strict=True)) == {
            "README.md": "# Read me\n",
            "a/one.txt": "line\nfür\n",
            "a/two.md.gz": "two",
        }
        assert "aren't UTF-8" in ledger(dataset)["latin.txt"]["detail"]
        assert f"{source}: skipped style.css (among documents" in messages


def test_a_folder_with_both_documents_and_a_table_needs_an_explicit_choice(corpus):
    for name in ("a.txt", "b.txt", "c.md", "about.csv"):
        corpus.write(f"notes/{name}", ["text", name])
    with pytest.raises(InputError, match="both documents"):
        corpus.build(sources=["notes"])
    dataset = corpus.build(sources=["notes/*.txt", "notes/*.md"])
    assert [(source.name, source.records) for source in dataset.manifest.sources] == [
        ("notes/*.txt", 2),
        ("notes/*.md", 1),
    ]


def test_bytes_that_are_not_text_are_invalid(corpus):
    pq.write_table(pa.table({"text": ["café".encode(), b"caf\xe9"]}), corpus.folder / "bytes.parquet")
    assert list(outcomes(corpus.build(sources=["bytes.parquet"])).values()) == ["train", "invalid"]


def test_column_names_that_differ_in_case_are_merged_unless_a_record_has_both(corpus):
    corpus.write("a.jsonl", [{"text": "a", "Url": "1"}, {"text": "b", "url": "2"}])
    corpus.write("b.jsonl", [{"text": "c", "URL": "3"}, {"text": "d", "url": "4", "n": 5, "N": 6}])
    rows = corpus.build(sources=["?.jsonl"], where="url IS NOT NULL").rows("train").to_pydict()
    assert (rows["url"], rows["n"][3], rows["N_"][3]) == (["1", "2", "3", "4"], 5, 6)


def test_a_weight_on_a_source_with_no_train_rows_is_refused(corpus):
    corpus.write("held.jsonl", documents([2]))
    corpus.write("train.jsonl", documents([1]))
    with pytest.raises(InputError, match="has a weight, and none of its rows"):
        corpus.build(sources=["train.jsonl", {"path": "held.jsonl", "split": "test", "weight": 2}])


def test_json_lines_in_a_txt_file_are_records(corpus):
    corpus.write("data.txt", documents(range(3)))
    assert list(outcomes(corpus.build(sources=["data.txt"]))) == ["d0", "d1", "d2"]


def test_train_documents_that_share_a_passage_with_a_benchmark_are_dropped(corpus):
    passage, other = prose("asked", 20).split(), prose("nested", 13)
    corpus.write("quiz.jsonl", [{"question": " ".join(passage), "choices": {"text": [other]}}])
    texts = {
        "13": f"{prose(1)} “{', '.join(passage[3:16]).upper()}” {prose(2)}",
        "12": f"{prose(3)} {' '.join(passage[3:15])}",
        "next": f"{passage[15]} {prose(4)}",
        "nested": f"{other} {prose(5)}",
    }
    train, test = (
        [{"id": name, "text": text} for name, text in texts.items()],
        [{"id": "held", "text": " ".join(passage)}],
    )
    dataset = corpus.build(train, test, text={"decontaminate": "quiz.jsonl"})
    assert list(outcomes(dataset).values()) == ["contaminated", "train", "train", "contaminated", "test"]
    assert ledger(dataset)["13"]["detail"] == f'quiz.jsonl also has "{", ".join(passage[3:16])}"'
    asked = corpus.build(train, test, text={"decontaminate": [{"path": "quiz.jsonl", "columns": "question"}]})
    assert outcomes(asked)["nested"] == "train"
    corpus.write("quiz.jsonl", [{"question": prose(4)}])
    changed = corpus.build(train, test, text={"decontaminate": [{"path": "quiz.jsonl", "columns": "question"}]})
    assert list(outcomes(changed).values()) == ["train", "train", "contaminated", "train", "test"]


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ("short.jsonl", "recipe.yaml:7: short.jsonl: no text here has 13 words"),
        ({"path": "short.jsonl", "columns": ["qestion"]}, 'Did you mean "question"'),
        ("absent.jsonl", "no such file"),
    ],
)
def test_a_benchmark_that_no_document_could_match_is_an_error(corpus, benchmark, message):
    corpus.write("short.jsonl", [{"question": "Why?"}])
    with pytest.raises(InputError, match=message):
        corpus.build(documents([1]), text={"decontaminate": [benchmark]})


def test_ids_that_fall_into_one_group_get_a_warning(corpus):
    records = [{"id": f"https://site/@{n}", "text": prose(n)} for n in range(60)]
    _, messages = build_with_log(corpus.recipe(records))
    assert 'The group "https://site/" holds 60 of 60 rows' in messages
    assert "group" not in build_with_log(corpus.recipe(records, text={"separator": None}))[1]


def test_the_shipped_example_shows_each_fault(tmp_path):
    dataset = goldline.build(ROOT / "examples/almanac/recipe.yaml", store=tmp_path)
    assert dataset.manifest.reasons.keys() == {
        "invalid",
        "too-short",
        "duplicate",
        "near-duplicate",
        "leak",
        "contaminated",
    }
