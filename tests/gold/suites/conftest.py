"""A small database of singers, and a way to open any script as a database with a generator and a checker."""

import sqlite3
from contextlib import ExitStack, closing
from functools import cache

import pytest

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Limits
from goldline.gold.suites.checking import SuiteChecker
from goldline.gold.suites.generation import SuiteGenerator
from goldline.gold.suites.suite import Suite

# songs.singer_id is a foreign key that isn't declared, and a city determines its country.
MUSIC = """
    CREATE TABLE labels (code TEXT PRIMARY KEY, name TEXT, founded DATE);
    INSERT INTO labels VALUES ('HAR', 'Harbour', '1971-03-02'), ('MER', 'Meridian', '1984-11-20'),
        ('OAK', 'Oakleaf', '1999-06-15'), ('PIN', 'Pinhole', '2012-01-31');
    CREATE TABLE singers (
        id INTEGER PRIMARY KEY, name TEXT, age INTEGER, city TEXT, country TEXT, label TEXT REFERENCES labels);
    INSERT INTO singers VALUES
        (1, 'Ada Brook', 25, 'Lyon', 'France', 'HAR'), (2, 'Ben Cole', 41, 'Lyon', 'France', 'HAR'),
        (3, 'Cy Dunn', 25, 'Paris', 'France', 'MER'), (4, 'Di Ember', 52, 'Paris', 'France', 'MER'),
        (5, 'Ed Frost', 33, 'Porto', 'Portugal', 'OAK'), (6, 'Flo Gale', 47, 'Porto', 'Portugal', 'HAR'),
        (7, 'Gus Hart', 19, 'Oslo', 'Norway', 'PIN'), (8, 'Hal Ives', 38, 'Oslo', 'Norway', 'OAK'),
        (9, 'Ida Jay', 44, 'Lyon', 'France', 'PIN'), (10, 'Jo Kerr', 27, 'Porto', 'Portugal', 'MER'),
        (11, 'Kit Lamb', 36, 'Oslo', 'Norway', 'HAR'), (12, 'Lu Marsh', 21, 'Oslo', 'Norway', 'OAK');
    CREATE TABLE songs (id INTEGER PRIMARY KEY, title TEXT, singer_id INTEGER, sales INTEGER, note TEXT);
    INSERT INTO songs VALUES (1, 'Rain Song', 1, 120, NULL), (2, 'Low Tide', 1, 80, 'live'),
        (3, 'Amber', 2, 300, NULL), (4, 'Night Bus', 4, 80, 'demo'), (5, 'Far Field', 4, 45, 'live'),
        (6, 'Salt', 4, 210, NULL), (7, 'Open Road', 7, 15, NULL);
"""


class RealDatabase:
    """A real database with its generator and its checker."""

    def __init__(self, path, script, cleanup):
        self.path, self.script = path, script
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")
        self.sandbox = cleanup.enter_context(SqliteSandbox(path, Limits(steps=2_000_000)))
        self.checker = cleanup.enter_context(SuiteChecker(self.sandbox))
        generator = SuiteGenerator(self.sandbox)
        self.get_suite = cache(lambda gold: Suite.from_json(generator.generate(gold).to_json()))

    def check(self, gold, prediction):
        suite = self.get_suite(gold)
        assert suite.databases, suite.problem
        return self.checker.check(suite, prediction)


@pytest.fixture(scope="session")
def open_database(tmp_path_factory):
    with ExitStack() as cleanup:
        yield cache(lambda script: RealDatabase(tmp_path_factory.mktemp("suites") / "real.sqlite", script, cleanup))


@pytest.fixture(scope="session")
def music(open_database):
    return open_database(MUSIC)
