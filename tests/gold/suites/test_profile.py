"""In a wide database, a gold's suite is made from the tables near its own."""

from goldline.gold.suites.generation import SuiteGenerator
from goldline.gold.suites.profile import MAX_TABLES, Profiler
from tests.gold.suites.conftest import MUSIC

UNRELATED_TABLES = "".join(f"CREATE TABLE other{n} (id INTEGER PRIMARY KEY, size INTEGER);" for n in range(100))
CHILDREN = "".join(f"CREATE TABLE fans{n} (label TEXT REFERENCES labels);" for n in range(100))
GOLD = "SELECT title FROM songs WHERE sales > 100"


def test_tables_that_nothing_links_to_the_golds_are_not_profiled(open_database):
    sandbox = open_database(UNRELATED_TABLES + MUSIC).sandbox
    profile = Profiler(sandbox).profile(sandbox, ["songs"])
    assert list(profile.tables) == ["labels", "singers", "songs"]
    assert [(link.table, link.parent) for link in profile.links] == [("singers", "labels"), ("songs", "singers")]


def test_a_suite_has_a_bounded_number_of_tables_and_still_tells_right_from_wrong(open_database):
    database = open_database(MUSIC + CHILDREN)
    assert len(Profiler(database.sandbox).profile(database.sandbox, ["songs"]).tables) == MAX_TABLES
    assert database.check(GOLD, "SELECT title FROM songs JOIN singers s ON s.id = singer_id WHERE sales > 100") is None
    assert database.check(GOLD, "SELECT title FROM songs WHERE sales >= 100")


def test_a_suite_does_not_depend_on_the_golds_before_it(open_database):
    database = open_database(MUSIC + CHILDREN)
    generator = SuiteGenerator(database.sandbox)
    generator.generate("SELECT count(*) FROM fans99")
    assert generator.generate(GOLD).to_json() == SuiteGenerator(database.sandbox).generate(GOLD).to_json()
