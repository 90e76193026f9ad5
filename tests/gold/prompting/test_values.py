"""Finding the cell values that a question mentions."""

import pytest

from goldline.gold.engines.database import Database
from goldline.gold.prompting.values import ValueIndex
from goldline.gold.schema_text import format_cell_value
from tests.shop import make_database

SCRIPT = """
CREATE TABLE places (name TEXT, state VARCHAR(2), "the note" TEXT, size INTEGER);
CREATE TABLE trips (name TEXT, origin TEXT);
INSERT INTO places VALUES ('São Paulo', 'SP', 'a', 2014), ('Alameda County', 'IN', 'O''Brien''s Pub', 1),
    ('York', 'NY', '東京', 2), ('New York', 'NY', 'Big places', 3);
INSERT INTO trips VALUES ('York', ' APG'), ('Volcano', 'two
lines');
"""
CASES = {
    "Who lives in sao paulo?": ["places.name = 'São Paulo'"],
    "Schools in Alameda": ["places.name = 'Alameda County'"],
    "Which places are in IN?": ["places.state = 'IN'"],
    "Is there a pub called O\u2019Brien\u2019s pub?": ["""places."the note" = 'O''Brien''s Pub'"""],
    "東京の人口は": ["""places."the note" = '東京'"""],
    "Count the volcanos from APG.": ["trips.name = 'Volcano'", "trips.origin = ' APG'"],
    "Trips to New York": ["places.name = 'New York'", "trips.name = 'York'", "places.name = 'York'"],
    "List a place in 2014, in two lines": [],
}


def find(database, questions, count=5):
    with database.open() as sandbox:
        index = ValueIndex(sandbox)
    return {
        text: [format_cell_value(value, database.dialect) for value in index.find(text, count)] for text in questions
    }


def test_values_are_found_however_the_question_spells_them_and_shown_as_stored(tmp_path):
    database = Database(make_database(tmp_path / "d.sqlite", SCRIPT))
    assert find(database, CASES) == CASES
    assert find(database, ["Trips to New York"], count=1) == {"Trips to New York": ["places.name = 'New York'"]}


def test_postgres_gives_the_same_values_and_those_of_enums(postgres):
    enum = "CREATE TYPE mood AS ENUM ('Very happy'); CREATE SCHEMA hr; CREATE TABLE hr.staff (mood mood);"
    cases = CASES | {"Who is very happy?": ["hr.staff.mood = 'Very happy'"]}
    assert find(Database.from_reference(postgres.create(SCRIPT + enum)), cases) == cases


@pytest.mark.parametrize(
    ("limit", "size", "last", "incomplete"),
    [
        ("MAX_CELLS", 100, 50, ["big.word"]),
        ("MAX_VALUES", 100, 99, ["big.word"]),
        ("MAX_CELLS", 2000, 1000, []),
        ("MAX_VALUES", 1001, 1000, []),
    ],
)
def test_only_a_share_of_a_large_table_is_read_and_no_view(tmp_path, monkeypatch, limit, size, last, incomplete):
    script = """
        CREATE VIEW endless AS
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT 'w' || i AS word FROM n;
        CREATE TABLE big (word TEXT);
        INSERT INTO big SELECT word FROM endless LIMIT 1000;
        CREATE TABLE small (word TEXT);
        INSERT INTO small VALUES ('last');
    """
    monkeypatch.setattr(f"goldline.gold.prompting.values.{limit}", size)
    with Database(make_database(tmp_path / "d.sqlite", script)).open() as sandbox:
        index = ValueIndex(sandbox)
    assert {value.text for value in index.find(f"w{last} w{last + 1} last", 5)} == {"last", f"w{last}"}
    assert index.incomplete_columns == incomplete
