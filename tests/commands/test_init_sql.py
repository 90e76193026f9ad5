"""The recipes that `goldline init` writes for ordinary files of SQL questions."""

import json
from datetime import date

import pytest

import goldline
from goldline import InputError
from goldline.commands.init import command
from tests.commands.test_init import write_csv
from tests.shop import make_database
from tests.sources.reading import make_workbook

ROWS = [[f"What is the order count plus {n}?", f"SELECT count(*) + {n} FROM orders"] for n in range(12)]


@pytest.fixture
def no_trial(monkeypatch):
    monkeypatch.setattr(command, "MAX_TRIAL_GROUPS", 0)


def test_a_spreadsheet_beside_one_database_builds_with_no_edit(init, tmp_path):
    make_database(tmp_path / "team" / "our data.db")
    write_csv(tmp_path / "team" / "questions.csv", [["Question", "SQL"], *ROWS])
    assert init(tmp_path / "team")["sql"] == {"databases": "../team/our data.db"}
    rows = goldline.build("recipe.yaml").manifest.rows
    assert (rows["train"] + rows["validation"] + rows["test"], rows["test"] > 0) == (12, True)


@pytest.mark.usefixtures("no_trial")
def test_of_several_files_the_one_that_the_queries_fit_is_chosen(init, tmp_path):
    make_database(tmp_path / "team" / "a.db", "CREATE TABLE t (a)")
    make_database(tmp_path / "team" / "b.db")
    lists = [[text, json.dumps([sql.replace(" ", "\n"), "SELECT 1"])] for text, sql in ROWS]
    (tmp_path / "team" / "q.xlsx").write_bytes(make_workbook(Sheet1=[["Ask", "Right answers"], *lists]))
    recipe = init(tmp_path / "team")
    assert recipe["sql"] == {"databases": "../team/b.db"}
    assert recipe["sources"][0]["columns"] == {"question": "Ask", "gold_sql": "Right answers"}


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (["sql_prompt", "sql", "sql_context"], None),
        (["question", "answer", "context"], {"gold_sql": "answer"}),
        (["question", "query", "database"], {"database_script": "database"}),
    ],
)
def test_scripts_need_no_databases(init, tmp_path, header, columns):
    write_csv(tmp_path / "team" / "q.csv", [header, *([*row, "CREATE TABLE orders (id INT)"] for row in ROWS)])
    recipe = init(tmp_path / "team")
    assert (recipe["kind"], recipe.get("sql"), recipe["sources"][0].get("columns")) == ("sql", None, columns)


@pytest.mark.usefixtures("no_trial")
def test_a_server_is_taken_as_given_and_date_questions_set_the_clock(init, tmp_path, postgres):
    server, _, name = postgres.create("CREATE TABLE orders (id int)").rpartition("/")
    header, address = ["question", "query", "db_name"], f"{server}/"
    write_csv(tmp_path / "team" / "a.csv", [header, *([*row, name] for row in ROWS)])
    write_csv(tmp_path / "team" / "b.csv", [header, ["What is new?", "SELECT {a, b} FROM t WHERE at > now()", name]])
    recipe = init(tmp_path / "team", "--databases", address)
    assert (len(recipe["sources"]), recipe["sql"]) == (2, {"databases": address, "now": str(date.today())})
    recipe = init(tmp_path / "team", "--databases", address, "--now", "2024-05-10", "--out", "dated.yaml")
    assert recipe["sql"]["now"] == "2024-05-10"
    with pytest.raises(InputError, match="has a password"):
        init(tmp_path / "team", "--databases", address.replace("@", ":made-up@"), "--out", "refused.yaml")
