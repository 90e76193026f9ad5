"""Suites reject the mistakes that random draws seldom show, and their edited databases keep the real data's rules."""

import pytest

PETS = """
    CREATE TABLE owners (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
    INSERT INTO owners VALUES (1, 'Ada', 'Peru'), (2, 'Ben', 'Peru'), (3, 'Cy', 'Peru'), (4, 'Di', 'Peru');
    CREATE TABLE pets (id INTEGER PRIMARY KEY, name TEXT, kind TEXT, weight INTEGER, owner_id REFERENCES owners);
    INSERT INTO pets VALUES (1, 'Rex', 'dog', 30, 1), (2, 'Tom', 'cat', 4, 1), (3, 'Fido', 'dog', 22, 2),
        (4, 'Kitty', 'cat', 5, 3), (5, 'Spot', 'dog', 17, 3);
    CREATE TABLE badges (id INTEGER PRIMARY KEY, color TEXT, owner_id INTEGER REFERENCES owners);
    INSERT INTO badges VALUES (1, 'dark red', 1), (2, 'dark red', 2), (3, 'dark blue', 3), (4, 'dark blue', 4);
"""
OWNER_OF = "SELECT owner_id FROM pets WHERE name = "
NEAR_MISSES = [
    ("SELECT name FROM pets WHERE kind = 'cat' OR kind = 'dog'", "SELECT name FROM pets"),
    ("SELECT name FROM pets WHERE kind IN ('cat', 'dog')", "SELECT name FROM pets"),
    ("SELECT id FROM badges WHERE color = 'dark red' OR color = 'dark blue'", "SELECT id FROM badges"),
    ("SELECT country, count(*) FROM owners GROUP BY country", "SELECT country, count(*) FROM owners"),
    ("SELECT weight FROM pets WHERE name = 'Fido'", "SELECT weight FROM pets WHERE name <= 'Fido'"),
    (f"{OWNER_OF}'Rex' INTERSECT {OWNER_OF}'Tom'", f"{OWNER_OF}'Rex' UNION {OWNER_OF}'Tom'"),
    ("SELECT name FROM pets ORDER BY weight, name", "SELECT name FROM pets ORDER BY weight, name DESC"),
]
CONSTANTS = [
    ("SELECT id FROM owners WHERE name = 'Di'", "SELECT 4 FROM pets LIMIT 1"),
    ("SELECT name FROM owners WHERE id = 2", "SELECT 'Ben'"),
    ("SELECT country FROM owners WHERE name = 'Ada'", "SELECT 'Peru'"),
    ("SELECT count(*) FROM owners JOIN badges ON owners.id = owner_id WHERE name = 'Cy'", "SELECT 1"),
    ("SELECT count(*) FROM owners WHERE id = 3", "SELECT 1"),
]


@pytest.mark.parametrize(("gold", "prediction"), NEAR_MISSES + CONSTANTS)
def test_a_query_that_needs_a_special_row_to_fail_is_rejected(open_database, gold, prediction):
    pets = open_database(PETS)
    assert pets.sandbox.run(prediction).rows == pets.sandbox.run(gold).rows
    rejection = pets.check(gold, prediction)
    assert rejection
    proof = pets.checker.prove(rejection)
    assert proof.gold_answer.rows != proof.predicted_answer.rows
    assert not pets.check(gold, gold)


def test_a_renamed_key_is_renamed_in_the_rows_that_refer_to_it(open_database):
    gold = "SELECT owners.id FROM owners JOIN pets ON owners.id = owner_id WHERE owners.name = 'Ben'"
    databases = open_database(PETS).get_suite(gold).databases
    assert {row for database in databases for row in database.gold_rows} > {(2,)}
    for database in databases:
        ids = [row[0] for row in database.tables["owners"]]
        assert len(set(ids)) == len(ids)
        assert {row[-1] for name in ("pets", "badges") for row in database.tables[name]} <= set(ids)


def test_a_row_that_fails_only_one_of_many_conditions_is_found(music):
    conditions = ["age > 30", "age < 50", "sales >= 100", "sales <= 250", "note = 'live'", "founded > '1980-01-01'"]
    query = "SELECT count(*) FROM songs JOIN singers ON singers.id = singer_id JOIN labels ON label = code WHERE "
    gold = query + " AND ".join(conditions)
    for dropped in conditions:
        assert music.check(gold, query + " AND ".join(kept for kept in conditions if kept != dropped)), dropped
    for old, new in [("> 30", ">= 30"), ("< 50", "< 49"), (">= 100", "> 100"), ("<= 250", "<= 251")]:
        assert music.check(gold, gold.replace(old, new)), new
