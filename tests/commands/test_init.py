"""The recipes that `goldline init` writes."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import goldline
from goldline import InputError
from goldline.commands.init.recipe import choose_shares
from goldline.config.json_schema import SCHEMA_PATH, recipe_schema
from tests.conftest import ROOT
from tests.corpus import documents, prose
from tests.shop import make_database, outcomes, valid_questions
from tests.sources.reading import make_workbook


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)


def test_questions_are_found_despite_unusual_column_and_folder_names(init, tmp_path):
    folder = tmp_path / 'l\'été [1] "#2": {x}'
    make_database(folder / "dbs/shop/shop.sqlite")
    for name, numbers in (("Train set.csv", range(30)), ("myDev.csv", range(30, 33))):
        rows = (
            [n, f"What is the count plus {n}?", "shop", f"-- n\nSELECT count(*) + {n} FROM orders;"] for n in numbers
        )
        write_csv(folder / name, [["ID", "Utterance", "Schema", "Answer"], *rows])
    recipe = init(folder)
    assert recipe["sources"][0]["columns"] == {"question": "Utterance", "database": "Schema", "gold_sql": "Answer"}
    rows = goldline.build("recipe.yaml").manifest.rows
    assert (rows["test"], rows["train"] + rows["validation"], rows["validation"] > 0) == (3, 30, True)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 12])
def test_the_recipe_builds_even_with_very_few_documents(init, corpus, count):
    for n in range(count):
        corpus.write(f"notes/{n}.md", [prose(n)])
    recipe = init(corpus.folder / "notes")
    rows = goldline.build("recipe.yaml").manifest.rows
    assert (recipe["kind"], rows["read"], rows["test"] > 0, rows["validation"] > 0) == (
        "text",
        count,
        count > 2,
        count > 9,
    )


def test_shares_shrink_as_groups_grow():
    assert [choose_shares(count, ["test"], "text")["test"] for count in (40, 600, 1200, 5000)] == [
        0.15,
        0.1,
        0.05,
        0.02,
    ]


CHAT = [{"role": "user", "content": "Hello there."}, {"role": "assistant", "content": "Hi."}]


@pytest.mark.parametrize(
    ("record", "flags", "kind", "expected"),
    [
        (lambda n: {"url": f"u{n}", "body": prose(n)}, [], "text", {"text": "body"}),
        (lambda n: {"text": prose(n), "lang": "en"}, [], "text", None),
        (lambda n: {"text": prose(n, 900), "category": "ab"[n % 2]}, [], "text", None),
        (lambda n: {"review": prose(n), "stars": n % 3}, [], "decisions", {"state": "review", "label": "stars"}),
        (lambda n: {"text": prose(n), "Label": n % 2}, [], "decisions", {"state": "text", "label": "Label"}),
        (lambda n: {"text": prose(n), "label": n % 2}, ["--kind", "text"], "text", None),
        (lambda n: {"dialog": [{"role": "user", "content": prose(n, 5)}, CHAT[1]]}, [], "chat", {"turns": "dialog"}),
    ],
)
def test_a_files_kind_and_columns_are_guessed_from_names_or_content(init, corpus, record, flags, kind, expected):
    recipe = init(corpus.write("data.jsonl", map(record, range(210))), *flags)
    assert (recipe["kind"], recipe["sources"][0].get("columns", recipe.get(kind))) == (kind, expected)
    assert goldline.build("recipe.yaml").manifest.rows["dropped"] == 0


def test_folders_are_listed_instead_of_many_files(init, corpus):
    for n in range(15):
        corpus.write(f"{'test' if n < 2 else 'train'}/{n}.jsonl", documents(range(20 * n, 20 * n + 20)))
    assert init(corpus.folder)["sources"] == [{"path": "../corpus/train"}, {"path": "../corpus/test", "split": "test"}]


@pytest.mark.parametrize(
    ("files", "pinned"),
    [
        (["imdb/train/pos/a.txt", "imdb/train/neg/b.txt", "imdb/test/pos/c.txt", "notes.txt"], {"imdb/test": "test"}),
        (
            ["wiki.train.txt", "wiki.valid.txt", "wiki.test.txt"],
            {"wiki.valid.txt": "validation", "wiki.test.txt": "test"},
        ),
        (["blood test.txt", "diet.txt"], {}),
        (
            ["a.jsonl", "devset.jsonl", "tests.jsonl", "notes.xlsx"],
            {"devset.jsonl": "validation", "tests.jsonl": "test"},
        ),
        (["dev.jsonl", "test.jsonl"], {"test.jsonl": "test"}),
    ],
)
def test_held_out_files_are_pinned(init, corpus, files, pinned):
    for n, name in enumerate(files):
        corpus.write(name, documents([n]) if name.endswith("jsonl") else [prose(n)])
    sources = init(corpus.folder)["sources"]
    assert {
        source["path"].removeprefix("../corpus/"): source["split"] for source in sources if "split" in source
    } == pinned
    assert goldline.build("recipe.yaml").manifest.rows["read"] == sum(not name.endswith("xlsx") for name in files)


def test_a_glob_skips_unsuitable_files_and_a_test_file_in_an_archive_gets_a_warning(init, corpus, tmp_path):
    for name, records in {"train": documents([1]), "test": documents([2]), "meta": [{"rows": 2}]}.items():
        corpus.write(f"{name}.jsonl", records)
    assert [source.get("split") for source in init(corpus.folder / "*.jsonl")["sources"]] == [None, "test"]
    shutil.make_archive(tmp_path / "packed/all", "zip", corpus.folder)
    init(tmp_path / "packed", "--out", "packed.yaml")
    assert "would be trained on: all.zip/test.jsonl" in (tmp_path / "here/packed.yaml").read_text()


def test_both_database_folders_of_the_bird_layout_are_found(init, tmp_path):
    for split, numbers in (("train", range(2)), ("dev", [9])):
        make_database(tmp_path / f"bird/{split}/{split}_databases/{split}_db/{split}_db.sqlite")
        records = [record | {"db_id": f"{split}_db"} for record in valid_questions(numbers)]
        (tmp_path / f"bird/{split}/{split}.json").write_text(json.dumps(records))
    assert len(init(tmp_path / "bird")["sql"]["databases"]) == 2
    assert outcomes(goldline.build("recipe.yaml")) == {"q0": "train", "q1": "train", "q9": "test"}


def test_columns_in_another_order_match_and_a_file_with_hidden_labels_is_left_out(init, corpus):
    def rows(numbers, label=None):
        return [{"premise": prose(n), "hypothesis": prose(-n - 1), "label": label or n % 2} for n in numbers]

    corpus.write("train.jsonl", rows(range(4)))
    corpus.write("validation.jsonl", [dict(reversed(row.items())) for row in rows(range(10, 20))])
    corpus.write("test.jsonl", rows(range(20, 24), label=-1))
    assert [source.get("split") for source in init(corpus.folder)["sources"]] == [None, "validation"]


def test_unrecognized_data_and_an_existing_recipe_are_errors(init, corpus):
    with pytest.raises(InputError, match=r"numbers.csv: its columns \(a, b\) don't match any kind"):
        init(corpus.write("numbers.csv", ["a,b", "1,2"]))
    init(path := corpus.write("one.jsonl", documents([1])))
    with pytest.raises(InputError, match="already exists"):
        init(path)


@pytest.mark.parametrize(
    ("name", "kind", "files", "pinned"),
    [
        ("spider", "sql", 2, "dev.json"),
        ("bird_format", "sql", 1, None),
        ("text", "text", 6, None),
        ("decisions", "decisions", 2, "test.csv"),
        pytest.param("traces", "traces", 1, None, marks=pytest.mark.slow),
    ],
)
def test_public_datasets_are_recognized(init, shared_data, name, kind, files, pinned):
    recipe = init(shared_data / name)
    assert (recipe["kind"], len(recipe["sources"])) == (kind, files)
    assert [source["path"].rpartition("/")[2] for source in recipe["sources"] if "split" in source] == (
        [pinned] if pinned else []
    )
    if name == "spider":
        assert recipe["sql"]["databases"].endswith("spider/database")


MANIFEST = """
entrenar: "1.0"
name: notes run
seed: 7
model:
  source: builtin://custom
  dtype: float16
  architecture: {type: transformer, hidden_size: 32, num_layers: 1, num_heads: 2, intermediate_size: 64}
data:
  source: ./rows.jsonl
  input_column: body
  split: {train: 0.8, val: 0.2}
  seq_len: 16
  max_length: 99
  loader: {batch_size: 2, shuffle: true, num_workers: 4}
optimizer: {name: sgd, lr: 1.0e-5}
scheduler: {name: one_cycle, warmup: {steps: 5}}
training: {epochs: 3, max_steps: 50, gradient: {accumulation_steps: 4, clip_norm: 0.3}}
lora: {enabled: true, rank: 8}
"""


def test_an_entrenar_manifest_is_converted_with_a_warning_for_each_unsupported_key(init, corpus):
    corpus.write("rows.jsonl", ({"body": prose(n)} for n in range(40)))
    recipe = init(corpus.write("job.yaml", [MANIFEST]))
    model = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    train = {"seed": 7, "context": 16, "batch_size": 8, "learning_rate": 1e-5, "steps": 50, "warmup": 0.1}
    assert recipe["train"] == train | {"model": model, "gradient_clip": 0.3}
    assert recipe["split"] == {"validation": 0.2, "test": 0}
    unsupported = re.findall(r"Not carried over: (\S+)", Path("recipe.yaml").read_text())
    assert sorted(unsupported) == [
        *("data.loader.num_workers", "data.max_length", "lora.rank", "model.dtype"),
        *("optimizer.name", "scheduler.name", "training.epochs"),
    ]
    assert goldline.build("recipe.yaml").name == "notes-run"


def test_an_older_manifest_with_a_pretrained_model_and_lora_is_converted(init, corpus):
    older = {"model": {"path": "org/model"}, "data": {"train": "a.parquet", "val": "b.parquet", "batch_size": 16}}
    older |= {"lora": {"rank": 64, "alpha": 16.0, "target_modules": ["q_proj"]}, "training": {"lr_scheduler": "linear"}}
    recipe = init(corpus.write("old.yml", [older]))
    lora = {"rank": 64, "alpha": 16, "targets": ["q_proj"]}
    assert recipe["train"] == {"model": "org/model", "batch_size": 16, "decay": "linear", "lora": lora}
    assert recipe["sources"][1] == {"path": "../corpus/b.parquet", "split": "validation"}


@pytest.mark.parametrize(
    ("name", "kind"),
    [("library", "sql"), ("text", "text"), ("rooms", "traces"), ("ferry", "chat"), ("support", "decisions")],
)
def test_an_example_is_copied_once(init, name, kind):
    assert init("--example", name)["kind"] == kind
    with pytest.raises(InputError, match="already exists"):
        init("--example", name)


def test_the_published_schema_is_current_accepts_every_example_and_rejects_a_typo():
    assert SCHEMA_PATH.read_text() == recipe_schema(), "run `make schema`"
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_PATH.read_text()))
    for path in (*ROOT.glob("examples/*.yaml"), *ROOT.glob("examples/*/*.yaml")):
        validator.validate(recipe := yaml.safe_load(path.read_text()))
    assert not validator.is_valid(recipe | {"spilt": {}})
    assert not validator.is_valid(recipe | {"train": {"model": "m", "step": 1}})


def test_help_imports_no_heavy_library():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "goldline", "--help"], capture_output=True, text=True
    )
    assert "init" in imported.stdout
    names = {line.split()[-1] for line in imported.stderr.splitlines()}
    assert "typer" in names
    assert not names & {"numpy", "pyarrow", "pydantic", "duckdb", "prefect", "torch", "boto3"}


def test_a_column_of_splits_is_followed_and_is_not_taken_for_labels(init, tmp_path):
    splits = ["train"] * 30 + ["dev"] * 3 + ["test"] * 3 + ["test_hard"]
    rows = [["text", "part"], *([f"Café {prose(n, 9)}", split] for n, split in enumerate(splits))]
    (tmp_path / "a.csv").write_text("".join(",".join(row) + "\n" for row in rows), "cp1252")
    recipe = init(tmp_path / "a.csv", "--encoding", "cp1252")
    source = {"path": "../a.csv", "split_column": "part", "split_values": {"test_hard": "test"}, "encoding": "cp1252"}
    assert (recipe["kind"], recipe["sources"], "split" in recipe) == ("text", [source], False)
    fates = list(outcomes(goldline.build("recipe.yaml", workers=1)).values())
    assert fates == ["train"] * 30 + ["validation"] * 3 + ["test"] * 4


def test_each_sheet_of_a_workbook_becomes_a_source_or_is_named_in_a_warning(init, tmp_path):
    train, test = ([["text"], *([prose(n)] for n in numbers)] for numbers in (range(250), range(250, 253)))
    (tmp_path / "a.xlsx").write_bytes(make_workbook(Train=train, Test=test, Totals=[["n"], [253]]))
    assert init(tmp_path / "a.xlsx")["sources"] == [
        {"path": "../a.xlsx", "sheet": "Train"},
        {"path": "../a.xlsx", "sheet": "Test", "split": "test"},
    ]
    assert "Left out a.xlsx/Totals" in Path("recipe.yaml").read_text()
