"""Files as spreadsheets and editors save them give the same dataset as a clean file, or an error that says why."""

import csv
import io
import json

import pytest

import goldline
from goldline import InputError
from goldline.config.load import load_recipe
from tests.decisions import decision
from tests.shop import make_database
from tests.traces import trace_with_errors

AWKWARD_TEXT = 'Café, "naïve"; or\nnot | {}?'
RECORDS_BY_KIND = {
    "sql": [
        {"question": AWKWARD_TEXT.format(n), "db_id": "shop", "query": f"SELECT count(*) + {n}\nFROM orders"}
        for n in range(3)
    ],
    "text": [{"text": AWKWARD_TEXT.format(n)} for n in range(3)],
    "traces": [trace_with_errors(n) | {"task_id": n} for n in range(3)],
    "decisions": [decision(n, state=AWKWARD_TEXT.format(n)) for n in range(3)],
}


def to_csv(records, delimiter=",", format_name=str, line_ending="\n", after_each_row=""):
    """Write records as CSV, with JSON in the cells whose values are not strings."""
    rows = [[format_name(name) for name in records[0]]]
    for record in records:
        rows.append([value if isinstance(value, str) else json.dumps(value, indent=1) for value in record.values()])
    text = ""
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(row)
        text += line.getvalue().removesuffix("\n") + line_ending + after_each_row
    return text


def to_json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


SAVED_FORMATS = {
    "semicolons and capitals.CSV": lambda rows: to_csv(rows, ";", str.upper, "\r\n").encode("utf-8-sig"),
    "unicode text.txt.tsv": lambda rows: to_csv(rows, "\t", " {} ".format, "\r\n").encode("utf-16"),
    "bars [1] (copy).csv": lambda rows: to_csv(rows, "|", str.title, after_each_row="|||\n\n").encode(),
    'l\'été "2024".csv': lambda rows: f"Export of 1 May,,\n,,\n{to_csv(rows)}".encode(),
    "hinted.csv": lambda rows: f"sep=;\r\n{to_csv(rows, ';')}".encode(),
    "all windows.csv": lambda rows: to_csv(rows).replace("\n", "\r\n").encode(),
    "old mac.csv": lambda rows: to_csv(rows).replace("\n", "\r").encode(),
    "numbers.jsonl": lambda rows: (
        to_json_lines([row | {"id": int(row["id"])} for row in rows]).replace("\n", "\r\n\r\n").encode()
    ),
    "floats.json": lambda rows: json.dumps({"Data": [row | {"id": float(row["id"])} for row in rows]}).encode("utf-16"),
}


def build(folder, kind, name, content):
    """Build a dataset from one file, and return its ledger and its tokens."""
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
    """Return a folder that holds the shop database, and has special characters in its name."""
    return make_database(tmp_path / "dépôt 'a' [b] {c} 100% #1?" / "shop.sqlite").parent


def records_with_ids(kind):
    return [record | {"id": str(n + 10)} for n, record in enumerate(RECORDS_BY_KIND[kind])]


@pytest.mark.parametrize("kind", RECORDS_BY_KIND)
def test_every_saved_format_gives_the_same_ids_and_tokens_as_the_clean_file(folder, kind):
    clean = build(folder, kind, "clean.jsonl", to_json_lines(records_with_ids(kind)).encode())
    assert [line["fate"] for line in clean[0]] == ["train"] * 3
    differing = [
        name for name, save in SAVED_FORMATS.items() if build(folder, kind, name, save(records_with_ids(kind))) != clean
    ]
    assert differing == []


@pytest.mark.parametrize(
    "gold", ["{};", "{} ;;\n", "-- Why; and\n{} -- so", "/* a; b */ {}; -- done", "\ufeff\t{}\r\n"]
)
def test_comments_and_semicolons_around_gold_change_no_token(folder, gold):
    clean = build(folder, "sql", "clean.jsonl", to_json_lines(records_with_ids("sql")).encode())
    changed = [record | {"query": gold.format(record["query"])} for record in records_with_ids("sql")]
    assert build(folder, "sql", "changed.jsonl", to_json_lines(changed).encode()) == clean


@pytest.mark.parametrize("kind", ["sql", "text", "decisions"])
def test_a_windows_1252_file_is_rejected_with_advice_to_save_as_utf_8(folder, kind):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        build(folder, kind, "windows.csv", to_csv(records_with_ids(kind)).encode("cp1252"))


RECIPE = "# Café\nname: saved\nkind: text\nsources:\n  - path: dépôt [1]/a b.csv\n    split: test\nsplit: {test: 0.5}\n"


@pytest.mark.parametrize(
    "content",
    [
        *(RECIPE.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le")),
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
    ("content", "message"),
    [
        (RECIPE.encode("cp1252"), ":1: this is not UTF-8"),
        (RECIPE.replace("  - ", "\t- ").encode(), ":5: .*not tabs"),
        (RECIPE.replace("dépôt [1]/a b.csv", r'"C:\data\q.csv"').encode(), ":5: .*single quotes"),
        (RECIPE.replace("name:", "Name:").encode(), ':2: unknown key "Name". Did you mean "name"'),
        (RECIPE.replace("0.5", "5%").encode(), ":7: `split.test` can't be '5%'"),
    ],
)
def test_an_ambiguous_recipe_is_rejected_with_its_line_and_the_cause(tmp_path, content, message):
    (tmp_path / "r.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_a_recipe_accepts_a_number_as_a_name_path_or_column(tmp_path):
    (tmp_path / "r.yaml").write_text("name: 2024\nkind: text\nsources: {path: 2024, columns: {text: 0}}\n")
    recipe = load_recipe(tmp_path / "r.yaml").recipe
    assert (recipe.name, recipe.sources[0].path, recipe.sources[0].columns) == ("2024", "2024", {"text": "0"})
