"""Reading files of table and column descriptions."""

import json

import pytest
import yaml

from goldline.commands.init.recipe import draft_recipe
from goldline.commands.init.survey import survey_files
from goldline.errors import InputError
from goldline.gold.engines.database import Database
from goldline.kinds.sql.describing.files import list_description_files
from goldline.kinds.sql.describing.loading import load_descriptions
from goldline.kinds.sql.describing.reading import read_entries
from goldline.progress import SILENT
from tests.shop import make_database, valid_questions

EXPECTED = {"orders": {"total": "In €, with tax", "size": "no"}}
COLUMNS = [{"name": name, "description": text} for name, text in EXPECTED["orders"].items()]
FORMS = {
    "plain.json": EXPECTED,
    "database.json": {"shop": EXPECTED},
    "dotted.json": {"Orders.TOTAL": "In €,\n with tax", "shop.orders.size": "no", "orders.id": None},
    "typed.json": {"orders": {"columns": {c["name"]: {"type": "x", "description": c["description"]} for c in COLUMNS}}},
    "defog.json": {
        "table_metadata": {
            "orders": [
                {"column_name": c["name"], "data_type": "x", "column_description": c["description"]} for c in COLUMNS
            ]
        },
        "glossary": "",
    },
    "records.json": [
        {"db_id": "shop", "table": "orders", "column": c["name"], "comment": c["description"]} for c in COLUMNS
    ],
    "models.yml": json.dumps({"version": 2, "models": [{"name": "orders", "config": {"a": "b"}, "columns": COLUMNS}]}),
    "sources.yml": json.dumps({"sources": [{"name": "raw", "tables": [{"name": "orders", "columns": COLUMNS}]}]}),
    "plain.yaml": "\ufefforders:\r\n  total: In €, with tax\r\n  size: no\r\n  id:\r\n",
    "sheet.csv": "Table;Column;Description\norders;total;In €, with tax\norders;size;no\n",
}


def load(shop, path):
    warnings = []
    described = load_descriptions([path] if path else [], {"shop": Database(shop.database)}, warnings.append)
    return described["shop"], warnings


def write(shop, name, content):
    path = shop.folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_descriptions(shop, name):
    descriptions, warnings = load(shop, write(shop, name, FORMS[name]))
    assert (descriptions.tables, warnings) == (EXPECTED, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "windows-1252"])
def test_birds_folder_is_found_beside_its_database(shop, encoding):
    shop.database = make_database(shop.folder / "bird" / "shop" / "shop.sqlite")
    (folder := shop.database.parent / "database_description").mkdir()
    lines = [
        "original_column_name,column_name,column_description,data_format,value_description,",
        'total ,order total,Order total,real,"In €,\r\nwith tax",',
        "customer_id,customer id,,integer",
        ",,,,",
    ]
    (folder / "Orders.csv").write_bytes("\r\n".join(lines).encode(encoding))
    descriptions, warnings = load(shop, None)
    assert descriptions.tables == {"orders": {"total": "order total; In €, with tax"}}
    assert len(warnings) == (encoding == "windows-1252")


def test_a_column_named_description_is_not_taken_for_the_tables_description(shop):
    make_database(shop.database, "CREATE TABLE items (name TEXT, description TEXT)")
    content = {"items": {"name": "A", "description": "B"}, "orders": {"description": "C"}, "glossary": "D"}
    descriptions, _ = load(shop, write(shop, "d.json", content))
    assert descriptions.tables == {"items": {"name": "A", "description": "B"}, "orders": {"": "C"}}
    assert descriptions.glossary == "D"


def test_descriptions_that_match_nothing_are_reported(shop):
    path = write(shop, "d.json", {"orders": {"total": "A", "sizes": "B"}, "gone": {"x": "C"}})
    _, (warning,) = load(shop, path)
    assert '2 descriptions: "orders.sizes" (did you mean orders.size?), "gone.x".' in warning


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.json", {"gone": {"x": "C"}}, "no table or column matches 1 description"),
        ("d.json", [1, 2], "has no descriptions"),
        ("d.json", '{"orders": ', "can't be read as JSON"),
        ("d.yaml", "orders: [", "can't be read as YAML"),
        ("d.yaml", "a: &a [*a]", "can't be read as YAML"),
        ("d.csv", "table,column,text\norders,total,A\n", "no column holds the description"),
    ],
)
def test_a_file_that_describes_nothing_is_an_error(shop, name, content, message):
    with pytest.raises(InputError, match=message):
        load(shop, write(shop, name, content))


def test_every_one_of_defogs_descriptions_is_read(shared_data):
    folder = shared_data / "defog" / "databases"
    files = list_description_files(folder, [path.name for path in folder.iterdir()])
    assert len(files) == 11
    for file in files:
        content = json.loads(file.path.read_text())
        expected = {("glossary",): content["glossary"]} | {
            (table, column["column_name"]): column["column_description"]
            for table, columns in content["table_metadata"].items()
            for column in columns
        }
        assert dict(read_entries(file, print)) == {names: text for names, text in expected.items() if text}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("databases/shop/database_description/orders.csv", "original_column_name,column_description\nsize,A b\n", True),
        ("databases/shop/shop.json", FORMS["defog.json"], "databases"),
        ("docs/schema.yml", FORMS["models.yml"], "docs/schema.yml"),
        ("data dictionary.csv", FORMS["sheet.csv"], "data dictionary.csv"),
        ("docs/schema.yml", "openapi: {title: Another thing}", None),
    ],
)
def test_init_sets_up_the_descriptions_that_it_finds_and_takes_none_for_data(shop, name, content, expected):
    shop.database.unlink()
    make_database(shop.databases / "shop" / "shop.sqlite")
    (shop.folder / name).parent.mkdir(exist_ok=True)
    write(shop, name, content)
    shop.write("questions.jsonl", valid_questions(range(200)))
    survey = survey_files(str(shop.folder), None, shop.folder / ".cache", SILENT)
    draft, _ = draft_recipe(str(shop.folder), survey, shop.folder)
    recipe = yaml.safe_load(draft.text())
    assert (recipe["sql"].get("descriptions"), recipe["sources"]) == (expected, [{"path": "questions.jsonl"}])
    assert any("Left out" in warning for warning in draft.warnings) == (expected is None)
