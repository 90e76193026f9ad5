"""PostgreSQL's lexical rules."""

import pytest

from goldline.gold.sql_text import normalize_sql, quote_if_needed, to_one_line, tokenize_sql


@pytest.mark.parametrize(
    ("sql", "texts"),
    [
        ("a[1:2]::int[]", ["a", "[", "1", ":", "2", "]", "::", "int", "[", "]"]),
        ("$$it's; -- $$ $a$ $$ $a$ x$$ $1", ["$$it's; -- $$", "$a$ $$ $a$", "x$$", "$1"]),
        (r"E'\'; x' '\' y", [r"E'\'; x'", r"'\'", "y"]),
        ("E'a'\n'\\'' z", ["E'a'\n'\\''", "z"]),
        ("a /* b /* c */ d */ e -- f\rg", ["a", "e", "g"]),
        ("a<-1 b@>c d#>>e f*/*x*/g", ["a", "<", "-", "1", "b", "@>", "c", "d", "#>>", "e", "f", "*", "g"]),
    ],
)
def test_tokens_end_where_postgres_ends_them(sql, texts):
    assert [token.text for token in tokenize_sql(sql, "postgres")] == texts


@pytest.mark.parametrize(
    "literal", ["'it''s'", "$q$it's$q$", r"E'it\'s'", r"e'\x69\164''s'", r"U&'\0069t''s'", "'it' -- 'no'\n '''s'"]
)
def test_each_form_of_a_string_has_the_same_value(literal):
    assert normalize_sql(literal, "postgres") == "'it''s'"


def test_only_unquoted_names_are_folded():
    assert normalize_sql('SELECT Name, "name", "Name" FROM T', "postgres") == 'select name , name , "Name" from t'
    assert [quote_if_needed(name, "postgres") for name in ("name", "Name", "user")] == ["name", '"Name"', '"user"']


def test_a_dollar_quoted_string_keeps_its_spaces_and_dashes():
    assert to_one_line("SELECT\n $$a  -- b$$; -- c", "postgres") == "SELECT $$a  -- b$$"
