"""Extracting the SQL query from a model's reply."""

import json

import pytest

from goldline.gold.extraction import extract_sql


@pytest.mark.parametrize(
    "reply",
    [
        "SELECT a FROM t",
        "  SELECT a\nFROM t; SELECT b FROM u",
        "```sql\nSELECT a FROM t;\n```",
        "Here it is:\n```\n-- the column\nSELECT a FROM t\n```\nIt returns:\n```\n1\n```",
        "```sql\nSELECT b FROM t\n```\nNo, rather:\n```SQL\nSELECT a FROM t\n```",
        "```SELECT a FROM t```",
        "```sql\nSELECT a FROM t",
        "<think>Try ```sql\nSELECT b FROM t\n```</think>\nSELECT a FROM t",
        "Select the right table first.</think><answer>SELECT a FROM t</answer>",
        "The query is SELECT a FROM t; it lists them.",
        "With this schema, use: `SELECT a FROM t` to list them.",
        "SELECT a FROM t\n\nThis query lists them.",
        "SELECT a FROM t\nExplanation: it's short.\n\n**Note**: more",
        "Select the names with this query:\n\nSELECT a FROM t;",
    ],
)
def test_the_query_is_extracted_from_tags_fences_and_prose(reply):
    assert extract_sql(reply) == "SELECT a FROM t"


QUERIES = [
    "SELECT t.a FROM t",
    "select a from t where b = 1",
    "SELECT Name FROM t WHERE b = 'it''s; {\"x\": 1}' ORDER BY Age DESC",
    'SELECT count(*) FROM t WHERE b IN (SELECT b FROM u WHERE c = "x")',
    "WITH x AS (SELECT a FROM t) SELECT a FROM x UNION SELECT b FROM u ORDER BY a",
]
WRAPPINGS = [
    "@\nI hope this helps.",
    "@ I hope this helps.",
    "@. This lists them.",
    "@.",
    "@\nThanks",
    "@ Done!",
    "@\n\nhope that's what you wanted",
    "@\nIn this query, we read one table; it's short.",
    "@\nAnd that is all you need.",
    "@\nOrder doesn't matter here.",
    "@ which returns the names",
    "@ (this assumes one row each)",
    "@\nNOTE: it is fast",
    "@\n- reads t\n- is short",
    "@\n| a |\n|---|\n| 1 |",
    "@\n这个查询返回结果。",
    "@ 😊",
    "@<|im_end|>",
    "@</s>",
    "@, which lists them.",
    "@\nUsing this, you get the names",
    "@\n(1 row)",
    "*@*",
    "[THINK]SELECT b FROM u[/THINK]@",
    "<|channel|>analysis<|message|>SELECT b FROM u<|end|><|channel|>final<|message|>@<|return|>",
    "@\n```",
    "@\n```\n1\n```",
    "@\n<reasoning>Not SELECT b FROM u</reasoning>",
    "Question: How many?\nSQLQuery: @\nSQLResult: 3\nAnswer: 3",
    "SQLQuery: @ SQLResult: [(3,)]",
    'SQLQuery: "@"\nSQLResult: 3',
    "We need a SELECT statement: @",
    "Select names from singers.\n@",
    "The query is @ and it lists them all.",
    "<query>@</query>",
    "<sql>@</sql><answer>3</answer>",
    "<pre><code>@</code></pre>",
    "[SQL] @ [/SQL]",
    "**@**",
    "**SQL:** @",
    "'@'",
    "(@)",
    "\\boxed{@}",
    "> @",
    "~~~sql\n@\n~~~",
    "````sql\n@\n````",
    "sql: |\n  @\nconfidence: high",
    '```python\ncursor.execute("""@ """)\n```',
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_any_query_survives_any_wrapping_or_ending(wrapping):
    assert [extract_sql(wrapping.replace("@", query)) for query in QUERIES] == QUERIES


POSTGRES_QUERIES = [
    "SELECT DISTINCT ON (a) a b, c::double precision FROM s.t WHERE d ILIKE 'x%' ORDER BY a, e DESC NULLS LAST",
    "SELECT a FROM t WHERE b > now() AT TIME ZONE 'UTC' - INTERVAL '1' Day ORDER BY a FETCH FIRST 2 ROWS ONLY",
    "SELECT tags[1], data ->> 'k', ARRAY[1, 2] FROM t, LATERAL unnest(tags) WITH ORDINALITY u(tag, n) ORDER BY tag",
    "SELECT $q$a; -- b$q$, extract(year FROM d), percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM t GROUP BY d",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_any_postgres_query_survives_any_wrapping_or_ending(wrapping):
    queries = QUERIES + POSTGRES_QUERIES
    assert [extract_sql(wrapping.replace("@", query), "postgres") for query in queries] == queries


@pytest.mark.parametrize("wrapping", ["@", "@\nThis lists them.", "Use this:\n@\n\nThanks", "```postgresql @```"])
def test_a_postgres_query_may_start_with_a_parenthesis(wrapping):
    query = "(SELECT a FROM t LIMIT 1) UNION ALL (SELECT E'\\';' FROM t)"
    assert extract_sql(wrapping.replace("@", query), "postgres") == query


@pytest.mark.parametrize("query", QUERIES)
def test_the_query_is_extracted_from_json(query):
    lines = query.replace(" FROM", "\nFROM")
    replies = [
        json.dumps({"sql": lines}),
        json.dumps(lines),
        json.dumps([query]),
        json.dumps({"sql": query})[:-1],
        json.dumps({"thought": "Not SELECT b FROM u", "query": lines, "note": "SELECT c FROM v is slower"}),
        json.dumps({"name": "run", "arguments": json.dumps({"statement": lines})}),
        f"Here:\n```json\n{json.dumps({'sql': f'```sql {lines}```'}, indent=1)}\n```\nDone.",
        repr({"sql": lines}),
    ]
    assert [extract_sql(reply) for reply in replies] == [query] * len(replies)


@pytest.mark.parametrize(
    "broken",
    [
        "SELECT a FROM t WHER b = 1",
        "SELECT a FROM t\nWHER b = 1",
        "SELECT a FROM t\nWhere b =",
        "select a from t\noder by b",
        "SELECT a FROM t WHERE b ILIKE 'x'",
        "SELECT a FROM t ORDER BY b FETCH FIRST 1 ROWS ONLY",
        "select a from t order by b fetch first row only",
        "SELECT a FROM t WHERE Song Name = 'x'",
        "SELECT a FROM WHERE b UNION SELECT a FROM t",
        "SELECT a FROM t WHERE b > ALL (SELECT b FROM u)",
        "WITH x AS (SELECT FROM) SELECT a FROM t",
        "SELECT a FROM t\nSELECT b FROM t",
        "(SELECT a FROM t) UNION (SELECT b FROM t)",
    ],
)
def test_a_broken_query_is_not_cut_down_to_a_part_that_runs(broken):
    assert extract_sql(broken) == broken.replace("\n", " ")


def test_extraction_keeps_the_query_intact_and_ignores_unfinished_reasoning():
    sql = "WITH x AS (SELECT '<think>; ```  </think>' AS a) SELECT a FROM x"
    assert extract_sql(sql) == sql
    assert extract_sql("```sql\nSELECT a\n\nFrom t\n```") == "SELECT a From t"
    assert extract_sql("SELECT a FROM t\nWHERE a IN (SELECT 1") == "SELECT a FROM t WHERE a IN (SELECT 1"
    assert extract_sql("<think>Perhaps SELECT a FROM t") == ""
