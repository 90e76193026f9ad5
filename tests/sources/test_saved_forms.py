"""Files as people save them give the clean file's dataset, for every kind, or else a message that names the cause."""

import csv
import io
import json

import pytest

import goldline
from goldline import InputError
from goldline.config.load import load_recipe
from tests.decisions import decision
from tests.shop import make_database
from tests.traces import stumbling

SAID = 'Café, "naïve"; or\nnot | {}?'
KINDS = {
    "sql": [
        {"question": SAID.format(n), "db_id": "shop", "query": f"SELECT count(*) + {n}\nFROM orders"} for n in range(3)
    ],
    "text": [{"text": SAID.format(n)} for n in range(3)],
    "traces": [stumbling(n) | {"task_id": n} for n in range(3)],
    "decisions": [decision(n, state=SAID.format(n)) for n in range(3)],
}


def table(records, separator=",", header=str, ending="\n", between=""):
    def line(cells):
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(cells)
        return text.getvalue()[:-1] + ending + between

    cells = ([one if isinstance(one, str) else json.dumps(one, indent=1) for one in row.values()] for row in records)
    return line(map(header, records[0])) + "".join(map(line, cells))


def lines(records):
    return "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records)


FORMS = {
    "semicolons and capitals.CSV": lambda rows: table(rows, ";", str.upper, "\r\n").encode("utf-8-sig"),
    "unicode text.txt.tsv": lambda rows: table(rows, "\t", " {} ".format, "\r\n").encode("utf-16"),
    "bars [1] (copy).csv": lambda rows: table(rows, "|", str.title, between="|||\n\n").encode(),
    'l\'été "2024".csv': lambda rows: f"Export of 1 May,,\n,,\n{table(rows)}".encode(),
    "hinted.csv": lambda rows: f"sep=;\r\n{table(rows, ';')}".encode(),
    "all windows.csv": lambda rows: table(rows).replace("\n", "\r\n").encode(),
    "old mac.csv": lambda rows: table(rows).replace("\n", "\r").encode(),
    "numbers.jsonl": lambda rows: (
        lines([row | {"id": int(row["id"])} for row in rows]).replace("\n", "\r\n\r\n").encode()
    ),
    "floats.json": lambda rows: json.dumps({"Data": [row | {"id": float(row["id"])} for row in rows]}).encode("utf-16"),
}


def build(folder, kind, name, content):
    (folder / name).write_bytes(content)
    recipe = {"name": "saved", "kind": kind, "sources": str(folder / name), "split": {"validation": 0, "test": 0}}
    if kind == "sql":
        recipe["sql"] = {"databases": str(folder)}
    dataset = goldline.build(
        recipe | {"tokenizer": {"train": 300}}, store=folder / "store", workers=1, retrain_tokenizer=True
    )
    return dataset.ledger().select(["row_id", "fate", "detail"]).to_pylist(), dataset.tokens("train")[:].tolist()


@pytest.fixture
def folder(tmp_path):
    return make_database(tmp_path / "dépôt 'a' [b] {c} 100% #1?" / "shop.sqlite").parent


def numbered(kind):
    return [record | {"id": str(n + 10)} for n, record in enumerate(KINDS[kind])]


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_gives_the_clean_files_ids_and_tokens(folder, kind):
    clean = build(folder, kind, "clean.jsonl", lines(numbered(kind)).encode())
    assert [line["fate"] for line in clean[0]] == ["train"] * 3
    assert [name for name, form in FORMS.items() if build(folder, kind, name, form(numbered(kind))) != clean] == []


@pytest.mark.parametrize(
    "gold", ["{};", "{} ;;\n", "-- Why; and\n{} -- so", "/* a; b */ {}; -- done", "\ufeff\t{}\r\n"]
)
def test_comments_and_semicolons_around_gold_change_no_token(folder, gold):
    clean = build(folder, "sql", "clean.jsonl", lines(numbered("sql")).encode())
    changed = [record | {"query": gold.format(record["query"])} for record in numbered("sql")]
    assert build(folder, "sql", "changed.jsonl", lines(changed).encode()) == clean


@pytest.mark.parametrize("kind", ["sql", "text", "decisions"])
def test_an_encoding_that_can_only_be_guessed_is_named(folder, kind):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        build(folder, kind, "windows.csv", table(numbered(kind)).encode("cp1252"))


RECIPE = "# Café\nname: saved\nkind: text\nsources:\n  - path: dépôt [1]/a b.csv\n    split: test\nsplit: {test: 0.5}\n"


@pytest.mark.parametrize(
    "content",
    [
        *(RECIPE.replace("\n", "\r\n").encode(one) for one in ("utf-8-sig", "utf-16", "utf-16-le")),
        RECIPE.replace("\n", "\r").encode(),
        ("---\n" + RECIPE.replace("\n", "  \n\n") + "...\n").encode(),
        RECIPE.replace("kind: text", "kind: Text").replace("split: test", "split: TEST").encode(),
    ],
)
def test_a_recipe_saved_another_way_is_the_same(tmp_path, content):
    for name, data in (("clean", RECIPE.encode()), ("other", content)):
        (tmp_path / name).write_bytes(data)
    assert load_recipe(tmp_path / "other").recipe == load_recipe(tmp_path / "clean").recipe


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (RECIPE.encode("cp1252"), ":1: this is not UTF-8"),
        (RECIPE.replace("  - ", "\t- ").encode(), ":5: .*not tabs"),
        (RECIPE.replace("dépôt [1]/a b.csv", r'"C:\data\q.csv"').encode(), ":5: .*single quotes"),
        (RECIPE.replace("name:", "Name:").encode(), ':2: unknown key "Name". Did you mean "name"'),
        (RECIPE.replace("0.5", "5%").encode(), ":7: `split.test` can't be '5%'"),
    ],
)
def test_a_recipe_that_is_ambiguous_says_why(tmp_path, content, words):
    (tmp_path / "r.yaml").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_recipe(tmp_path / "r.yaml")


def test_a_number_may_be_a_name(tmp_path):
    (tmp_path / "r.yaml").write_text("name: 2024\nkind: text\nsources: {path: 2024, columns: {text: 0}}\n")
    recipe = load_recipe(tmp_path / "r.yaml").recipe
    assert (recipe.name, recipe.sources[0].path, recipe.sources[0].columns) == ("2024", "2024", {"text": "0"})
