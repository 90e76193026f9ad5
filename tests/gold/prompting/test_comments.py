"""Descriptions from a database's own comments."""

from goldline.gold.engines.database import Database
from goldline.gold.prompting.comments import read_comments
from goldline.gold.prompting.descriptions import Descriptions
from goldline.gold.schema_text import SchemaText
from tests.shop import make_database


def test_a_comment_in_create_table_goes_to_the_column_that_a_reader_would_give_it_to(tmp_path):
    script = """
        CREATE TABLE t ( -- The table.
            a DECIMAL(3, 1), -- After the comma.
            -- On lines
            -- of its own.
            "b c" TEXT DEFAULT '-- no comment',
            d INT /* Inside. */, /* Before. */ e INT,
            f INT -- The last.
            , PRIMARY KEY (a, d) -- A constraint's.
        );
        CREATE TABLE u (x INT, y INT -- At the end.
        );
        CREATE TABLE plain (z INT);
    """
    with Database(make_database(tmp_path / "d.sqlite", script)).open() as sandbox:
        assert read_comments(sandbox).tables == {
            "t": {
                "": "The table.",
                "a": "After the comma.",
                "b c": "On lines of its own.",
                "d": "Inside.",
                "e": "Before.",
                "f": "The last.",
            },
            "u": {"y": "At the end."},
        }


def test_postgres_comments_are_shown_only_if_asked_for_and_the_statement_stays_valid(postgres):
    address = postgres.create("""
        CREATE TABLE t (a int, b text);
        INSERT INTO t VALUES (1, 'x');
        COMMENT ON TABLE t IS 'Things.';
        COMMENT ON COLUMN t.a IS 'Not /* closed';
        COMMENT ON COLUMN t.b IS 'Replaced.';
    """)
    database = Database.from_reference(address)
    assert SchemaText(database, 0).text(["t"]) == "CREATE TABLE t (a integer, b text);"
    text = SchemaText(database, 1, Descriptions({"t": {"b": "From */ a file"}})).text(["t"])
    assert text == (
        "CREATE TABLE t /* Things. */ (a integer /* Not / * closed (e.g. 1) */, "
        "b text /* From * / a file (e.g. 'x') */);"
    )
    postgres.execute(address, text.replace("TABLE t", "TABLE copied"))
    assert postgres.execute(address, "SELECT a, b FROM copied") == []
