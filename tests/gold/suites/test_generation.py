"""Suites reject lucky queries, pass right ones, and hold only data that could really occur."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.examine import examine
from goldline.gold.sandbox import QueryError
from goldline.schemas.findings import Verdict

JOIN = "FROM singers JOIN songs ON singers.id = songs.singer_id"
OLDEST_IN_FRANCE = "SELECT name FROM singers WHERE country = 'France' ORDER BY age DESC LIMIT 1"
MOST_SONGS = f"SELECT name {JOIN} GROUP BY singers.id ORDER BY count(*) DESC LIMIT 1"
NO_SONGS = "SELECT name FROM singers WHERE id NOT IN (SELECT singer_id FROM songs)"
OVER_30 = "SELECT name FROM singers WHERE age > 30"
BEST_SELLER = "SELECT title FROM songs WHERE sales = (SELECT max(sales) FROM songs)"
PER_LABEL = "SELECT labels.name, count(*) FROM labels JOIN singers ON label = code GROUP BY code"

LUCKY = [
    (OVER_30, "SELECT name FROM singers WHERE age >= 30"),
    (OVER_30, "SELECT name FROM singers WHERE age > 31"),
    (OLDEST_IN_FRANCE, "SELECT name FROM singers ORDER BY age DESC LIMIT 1"),
    (OLDEST_IN_FRANCE, "SELECT name FROM singers WHERE id = 4"),
    (MOST_SONGS, f"SELECT name {JOIN} GROUP BY singers.id ORDER BY sum(sales) DESC LIMIT 1"),
    ("SELECT count(*) FROM labels", "SELECT 4 FROM songs LIMIT 1"),
    ("SELECT count(*) FROM labels", "SELECT count(DISTINCT city) FROM singers"),
    ("SELECT title FROM songs WHERE title LIKE '%Rain%'", "SELECT title FROM songs WHERE title LIKE 'Rain%'"),
    (
        "SELECT name FROM labels WHERE founded < '1990-01-01'",
        "SELECT name FROM labels WHERE founded <= '1990-01-01'",
    ),
    (
        "SELECT city FROM singers GROUP BY city HAVING count(*) < 20",
        "SELECT city FROM singers GROUP BY city HAVING count(*) <= 20",
    ),
    (
        "SELECT name FROM singers WHERE age > (SELECT avg(age) FROM singers)",
        "SELECT name FROM singers WHERE age >= (SELECT avg(age) FROM singers)",
    ),
    (
        "SELECT name FROM labels WHERE strftime('%Y', founded) > '1990'",
        "SELECT name FROM labels WHERE strftime('%Y', founded) >= '1990'",
    ),
    (
        "SELECT name FROM labels WHERE code IN (SELECT label FROM singers)",
        "SELECT name FROM labels",
    ),
]
RIGHT = [
    (OVER_30, "SELECT DISTINCT name FROM singers WHERE age >= 31"),
    (OVER_30, "SELECT singers.name FROM singers JOIN labels ON label = code WHERE NOT age <= 30"),
    (
        OLDEST_IN_FRANCE,
        "SELECT name FROM singers WHERE country LIKE '%france%'"
        " AND age = (SELECT max(age) FROM singers WHERE country = 'France')",
    ),
    (MOST_SONGS, f"SELECT name {JOIN} GROUP BY name ORDER BY count(title) DESC, name LIMIT 1"),
    (MOST_SONGS, f"SELECT name {JOIN} GROUP BY name ORDER BY count(title) DESC, name DESC LIMIT 1"),
    (NO_SONGS, f"SELECT name FROM singers EXCEPT SELECT name {JOIN}"),
    (NO_SONGS, "SELECT name FROM singers LEFT JOIN songs ON singers.id = singer_id WHERE songs.id IS NULL"),
    (BEST_SELLER, "SELECT title FROM songs ORDER BY sales DESC LIMIT 1"),
    (BEST_SELLER, f"SELECT title {JOIN} ORDER BY sales DESC LIMIT 1"),
    (PER_LABEL, "SELECT labels.name, count(id) FROM labels LEFT JOIN singers ON label = code GROUP BY labels.name"),
    (
        "SELECT name FROM (SELECT name, rank() OVER (ORDER BY age DESC) AS place FROM singers) WHERE place = 1",
        "SELECT name FROM singers ORDER BY age DESC, name LIMIT 1",
    ),
    ("SELECT count(note) FROM songs WHERE sales = 45", "SELECT count(*) FROM songs WHERE sales = 45"),
    ("SELECT count(*) FROM singers", "SELECT count(DISTINCT name) FROM singers"),
    ("SELECT founded FROM labels WHERE name = 'Oakleaf'", "SELECT founded FROM labels WHERE code = 'OAK'"),
    ("SELECT founded FROM labels WHERE name LIKE 'oakleaf'", "SELECT founded FROM labels WHERE name = 'Oakleaf'"),
    (
        "SELECT name FROM singers WHERE city = 'Lyon'",
        "SELECT name FROM singers WHERE city = 'Lyon' AND country = 'France'",
    ),
    (
        f"SELECT name {JOIN} WHERE sales > 200",
        "SELECT name FROM singers WHERE id IN (SELECT singer_id FROM songs WHERE sales > 200)",
    ),
]
GOLDS = list(dict.fromkeys(gold for gold, _ in LUCKY + RIGHT))


@contextmanager
def load(real, database, path=":memory:"):
    """Open a generated database with plain sqlite3, as a copy of the real one with other rows."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {real.script}")
        for name, rows in database.tables.items():
            table = '"' + name.replace('"', '""') + '"'
            connection.execute(f"DELETE FROM {table}")
            for row in rows:
                connection.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        connection.commit()
        yield connection


@pytest.mark.parametrize(("gold", "prediction"), LUCKY)
def test_a_query_that_matches_only_by_luck_is_rejected(music, gold, prediction):
    assert sorted(music.sandbox.run(prediction).rows) == sorted(music.sandbox.run(gold).rows)
    assert music.check(gold, prediction)


@pytest.mark.parametrize(("gold", "prediction"), RIGHT)
def test_another_right_form_passes(music, gold, prediction):
    assert music.check(gold, gold) is None
    assert music.check(gold, prediction) is None


def test_generated_rows_keep_what_the_real_data_shows(music):
    violations = [
        "SELECT name FROM singers GROUP BY name HAVING count(*) > 1",
        "SELECT * FROM singers WHERE name IS NULL OR age IS NULL OR typeof(age) != 'integer' OR age < 0",
        "SELECT city FROM singers GROUP BY city HAVING count(DISTINCT country) > 1",
        "SELECT * FROM singers WHERE city = 'Lyon' AND country != 'France'",
        "SELECT * FROM songs WHERE singer_id NOT IN (SELECT id FROM singers)",
        "SELECT * FROM labels WHERE (code = 'OAK') != (name = 'Oakleaf') OR date(founded, '+0 days') IS NOT founded",
        "PRAGMA foreign_key_check",
    ]
    for gold in GOLDS:
        for database in music.get_suite(gold).databases:
            with load(music, database) as connection:
                assert [sql for sql in violations if connection.execute(sql).fetchall()] == []
                assert all(database.tables.values())
                assert tuple(connection.execute(gold)) == database.gold_rows


@pytest.mark.parametrize(
    "gold",
    [
        "SELECT name FROM singers ORDER BY age LIMIT 1 OFFSET 1",
        "SELECT name, count(*) FROM singers GROUP BY city",
        "SELECT name, max(age) FROM singers GROUP BY country",
        "SELECT title FROM songs WHERE singer_id = (SELECT id FROM singers WHERE city = 'Lyon')",
        "SELECT name, (SELECT title FROM songs WHERE singer_id = singers.id ORDER BY sales LIMIT 1) FROM singers",
        "WITH top AS (SELECT * FROM singers ORDER BY age DESC LIMIT 2) SELECT city FROM top",
        MOST_SONGS,
    ],
)
def test_the_audit_finds_the_gold_determined_on_every_generated_database(music, gold, tmp_path):
    databases = music.get_suite(gold).databases
    assert databases
    for number, database in enumerate(databases):
        with load(music, database, tmp_path / str(number)), SqliteSandbox(tmp_path / str(number)) as sandbox:
            findings = examine(gold, OpenDatabase(sandbox)).findings
        assert [finding.check for finding in findings if finding.verdict.severity > Verdict.SUSPECT.severity] == []


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "SELECT name FROM singers WHERE age > 60",
            "SELECT name FROM singers WHERE age >= 61",
            "SELECT name FROM singers WHERE age > 70",
        ),
        (
            "SELECT count(*) FROM singers WHERE country = 'Peru'",
            "SELECT count(id) FROM singers WHERE country IN ('Peru')",
            "SELECT count(*) FROM singers WHERE 0",
        ),
        (
            "SELECT max(sales) FROM songs WHERE sales < 10",
            "SELECT sales FROM songs WHERE sales < 10 ORDER BY 1 DESC LIMIT 1",
            "SELECT min(sales) FROM songs WHERE sales < 10",
        ),
        (
            "SELECT name FROM labels WHERE code NOT IN (SELECT label FROM singers)",
            "SELECT name FROM labels WHERE NOT EXISTS (SELECT 1 FROM singers WHERE label = code)",
            "SELECT name FROM labels WHERE 0",
        ),
        (
            "SELECT label FROM singers WHERE label != 'HAR' GROUP BY label ORDER BY count(*) DESC LIMIT 1",
            "SELECT label FROM singers WHERE label != 'HAR' GROUP BY label ORDER BY count(*) DESC, 1 DESC LIMIT 1",
            "SELECT min(label) FROM singers WHERE label != 'HAR'",
        ),
    ],
)
def test_a_suite_judges_a_gold_that_is_empty_zero_null_or_tied(music, gold, right, wrong):
    assert music.get_suite(gold).can_judge
    assert music.check(gold, right) is None
    assert music.check(gold, wrong)


@pytest.mark.parametrize(
    ("gold", "problem"),
    [
        ("SELECT name FROM singers WHERE country = 'france'", "other capitals"),
        ("SELECT name FROM singers WHERE age > 40 AND age < 30", "No database was found"),
        ("SELECT name FROM singers ORDER BY random() LIMIT 1", "random"),
        ("SELECT 5", "reads no table"),
    ],
)
def test_a_suite_that_cannot_judge_its_gold_says_why(music, gold, problem):
    suite = music.get_suite(gold)
    assert not suite.can_judge
    assert problem in suite.problem


def test_a_gold_that_fails_raises(music):
    with pytest.raises(QueryError, match="no such column"):
        music.get_suite("SELECT height FROM singers")


def test_survivors_are_the_mutants_that_pass(music):
    suite = music.get_suite("SELECT DISTINCT name FROM singers WHERE age > 30")
    assert [" ".join(sql.split()) for sql in suite.survivors] == ["SELECT name FROM singers WHERE age > 30"]
    assert suite.mutant_count > 10


def test_a_suite_is_the_same_in_another_process_and_after_other_golds(music):
    program = """
import sys, pathlib
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.suites.generation import SuiteGenerator
generator = SuiteGenerator(SqliteSandbox(pathlib.Path(sys.argv[1])))
for gold in sys.argv[2:]:
    print(generator.generate(gold).to_json())
"""
    golds = GOLDS[::-1]
    command = [sys.executable, "-c", program, music.path, *golds]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert output.splitlines() == [music.get_suite(gold).to_json() for gold in golds]


ODD_SCHEMAS = {
    "views": (
        """CREATE TABLE t (id INTEGER PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 2), (2, 9), (3, 9);
           CREATE VIEW big(id, size) AS SELECT id, n FROM t WHERE n > 5; CREATE VIEW outer_view AS SELECT * FROM big""",
        "SELECT id FROM outer_view",
        "SELECT id FROM t WHERE n > 5",
        "SELECT id FROM t WHERE n >= 5",
    ),
    "composite keys without rowid": (
        """CREATE TABLE room (house TEXT, number INT, beds INT, PRIMARY KEY (house, number)) WITHOUT ROWID;
           INSERT INTO room VALUES ('A', 1, 1), ('A', 2, 4), ('B', 1, 4), ('B', 2, 1);
           CREATE TABLE stay (guest TEXT, house TEXT, number INT, FOREIGN KEY (house, number) REFERENCES room);
           INSERT INTO stay VALUES ('x', 'A', 2), ('y', 'A', 2), ('x', 'B', 2)""",
        "SELECT count(*) FROM stay JOIN room USING (house, number) WHERE beds > 2",
        "SELECT count(*) FROM stay WHERE (house, number) NOT IN (SELECT house, number FROM room WHERE beds <= 2)",
        "SELECT count(*) FROM stay JOIN room USING (house, number) WHERE beds > 3",
    ),
    "a self-reference": (
        """CREATE TABLE staff (id INTEGER PRIMARY KEY, pay INT, boss INT REFERENCES staff);
           INSERT INTO staff VALUES (1, 50, NULL), (2, 70, 1), (3, 20, 1), (4, 10, 3), (5, 10, 3)""",
        "SELECT a.id FROM staff a JOIN staff b ON a.boss = b.id WHERE a.pay > b.pay",
        "SELECT id FROM staff a WHERE boss != id AND pay > (SELECT pay FROM staff WHERE id = a.boss)",
        "SELECT a.id FROM staff a JOIN staff b ON a.boss = b.id WHERE a.pay >= b.pay",
    ),
    "a cycle": (
        """CREATE TABLE team (id INTEGER PRIMARY KEY, captain INT NOT NULL REFERENCES player);
           CREATE TABLE player (id INTEGER PRIMARY KEY, goals INT, team INT NOT NULL REFERENCES team);
           INSERT INTO team VALUES (1, 1), (2, 3); INSERT INTO player VALUES (1, 9, 1), (2, 1, 1), (3, 1, 2)""",
        "SELECT team.id FROM team JOIN player ON captain = player.id WHERE goals > 5",
        "SELECT id FROM team WHERE captain NOT IN (SELECT id FROM player WHERE goals <= 5)",
        "SELECT team.id FROM team JOIN player ON captain = player.id WHERE goals > 6",
    ),
    "generated columns": (
        """CREATE TABLE sale (price INT, total INT AS (price * amount), amount INT, twice AS (2 * price) STORED);
           INSERT INTO sale VALUES (5, 2), (5, 10), (8, 10), (2, 2)""",
        "SELECT sum(total) FROM sale WHERE price > 3",
        "SELECT sum(price * amount) FROM sale WHERE twice > 6",
        "SELECT sum(total) FROM sale WHERE price > 4",
    ),
    "checks and a partial index": (
        """CREATE TABLE review (id INT, stars INT CHECK (stars BETWEEN 1 AND 5), low INT, CHECK (low <= stars));
           CREATE UNIQUE INDEX one_worst ON review (stars) WHERE stars = 1;
           INSERT INTO review VALUES (1, 5, 1), (2, 5, 1), (3, 1, 1), (4, 2, 2)""",
        "SELECT id FROM review WHERE stars >= 5",
        "SELECT id FROM review WHERE stars = 5",
        "SELECT id FROM review WHERE stars >= 4",
    ),
    "collations and blobs": (
        """CREATE TABLE file (digest BLOB PRIMARY KEY, kind TEXT COLLATE NOCASE, size REAL);
           INSERT INTO file VALUES (x'00ff', 'Text', 1.5), (x'01', 'Text', 9.25), (x'02', 'image', 9.25)""",
        "SELECT digest FROM file WHERE kind = 'TEXT' AND size < 10",
        "SELECT digest FROM file WHERE lower(kind) = 'text' AND NOT size >= 10",
        "SELECT digest FROM file WHERE kind = 'TEXT' AND size <= 10",
    ),
    "quoted names and bad text": (
        '''CREATE TABLE "order ""by""" ("select" INT, [a b] TEXT); CREATE TABLE hex (hex TEXT);
           INSERT INTO "order ""by""" VALUES (1, 'it''s'), (7, CAST(x'41ff' AS TEXT)), (7, 'é');
           INSERT INTO hex VALUES ('x')''',
        '''SELECT `a b` FROM "order ""by""" WHERE "select" > 3''',
        """SELECT [a b] FROM [order "by"] WHERE [select] >= 4""",
        """SELECT [a b] FROM [order "by"] WHERE [select] >= 3""",
    ),
    "empty tables": (
        """CREATE TABLE shop (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, opened DATE) ;
           CREATE TABLE item (shop_id INT, price INT, colour TEXT) STRICT""",
        "SELECT name FROM shop JOIN item ON id = shop_id WHERE price > 100 AND colour = 'red' GROUP BY id",
        "SELECT name FROM shop WHERE id IN (SELECT shop_id FROM item WHERE price >= 101 AND colour = 'red')",
        "SELECT DISTINCT name FROM shop JOIN item ON id = shop_id WHERE price > 100",
    ),
    "a large table": (
        """CREATE TABLE town (id INTEGER PRIMARY KEY, name TEXT, size INT);
           WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 5000)
           INSERT INTO town SELECT x, 'Town ' || x, x % 7 FROM n""",
        "SELECT size FROM town WHERE name = 'Town 2500'",
        "SELECT size FROM town WHERE id = 2500",
        "SELECT size FROM town WHERE id = 2507",
    ),
    "a large child table": (
        """CREATE TABLE shop (id INTEGER PRIMARY KEY); INSERT INTO shop VALUES (0), (1), (2);
           CREATE TABLE sale (id INTEGER PRIMARY KEY, shop_id INT);
           WITH RECURSIVE n(x) AS (SELECT 0 UNION ALL SELECT x + 1 FROM n LIMIT 4500)
           INSERT INTO sale SELECT x, x / 1500 FROM n""",
        "SELECT shop.id, count(*) FROM shop JOIN sale ON shop.id = shop_id GROUP BY shop.id",
        "SELECT shop.id, count(sale.id) FROM shop LEFT JOIN sale ON shop.id = shop_id GROUP BY shop.id",
        "SELECT id, (SELECT count(*) FROM sale) / 3 FROM shop",
    ),
    "numbers stored as text": (
        """CREATE TABLE car (id INT, power TEXT);
           INSERT INTO car VALUES (1, '120'), (2, '120'), (3, '180'), (4, '200')""",
        "SELECT id FROM car WHERE power > 100",
        "SELECT id FROM car WHERE CAST(power AS INT) > 100",
        "SELECT id FROM car WHERE power >= 100",
    ),
}


@pytest.mark.parametrize(("script", "gold", "right", "lucky"), ODD_SCHEMAS.values(), ids=ODD_SCHEMAS)
def test_odd_schemas_get_fair_suites_and_proofs_that_run(open_database, script, gold, right, lucky):
    real = open_database(script)
    assert real.sandbox.run(lucky).rows == real.sandbox.run(gold).rows
    assert real.check(gold, right) is None
    proof = real.checker.prove(real.check(gold, lucky))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(proof.script)
        assert connection.execute(gold).fetchall() != connection.execute(lucky).fetchall()
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
