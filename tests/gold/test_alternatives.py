"""How a gold that is a list, or in Defog's notation, becomes its queries."""

import json

import pytest

from goldline.gold.alternatives import NotationError, expand_gold

A, B = "SELECT a FROM t", "SELECT 'b' FROM t"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([A, B]),
        json.dumps([A, None, " ", B, A], indent=2),
        repr([A, B]),
        f"[{A!r}\n {B!r}]",
        f"{A};{B}",
        f" {A} ;\n\n{B};; -- done",
        json.dumps([f"{A}; {B}"]),
    ],
)
def test_each_way_to_write_two_queries_gives_both(text):
    assert expand_gold(text) == [A, B]


def test_braces_give_every_choice_of_columns_and_empty_braces_repeat_it():
    assert expand_gold("SELECT {a,round(b, 1) AS c}, count(*) FROM t group by { }") == [
        "SELECT a, count(*) FROM t group by a",
        "SELECT round(b, 1) AS c, count(*) FROM t group by round(b, 1)",
        "SELECT a, round(b, 1) AS c, count(*) FROM t group by a, round(b, 1)",
    ]


def test_two_pairs_of_braces_are_chosen_independently():
    assert len(expand_gold("SELECT {a, b}, {c, d} FROM t")) == 9


@pytest.mark.parametrize(
    "sql",
    [
        " SELECT a FROM t; ",
        "SELECT '{a, b}; SELECT ''{' FROM t",
        'SELECT "{a,b}", [x;select], `{` FROM t -- {c}; SELECT 1',
        "SELECT /* { */ $$;SELECT {$$, $x$ $$ { $x$, E'\\'; SELECT {', ARRAY['];{'] FROM t",
        "SELECT a FROM t; DROP TABLE t",
    ],
)
def test_a_plain_query_is_unchanged_whatever_its_strings_names_and_comments_hold(sql):
    assert expand_gold(sql) == [sql]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT {a, b FROM t", "don't come in pairs"),
        ("SELECT {a, {b}} FROM t", "don't come in pairs"),
        ("SELECT a FROM t GROUP BY {}", "no choice such as"),
        ("SELECT a FROM t WHERE id = {id}", "where no list of columns can stand"),
        ("SELECT {,} FROM t", "no column in it"),
        ('["SELECT 1", "SELECT 2"', "not a list of queries"),
        ('["SELECT 1", 2]', "not a list of queries"),
        ("SELECT {" + ", ".join(f"c{n}" for n in range(200)) + "}", "more than 128 queries"),
        ("SELECT " + ", ".join(["{a, b}"] * 50), "more than 128 queries"),
    ],
)
def test_a_gold_that_cannot_be_expanded_says_why(text, message):
    with pytest.raises(NotationError, match=message):
        expand_gold(text)
